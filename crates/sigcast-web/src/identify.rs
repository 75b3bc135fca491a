//! Says what a file claims to be. Nothing here is verified.

use serde_json::{Value, json};
use sigcast::flow::{self, Rejection};
use sigcast::key::{Found, KeyError, KeyKind, PublicKey};
use sigcast::receipt::{Kind, Receipt, Refusal};
use sigcast::trust::{List, ListError};
use sigcast::{Error, log};

use crate::id;

/// Proofs come first, since the content that they carry may look like anything.
pub(crate) fn identify(file: &[u8]) -> Value {
    evidence(file).or_else(|| receipt(file)).or_else(|| list(file)).unwrap_or_else(|| key(file))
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
        Err(_) => Some(damaged("a receipt that is cut, damaged or of a later version")),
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
