//! Both ends against each other, and against other implementations' recorded exchanges.

use std::path::PathBuf;
use std::time::Duration;

use base64ct::{Base64, Encoding};
use serde_json::Value;

use super::message::{self, *};
use super::*;
use crate::key::{PublicKey, Scheme, SecretKey};
use crate::{Error, Timestamp};

const RADIUS: Duration = Duration::from_secs(5);

fn at(seconds: f64) -> Timestamp {
    Timestamp::from_micros((seconds * 1e6) as u64)
}

fn server() -> (PublicKey, OnlineKey) {
    let long_term = SecretKey::generate(Scheme::Ed25519).unwrap();
    (long_term.public_key().clone(), OnlineKey::generate(&long_term, at(10.4)..=at(99.6)).unwrap())
}

fn replies(server: &OnlineKey, packets: &[&[u8]], now: Timestamp) -> Vec<Vec<u8>> {
    let requests: Vec<_> =
        packets.iter().map(|packet| server.read_datagram(packet).unwrap()).collect();
    let mut replies = vec![Vec::new(); packets.len()];
    server.respond(&requests, now, RADIUS, |at, reply| replies[at] = reply.to_vec()).unwrap();
    replies
}

#[test]
fn every_place_in_mixed_batches_verifies_for_its_own_query_and_amplifies_nothing() {
    let (key, server) = server();
    for count in (1..=45).chain([5 * 513]) {
        let queries: Vec<_> =
            (0..count).map(|n| Query::new(&key, Dialect::ALL[n % 5]).unwrap()).collect();
        let replies =
            replies(&server, &queries.iter().map(Query::packet).collect::<Vec<_>>(), at(50.0));
        for (n, (query, reply)) in queries.iter().zip(&replies).enumerate() {
            let time = query.verify(reply).unwrap();
            assert_eq!((time.earliest(), time.latest()), (at(45.0), at(55.0)));
            assert!(reply.len() <= request::PADDED_LEN);
            assert!(
                replies
                    .get(n + 5)
                    .is_none_or(|other| query.verify(other) == Err(BadReply::OtherRequest))
            );
        }
    }
}

#[test]
fn no_altered_reply_gives_another_time() {
    let (key, server) = server();
    for dialect in Dialect::ALL {
        let queries = [(); 3].map(|()| Query::new(&key, dialect).unwrap());
        let reply = replies(&server, &queries.each_ref().map(Query::packet), at(50.0)).remove(2);
        // Only the name of a tag that is optional and unsigned can change unnoticed.
        let is_accepted = |bit: &usize| {
            let mut altered = reply.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            queries[2].verify(&altered).inspect(|time| assert_eq!(time.midpoint, at(50.0))).is_ok()
        };
        let unnoticed = (0..8 * reply.len()).filter(is_accepted).count();
        assert!(
            unnoticed <= if dialect == Dialect::Version1 { 0 } else { 32 },
            "{dialect:?}: {unnoticed}"
        );
        assert!((0..reply.len()).all(|len| queries[2].verify(&reply[..len]).is_err()));
        let stranger =
            Query::of_packet(&self::server().0, dialect, queries[2].packet().into()).unwrap();
        assert_eq!(stranger.verify(&reply), Err(BadReply::UnknownKey));
    }
}

#[test]
fn a_key_answers_to_both_ends_of_its_validity_and_no_further() {
    let (key, server) = server();
    for query in Dialect::ALL.map(|dialect| Query::new(&key, dialect).unwrap()) {
        for now in [10.4, 99.6] {
            assert!(query.verify(&replies(&server, &[query.packet()], at(now))[0]).is_ok());
        }
        for now in [9.4, 100.6] {
            let reply = &replies(&server.clone().at_all_times(), &[query.packet()], at(now))[0];
            assert_eq!(query.verify(reply), Err(BadReply::OutsideValidity));
        }
        let request = [server.read_datagram(query.packet()).unwrap()];
        for now in [10.3, 99.7] {
            assert_eq!(
                server.respond(&request, at(now), RADIUS, |_, _| panic!()),
                Err(Error::Expired)
            );
        }
    }
}

#[test]
fn requests_that_break_their_version_s_rules_get_silence() {
    let (key, server) = server();
    let (id, zeros) = (tree::server_id(key.as_bytes()), [0; 4096]);
    let packet = |versions: &[u32], change: (Tag, Option<&[u8]>)| {
        let versions: Vec<_> = versions.iter().copied().flat_map(u32::to_le_bytes).collect();
        let fields = [
            (VER, &versions[..]),
            (SRV, &id),
            (NONC, &zeros[..32]),
            (TYPE, &zeros[..4]),
            (ZZZZ, &zeros[..1000]),
        ];
        let mut packet = Vec::new();
        message::write(
            &mut packet,
            true,
            &fields.map(|(tag, value)| if tag == change.0 { change } else { (tag, Some(value)) }),
        );
        packet
    };
    let dialect = |versions: &[u32], change| {
        server.read_datagram(&packet(versions, change)).map(|request| request.dialect)
    };
    let same = (PAD, None);
    assert_eq!(dialect(&[1, 0x8000_000c, 0x8000_000f], (SRV, None)), Some(Dialect::Version1));
    assert_eq!(dialect(&[0x8000_000c], (TYPE, None)), Some(Dialect::Draft19));
    assert_eq!(dialect(&[0x8000_000b, 0x8000_0008], (TYPE, None)), Some(Dialect::Draft11));
    for versions in [&[][..], &[2], &[1, 1], &[0x8000_000c, 1], &Vec::from_iter(1..=33)] {
        assert_eq!(dialect(versions, same), None, "{versions:?}");
    }
    for change in [
        (VER, None),
        (TYPE, None),
        (NONC, None),
        (TYPE, Some(&[1, 0, 0, 0][..])),
        (NONC, Some(&zeros[..64])),
        (SRV, Some(&zeros[..32])),
        (ZZZZ, Some(&zeros[..896])),
        (ZZZZ, Some(&zeros[..1001])),
        (ZZZZ, Some(&zeros)),
    ] {
        assert_eq!(dialect(&[1], change), None, "{change:?}");
    }
    assert_eq!(packet(&[1], (ZZZZ, Some(&zeros[..900]))).len(), 1024);
    assert!(dialect(&[1], (ZZZZ, Some(&zeros[..900]))).is_some());
    assert!(server.read_packet(&packet(&[1], (ZZZZ, None))).is_some());
    assert!(server.read_packet(Query::new(&key, Dialect::Google).unwrap().packet()).is_none());
}

/// `None`, and a notice, where the vectors are not beside the project.
fn vectors(directory: &str) -> Option<PathBuf> {
    let path =
        PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/vectors/roughtime"))
            .join(directory);
    if !path.exists() {
        assert!(std::env::var_os("SIGCAST_NO_SKIPS").is_none(), "{} is missing", path.display());
        std::io::Write::write_all(
            &mut std::io::stderr(),
            b"skipped: the Roughtime vectors are not in ../shared\n",
        )
        .unwrap();
        return None;
    }
    Some(path)
}

fn public(base64: &str) -> PublicKey {
    PublicKey::from_bytes(Scheme::Ed25519, &Base64::decode_vec(base64).unwrap()).unwrap()
}

#[test]
fn cloudflare_s_vectors_verify_and_its_lone_replies_are_ours() {
    let Some(directory) = vectors("cloudflare") else { return };
    let mut verified = 0;
    for (name, dialect) in [
        ("google", Dialect::Google),
        ("ietf_draft08", Dialect::Draft8),
        ("ietf_draft11", Dialect::Draft11),
    ] {
        for count in ["001", "010", "100"] {
            let file =
                std::fs::read(directory.join(format!("roughtime_{name}_{count}.json"))).unwrap();
            let file: Value = serde_json::from_slice(&file).unwrap();
            let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
            let [root, online] = ["root_key", "online_key"].map(|seed| {
                let header = hex::decode("302e020100300506032b657004220420").unwrap();
                SecretKey::parse(&[header, bytes(&file[seed])].concat()).unwrap()
            });
            let endorsements =
                OnlineKey::endorse(&root, online.public_key(), &(at(0.0)..=at(100.0))).unwrap();
            let server =
                OnlineKey::new(root.public_key(), online, at(0.0)..=at(100.0), &endorsements)
                    .unwrap();
            let [requests, theirs] = ["request", "replies"]
                .map(|list| Vec::from_iter(file[list].as_array().unwrap().iter().map(bytes)));
            let ours =
                replies(&server, &Vec::from_iter(requests.iter().map(Vec::as_slice)), at(50.0));
            assert!(count != "001" || ours == theirs, "{name}");
            for ((request, theirs), ours) in requests.into_iter().zip(theirs).zip(ours) {
                let query = Query::of_packet(root.public_key(), dialect, request).unwrap();
                assert_eq!(query.verify(&theirs), Ok(query.verify(&ours).unwrap()));
                verified += 1;
            }
        }
    }
    assert_eq!(verified, 333);
}

#[test]
fn roughenough_s_vectors_verify() {
    let Some(directory) = vectors("roughenough") else { return };
    let read = |name: &str| std::fs::read(directory.join(name)).unwrap();
    for (start, end, dialect, key) in [
        ("rfc10049", "104172a3", Dialect::Version1, "GX9rI+FshTLGq8g4+s1ep4m+DHaykgM0A5v6iz02jWE="),
        ("rfc", "071039e5", Dialect::Draft19, "AW5uAoTSTDfG5NfY1bTh08GUnOqlRb+HVhbJ3ODJvsE="),
    ] {
        let query =
            Query::of_packet(&public(key), dialect, read(&format!("{start}-request.{end}")))
                .unwrap();
        query.verify(&read(&format!("{start}-response.{end}"))).unwrap();
        let unpaired = query.verify(&read("rfc-response.path8.index2.4c16c619"));
        assert_eq!(
            unpaired,
            Err(if dialect == Dialect::Draft19 {
                BadReply::OtherRequest
            } else {
                BadReply::Malformed
            })
        );
    }
    let request = read("rfc-request.SRV.417aa962");
    let named = Message::parse_framed(&request).unwrap().get(SRV).unwrap().try_into().unwrap();
    assert_eq!(Request::parse(&request, &named).unwrap().dialect, Dialect::Draft19);
    assert!(server().1.read_datagram(&request).is_none());
}

/// They say version 1, but are signed with the drafts' spelling.
#[test]
fn the_appendix_s_examples_fail_only_for_their_context() {
    let Some(directory) = vectors("draft19-appendix-b") else { return };
    let report: Value =
        serde_json::from_slice(&std::fs::read(directory.join("malfeasance-report.json")).unwrap())
            .unwrap();
    let exchanges = report["responses"].as_array().unwrap();
    assert_eq!(exchanges.len(), 3);
    for exchange in exchanges {
        let key = public(exchange["publicKey"].as_str().unwrap());
        let [request, reply] = ["request", "response"]
            .map(|part| Base64::decode_vec(exchange[part].as_str().unwrap()).unwrap());
        assert_eq!(
            Query::of_packet(&key, Dialect::Version1, request).unwrap().verify(&reply),
            Err(BadReply::UnknownKey)
        );
        let certificate =
            Message::parse(Message::parse_framed(&reply).unwrap().get(CERT).unwrap()).unwrap();
        let [delegation, signature] = [DELE, SIG].map(|tag| certificate.get(tag).unwrap());
        assert!(key.verify(&Dialect::Draft19.delegation_message(delegation), signature));
    }
}
