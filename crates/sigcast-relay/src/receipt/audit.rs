//! Verifies a server's log, a run of lines at a time, and lists each entry as a line of JSON.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use sigcast::receipt::{Receipt, Refusal, Request, Verifier};
use sigcast::trust::Keys;
use sigcast_io::text;

use super::server::Entry;
use super::stored::{self, Description, RUN_BYTES};

const READ_BUFFER: usize = 128 << 10;

/// What the entries of a server's log come to.
#[derive(Default)]
pub struct LogTotals {
    pub verified: u64,
    pub refused: u64,
    /// Numbers that no entry has.
    pub skipped: u64,
    /// Entries whose number is no higher than an earlier one's.
    pub fallen: u64,
    /// Whether any entry says that the server has signed the log as a whole too.
    pub is_signed: bool,
}

struct Audit {
    verifier: Verifier,
    /// The entries that wait to be verified, and the line of each.
    claims: Vec<Result<(Receipt, Request), Refusal>>,
    lines: Vec<u64>,
    totals: LogTotals,
    /// Only verified entries name a replica here, which bounds the replicas.
    latest_of_replica: HashMap<String, u64>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    receipt: Description<'a>,
    line: u64,
}

pub fn verify_log(path: &Path, keys: &Keys, out: &mut impl Write) -> Result<LogTotals> {
    let (name, log) =
        (path.display(), sigcast_io::decompressed(BufReader::new(stored::open(path)?)));
    let log = text::reader(log.with_context(|| name.to_string())?)?;
    let mut audit = Audit {
        verifier: Verifier::new(keys.clone()),
        claims: Vec::new(),
        lines: Vec::new(),
        totals: LogTotals::default(),
        latest_of_replica: HashMap::new(),
    };
    let read = audit.read(BufReader::with_capacity(READ_BUFFER, log), path, out);
    // The entries before a fault are listed all the same.
    let listed = audit.list(out);
    read.and(listed)?;
    ensure!(audit.totals.verified + audit.totals.refused > 0, "{name} holds no entry");
    Ok(audit.totals)
}

impl Audit {
    fn read(
        &mut self,
        mut log: BufReader<impl Read>,
        path: &Path,
        out: &mut impl Write,
    ) -> Result<()> {
        let (name, mut line, mut lines, mut held) = (path.display(), Vec::new(), 0, 0);
        while (&mut log).take(Entry::MAX_LINE as u64).read_until(b'\n', &mut line)? > 0 {
            lines += 1;
            let (content, fits) = (line.trim_ascii(), line.len() < Entry::MAX_LINE);
            ensure!(fits, "line {lines} of {name} is longer than the limit of 4 MiB");
            let ends_in_cr = lines == 1 && content.contains(&b'\r');
            ensure!(!ends_in_cr, "the lines of {name} end in CR alone; a log's end in LF");
            if !content.is_empty() {
                self.claims.push(claim_of(content));
                self.lines.push(lines);
                held += line.len().max(size_of::<Receipt>());
            }
            // A pipe that follows a growing log pauses at the end of a line.
            if held >= RUN_BYTES || log.buffer().is_empty() {
                self.list(out)?;
                held = 0;
            }
            line.clear();
        }
        Ok(())
    }

    /// Verifies and lists the entries that wait.
    fn list(&mut self, out: &mut impl Write) -> Result<()> {
        let verdicts = self.verifier.verify(&self.claims);
        let entries = self.claims.drain(..).zip(self.lines.drain(..));
        let mut json = Vec::new();
        for ((claim, line), verdict) in entries.zip(verdicts) {
            json.clear();
            match verdict.and(claim) {
                Ok((receipt, _)) => {
                    self.totals.count(&receipt, &mut self.latest_of_replica);
                    let receipt = Description::of(&receipt, true);
                    serde_json::to_writer(&mut json, &Listed { receipt, line })?;
                }
                Err(refusal) => {
                    self.totals.refused += 1;
                    let fields =
                        json!({ "verified": false, "reason": refusal.name(), "line": line });
                    serde_json::to_writer(&mut json, &fields)?;
                }
            }
            json.push(b'\n');
            out.write_all(&json)?;
        }
        Ok(out.flush()?)
    }
}

fn claim_of(line: &[u8]) -> Result<(Receipt, Request), Refusal> {
    let Entry { receipt, document } = Entry::parse(line)?;
    let request = match document {
        Some(document) => Request::document(Request::hash(&document), receipt.nonce()),
        None => Request::receipt(receipt.sha256(), receipt.nonce()),
    };
    Ok((receipt, request))
}

impl LogTotals {
    /// Counts a verified entry, and follows its replica's numbers.
    fn count(&mut self, receipt: &Receipt, latest_of_replica: &mut HashMap<String, u64>) {
        self.verified += 1;
        self.is_signed |= receipt.is_logged();
        let Some(number) = receipt.number() else { return };
        let replica = receipt.delegation().map_or("", |delegation| delegation.name());
        let latest = latest_of_replica.entry(replica.into()).or_insert(number - 1);
        self.skipped =
            self.skipped.saturating_add(number.saturating_sub(*latest).saturating_sub(1));
        self.fallen += u64::from(number <= *latest);
        *latest = number.max(*latest);
    }
}
