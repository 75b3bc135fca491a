//! Verifies a log's files against its signatures.

use std::io;

use super::align::Aligner;
use super::chain::Chain;
use super::ledger::Ledger;
use super::pairing::Pairing;
use super::{Finding, Head, LogFile, MissingFile, Signatures, Summary, Verdict};
use crate::Timestamp;
use crate::trust::Keys;

/// Verifies logs with public keys only. It keeps no state, and its memory does not grow with a log.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier {
    pub(super) keys: Keys,
    pub(super) since: Option<Timestamp>,
    pub(super) heads: Vec<Head>,
    pub(super) allows_replicas: bool,
    is_partial: bool,
    /// A signer that resumes reads only the end of the chain, and may lack an earlier key.
    pub(super) is_signer: bool,
}

impl Verifier {
    /// Trusts these keys. A log's stream is its name, such as `syslog`.
    ///
    /// By default all that they have ever signed of a log must be there.
    pub fn new(keys: impl Into<Keys>) -> Self {
        Self {
            keys: keys.into(),
            since: None,
            heads: Vec::new(),
            allows_replicas: false,
            is_partial: false,
            is_signer: false,
        }
    }

    /// Lets files and signatures from before `time` be gone. A file that is given must still be whole.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Verifies only the files that are given. An earlier one can then be deleted unseen.
    pub fn partial(self) -> Self {
        Self { is_partial: true, ..self }
    }

    /// Requires the signatures to hold a head that was kept elsewhere, which shows if they were cut.
    pub fn head(mut self, head: Head) -> Self {
        self.heads.push(head);
        self
    }

    /// Also trusts the keys' [replicas](crate::receipt::DelegatedKey), for a receipt server's log. Its
    /// stream is then [`RECEIPTS`](crate::trust::RECEIPTS), whatever its name.
    pub fn replicas(self) -> Self {
        Self { allows_replicas: true, ..self }
    }

    /// Whether the key of `head` could also sign a log called `name`. A key that is limited to other
    /// logs can sign any lines under their names, so check this for the name that you expect.
    pub fn trusts_for(&self, head: &Head, name: &str) -> bool {
        self.allows_replicas || self.keys.check(head.key(), name, head.signed_at()).is_ok()
    }

    /// Verifies `files`, which may come in any order. `report` gets the faults and the missing files
    /// first, and then the verdicts on all lines. Act on [`Summary::is_intact`].
    ///
    /// The verdicts on a log with very many differences wait in a temporary file.
    pub fn verify(
        &self,
        signatures: &mut dyn Signatures,
        files: &[LogFile<'_>],
        mut report: impl FnMut(Finding) -> io::Result<()>,
    ) -> io::Result<Summary> {
        let mut pairing = Pairing::of(signatures, files)?;
        pairing.pair_the_rest(files, |claimed| self.needs_file(claimed.last_signed_at));
        pairing.pair_the_live(files);
        let (mut summary, mut first_line_at) = (Summary::default(), None);
        let mut report = |finding| {
            if let Finding::Lines(lines) = finding {
                first_line_at = first_line_at.into_iter().chain(lines.signed_at).min();
            }
            summary.count(&finding);
            report(finding)
        };
        let (mut chain, mut ledger) = (Chain::new(self, signatures, &mut report), Ledger::new());
        let (mut is_read, mut unchecked_files) = (vec![false; files.len()], 0);
        let has_live = files.iter().any(|file| !file.is_rotated());
        while let Some(file) = chain.next_file()? {
            match pairing.pairs.remove(&file) {
                Some(given) => {
                    is_read[given] = true;
                    ledger.begin_file(given, Some(file))?;
                    Aligner::new(&mut chain, &mut ledger, file, files[given].lines()?).run()?;
                }
                None => unchecked_files += u64::from(self.pass_over(&mut chain, file, has_live)?),
            }
        }
        chain.finish()?;
        for (given, file) in files.iter().enumerate().filter(|(given, _)| !is_read[*given]) {
            let had_blocks = pairing.pairs.values().any(|&paired| paired == given);
            let verdict = match file.is_rotated() {
                _ if had_blocks || chain.last.is_none() => Verdict::Unverifiable,
                true => Verdict::Inserted,
                false => Verdict::NotYetSigned,
            };
            ledger.begin_file(given, None)?;
            ledger.end_file(&mut file.lines()?, verdict)?;
        }
        let Chain { first, last: head, torn_at, .. } = chain;
        ledger.replay(&mut report)?;
        // An edited copy can be signed as the next file, and must not get the date of the original.
        let starts_at = if unchecked_files > 0 { first_line_at } else { first.map(|it| it.time) };
        Ok(Summary { starts_at, head, torn_at, unchecked_files, ..summary })
    }

    pub(super) fn is_before_since(&self, time: Timestamp) -> bool {
        self.since.is_some_and(|since| time < since)
    }

    /// Where only some files count, the signatures of earlier ones may be gone. But under a
    /// forward-secure key, that is how a chain looks that a thief has started afresh.
    pub(super) fn allows_late_start(&self) -> bool {
        let has_forward_key = self.keys.iter().any(|trust| trust.key().schedule().is_some());
        self.is_signer || self.is_partial && !has_forward_key
    }

    fn needs_file(&self, last_signed_at: Timestamp) -> bool {
        !self.is_partial && !self.is_before_since(last_signed_at)
    }

    /// Follows the chain through a file that was not given. Returns whether that is excused.
    fn pass_over(&self, chain: &mut Chain<'_>, file: u64, has_live: bool) -> io::Result<bool> {
        let mut missing = None;
        while let Some(listing) = chain.next_of(file)? {
            let (time, lines) = (listing.fields.time, listing.fields.next_line() - 1);
            // A partial check excuses earlier blocks, so a heartbeat may be all that tells of the lines.
            if listing.fields.count > 0 || self.is_partial && lines > 0 && missing.is_none() {
                let first = MissingFile { file, lines, from: time, until: time };
                let known = missing.get_or_insert(first);
                (known.lines, known.until) = (lines, known.until.max(time));
            }
        }
        let Some(missing) = missing else { return Ok(false) };
        // Whoever checks the live file also means the file that was signed last.
        let is_meant = has_live && chain.next_file()?.is_none();
        if self.needs_file(missing.until) || is_meant && !self.is_before_since(missing.until) {
            return (chain.report)(Finding::MissingFile(missing)).map(|()| false);
        }
        Ok(true)
    }
}
