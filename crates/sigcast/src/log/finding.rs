//! What a verifier has to say about a log.

use super::Head;
use crate::Timestamp;
use crate::key::KeyId;

/// One result of verifying a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The verdict on some lines. Every line of every file gets one.
    Lines(Lines),
    /// Lines were signed for a file that is not among those given.
    MissingFile(MissingFile),
    /// The signatures themselves are not whole.
    Fault(Fault),
}

/// What became of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It stands as it was signed.
    Verified,
    /// It stands as it was signed, but the signer was not running when it was written.
    Late,
    /// It follows the last signed line. This is no failure, and it vouches for nothing.
    NotYetSigned,
    /// Another line was signed in its place.
    Changed,
    /// Nothing was signed in its place.
    Inserted,
    /// It was signed in another place.
    Moved,
    /// It was signed, and is gone.
    Missing,
    /// Its block of signatures is damaged or gone.
    Unverifiable,
}

/// Lines in a row that have one verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lines {
    /// The file's position among those given.
    pub given: usize,
    /// The first line's number in that file, from 1. Missing lines stood before this line.
    pub line: u64,
    /// How many lines there are.
    pub count: u64,
    /// What became of them.
    pub verdict: Verdict,
    /// The file's number in the log, unless no signature is for this file.
    pub file: Option<u64>,
    /// The number that the first line was signed under, if it is verified, changed or missing.
    pub signed_line: Option<u64>,
    /// When verified and late lines were signed.
    pub signed_at: Option<Timestamp>,
}

/// A file of the log that is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissingFile {
    /// The file's number in the log.
    pub file: u64,
    /// How many lines it had.
    pub lines: u64,
    /// When its first line was signed.
    pub from: Timestamp,
    /// When its last line was signed.
    pub until: Timestamp,
}

/// A break in the chain of signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What is wrong.
    pub kind: FaultKind,
    /// The time of the last sound block before the fault.
    pub from: Option<Timestamp>,
    /// The time of the first sound block after it, or of the head that is not met.
    pub until: Option<Timestamp>,
}

/// What is wrong with a log's signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// There is no block.
    NoSignatures,
    /// The first blocks are gone, or the chain began after its forward-secure key's first period.
    LateStart,
    /// Blocks are altered, forged or of a later version.
    Damaged,
    /// Blocks name a key that is not trusted, or one of its replicas.
    UnknownKey(KeyId),
    /// Blocks are by a key that is revoked, or that is not trusted for this log at their time.
    Revoked,
    /// Blocks are repeated, out of order, or of another log.
    Misplaced,
    /// Blocks are gone from the middle.
    Removed,
    /// A forward-secure key let more than a heartbeat pass, and did not bridge that time.
    Gap,
    /// The signatures end before a head that was kept elsewhere.
    Cut,
    /// The signatures contradict a head that was kept elsewhere.
    Rewritten,
    /// A head that was kept elsewhere is not validly signed.
    BadHead,
}

/// What a log's findings come to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    pub(super) lines: [u64; Verdict::ALL.len()],
    /// How many files are missing.
    pub missing_files: u64,
    /// How many files were not given, and were allowed to be gone.
    pub unchecked_files: u64,
    /// How many faults the signatures have.
    pub faults: u64,
    /// The time of the first sound block. If files were not checked, it is that of the first line that was.
    pub starts_at: Option<Timestamp>,
    /// The last sound block's head. Nothing in the files can show whether more once followed.
    pub head: Option<Head>,
    /// Where a last block starts that was not written to its end. It is ignored.
    pub torn_at: Option<u64>,
}

impl Verdict {
    /// Every verdict.
    pub const ALL: [Self; 8] = [
        Self::Verified,
        Self::Late,
        Self::NotYetSigned,
        Self::Changed,
        Self::Inserted,
        Self::Moved,
        Self::Missing,
        Self::Unverifiable,
    ];

    /// The verdict as reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Late => "late",
            Self::NotYetSigned => "not_yet_signed",
            Self::Changed => "changed",
            Self::Inserted => "inserted",
            Self::Moved => "moved",
            Self::Missing => "missing",
            Self::Unverifiable => "unverifiable",
        }
    }

    /// Whether a log with such a line fails.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Verified | Self::Late | Self::NotYetSigned)
    }
}

impl FaultKind {
    /// The fault as reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSignatures => "no_signatures",
            Self::LateStart => "late_start",
            Self::Damaged => "damaged",
            Self::UnknownKey(_) => "unknown_key",
            Self::Revoked => "revoked",
            Self::Misplaced => "misplaced",
            Self::Removed => "removed",
            Self::Gap => "gap",
            Self::Cut => "cut",
            Self::Rewritten => "rewritten",
            Self::BadHead => "bad_head",
        }
    }
}

impl Lines {
    /// Takes in `next` if it continues these lines and says the same of them.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let present = if self.verdict == Verdict::Missing { 0 } else { self.count };
        let continued = Self {
            line: self.line + present,
            signed_line: self.signed_line.map(|line| line + self.count),
            count: next.count,
            ..*self
        };
        self.count += if continued == *next { next.count } else { 0 };
        continued == *next
    }
}

impl Summary {
    /// How many lines have this verdict. The lines of missing files are not counted.
    pub fn lines(&self, verdict: Verdict) -> u64 {
        self.lines[verdict as usize]
    }

    /// Whether all that was signed is there, unchanged and in order.
    pub fn is_intact(&self) -> bool {
        let has_failed = |verdict: Verdict| verdict.is_failure() && self.lines(verdict) > 0;
        self.head.is_some()
            && (self.missing_files, self.faults) == (0, 0)
            && !Verdict::ALL.into_iter().any(has_failed)
    }

    pub(super) fn count(&mut self, finding: &Finding) {
        let (total, more) = match finding {
            Finding::Lines(lines) => (&mut self.lines[lines.verdict as usize], lines.count),
            Finding::MissingFile(_) => (&mut self.missing_files, 1),
            Finding::Fault(_) => (&mut self.faults, 1),
        };
        *total = total.saturating_add(more);
    }
}
