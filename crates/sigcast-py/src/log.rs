//! Plain logs and their signatures, in memory.

use std::io::Cursor;
use std::time::SystemTime;

use pyo3::prelude::*;
use sigcast::flow::Rejection;
use sigcast::log::{self, Evidence, Finding, Head, LogFile, Signer, Verdict, Verifier};

use crate::convert::{Batch, Data, File, Now, Seconds, datetime, duration, timestamp};
use crate::error::{Result, bad_value, rejected};
use crate::key::{PublicKey, SecretKey};
use crate::lock::Locked;
use crate::trust::{Trusted, TrustedOne};

/// Signs one log. Append all that its methods return to the log's signatures, in order.
#[pyclass(frozen, module = "sigcast")]
pub struct LogSigner(Locked<Signer>);

/// Verifies logs with public keys only.
#[pyclass(frozen, module = "sigcast")]
pub struct LogVerifier(Verifier);

/// What became of a log. It is true only if all that was signed is there, unchanged and in order.
#[pyclass(frozen, module = "sigcast")]
pub struct LogReport {
    summary: log::Summary,
    findings: Vec<LogFinding>,
}

/// Some lines that are not plainly verified, a missing file, or a fault of the signatures.
#[pyclass(frozen, get_all, module = "sigcast")]
#[derive(Clone)]
pub struct LogFinding {
    /// As `sigcast log verify --json` spells it.
    verdict: &'static str,
    /// For lines, the position of their file among those given.
    file: Option<usize>,
    /// The first line's number in that file. Missing lines stood before this line.
    line: Option<u64>,
    /// How many lines there are.
    count: u64,
}

/// One line of a log with its proof, which tells nothing of any other line.
#[pyclass(frozen, module = "sigcast")]
pub struct LogEvidence(Evidence);

#[pymethods]
impl LogSigner {
    /// Starts the log `name`, or goes on from its earlier `signatures`. Raises Rejected if those are
    /// damaged or end in half a block.
    #[new]
    #[pyo3(signature = (key, name, signatures = None, *, heartbeat = Seconds(60.0)))]
    fn new(
        py: Python<'_>,
        key: &SecretKey,
        name: &str,
        signatures: Option<Data>,
        heartbeat: Seconds,
    ) -> Result<Self> {
        let mut signer = Signer::new(&key.0, name)?.heartbeat_interval(duration(heartbeat)?);
        let mut earlier = Cursor::new(signatures.as_deref().unwrap_or_default());
        let resumed = py.detach(|| signer.resume(&mut earlier)).map_err(bad_value)?;
        match (resumed.fault.map(|fault| fault.kind.name()), resumed.torn_at) {
            (Some(fault), _) => {
                Err(rejected(format!("the signatures have a fault: {fault}"), fault))
            }
            (_, Some(len)) => {
                Err(rejected(format!("the last block is torn; keep the first {len} bytes"), "torn"))
            }
            _ => Ok(Self(Locked::new(signer))),
        }
    }

    /// Takes more of the log's text, and signs its whole lines. Half a line waits for its end.
    /// If this raises, the text waits too, so do not give it again.
    #[pyo3(signature = (text, *, late = false, now = None))]
    fn sign(&self, py: Python<'_>, text: Data, late: bool, now: Now) -> Result<Vec<u8>> {
        Ok(self.0.with(py, |signer| {
            signer.push(&text);
            signer.set_late(late);
            signer.sign(timestamp(now))
        })??)
    }

    /// Signs the rest of the present file, even half a line. The next text starts a new file.
    #[pyo3(signature = (*, now = None))]
    fn end_file(&self, py: Python<'_>, now: Now) -> Result<Vec<u8>> {
        Ok(self.0.with(py, |signer| signer.end_file(timestamp(now)))??)
    }

    /// Signs a block without lines if one is due. Store it before each `advance` of a ForwardKey.
    #[pyo3(signature = (*, now = None))]
    fn heartbeat(&self, py: Python<'_>, now: Now) -> Result<Vec<u8>> {
        Ok(self.0.with(py, |signer| signer.heartbeat(timestamp(now)))??)
    }

    /// One line that commits to the whole log so far, to be kept on another host.
    #[getter]
    fn head(&self, py: Python<'_>) -> Result<Option<String>> {
        self.0.with(py, |signer| signer.head().map(Head::to_string))
    }

    /// How many lines of the last file are signed.
    #[getter]
    fn lines(&self, py: Python<'_>) -> Result<u64> {
        self.0.with(py, |signer| signer.head().map_or(0, Head::lines))
    }
}

#[pymethods]
impl LogVerifier {
    /// Files and signatures from before `since` may be gone. The signatures must hold all `heads`.
    #[new]
    #[pyo3(signature = (keys, *, since = None, heads = Vec::new()))]
    fn new(keys: Trusted, since: Now, heads: Vec<File>) -> Result<Self> {
        let mut verifier = Verifier::new(keys.0);
        for line in heads {
            verifier =
                verifier.head(Head::parse(&line).ok_or_else(|| bad_value("that is no head"))?);
        }
        Ok(Self(since.into_iter().map(Into::into).fold(verifier, Verifier::since)))
    }

    /// `files` are the contents of the log's files. The last is the live one, and the others may come
    /// in any order.
    fn verify(&self, py: Python<'_>, signatures: Data, files: Batch) -> Result<LogReport> {
        py.detach(|| {
            let mut files = Vec::from_iter(files.iter().map(LogFile::of_bytes));
            let live = files.pop();
            let files = Vec::from_iter(files.into_iter().map(LogFile::rotated).chain(live));
            let mut findings = Vec::new();
            let summary = self.0.verify(&mut Cursor::new(&*signatures), &files, |finding| {
                findings.extend(LogFinding::of(finding));
                Ok(())
            });
            Ok(LogReport { summary: summary.map_err(PyErr::from)?, findings })
        })
    }
}

#[pymethods]
impl LogReport {
    #[getter]
    fn findings(&self) -> Vec<LogFinding> {
        self.findings.clone()
    }

    /// How many lines stand as they were signed, late ones included.
    #[getter]
    fn verified(&self) -> u64 {
        self.summary.lines(Verdict::Verified) + self.summary.lines(Verdict::Late)
    }

    /// The name that the log was signed under. Check that it is the log you meant.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.summary.head.as_ref().map(Head::name)
    }

    /// The time of the last signature.
    #[getter]
    fn signed_until(&self) -> Option<SystemTime> {
        self.summary.head.as_ref().map(|head| datetime(head.signed_at()))
    }

    fn __bool__(&self) -> bool {
        self.summary.is_intact()
    }
}

impl LogFinding {
    fn of(finding: Finding) -> Option<Self> {
        let (verdict, place, count) = match finding {
            Finding::Lines(lines) if lines.verdict == Verdict::Verified => return None,
            Finding::Lines(it) => (it.verdict.name(), Some((it.given, it.line)), it.count),
            Finding::MissingFile(file) => ("missing_file", None, file.lines),
            Finding::Fault(fault) => (fault.kind.name(), None, 0),
        };
        let (file, line) = place.unzip();
        Some(Self { verdict, file, line, count })
    }
}

#[pymethods]
impl LogFinding {
    fn __repr__(&self) -> String {
        let place =
            self.file.zip(self.line).map(|(file, line)| format!(" in file {file} at line {line}"));
        format!("<LogFinding: {}{}>", self.verdict, place.unwrap_or_default())
    }
}

#[pymethods]
impl LogEvidence {
    /// The evidence that `text`, with its line feed, is this `line` of the log's `file`. Both count
    /// from 1. Raises Rejected if the signatures do not show that.
    #[staticmethod]
    #[pyo3(signature = (key, signatures, line, text, *, file = 1))]
    fn export(
        py: Python<'_>,
        key: &PublicKey,
        signatures: Data,
        line: u64,
        text: Data,
        file: u64,
    ) -> Result<Self> {
        let mut signatures = Cursor::new(&*signatures);
        let found = py.detach(|| Evidence::export(&mut signatures, &key.0, file, line, &text));
        Ok(Self(found.map_err(PyErr::from)?.ok_or(Rejection::Unverifiable)?))
    }

    /// Reads a file of `sigcast log export`. Raises Rejected if it is none.
    #[staticmethod]
    fn parse(file: Data) -> Result<Self> {
        Ok(Self(Evidence::parse(&file)?))
    }

    /// The log's name, the line's number, the time of signing and the line. Raises Rejected.
    fn verify(&self, key: TrustedOne) -> Result<(&str, u64, SystemTime, &[u8])> {
        let (TrustedOne(keys), head) = (key, self.0.head());
        let text = self.0.verify(keys.get(head.key()).ok_or(Rejection::UnknownKey)?)?;
        keys.check(head.key(), head.name(), head.signed_at())?;
        Ok((head.name(), self.0.line(), datetime(head.signed_at()), text))
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }
}
