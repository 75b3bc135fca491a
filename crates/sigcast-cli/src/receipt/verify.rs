//! `sigcast receipt verify`, `verify-document` and `verify-log`

use std::io::{BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sigcast::key::PublicKey;
use sigcast::receipt::{Receipt, Refusal, Request};
use sigcast_io::{console, files, units};
use sigcast_relay::receipt::key_of;
use sigcast_relay::receipt::server::Entry;
use sigcast_relay::receipt::stored::{self, LogTotals, describe, read_proof};
use sigcast_relay::{keys, settings};

use crate::output::{Outcome, print, print_fields, write_file};

#[derive(Args)]
struct Trust {
    /// The service's long-term public key. Repeat the flag for each key that the service has had
    #[arg(long, value_name = "NAME.pub", required = true)]
    key: Vec<PathBuf>,
}

#[derive(Args)]
struct Check {
    #[command(flatten)]
    trust: Trust,
    /// Accept only the nonce that you sent, given in hexadecimal
    #[arg(long, value_name = "HEX", value_parser = settings::parse_hex)]
    nonce: Option<[u8; 32]>,
    /// Print what is proved as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    check: Check,
    /// The documents, each with its FILE.receipt beside it. You can also give one document and then its receipt, with - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct VerifyDocument {
    #[command(flatten)]
    check: Check,
    /// The reply of POST /v1/documents, or - for standard input
    file: PathBuf,
    /// Where to write the verified document without its proof, or - for standard output
    out: Option<PathBuf>,
}

#[derive(Args)]
pub struct VerifyLog {
    #[command(flatten)]
    trust: Trust,
    /// The file that `receipt serve --issue-log` wrote, or - for standard input
    log: PathBuf,
}

impl Trust {
    fn read(&self) -> Result<Vec<PublicKey>> {
        self.key.iter().map(|path| keys::read_public(path)).collect()
    }
}

impl Check {
    /// Returns the verified receipt and the document behind it, or prints why it is refused.
    fn judge<'a>(
        &self,
        file: &'a [u8],
        name: &Path,
        subject: Option<&Path>,
        request: impl FnOnce(&[u8], [u8; 32]) -> Request,
    ) -> Result<Option<(Receipt, &'a [u8])>> {
        let keys = self.trust.read()?;
        let proof = read_proof(file).map_err(|refusal| (refusal, refusal.to_string()));
        let verified = proof.and_then(|(receipt, document)| {
            let request = request(document, self.nonce.unwrap_or(receipt.nonce()));
            let explain = |refusal| (refusal, stored::explain(refusal, Some(&receipt), &keys));
            receipt.verify(key_of(&receipt, &keys), &request).map_err(explain)?;
            Ok((receipt, document))
        });
        if let Err((refusal, why)) = &verified {
            let is_unsigned = *refusal == Refusal::Unsigned;
            let hint = if is_unsigned { "; a document is named before its receipt" } else { "" };
            console::error(format!("{} is refused: {why}{hint}", name.display()));
            if self.json {
                print(about(subject, json!({ "verified": false, "reason": refusal.name() })))?;
            }
        }
        Ok(verified.ok())
    }

    fn show(&self, receipt: &Receipt, subject: Option<&Path>) -> Result<Outcome> {
        let fields = about(subject, describe(receipt, true));
        if self.json { print(fields) } else { print_fields(&fields) }?;
        Ok(Outcome::Clean)
    }
}

/// Puts the name of the document first among the fields.
fn about(file: Option<&Path>, mut fields: Value) -> Value {
    if let Some((file, object)) = file.zip(fields.as_object_mut()) {
        object.shift_insert(0, "file".into(), file.to_string_lossy().into());
    }
    fields
}

fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let (mut content, name) = (Vec::new(), path.display());
    let read = stored::open(path)?.take(Entry::MAX_LINE as u64 + 1).read_to_end(&mut content);
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(content.len() <= Entry::MAX_LINE, "{name} is larger than the limit of 4 MiB");
    Ok(content)
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let beside = |file: &Path| files::with_suffix(file, ".receipt");
        // The second of two is a document only if it holds no receipt, and either has one beside it.
        let is_receipt_of = |file: &Path, second: &Path| {
            *second == beside(file)
                || !second.is_file()
                || files::start_holds(second, &["sigcast-receipt:"])
                || !(beside(file).exists() || beside(second).exists())
        };
        let pairs = match &self.files[..] {
            [file, second] if is_receipt_of(file, second) => vec![(file.clone(), second.clone())],
            files => stored::documents_among(files.into())
                .into_iter()
                .map(|file| (file.clone(), beside(&file)))
                .collect(),
        };
        let (mut outcome, mut failures) = (Outcome::Clean, 0);
        for (file, receipt) in &pairs {
            match self.verify(file, receipt, pairs.len() > 1) {
                Ok(Outcome::Clean) => {}
                Ok(refused) => outcome = refused,
                Err(cause) if pairs.len() == 1 => return Err(cause),
                Err(cause) => {
                    console::error(format!("{}: {cause:#}", file.display()));
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{} could not be checked", units::count(failures, "file"));
        Ok(outcome)
    }

    /// Where several files are verified, each result names its file.
    fn verify(&self, file: &Path, receipt: &Path, is_among_several: bool) -> Result<Outcome> {
        ensure!(
            !files::is_standard(file)
                || !(files::is_standard(receipt) || receipt == Path::new("-.receipt")),
            "a document on standard input needs its receipt's file named after it"
        );
        let hint =
            "give the document and then its receipt, or for an issued document use verify-document";
        let (sha256, content) = (stored::sha256_of(file)?, read_whole(receipt).context(hint)?);
        let subject = is_among_several.then_some(file);
        let request = |_: &[u8], nonce| Request::receipt(sha256, nonce);
        match self.check.judge(&content, receipt, subject, request)? {
            Some((receipt, _)) => self.check.show(&receipt, subject),
            None => Ok(Outcome::Rejections),
        }
    }
}

impl VerifyDocument {
    pub fn run(self) -> Result<Outcome> {
        let inputs = self.check.trust.key.iter().chain([&self.file]);
        files::ensure_distinct(inputs.map(PathBuf::as_path), self.out.as_deref())?;
        ensure!(
            !self.check.json || !self.out.as_deref().is_some_and(files::is_standard),
            "--json and the document cannot share standard output"
        );
        let file = read_whole(&self.file)?;
        let request =
            |document: &[u8], nonce| Request::document(Sha256::digest(document).into(), nonce);
        let Some((receipt, document)) = self.check.judge(&file, &self.file, None, request)? else {
            return Ok(Outcome::Rejections);
        };
        if let Some(path) = &self.out {
            write_file(path, document)?;
            if files::is_standard(path) {
                let time = units::date(receipt.time());
                console::info(format!("issued at {time} under key {}", receipt.key()));
                return Ok(Outcome::Clean);
            }
        }
        self.check.show(&receipt, None)
    }
}

impl VerifyLog {
    pub fn run(self) -> Result<Outcome> {
        let keys = self.trust.read()?;
        let mut out = BufWriter::new(std::io::stdout().lock());
        let LogTotals { verified, refused, skipped, fallen } =
            stored::verify_log(&self.log, &keys, &mut out)?;
        console::info(format!(
            "verified {verified}, refused {refused}; numbers skipped {skipped}, repeated or out of order {fallen}"
        ));
        Ok(if refused + fallen == 0 { Outcome::Clean } else { Outcome::Rejections })
    }
}
