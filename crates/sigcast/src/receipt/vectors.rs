//! The published test vectors, and what only the private fields can test.

use std::num::NonZeroU64;

use serde_json::{Value, json};

use super::binding::{Binding, Leaf};
use super::*;
use crate::flow::Degree;
use crate::key::{KeyId, SecretKey};
use crate::{Timestamp, hash};

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

fn key(seed: &str) -> SecretKey {
    SecretKey::parse(
        &hex::decode(format!("302e020100300506032b657004220420{}", seed.repeat(32))).unwrap(),
    )
    .unwrap()
}

/// Signs as a thief of the replica's key would: for any time, and in the name of any long-term key.
fn as_replica(
    delegation: &Delegation,
    issuer: KeyId,
    time: Timestamp,
    request: Request,
) -> Receipt {
    let fields = binding::BatchFields {
        issuer,
        time,
        degree: Degree::BINARY,
        count: 1,
        delegation: Some(delegation.clone()),
    };
    let (leaf, encoded) =
        (Leaf { index: 0, number: 0, request, blinder: [3; 32] }, fields.encode());
    let (binding, mut signature) = (Binding::new(&encoded), Vec::new());
    key("6b")
        .sign(&binding.signed_message(&binding.leaf(&leaf.encode()).digest()), &mut signature)
        .unwrap();
    Receipt { batch: proof::Shared { fields, encoded, signature }.into(), leaf, path: Vec::new() }
}

#[test]
fn published_vectors_are_what_the_code_makes() {
    let (long_term, id) = (key("5a"), key("5a").public_key().id());
    let wanted = Request::receipt([1; 32], [2; 32]);
    let one_of = |count: usize, degree: Degree, number: u64, request: Request| {
        let blinders = Vec::from_iter((0..count).map(|n| [n as u8; 32]));
        let issuer = Issuer::new(&long_term).degree(degree);
        issuer
            .sign_with(&vec![request; count], NonZeroU64::new(number), &blinders, NOW)
            .unwrap()
            .remove(count * 2 / 3)
    };
    let later = Timestamp::from_micros(NOW.as_micros() + 1);
    let delegate = |by: &SecretKey| {
        Delegation::sign(by, "zürich-1", key("6b").public_key(), &(NOW..=NOW)).unwrap()
    };
    let cases = [
        ("alone", one_of(1, Degree::BINARY, 0, wanted), "valid"),
        ("numbered, in a binary tree of 11", one_of(11, Degree::BINARY, 500, wanted), "valid"),
        ("degree 3", one_of(20, Degree::new(3).unwrap(), 0, wanted), "valid"),
        ("simple batching", one_of(5, Degree::STAR, 0, wanted), "valid"),
        ("delegated", as_replica(&delegate(&long_term), id, NOW, wanted), "valid"),
        (
            "after its delegation",
            as_replica(&delegate(&long_term), id, later, wanted),
            "outside_validity",
        ),
        (
            "before its delegation",
            as_replica(&delegate(&long_term), id, Timestamp::default(), wanted),
            "outside_validity",
        ),
        (
            "delegated by itself",
            as_replica(&delegate(&key("6b")), id, NOW, wanted),
            "bad_signature",
        ),
        (
            "another key",
            Issuer::new(&key("6b")).sign_with(&[wanted], None, &[[0; 32]], NOW).unwrap().remove(0),
            "unknown_key",
        ),
        (
            "a document",
            one_of(2, Degree::BINARY, 0, Request::document([1; 32], [2; 32])),
            "other_kind",
        ),
        (
            "another hash",
            one_of(2, Degree::BINARY, 0, Request::receipt([9; 32], [2; 32])),
            "other_document",
        ),
        (
            "another nonce",
            one_of(2, Degree::BINARY, 0, Request::receipt([1; 32], [9; 32])),
            "other_nonce",
        ),
    ];
    let vector = |(name, receipt, result): (&str, Receipt, &str)| {
        let verdict = Receipt::parse(receipt.to_string().as_bytes())
            .unwrap()
            .verify(long_term.public_key(), &wanted);
        assert_eq!(verdict.map_or_else(Refusal::name, |()| "valid"), result, "{name}");
        json!({ "name": name, "receipt": receipt.to_string(), "result": result })
    };
    let made = json!({
        "version": 1,
        "public_key": hex::encode(long_term.public_key().as_bytes()),
        "kind": 1,
        "sha256": hex::encode([1; 32]),
        "nonce": hex::encode([2; 32]),
        "vectors": cases.into_iter().map(vector).collect::<Value>(),
    });
    crate::published::assert_is("receipts.json", &made);
}

/// The neighbour's leaf stands in the path, and all of it but the blinder can be guessed.
#[test]
fn a_dictionary_search_finds_no_neighbour_s_bid() {
    let bid =
        |amount: u32| Request::receipt(hash::labelled("bid", &[&amount.to_be_bytes()]), [0; 32]);
    let receipts = Issuer::new(&key("5a")).sign(&[bid(1), bid(777)], None, NOW).unwrap();
    let (mine, binding) = (&receipts[0], Binding::new(&receipts[0].batch.encoded));
    let search = |blinder: [u8; 32]| {
        (0..1000).find(|&amount| {
            let guess = Leaf { index: 1, number: 0, request: bid(amount), blinder };
            binding.leaf(&guess.encode()).digest()[..] == mine.path
        })
    };
    assert_eq!((search([0; 32]), search(mine.leaf.blinder)), (None, None));
    assert_eq!(search(receipts[1].leaf.blinder), Some(777));
}
