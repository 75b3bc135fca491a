//! Receipts and their documents in files, and in words.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::key::PublicKey;
use sigcast::receipt::{Kind, Receipt, Refusal};
use sigcast_io::{files, text, units};

pub(super) fn open(path: &Path) -> Result<File> {
    let file = if files::is_standard(path) { files::standard_input() } else { File::open(path) };
    file.with_context(|| format!("cannot read {}", path.display()))
}

/// Each file once, without the receipts of the others, which a shell's `*` finds too.
pub(super) fn documents_among(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut seen, whole) =
        (HashSet::new(), |file: &Path| std::path::absolute(file).unwrap_or_else(|_| file.into()));
    files.retain(|file| seen.insert(whole(file)));
    files.retain(|file| {
        file.extension().is_none_or(|end| end != "receipt")
            || !seen.contains(&whole(&file.with_extension("")))
    });
    files
}

/// Of a file of any size, in constant memory.
pub(super) fn sha256_of(path: &Path) -> Result<[u8; 32]> {
    let (mut file, mut hash, mut buffer) = (open(path)?, Sha256::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(hash.finalize().into()),
            Ok(len) => hash.update(&buffer[..len]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => {
                return Err(cause).with_context(|| format!("cannot read {}", path.display()));
            }
        }
    }
}

/// The proof in a file, with the document that follows it if it is an issued one.
///
/// A document's bytes are taken as they are. A receipt may be saved as any editor would.
pub fn read_proof(file: &[u8]) -> Result<(Receipt, &[u8]), Refusal> {
    let (line, document) =
        file.split_at(memchr::memchr(b'\n', file).map_or(file.len(), |at| at + 1));
    match Receipt::parse(line) {
        Ok(receipt) if receipt.kind() == Kind::Document => Ok((receipt, document)),
        first => {
            let text = text::decode(file).map_err(|_| first.err().unwrap_or(Refusal::Malformed))?;
            Ok((Receipt::parse(text.as_bytes())?, &[]))
        }
    }
}

pub fn describe(receipt: &Receipt, is_verified: bool) -> Value {
    let mut fields = json!({
        "type": if receipt.kind() == Kind::Document { "document" } else { "receipt" },
        "verified": is_verified,
        "signed_at": units::date(receipt.time()),
        "sha256": hex::encode(receipt.sha256()),
        "nonce": hex::encode(receipt.nonce()),
        "key_id": receipt.key().to_string(),
        "batch": receipt.batch_len(),
    });
    if let Some(delegation) = receipt.delegation() {
        fields["replica"] = delegation.name().into();
    }
    if let Some(number) = receipt.number() {
        fields["number"] = number.into();
    }
    fields
}

pub(super) fn explain(refusal: Refusal, receipt: Option<&Receipt>, keys: &[PublicKey]) -> String {
    match (refusal, receipt) {
        (Refusal::UnknownKey, Some(receipt)) => {
            let trusted = Vec::from_iter(keys.iter().map(|key| key.id().to_string()));
            format!("it names key {}, not {}", receipt.key(), trusted.join(" or "))
        }
        (Refusal::OtherKind, Some(receipt)) if receipt.kind() == Kind::Document => {
            "it is an issued document, which `sigcast receipt verify-document` checks".into()
        }
        (Refusal::OtherKind, _) => {
            "it is only a receipt, which anyone can get for any content".into()
        }
        (Refusal::OtherDocument, Some(receipt)) => {
            format!("it is for content whose SHA-256 is {}", hex::encode(receipt.sha256()))
        }
        _ => refusal.to_string(),
    }
}
