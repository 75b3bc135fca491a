//! Receipts and their documents as files: reading them, and putting them into words.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Serialize, Serializer, ser};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::receipt::{Kind, Receipt, Refusal, Request, Verifier};
use sigcast::trust::Keys;
use sigcast_io::{files, units};

/// Receipts are read until they come to this many bytes, and are then verified together.
pub const RUN_BYTES: usize = 1 << 20;

/// What a receipt says, as reports give it.
#[derive(Serialize)]
pub(super) struct Description<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    verified: bool,
    signed_at: String,
    #[serde(serialize_with = "in_hex")]
    sha256: [u8; 32],
    #[serde(serialize_with = "in_hex")]
    nonce: [u8; 32],
    key_id: String,
    batch: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    replica: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replica_key_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    number: Option<u64>,
}

pub fn open(path: &Path) -> Result<File> {
    let file = if files::is_standard(path) { files::standard_input() } else { File::open(path) };
    file.with_context(|| format!("cannot read {}", path.display()))
}

/// Each file once, without the receipts of the others, which a shell's `*` finds too.
pub fn documents_among(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let whole = |file: &Path| std::path::absolute(file).unwrap_or_else(|_| file.into());
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(whole(file)));
    files.retain(|file| {
        file.extension().is_none_or(|end| end != "receipt")
            || !seen.contains(&whole(&file.with_extension("")))
    });
    files
}

/// Hashes a file of any size in constant memory.
pub fn sha256_of(path: &Path) -> Result<[u8; 32]> {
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

pub fn describe(receipt: &Receipt, is_verified: bool) -> Value {
    json!(Description::of(receipt, is_verified))
}

impl<'a> Description<'a> {
    pub(super) fn of(receipt: &'a Receipt, verified: bool) -> Self {
        Self {
            kind: if receipt.kind() == Kind::Document { "document" } else { "receipt" },
            verified,
            signed_at: units::date(receipt.time()),
            sha256: receipt.sha256(),
            nonce: receipt.nonce(),
            key_id: receipt.key().to_string(),
            batch: receipt.batch_len(),
            replica: receipt.delegation().map(|delegation| delegation.name()),
            replica_key_id: receipt.delegation().map(|delegation| delegation.key_id().to_string()),
            number: receipt.number(),
        }
    }
}

fn in_hex<S: Serializer>(bytes: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
    let mut digits = [0; 64];
    hex::encode_to_slice(bytes, &mut digits).map_err(ser::Error::custom)?;
    serializer.serialize_str(str::from_utf8(&digits).map_err(ser::Error::custom)?)
}

/// Verifies one receipt.
pub fn verify(receipt: &Receipt, request: Request, keys: &Keys) -> Result<(), Refusal> {
    Verifier::new(keys.clone()).verify(&[Ok((receipt.clone(), request))])[0]
}

pub fn explain(refusal: Refusal, receipt: Option<&Receipt>, keys: &Keys) -> String {
    match (refusal, receipt) {
        (Refusal::UnknownKey, Some(receipt)) => {
            format!("it names key {}, but {}", receipt.key(), crate::trust::name_keys(keys))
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
