//! Receipts, their documents and a server's log as files: reading them, and putting them into words.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::key::PublicKey;
use sigcast::receipt::{Kind, Receipt, Refusal, Request};
use sigcast_io::{files, text, units};

use crate::receipt::key_of;
use crate::receipt::server::Entry;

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

pub fn explain(refusal: Refusal, receipt: Option<&Receipt>, keys: &[PublicKey]) -> String {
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

/// What the entries of a server's log come to.
#[derive(Default)]
pub struct LogTotals {
    pub verified: u64,
    pub refused: u64,
    /// Numbers that no entry has.
    pub skipped: u64,
    /// Entries whose number is no higher than an earlier one's.
    pub fallen: u64,
}

/// Verifies each entry of a server's log, and lists it as a line of JSON.
pub fn verify_log(path: &Path, keys: &[PublicKey], out: &mut impl Write) -> Result<LogTotals> {
    let (name, log) = (path.display(), sigcast_io::decompressed(BufReader::new(open(path)?)));
    let mut log = BufReader::new(text::reader(log.with_context(|| name.to_string())?)?);
    let (mut line, mut lines) = (Vec::new(), 0);
    // Only verified entries name a replica here, which bounds the replicas.
    let (mut totals, mut latest_of_replica) = (LogTotals::default(), HashMap::new());
    while (&mut log).take(Entry::MAX_LINE as u64).read_until(b'\n', &mut line)? > 0 {
        lines += 1;
        let (content, fits) = (line.trim_ascii(), line.len() < Entry::MAX_LINE);
        ensure!(fits, "line {lines} of {name} is longer than the limit of 4 MiB");
        let ends_in_cr = lines == 1 && content.contains(&b'\r');
        ensure!(!ends_in_cr, "the lines of {name} end in CR alone; a log's end in LF");
        if !content.is_empty() {
            let mut fields = match verify_entry(content, keys) {
                Ok(receipt) => {
                    totals.count(&receipt, &mut latest_of_replica);
                    describe(&receipt, true)
                }
                Err(refusal) => {
                    totals.refused += 1;
                    json!({ "verified": false, "reason": refusal.name() })
                }
            };
            fields["line"] = lines.into();
            writeln!(out, "{fields}")?;
        }
        line.clear();
    }
    out.flush()?;
    ensure!(totals.verified + totals.refused > 0, "{name} holds no entry");
    Ok(totals)
}

fn verify_entry(line: &[u8], keys: &[PublicKey]) -> Result<Receipt, Refusal> {
    let Entry { receipt, document } = Entry::parse(line)?;
    let request = match document {
        Some(document) => Request::document(Sha256::digest(document).into(), receipt.nonce()),
        None => Request::receipt(receipt.sha256(), receipt.nonce()),
    };
    receipt.verify(key_of(&receipt, keys), &request).map(|()| receipt)
}

impl LogTotals {
    /// Counts a verified entry, and follows its replica's numbers.
    fn count(&mut self, receipt: &Receipt, latest_of_replica: &mut HashMap<String, u64>) {
        self.verified += 1;
        let Some(number) = receipt.number() else { return };
        let replica = receipt.delegation().map_or("", |delegation| delegation.name());
        let latest = latest_of_replica.entry(replica.into()).or_insert(number - 1);
        self.skipped =
            self.skipped.saturating_add(number.saturating_sub(*latest).saturating_sub(1));
        self.fallen += u64::from(number <= *latest);
        *latest = number.max(*latest);
    }
}
