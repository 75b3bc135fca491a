//! The library's parsers.

use std::sync::{LazyLock, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast::Timestamp;
use sigcast::flow::*;
use sigcast::key::{PublicKey, SecretKey};
use sigcast::receipt::{DelegatedKey, Receipt, Request};
use sigcast::roughtime::{Dialect, OnlineKey, Query};

use crate::KEY;

/// Splits the input into datagrams, each of which follows its length in two bytes.
fn datagrams(mut input: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let (len, rest) = input.split_first_chunk()?;
        let datagram;
        (datagram, input) = rest.split_at(usize::from(u16::from_be_bytes(*len)).min(rest.len()));
        Some(datagram)
    };
    std::iter::from_fn(next).collect()
}

fn stream() -> Stream {
    Stream::named("239.1.2.3:5000")
}

fn arrival(datagram: &[u8]) -> Arrival<'_> {
    Arrival::new(datagram, stream(), Timestamp::default())
}

/// The caching verifier and the stateless one agree.
pub fn packets(input: &[u8]) {
    let datagrams = datagrams(input);
    let mut verifier =
        Verifier::new([KEY.public_key().clone()], &VerifierOptions::recorded()).unwrap();
    verifier.verify(
        &datagrams.iter().map(|datagram| arrival(datagram)).collect::<Vec<_>>(),
        |at, verdict| {
            let alone = Packet::parse(datagrams[at])
                .and_then(|packet| packet.verify(KEY.public_key(), &stream()));
            assert_eq!(
                alone.err(),
                if let Verdict::Rejected(reason) = verdict { Some(reason) } else { None }
            );
        },
    );
}

/// Only payloads of the vectors are delivered, and every datagram is accounted for.
pub fn shards(input: &[u8]) {
    let datagrams = datagrams(input);
    let mut verifier =
        Receiver::detached([KEY.public_key().clone()], &VerifierOptions::recorded()).unwrap();
    let check = |_, verdict: Verdict<'_>| {
        if let Verdict::Delivered(delivery) = verdict {
            assert!(is_of_the_vectors(delivery.payload()));
        }
    };
    for datagram in &datagrams {
        match datagram.first() {
            Some(0xe1) => verifier.manifests(&[arrival(datagram)], check),
            _ => verifier.receive(&[arrival(datagram)], check),
        }
    }
    verifier.finish(check);
    assert_eq!(verifier.counters().received() + verifier.counters().shards, datagrams.len() as u64);
}

/// This also reaches the manifest's parser directly.
pub fn evidence(input: &[u8]) {
    if let Ok(statement) =
        Evidence::parse(input).and_then(|evidence| evidence.verify(KEY.public_key()))
    {
        assert!(
            is_of_the_vectors(statement.payload())
                || statement.payload() == b"payload 1payload 2payload 2"
        );
    }
}

fn is_of_the_vectors(payload: &[u8]) -> bool {
    (0..300).any(|n| format!("payload {n}").repeat(n % 9).as_bytes() == payload)
}

/// A key that is read can be written and read again.
pub fn keys(input: &[u8]) {
    if let Ok(Some(key)) = sigcast::key::ForwardKey::parse(input) {
        assert!(
            sigcast::key::ForwardKey::parse(key.to_pem().unwrap().expose().as_bytes())
                .unwrap()
                .is_some()
        );
    }
    if let Ok(Some(key)) = DelegatedKey::parse(input) {
        assert!(DelegatedKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap().is_some());
    }
    if let Ok(key) = PublicKey::parse(input) {
        assert_eq!(PublicKey::parse(key.to_pem().unwrap().as_bytes()).unwrap().id(), key.id());
    }
    if let Ok(key) = SecretKey::parse(input) {
        let again = SecretKey::parse(key.to_pem().unwrap().expose().as_bytes()).unwrap();
        assert_eq!(again.public_key().id(), key.public_key().id());
    }
}

/// Reads the input as a receipt's line, and as the bytes within one. Only the vectors' own
/// requests were ever signed.
pub fn receipts(input: &[u8]) {
    let wrapped = format!("sigcast-receipt:{}", BASE64_STANDARD.encode(input));
    for receipt in [input, wrapped.as_bytes()].into_iter().flat_map(Receipt::parse) {
        assert_eq!(
            Receipt::parse(receipt.to_string().as_bytes()).unwrap().to_string(),
            receipt.to_string()
        );
        let claimed = Request::receipt(receipt.sha256(), receipt.nonce());
        if receipt.verify(KEY.public_key(), &claimed).is_ok() {
            assert!([[1; 32], [9; 32]].contains(&receipt.sha256()));
            assert_eq!(receipt.time().as_micros(), 1_800_000_000_000_000);
        }
    }
}

/// Reads the input as a log's signatures, as a head and as evidence. Only the vectors' own lines were
/// ever signed, and every line gets one verdict.
pub fn logs(input: &[u8]) {
    use sigcast::log::{Evidence, Finding, Head, LogFile, Signer, Verdict, Verifier};
    let files = [&b"line 1\nline 2\nforged\n"[..], b"one\ntwo\nthree\n"];
    let given = [LogFile::of_bytes(files[0]).rotated(), LogFile::of_bytes(files[1])];
    let (verifier, mut judged) = (Verifier::new([KEY.public_key().clone()]), 0);
    let summary = verifier.verify(&mut std::io::Cursor::new(input), &given, |finding| {
        if let Finding::Lines(lines) = finding
            && lines.verdict != Verdict::Missing
        {
            let has_forgery = lines.given == 0 && lines.line + lines.count > 3;
            assert!(!has_forgery || lines.signed_at.is_none());
            judged += lines.count;
        }
        Ok(())
    });
    assert!(judged == 6 && !summary.unwrap().is_intact());
    let _ = Signer::new(&KEY, "app.log").unwrap().resume(&mut std::io::Cursor::new(input));
    let wrapped = format!("sigcast-log-head:{}", BASE64_STANDARD.encode(input));
    assert!(Head::parse(wrapped.as_bytes()).is_none_or(|head| head.to_string() == wrapped));
    if let Ok(evidence) = Evidence::parse(input) {
        assert_eq!(evidence.to_bytes(), input);
        let signed = [&b"line 3\n"[..], b"line 17\n", b"no end"];
        assert!(evidence.verify(KEY.public_key()).ok().is_none_or(|text| signed.contains(&text)));
    }
}

/// No reply outgrows its datagram, and nothing answers a query whose nonce it cannot know.
pub fn roughtime(input: &[u8]) {
    static SERVER: LazyLock<OnlineKey> = LazyLock::new(|| {
        OnlineKey::generate(&KEY, Timestamp::default()..=Timestamp::default()).unwrap()
    });
    let _ = SERVER.read_packet(input);
    let (requests, radius) =
        (Vec::from_iter(SERVER.read_datagram(input)), std::time::Duration::from_secs(3));
    SERVER
        .respond(&requests, Timestamp::default(), radius, |_, reply| {
            assert!(reply.len() <= input.len())
        })
        .unwrap();
    for dialect in [Dialect::Version1, Dialect::Draft19, Dialect::Draft11, Dialect::Google] {
        assert!(Query::new(KEY.public_key(), dialect).unwrap().verify(input).is_err());
    }
}

/// Reads the input as a schema, a key and a datagram. Only the vectors' own datagrams were signed.
pub fn commands(input: &[u8]) {
    use sigcast::command::{Freshness, PublicKey, Schema, SecretKey, Verdict, Verifier};
    const VECTORS: &str = include_str!("../../docs/vectors/commands.json");
    static VERIFIER: LazyLock<Mutex<Verifier>> = LazyLock::new(|| {
        let vectors: serde_json::Value = serde_json::from_str(VECTORS).unwrap();
        let key = PublicKey::parse(vectors["public_key"].as_str().unwrap().as_bytes());
        Verifier::new(key.unwrap(), Freshness::Any).unwrap().into()
    });
    let _ = Schema::parse(&String::from_utf8_lossy(input));
    let _ = (PublicKey::parse(input), SecretKey::parse(input));
    let (mut verifier, stream) = (VERIFIER.lock().unwrap(), Stream::named("east"));
    if !matches!(verifier.verify(input, &stream, Timestamp::default()), Verdict::Rejected(_)) {
        assert!(VECTORS.contains(&format!("\"{}\"", hex::encode(input))));
    }
}

/// Reads the input as each of a group's files, a tunnel's datagram and a packet. The verifier and a
/// trustee must agree.
pub fn groups(input: &[u8]) {
    use sigcast::group::{
        Exhibit, Group, Issuer, Member, Request, Ruling, Share, Trustee, Update, Verdict, Verifier,
        VerifierOptions,
    };
    static GROUP: LazyLock<Group> = LazyLock::new(|| {
        let vectors: serde_json::Value =
            serde_json::from_str(include_str!("../../docs/vectors/group.json")).unwrap();
        Group::parse(vectors["files"]["g/group.update"].as_str().unwrap().as_bytes()).unwrap()
    });
    let _ = (Update::parse(input), Member::parse(input), Request::parse(input));
    let _ = (Issuer::parse(input), Trustee::parse(input), Share::from_bytes(input));
    if let Some(ruling) = Ruling::from_bytes(input).filter(|ruling| ruling.judge(&GROUP).is_ok()) {
        assert_eq!(ruling.request.name(), "alice");
    }
    sigcast_relay::group::pieces::Joiner::default().add(([127, 0, 0, 1], 1).into(), input);
    let options = VerifierOptions::recorded().accept_forgeable(true);
    let mut verifier = Verifier::new([GROUP.clone()], &options).unwrap();
    verifier.push(input, 0, None, Timestamp::default());
    if let Some(check) = verifier.next_check(Timestamp::default()) {
        verifier.complete(check.run());
    }
    let is_delivered = matches!(verifier.pop().unwrap().1, Verdict::Delivered(_));
    assert!(
        is_delivered == Exhibit::new(&GROUP, input).is_ok_and(|exhibit| !exhibit.is_late)
            || input.len() > 64_000
    );
}

/// Reads the input as a topic, a payload and a proof, with a zero after each of the first two. A verifier
/// that has seen all earlier inputs must agree with a new one, and only a published message verifies.
pub fn messages(input: &[u8]) {
    use sigcast::message::{Message, Verifier, VerifierOptions};
    fn new() -> Verifier {
        Verifier::new([KEY.public_key().clone()], &VerifierOptions::new()).unwrap()
    }
    static WARM: LazyLock<std::sync::Mutex<Verifier>> = LazyLock::new(|| new().into());
    let [topic, payload, proof] = Vec::from_iter(input.splitn(3, |&byte| byte == 0))[..] else {
        return;
    };
    let topic = String::from_utf8_lossy(topic);
    let (message, now) = (Message::new(&topic, payload), Timestamp::default());
    let verdict = new().verify_one(&message, proof, now);
    assert_eq!(WARM.lock().unwrap().verify(&[(message, proof); 2], now), [verdict; 2]);
    if let Some(authentic) = verdict.authentic() {
        assert!(
            include_str!("../../docs/vectors/messages.json").contains(&authentic.id().to_string())
        );
    }
}

/// Reads the input as a signed list's bytes. What it claims survives being signed and read again.
pub fn lists(input: &[u8]) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use sigcast::trust::{Keys, List, Trust};
    let digits = BASE64_STANDARD.encode(input);
    let file =
        format!("-----BEGIN SIGCAST TRUST LIST-----\n{digits}\n-----END SIGCAST TRUST LIST-----\n");
    assert!(List::verify(file.as_bytes(), KEY.public_key()).is_err());
    let Ok(claimed) = List::claimed_by(file.as_bytes()) else { return };
    let _ = (Keys::<Trust>::from(&claimed), Keys::<sigcast::command::Trust>::from(&claimed));
    let sign = |list: &List| list.sign(&KEY, 1, Timestamp::default());
    if let Ok(signed) = sign(&claimed) {
        assert_eq!(sign(&List::verify(signed.as_bytes(), KEY.public_key()).unwrap()), Ok(signed));
    }
}
