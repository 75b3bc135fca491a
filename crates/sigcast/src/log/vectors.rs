//! The published test vectors, and what only the private fields can test.

use std::io::Cursor;

use serde_json::{Value, json};

use super::head::{self, Head};
use super::*;
use crate::bytes::Reader;
use crate::key::SecretKey;
use crate::tree::Context;
use crate::{Timestamp, published};

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_micros((1_800_000_000 + seconds) * 1_000_000)
}

fn key(seed: &str) -> SecretKey {
    let der = format!("302e020100300506032b657004220420{}", seed.repeat(32));
    SecretKey::parse(&hex::decode(der).unwrap()).unwrap()
}

/// Signs `text` as one block, with a seed that is the same in every run.
fn block(signer: &mut Signer, text: &[u8], seconds: u64) -> Vec<u8> {
    let digests = Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n').map(lines::digest));
    let mut out = Vec::new();
    signer.append(&digests, &[seconds as u8; 32], at(seconds), at(seconds), &mut out).unwrap();
    out
}

#[test]
fn published_vectors_are_what_the_code_makes() {
    let (key, new) = (key("5a"), |key| Signer::new(key, "app.log").unwrap().with_id([7; 16]));
    let first = Vec::from_iter((1..=20).flat_map(|n| format!("line {n}\n").into_bytes()));
    let (more, second) = (&b"\0\xff\r\n\nno end"[..], &b"one\ntwo\nthree\n"[..]);
    let mut signer = new(&key);
    let mut blocks = vec![block(&mut signer, b"", 0), block(&mut signer, &first, 1)];
    signer.set_late(true);
    blocks.push(block(&mut signer, more, 200));
    signer.end_file(at(200)).unwrap();
    signer.set_late(false);
    blocks.extend([block(&mut signer, second, 201), block(&mut signer, b"", 260)]);
    let (all, first) = (blocks.concat(), [&first[..], more].concat());
    let without = |at: usize| [blocks[..at].concat(), blocks[at + 1..].concat()].concat();
    let flipped = |from_end: usize| {
        let mut changed = blocks.clone();
        *changed[3].iter_mut().nth_back(from_end).unwrap() ^= 1;
        changed.concat()
    };
    let other_key = self::key("6b");
    let both = |second: &[u8]| vec![first.clone(), second.to_vec()];
    let cases = [
        ("whole", all.clone(), both(second), ""),
        ("a line that is not yet signed", all.clone(), both(b"one\ntwo\nthree\nfour\n"), ""),
        ("a torn last block", all[..all.len() - 9].into(), both(second), ""),
        ("a changed line", all.clone(), both(b"one\n2\nthree\n"), "changed"),
        ("an inserted line", all.clone(), both(b"one\none\ntwo\nthree\n"), "inserted"),
        ("a moved line", all.clone(), both(b"two\nthree\none\n"), "moved"),
        ("a missing last line", all.clone(), both(b"one\ntwo\n"), "missing"),
        ("a missing file", all.clone(), vec![second.into()], "missing_file"),
        ("no first block", without(0), both(second), "late_start"),
        ("a block removed", without(2), both(second), "removed"),
        ("a block repeated", [&all[..], &blocks[3]].concat(), both(second), "misplaced"),
        ("an altered digest", flipped(0), both(second), "damaged"),
        ("an altered signature", flipped(4 * 32), both(second), "damaged"),
        ("another key", block(&mut new(&other_key), second, 0), vec![second.into()], "unknown_key"),
        ("no signatures", Vec::new(), vec![second.into()], "no_signatures"),
    ];
    let vector = |(name, signatures, files, result): (&str, Vec<u8>, Vec<Vec<u8>>, &str)| {
        let given = Vec::from_iter(files.iter().map(|text| LogFile::of_bytes(text).rotated()));
        let (verifier, mut failure) = (Verifier::new([key.public_key().clone()]), None);
        let summary = verifier.verify(&mut Cursor::new(&signatures), &given, |finding| {
            failure = failure.or(match finding {
                Finding::Lines(lines) => lines.verdict.is_failure().then(|| lines.verdict.name()),
                Finding::MissingFile(_) => Some("missing_file"),
                Finding::Fault(fault) => Some(fault.kind.name()),
            });
            Ok(())
        });
        assert_eq!(failure.unwrap_or_default(), result, "{name}");
        assert_eq!(summary.unwrap().is_intact(), result.is_empty(), "{name}");
        let files = Vec::from_iter(files.iter().map(hex::encode));
        let result = failure.unwrap_or("intact");
        json!({ "name": name, "signatures": hex::encode(signatures), "files": files, "result": result })
    };
    let export = |file, line, text: &[u8]| {
        let found = Evidence::export(&mut Cursor::new(&all), key.public_key(), file, line, text);
        let evidence = hex::encode(found.unwrap().unwrap().to_bytes());
        json!({ "file": file, "line": line, "text": hex::encode(text), "evidence": evidence })
    };
    let made = json!({
        "version": 1,
        "public_key": hex::encode(key.public_key().as_bytes()),
        "head": signer.head().unwrap().to_string(),
        "logs": cases.into_iter().map(vector).collect::<Value>(),
        "evidence": [export(1, 3, b"line 3\n"), export(1, 17, b"line 17\n"), export(1, 23, b"no end")],
    });
    published::assert_is("logs.json", &made);
}

/// The neighbour's leaf stands in the evidence, and all of it but the blinder can be guessed.
#[test]
fn evidence_lets_nobody_guess_at_a_neighbour() {
    let key = key("5a");
    let mut signer = Signer::new(&key, "app.log").unwrap();
    signer.push(b"shown\npin 777\n");
    let signatures = signer.sign(at(0)).unwrap();
    let export = |line, text: &[u8]| {
        let found =
            Evidence::export(&mut Cursor::new(&signatures), key.public_key(), 1, line, text);
        found.unwrap().unwrap().to_bytes()
    };
    let (shown, hidden) = (export(1, b"shown\n"), export(2, b"pin 777\n"));
    let head = Head::read(&mut Reader(&signatures)).ok().unwrap();
    let prefix = head::leaf_prefix(&Context::new(*head.context()));
    let holds = |part: &[u8]| shown.windows(part.len()).any(|window| window == part);
    let search = |blinder: &[u8]| {
        (0..1000).find(|pin| {
            let digest = lines::digest(format!("pin {pin}\n").as_bytes());
            let leaf = head::leaf(prefix, 1, &digest, blinder.try_into().unwrap());
            holds(&leaf.digest()) || holds(&digest)
        })
    };
    let blinder_at = 17 + head.encode().len() + 2;
    let [own, its] = [&shown, &hidden].map(|evidence| &evidence[blinder_at..][..16]);
    assert_eq!([search(&[0; 16]), search(own), search(its)], [None, None, Some(777)]);
    let seed = &signatures[head.encode().len()..][..32];
    assert!(!holds(its) && !holds(seed));
}
