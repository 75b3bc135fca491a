//! The examples in this release's documentation. They are never edited.

#[test]
fn command() -> Result<(), sigcast::Error> {
    use sigcast::command::{Freshness, Schema, SecretKey, Signer, Value, Verdict, Verifier};
    use sigcast::flow::Stream;
    use std::time::{Duration, SystemTime};

    let schema = Schema::parse("[[field]]\nname = 'action'\nvalues = ['open', 'close']")?;
    let key = SecretKey::generate(schema, 2048, None, &|_| {})?;
    let (stream, now) = (Stream::named("substation"), SystemTime::now().into());

    let mut signer = Signer::new(&key, stream, 16)?;
    // A real signer does this on a second thread.
    let refiller = signer.refiller();
    while refiller.refill(now)? {}
    let datagram = signer.sign(&[("action", Value::Text("open"))], now)?;

    let freshness = Freshness::Clock(Duration::from_secs(1));
    let mut verifier = Verifier::new([key.public_key().clone()], freshness)?;
    let Verdict::Delivered(command) = verifier.verify(datagram, &stream, now) else { panic!() };
    assert!(command.values().eq([("action", Value::Text("open"))]));
    assert!(matches!(verifier.verify(datagram, &stream, now), Verdict::Duplicate));
    Ok::<(), sigcast::Error>(())
}

#[test]
fn flow() -> Result<(), sigcast::Error> {
    use sigcast::flow::{Arrival, Outbound, Signer, SignerOptions, Stream};
    use sigcast::flow::{Verdict, Verifier, VerifierOptions};
    use sigcast::key::{Scheme, SecretKey};
    use std::time::SystemTime;

    let key = SecretKey::generate(Scheme::Ed25519)?;
    let stream = Stream::named("prices");
    let now = SystemTime::now().into();

    let mut signer = Signer::new(&key, &SignerOptions::new())?;
    let mut outbound = Outbound::new(stream, 1472);
    for payload in ["bid 41", "ask 43", "trade 42"] {
        signer.push(&mut outbound, payload.as_bytes(), now)?;
    }
    signer.finish(now);
    let mut wire = Vec::new();
    signer.drain(|packet| wire.push(packet.to_vec()))?;

    // Only the last packet arrives.
    let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new())?;
    let mut delivered = Vec::new();
    verifier.verify(&[Arrival::new(&wire[2], stream, now)], |_, verdict| {
        if let Verdict::Delivered(delivery) = verdict {
            delivered.push(delivery.payload().to_vec());
        }
    });
    assert_eq!(delivered, [b"trade 42"]);
    Ok::<(), sigcast::Error>(())
}

#[test]
fn flow1() -> Result<(), Box<dyn core::error::Error>> {
    use sigcast::flow::{Checked, Content, Outbound, Packet, Signer, SignerOptions, Stream};
    use sigcast::key::{KeySpec, SecretKey};

    let key = SecretKey::generate(KeySpec::effs(64, 2))?;
    let (stream, now) = (Stream::unnamed(), std::time::SystemTime::now().into());
    let (mut signer, mut wire) = (Signer::new(&key, &SignerOptions::new())?, Vec::new());
    signer.push(&mut Outbound::new(stream, 1472), b"frame", now)?;
    signer.finish(now);
    signer.drain(|packet| wire = packet.to_vec())?;

    let packet = Packet::parse(&wire)?;
    let Checked::Provisional(first) = packet.verify_to(key.public_key(), &stream, 1)? else {
        panic!()
    };
    assert_eq!(first.strength(), 64);
    assert_eq!(first.complete()?, Content::Payload(b"frame"));
    Ok::<(), Box<dyn core::error::Error>>(())
}

#[test]
fn flow_receiver() -> Result<(), sigcast::Error> {
    use sigcast::flow::*;
    use sigcast::key::{Scheme, SecretKey};

    let (key, stream) = (SecretKey::generate(Scheme::Ed25519)?, Stream::named("news"));
    let now = std::time::SystemTime::now().into();
    let mut signer = Signer::new(&key, &SignerOptions::new().detached(0.1))?;
    signer.push(&mut Outbound::new(stream, 1472), b"untouched", now)?;
    signer.flush(now);

    let mut receiver = Receiver::detached([key.public_key().clone()], &VerifierOptions::new())?;
    receiver.receive(&[Arrival::new(b"untouched", stream, now).tag(7)], |_, _| {});
    let mut delivered = Vec::new();
    signer.drain(|shard| {
        receiver.manifests(&[Arrival::new(shard, stream, now)], |tag, verdict| {
            if let Verdict::Delivered(delivery) = verdict {
                delivered.push((tag, delivery.payload().to_vec()));
            }
        })
    })?;
    assert_eq!(delivered, [(7, b"untouched".to_vec())]);
    Ok::<(), sigcast::Error>(())
}

#[test]
fn group() -> Result<(), sigcast::Error> {
    use sigcast::group::{Exhibit, Issuer, Member, Mode, Signer, SignerOptions, Suite};

    let now = std::time::SystemTime::now().into();
    let (issuer, update, trustees) = Issuer::create(2, 3, Suite::Compact, now)?;
    let group = update.group();
    let (mut member, request) = Member::apply(group, "alice", None)?;
    let credential = issuer.admit(group, &request)?;
    member.finish(credential.reply(group).as_bytes())?;

    let packet = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let mut signer = Signer::new(&member, &SignerOptions::new(Mode::Block(1)))?;
    let mut signed = Vec::new();
    signer.push(&packet, 0)?;
    signer.flush(now, |_, packet| signed = packet.to_vec())?;

    let exhibit = Exhibit::new(group, &signed).expect("it verifies");
    let shares = [trustees[0].share(&exhibit, "case 7")?, trustees[2].share(&exhibit, "case 7")?];
    assert_eq!(exhibit.open("case 7", &shares)?, credential.id());
    Ok::<(), sigcast::Error>(())
}

#[test]
fn key_forward_key() -> Result<(), sigcast::Error> {
    use sigcast::flow::{Signer, SignerOptions};
    use sigcast::key::{ForwardKey, ForwardOptions, Scheme};
    use std::time::{Duration, SystemTime};

    let now = SystemTime::now().into();
    let options = ForwardOptions::new(Scheme::Ed25519).lifetime(Some(Duration::from_secs(600)));
    let mut key = ForwardKey::generate(&options, now, None, &|_| {})?;
    // The signer follows the key from period to period.
    let signer = Signer::new(key.signing_key(), &SignerOptions::new())?;

    let a_week = Duration::from_secs(7 * 86_400);
    key.advance_within(now.saturating_add(Duration::from_secs(61)), a_week)?;
    assert_eq!(key.period(), 12);
    let stored = key.to_pem()?;
    Ok::<(), sigcast::Error>(())
}

#[test]
fn key() -> Result<(), sigcast::Error> {
    use sigcast::key::{KeySpec, PublicKey, Scheme, SecretKey};

    let secret = SecretKey::generate(Scheme::Ed25519)?;
    let stored = secret.public_key().to_pem()?;
    assert_eq!(PublicKey::parse(stored.as_bytes())?.id(), secret.public_key().id());

    let two_levels = SecretKey::generate(KeySpec::effs(64, 2).bits(2048))?;
    assert_eq!(two_levels.public_key().description(), "effs(64,2)-2048");
    Ok::<(), sigcast::Error>(())
}

#[test]
fn key_secret() -> Result<(), sigcast::Error> {
    use ed25519_dalek::{Signer, SigningKey};
    use sigcast::key::{PublicKey, RootSigner, Scheme, SecretKey};

    struct Vault(SigningKey);

    impl RootSigner for Vault {
        fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
            Ok(self.0.sign(message).to_bytes().into())
        }
    }

    let vault = Vault(SigningKey::from_bytes(&[7; 32]));
    let public = PublicKey::from_bytes(Scheme::Ed25519, vault.0.verifying_key().as_bytes())?;
    SecretKey::external(public, vault).check()?;
    Ok::<(), sigcast::Error>(())
}

#[test]
fn log() -> Result<(), Box<dyn std::error::Error>> {
    use sigcast::key::{Scheme, SecretKey};
    use sigcast::log::{Finding, LogFile, Signer, Verdict, Verifier};
    use std::io::Cursor;
    use std::time::SystemTime;

    let key = SecretKey::generate(Scheme::Ed25519)?;
    let mut signer = Signer::new(&key, "app.log")?;
    signer.push(b"one\ntwo\nthree\n");
    let signatures = signer.sign(SystemTime::now().into())?;

    let (verifier, mut changed) = (Verifier::new([key.public_key().clone()]), Vec::new());
    let log = LogFile::of_bytes(b"one\n2\nthree\n");
    let summary = verifier.verify(&mut Cursor::new(signatures), &[log], |finding| {
        if let Finding::Lines(lines) = finding
            && lines.verdict == Verdict::Changed
        {
            changed.push(lines.line);
        }
        Ok(())
    })?;
    assert!(!summary.is_intact() && changed == [2]);
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn message() -> Result<(), sigcast::Error> {
    use sigcast::key::{Scheme, SecretKey};
    use sigcast::message::{Message, Signer, Verdict, Verifier, VerifierOptions};

    let (key, now) = (SecretKey::generate(Scheme::Ed25519)?, std::time::SystemTime::now().into());
    let batch = [Message::new("orders.eu", b"buy 5"), Message::new("orders.us", b"sell 2")];
    let mut signer = Signer::new(&key);
    let proofs = Vec::from_iter(signer.sign(&batch, now)?.map(Vec::from));

    let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new())?;
    let Verdict::Delivered(origin) = verifier.verify_one(&batch[1], &proofs[1], now) else {
        panic!()
    };
    assert_eq!(origin.key(), key.public_key().id());
    Ok::<(), sigcast::Error>(())
}

#[test]
fn receipt() -> Result<(), Box<dyn std::error::Error>> {
    use sha2::{Digest, Sha256};
    use sigcast::key::{Scheme, SecretKey};
    use sigcast::receipt::{Batcher, Issuer, Receipt, Request};
    use std::time::SystemTime;

    let key = SecretKey::generate(Scheme::Ed25519)?;
    let server = Batcher::new(Issuer::new(&key), 4096, || SystemTime::now().into());

    let request = Request::receipt(Sha256::digest("my bid").into(), Request::nonce()?);
    let line = server.issue(request)?.to_string();

    let receipt = Receipt::parse(line.as_bytes())?;
    receipt.verify(key.public_key(), &request)?;
    println!("the server had it by {:?}", receipt.time());
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn roughtime() -> Result<(), Box<dyn std::error::Error>> {
    use sigcast::Timestamp;
    use sigcast::key::{Scheme, SecretKey};
    use sigcast::roughtime::{Dialect, OnlineKey, Query};
    use std::time::{Duration, SystemTime};

    let long_term = SecretKey::generate(Scheme::Ed25519)?;
    let now = Timestamp::from(SystemTime::now());
    let server =
        OnlineKey::generate(&long_term, now..=now.saturating_add(Duration::from_secs(3600)))?;

    let query = Query::new(long_term.public_key(), Dialect::Version1)?;
    let requests = Vec::from_iter(server.read_datagram(query.packet()));
    let mut reply = Vec::new();
    server.respond(&requests, now, Duration::from_secs(3), |_, bytes| reply = bytes.to_vec())?;

    let time = query.verify(&reply)?;
    assert!(time.earliest() <= now && now <= time.latest());
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn trust() -> Result<(), sigcast::Error> {
    use sigcast::key::{Scheme, SecretKey};
    use sigcast::trust::{List, Revocation, Trust};
    use sigcast::{Timestamp, message};
    use std::time::{Duration, SystemTime};

    let [root, north, old] = [(); 3].map(|()| SecretKey::generate(Scheme::Ed25519).unwrap());
    let mut list = List::default();
    list.add(Trust::new(north.public_key().clone()).streams(["prices.north.*"]));
    list.revoke(Revocation::of(old.public_key().id()));
    let ends = Timestamp::from(SystemTime::now() + Duration::from_secs(86_400));
    let file = list.sign(&root, 1, ends)?;

    let list = List::verify(file.as_bytes(), root.public_key())?;
    let verifier = message::Verifier::new(&list, &message::VerifierOptions::new())?;
    Ok::<(), sigcast::Error>(())
}
