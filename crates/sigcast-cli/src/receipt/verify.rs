//! `sigcast receipt verify`, `verify-document` and `verify-log`

use std::io::{BufWriter, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use sigcast::log::{self, Finding};
use sigcast::receipt::{Receipt, Refusal, Request, Verifier};
use sigcast::trust::Keys;
use sigcast_io::{console, files, units};
use sigcast_relay::log::check::{self, Logs};
use sigcast_relay::receipt::audit::{self, LogTotals};
use sigcast_relay::receipt::server::Entry;
use sigcast_relay::receipt::stored::{self, RUN_BYTES, describe};
use sigcast_relay::settings;

use crate::output::{Outcome, print, print_fields, write_file};
use crate::trust::Trusting;

/// Results wait for the next files no longer than this, and the hashing of one more document.
const LONGEST_RUN: Duration = Duration::from_millis(100);

/// A receipt with the request that it should answer, or why the file holds none.
type Claim = Result<(Receipt, Request), Refusal>;

#[derive(Args)]
struct Check {
    #[command(flatten)]
    trusting: Trusting,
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
    trusting: Trusting,
    /// The file that `receipt serve --issue-log` wrote, or - for standard input
    log: PathBuf,
    /// Check only the entries that are there, as in an extract, and not that none was removed
    #[arg(long, conflicts_with_all = ["head", "signatures"])]
    partial: bool,
    /// A file of lines from `sigcast log head`. The log's signatures must hold each one
    #[arg(long, value_name = "FILE")]
    head: Vec<PathBuf>,
    /// The log's signatures, if they are not beside it
    #[arg(long, value_name = "LOG.sigcast")]
    signatures: Option<PathBuf>,
}

impl Check {
    /// Returns the receipt if it has verified, or prints why it is refused.
    fn accept(
        &self,
        claim: Claim,
        verdict: Result<(), Refusal>,
        keys: &Keys,
        name: &Path,
        subject: Option<&Path>,
    ) -> Result<Option<Receipt>> {
        let receipt = claim.ok().map(|(receipt, _)| receipt);
        let Err(refusal) = verdict else { return Ok(receipt) };
        let why = stored::explain(refusal, receipt.as_ref(), keys);
        let is_unsigned = refusal == Refusal::Unsigned;
        let hint = if is_unsigned { "; a document is named before its receipt" } else { "" };
        console::error(format!("{} is refused: {why}{hint}", name.display()));
        if self.json {
            print(about(subject, json!({ "verified": false, "reason": refusal.name() })))?;
        }
        Ok(None)
    }

    fn nonce_for(&self, receipt: &Receipt) -> [u8; 32] {
        self.nonce.unwrap_or(receipt.nonce())
    }

    fn show(&self, receipt: &Receipt, subject: Option<&Path>) -> Result<()> {
        let fields = about(subject, describe(receipt, true));
        Ok(if self.json { print(fields) } else { print_fields(&fields) }?)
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
        let keys = self.check.trusting.read(&[])?.for_stored()?;
        let mut verifier = Verifier::new(keys.clone());
        let (mut outcome, mut failures) = (Outcome::Clean, 0);
        let mut unread = pairs.iter().peekable();
        while unread.peek().is_some() {
            let (started, mut held) = (Instant::now(), 0);
            let (mut claims, mut names) = (Vec::new(), Vec::new());
            while held < RUN_BYTES
                && started.elapsed() < LONGEST_RUN
                && let Some((file, receipt)) = unread.next()
            {
                match self.read(file, receipt) {
                    Ok((claim, len)) => {
                        claims.push(claim);
                        names.push((file, receipt));
                        held += len.max(size_of::<Claim>());
                    }
                    Err(cause) if pairs.len() == 1 => return Err(cause),
                    Err(cause) => {
                        console::error(format!("{}: {cause:#}", file.display()));
                        failures += 1;
                    }
                }
            }
            let verdicts = verifier.verify(&claims);
            for ((claim, verdict), (file, name)) in claims.into_iter().zip(verdicts).zip(names) {
                // Where several files are verified, each result names its file.
                let subject = (pairs.len() > 1).then_some(file.as_path());
                match self.check.accept(claim, verdict, &keys, name, subject)? {
                    Some(receipt) => self.check.show(&receipt, subject)?,
                    None => outcome = Outcome::Rejections,
                }
            }
        }
        ensure!(failures == 0, "{} could not be checked", units::count(failures, "file"));
        Ok(outcome)
    }

    /// Returns the claim, and the length of the receipt's file.
    fn read(&self, file: &Path, receipt: &Path) -> Result<(Claim, usize)> {
        ensure!(
            !files::is_standard(file)
                || !(files::is_standard(receipt) || receipt == Path::new("-.receipt")),
            "a document on standard input needs its receipt's file named after it"
        );
        let hint =
            "give the document and then its receipt, or for an issued document use verify-document";
        let (sha256, content) = (stored::sha256_of(file)?, read_whole(receipt).context(hint)?);
        let claim = Receipt::read(&content).map(|(receipt, _)| {
            let request = Request::receipt(sha256, self.check.nonce_for(&receipt));
            (receipt, request)
        });
        Ok((claim, content.len()))
    }
}

impl VerifyDocument {
    pub fn run(self) -> Result<Outcome> {
        let trusted = self.check.trusting.read(&[])?;
        let inputs = trusted.files.iter().chain([&self.file]);
        files::ensure_distinct(inputs.map(PathBuf::as_path), self.out.as_deref())?;
        ensure!(
            !self.check.json || !self.out.as_deref().is_some_and(files::is_standard),
            "--json and the document cannot share standard output"
        );
        let (file, keys) = (read_whole(&self.file)?, trusted.for_stored()?);
        let proof = Receipt::read(&file);
        let document = proof.as_ref().map_or(&[][..], |(_, document)| document);
        let claim = proof.map(|(receipt, _)| {
            let request =
                Request::document(Request::hash(document), self.check.nonce_for(&receipt));
            (receipt, request)
        });
        let verdict = Verifier::new(keys.clone()).verify(std::slice::from_ref(&claim))[0];
        let Some(receipt) = self.check.accept(claim, verdict, &keys, &self.file, None)? else {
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
        self.check.show(&receipt, None).map(|()| Outcome::Clean)
    }
}

impl VerifyLog {
    pub fn run(self) -> Result<Outcome> {
        let keys = self.trusting.read(&[])?.for_stored()?;
        let mut out = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
        let LogTotals { verified, refused, skipped, fallen, is_signed } =
            audit::verify_log(&self.log, &keys, &mut out)?;
        console::info(format!(
            "verified {verified}, refused {refused}; numbers skipped {skipped}, repeated or out of order {fallen}"
        ));
        let is_whole = self.partial || self.is_whole(keys, is_signed)?;
        Ok(if refused + fallen == 0 && is_whole { Outcome::Clean } else { Outcome::Rejections })
    }

    /// Whether no line was removed, added or moved. A log of release 0.1.0 has no signatures to say.
    fn is_whole(&self, keys: Keys, is_signed: bool) -> Result<bool> {
        let (paths, heads) = (std::slice::from_ref(&self.log), check::read_heads(&self.head)?);
        let is_file = files::is_regular(&self.log);
        let logs = is_file.then(|| Logs::among(paths, self.signatures.as_deref())).transpose()?;
        let Some(mut log) = logs.and_then(|mut logs| logs.signed.pop()) else {
            if is_signed || !heads.is_empty() {
                let why = if is_file {
                    check::no_signatures(&self.log)
                } else {
                    "a pipe has no signatures beside it".into()
                };
                console::error(format!(
                    "{why}; without them a removed line is not seen, which --partial accepts"
                ));
            }
            return Ok(!is_signed && heads.is_empty());
        };
        log.add_predecessor()?;
        let verifier = log::Verifier::new(keys).partial().replicas();
        let mut number = None;
        let (summary, complaints) = log.verify_with(&verifier, &heads, |finding| {
            match finding {
                Finding::Lines(lines) if lines.signed_at.is_some() => {
                    number = number.or(lines.file.filter(|_| lines.given == 0));
                }
                Finding::Lines(lines) if !lines.verdict.is_failure() => {
                    console::notice(log.describe(&finding))
                }
                _ => console::error(log.describe(&finding)),
            }
            Ok(())
        })?;
        complaints.iter().for_each(|(_, why)| console::error(why));
        // No entry is issued twice, so such a file is an edited copy that has posed as a rotation.
        let repeated = number.map(|number| log.repeated_file(0, number)).transpose()?.flatten();
        if let Some(earlier) = repeated {
            let name = self.log.display();
            console::error(format!(
                "{name}: its entries were signed before, in the log's file {earlier}"
            ));
        }
        if summary.unchecked_files > 0 {
            let others = units::count(summary.unchecked_files, "other file");
            console::notice(format!(
                "the log has {others}; `sigcast log verify --trust-replicas` checks them all"
            ));
        }
        Ok(summary.is_intact() && complaints.is_empty() && repeated.is_none())
    }
}
