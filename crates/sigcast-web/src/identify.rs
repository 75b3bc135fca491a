//! Says what a file claims to be. Nothing here is verified.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sigcast::flow::{self, Rejection};
use sigcast::key::{Found, KeyError, KeyKind, PublicKey};
use sigcast::receipt::{Kind, Receipt, Refusal};
use sigcast::trust::{List, ListError};
use sigcast::{Error, log};

use crate::id;

/// Proofs come first, since the content that they carry may look like anything.
pub(crate) fn identify(file: &[u8]) -> Value {
    let known = [evidence, receipt, unchecked, list].into_iter().find_map(|kind| kind(file));
    known.unwrap_or_else(|| key(file))
}

/// Files that someone may take for a proof.
fn unchecked(file: &[u8]) -> Option<Value> {
    const CAPTURES: [&[u8]; 5] = [
        b"\xd4\xc3\xb2\xa1",
        b"\xa1\xb2\xc3\xd4",
        b"\x4d\x3c\xb2\xa1",
        b"\xa1\xb2\x3c\x4d",
        b"\n\r\r\n",
    ];
    let start = &file[..file.len().min(1 << 20)];
    let text = String::from_utf8_lossy(start);
    let line = text.split_whitespace().next().and_then(|it| BASE64_STANDARD.decode(it).ok());
    let is_signed =
        |it: Vec<u8>| flow::Packet::parse(&it).is_ok() || flow::Shard::parse(&it).is_ok();
    let what = match start {
        _ if CAPTURES.iter().any(|magic| start.starts_with(magic)) => {
            "a capture of packets, from which `sigcast evidence export` makes evidence"
        }
        _ if line.is_some_and(is_signed) => {
            "a file of signed lines, from which `sigcast evidence export` makes evidence"
        }
        _ if start.starts_with(b"sigcast\0log") => {
            "a file of a log's signatures, from which `sigcast log export` makes evidence"
        }
        _ if text.starts_with('{') && text.contains("\"compromised_from_period\"") => {
            "a revocation, which counts here only in a signed trust list"
        }
        _ if text.contains("[[key]]") || text.contains("[[revoked]]") => {
            "a trust list that has not been signed"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive, or an office document",
        [0x1f, 0x8b, 8, ..] => "a compressed file",
        _ => return None,
    };
    Some(json!({ "kind": "other", "what": what }))
}

fn damaged(what: &str) -> Value {
    json!({ "kind": "damaged", "what": what })
}

fn evidence(file: &[u8]) -> Option<Value> {
    let key = match (log::Evidence::parse(file), flow::Evidence::parse(file)) {
        (Ok(line), _) => line.head().key(),
        (_, Ok(packet)) => packet.key(),
        (Err(Rejection::Unsigned), Err(Rejection::Unsigned)) => return None,
        _ => return Some(damaged("evidence that is cut, damaged or of a later version")),
    };
    Some(json!({ "kind": "evidence", "keyId": id(key) }))
}

fn receipt(file: &[u8]) -> Option<Value> {
    match Receipt::read(file) {
        Ok((proof, _)) => {
            let kind = if proof.kind() == Kind::Document { "document" } else { "receipt" };
            let sha256 = hex::encode(proof.sha256());
            Some(json!({ "kind": kind, "keyId": id(proof.key()), "sha256": sha256 }))
        }
        Err(Refusal::Unsigned) => None,
        Err(_) => Some(damaged(
            "a receipt that is cut or damaged, several in one file, or an issued document that an editor has changed",
        )),
    }
}

fn list(file: &[u8]) -> Option<Value> {
    match List::claimed_by(file) {
        Ok(list) => Some(json!({ "kind": "list", "keyId": id(list.edition()?.root) })),
        Err(ListError::Unsigned | ListError::TooLarge) => None,
        Err(_) => Some(damaged("a trust list that is cut, damaged or of a later version")),
    }
}

fn key(file: &[u8]) -> Value {
    match PublicKey::parse(file) {
        Ok(key) => json!({ "kind": "key", "keyId": id(key.id()), "scheme": key.description() }),
        Err(Error::Key(KeyError::WrongKind { found, .. })) => match found {
            Found::Key(KeyKind::Secret, _)
            | Found::CommandKey(KeyKind::Secret)
            | Found::ForwardKey => json!({ "kind": "secret" }),
            Found::CommandKey(_) => json!({ "kind": "other", "what": "a public key of commands" }),
            Found::GroupFile => json!({ "kind": "other", "what": "a file of a sigcast group" }),
            // Any binary file may be a key in an unknown form, but far more often it is a document.
            Found::Other("no key") => json!({ "kind": "other" }),
            _ if file.contains(&0) => json!({ "kind": "other" }),
            found => json!({ "kind": "other", "what": found.to_string() }),
        },
        Err(error) => damaged(&format!("a key that cannot be used ({error})")),
    }
}
