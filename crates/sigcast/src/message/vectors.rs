//! The published test vectors of messages and trust lists, and what only the private fields can test.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::leaves::{Leaves, Slot};
use super::*;
use crate::Timestamp;
use crate::key::SecretKey;
use crate::trust::{List, Revocation, Trust};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

fn key(seed: &str) -> SecretKey {
    let pkcs8 = format!("302e020100300506032b657004220420{}", seed.repeat(32));
    SecretKey::parse(&hex::decode(pkcs8).unwrap()).unwrap()
}

fn proofs(key: &SecretKey, messages: &[Message<'_>]) -> Vec<Vec<u8>> {
    let (mut signer, blinders) = (Signer::new(key), (1..).map(|n| [n; 16]));
    signer.sign_with(messages, &Vec::from_iter(blinders.take(messages.len())), NOW).unwrap();
    signer.proofs().map(Vec::from).collect()
}

/// A message as the vectors spell it: its topic, key, headers and payload.
type Spelled<'a> = (&'a str, Option<&'a str>, &'a [(&'a str, &'a [u8])], Option<&'a str>);

fn message<'a>(&(topic, key, headers, payload): &Spelled<'a>) -> Message<'a> {
    let bare = payload.map_or(Message::tombstone(topic), |it| Message::new(topic, it.as_bytes()));
    bare.key(key.map(str::as_bytes)).headers(headers)
}

fn vector(name: &str, spelled: &Spelled<'_>, proof: &[u8], verifier: &mut Verifier) -> Value {
    let (verdict, (topic, key, headers, payload)) =
        (verifier.verify_one(&message(spelled), proof, NOW), spelled);
    json!({
        "name": name,
        "topic": topic,
        "key": key.map(hex::encode),
        "headers": Value::from_iter(headers.iter().map(|it| json!([it.0, hex::encode(it.1)]))),
        "payload": payload.map(hex::encode),
        "proof": hex::encode(proof),
        "result": verdict.name(),
        "id": verdict.authentic().map(|authentic| authentic.id().to_string()),
    })
}

#[test]
fn the_published_messages_are_what_the_code_makes() {
    let (own, long) = (key("5a"), "k".repeat(255));
    let headers: [(&str, &[u8]); 3] = [("b", b"1"), ("a", b""), ("b", b"2")];
    let signed: [Spelled<'_>; 5] = [
        ("orders.eu", None, &[], Some("buy 5")),
        ("orders.us", Some("account 7"), &headers, Some("sell 2")),
        ("orders.eu", Some(&long), &[], None),
        ("", Some(""), &[], Some("")),
        ("orders.eu", None, &[], Some("buy 5")),
    ];
    let batch = proofs(&own, &signed.each_ref().map(message));
    let (first, alone) = (&batch[0], &proofs(&own, &[message(&signed[0])])[0]);
    let (sorted, swapped) =
        ([headers[1], headers[0], headers[2]], [headers[2], headers[1], headers[0]]);
    let changed = |at: usize, byte: u8| [&first[..at], &[byte], &first[at + 1..]].concat();
    let cases: [(&str, Spelled<'_>, &[u8], &str); 22] = [
        ("first of five", signed[0], first, "delivered"),
        ("a key and headers", signed[1], &batch[1], "delivered"),
        ("a tombstone with a long key", signed[2], &batch[2], "delivered"),
        ("all empty", signed[3], &batch[3], "delivered"),
        ("the same content again, promoted", signed[4], &batch[4], "delivered"),
        ("a block of one", signed[0], alone, "delivered"),
        ("in base64", signed[0], &BASE64_STANDARD.encode(first).into_bytes(), "delivered"),
        (
            "names in another order",
            ("orders.us", Some("account 7"), &sorted, Some("sell 2")),
            &batch[1],
            "delivered",
        ),
        (
            "one name's values swapped",
            ("orders.us", Some("account 7"), &swapped, Some("sell 2")),
            &batch[1],
            "bad_signature",
        ),
        (
            "a header left out",
            ("orders.us", Some("account 7"), &headers[..2], Some("sell 2")),
            &batch[1],
            "bad_signature",
        ),
        ("another payload", ("orders.eu", None, &[], Some("buy 6")), first, "bad_signature"),
        ("another topic", ("orders.us", None, &[], Some("buy 5")), first, "wrong_stream"),
        (
            "another topic of the same hint",
            ("orders.fV", None, &[], Some("buy 5")),
            first,
            "bad_signature",
        ),
        (
            "an empty key for none",
            ("orders.eu", Some(""), &[], Some("buy 5")),
            first,
            "bad_signature",
        ),
        (
            "an empty payload for none",
            ("orders.eu", Some(&long), &[], Some("")),
            &batch[2],
            "bad_signature",
        ),
        ("no proof", signed[0], &[], "unsigned"),
        ("a byte short", signed[0], &first[..first.len() - 1], "malformed"),
        ("a byte over", signed[0], &[first, &[0][..]].concat(), "malformed"),
        ("a later version", signed[0], &changed(0, 0xB2), "malformed"),
        ("an index past the block", signed[0], &changed(4, 5), "malformed"),
        ("another index", signed[0], &changed(4, 1), "bad_signature"),
        ("another key", signed[0], &proofs(&key("11"), &[message(&signed[0])])[0], "unknown_key"),
    ];
    let mut verifier = Verifier::new([own.public_key().clone()], &VerifierOptions::new()).unwrap();
    let vectors = cases.iter().map(|(name, spelled, proof, result)| {
        let vector = vector(name, spelled, proof, &mut verifier);
        assert_eq!(vector["result"], *result, "{name}");
        vector
    });
    let (public_key, vectors) =
        (hex::encode(own.public_key().as_bytes()), Value::from_iter(vectors));
    crate::published::assert_is(
        "messages.json",
        &json!({ "version": 1, "public_key": public_key, "vectors": vectors }),
    );
}

#[test]
fn the_published_trust_lists_are_what_the_code_makes() {
    let [root, north, late, stolen] = ["7e", "5a", "11", "22"].map(key);
    let trust = |key: &SecretKey| Trust::new(key.public_key().clone());
    let mut list = List::default();
    list.add(trust(&north).streams(["prices.north.*", "news"]).not_after(NOW));
    list.add(trust(&late).not_before(Timestamp::from_micros(NOW.as_micros() + 1)));
    list.add(trust(&stolen));
    list.revoke(Revocation::of_start(&stolen.public_key().id().as_bytes()[..8]).unwrap());
    let file = list.sign(&root, 7, NOW).unwrap();
    let verified = List::verify(file.as_bytes(), root.public_key()).unwrap();
    let mut verifier = Verifier::new(&verified, &VerifierOptions::new()).unwrap();
    let messages = [
        ("under a prefix", &north, "prices.north.a.b", "delivered"),
        ("a whole name", &north, "news", "delivered"),
        ("a longer name", &north, "newsroom", "forbidden"),
        ("before its key's time", &late, "news", "outside_validity"),
        ("a revoked key", &stolen, "news", "outside_validity"),
        ("the root itself", &root, "news", "unknown_key"),
    ]
    .map(|(name, key, topic, result)| {
        let spelled = (topic, None, &[][..], Some("41"));
        let vector = vector(name, &spelled, &proofs(key, &[message(&spelled)])[0], &mut verifier);
        assert_eq!(vector["result"], result, "{name}");
        vector
    });
    let other_root = list.sign(&key("33"), 7, NOW).unwrap();
    let at = file.len() / 2 + 3;
    let altered =
        [&file[..at], if &file[at..=at] == "A" { "B" } else { "A" }, &file[at + 1..]].concat();
    let refused =
        [("unknown_key", &other_root[..]), ("bad_signature", &altered), ("malformed", &file[..at])];
    let refused = refused.map(|(result, file)| {
        assert!(List::verify(file.as_bytes(), root.public_key()).is_err());
        json!({ "list": file, "result": result })
    });
    let root_key = hex::encode(root.public_key().as_bytes());
    let made = json!({ "version": 1, "root_key": root_key, "list": file, "messages": messages, "refused": refused });
    crate::published::assert_is("trust.json", &made);
}

/// The neighbour's leaf stands in the path, and all of it but the blinder can be guessed.
#[test]
fn a_dictionary_search_finds_no_neighbour_s_message() {
    let (key, batch) = (key("5a"), [Message::new("mine", b"1"), Message::new("theirs", b"777")]);
    let proofs = Vec::from_iter(Signer::new(&key).sign(&batch, NOW).unwrap().map(Vec::from));
    let [mine, theirs] = [0, 1].map(|at| Proof::parse(&proofs[at]).unwrap());
    let prefix = mine.fields.binding(key.public_key().id()).leaves;
    let search = |blinder| {
        (0..1000).find(|amount| {
            let payload = amount.to_string();
            let slot = Slot {
                message: &Message::new("theirs", payload.as_bytes()),
                prefix,
                index: 1,
                blinder,
            };
            Leaves::default().of([slot].into_iter()).any(|leaf| leaf.digest() == mine.path)
        })
    };
    assert_eq!([&[0; 16], &mine.blinder, &theirs.blinder].map(search), [None, None, Some(777)]);
}
