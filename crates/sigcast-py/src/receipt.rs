//! Receipts: one signature for a batch of requests.

use std::num::NonZeroU64;
use std::time::SystemTime;

use pyo3::prelude::*;
use sigcast::receipt::{self, DelegatedKey, Issuer, Refusal, Verifier};

use crate::convert::{Data, File, Now, datetime, timestamp};
use crate::error::{Failure, Result, bad_value, not_a, rejected};
use crate::key::SecretKey;
use crate::trust::TrustedOne;

/// Asks for a receipt of `document`, or of the one with this `sha256`. Without a `nonce` it draws one.
///
/// `issued` says that the service itself issues the document. Never sign that for a client's hash.
#[pyclass(frozen, module = "sigcast")]
pub struct Request {
    #[pyo3(get)]
    sha256: [u8; 32],
    #[pyo3(get)]
    nonce: [u8; 32],
    #[pyo3(get)]
    issued: bool,
}

/// Signs receipts. It keeps no state.
#[pyclass(frozen, module = "sigcast")]
pub struct ReceiptIssuer(Issuer);

/// A well-formed receipt, whose fields are only claims until `verify` passes. `str` gives its line.
#[pyclass(frozen, module = "sigcast")]
pub struct Receipt(receipt::Receipt);

/// What became of one line. It is true only if the receipt has verified.
#[pyclass(frozen, module = "sigcast")]
pub struct ReceiptVerdict(std::result::Result<receipt::Receipt, Refusal>);

#[pymethods]
impl Request {
    #[new]
    #[pyo3(signature = (document = None, *, sha256 = None, nonce = None, issued = false))]
    fn new(
        py: Python<'_>,
        document: Option<Data>,
        sha256: Option<Data>,
        nonce: Option<Data>,
        issued: bool,
    ) -> Result<Self> {
        let exact = |bytes: Data, name| {
            bytes[..].try_into().map_err(|_| bad_value(format!("{name} has 32 bytes")))
        };
        let sha256 = match (document, sha256) {
            // Releasing the GIL costs more than hashing a short one.
            (Some(document), None) if document.len() < 4096 => receipt::Request::hash(&document),
            (Some(document), None) => py.detach(|| receipt::Request::hash(&document)),
            (None, Some(sha256)) => exact(sha256, "sha256")?,
            _ => return Err(bad_value("give either a document or its sha256")),
        };
        let nonce = match nonce {
            Some(nonce) => exact(nonce, "nonce")?,
            None => receipt::Request::nonce()?,
        };
        Ok(Self { sha256, nonce, issued })
    }
}

impl Request {
    fn read(&self) -> receipt::Request {
        match self.issued {
            true => receipt::Request::document(self.sha256, self.nonce),
            false => receipt::Request::receipt(self.sha256, self.nonce),
        }
    }
}

#[pymethods]
impl ReceiptIssuer {
    #[new]
    fn new(key: &SecretKey) -> Self {
        Self(Issuer::new(&key.0))
    }

    /// Reads the content of a replica's key file, from `sigcast receipt delegate`.
    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        let key = py.detach(|| DelegatedKey::parse(&file))?;
        Ok(Self(Issuer::delegated(&key.ok_or_else(|| not_a("delegated key"))?)))
    }

    /// The receipts of up to 65,536 requests, under one signature. With a `first_number` they are
    /// numbered from it, and the caller sees that none is used twice.
    #[pyo3(signature = (requests, *, first_number = None, now = None))]
    fn sign(
        &self,
        py: Python<'_>,
        requests: Vec<Bound<'_, Request>>,
        first_number: Option<NonZeroU64>,
        now: Now,
    ) -> Result<Vec<Receipt>> {
        let requests = Vec::from_iter(requests.iter().map(|request| request.get().read()));
        let signed = py.detach(|| self.0.sign(&requests, first_number, timestamp(now)))?;
        Ok(signed.into_iter().map(Receipt).collect())
    }
}

#[pymethods]
impl Receipt {
    /// Reads a receipt's line, or the first line of an issued document. Raises Rejected if it is none.
    #[staticmethod]
    fn parse(line: File) -> Result<Self> {
        read_line(&line).map(Self).map_err(refused)
    }

    /// Reads and verifies each line against its request, and returns a verdict for each. A
    /// signature that several lines share is checked once.
    #[staticmethod]
    fn verify_all(
        py: Python<'_>,
        key: TrustedOne,
        lines: Vec<File>,
        requests: Vec<Bound<'_, Request>>,
    ) -> Result<Vec<ReceiptVerdict>> {
        if lines.len() != requests.len() {
            return Err(bad_value("give one request for each line"));
        }
        let requests = Vec::from_iter(requests.iter().map(|request| request.get().read()));
        Ok(py.detach(|| {
            let claim = |(line, request): (&File, _)| Ok((read_line(line)?, request));
            let claims = Vec::from_iter(lines.iter().zip(requests).map(claim));
            let verdicts = Verifier::new(key.0).verify(&claims);
            let verdicts = verdicts.into_iter().zip(claims);
            verdicts
                .map(|(verdict, claim)| ReceiptVerdict(verdict.and(claim).map(|it| it.0)))
                .collect()
        }))
    }

    /// Raises Rejected unless `key`, or a replica of it, answered this very request. Someone who
    /// was not the client makes that with this receipt's `nonce`.
    fn verify(&self, py: Python<'_>, key: TrustedOne, request: &Request) -> Result<()> {
        let claim = [Ok((self.0.clone(), request.read()))];
        py.detach(|| Verifier::new(key.0).verify(&claim)[0]).map_err(refused)
    }

    #[getter]
    fn nonce(&self) -> [u8; 32] {
        self.0.nonce()
    }

    #[getter]
    fn signed_at(&self) -> SystemTime {
        datetime(self.0.time())
    }

    #[getter]
    fn number(&self) -> Option<u64> {
        self.0.number()
    }

    /// Of the long-term key.
    #[getter]
    fn key_id(&self) -> [u8; 32] {
        *self.0.key().as_bytes()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pymethods]
impl ReceiptVerdict {
    /// "delivered", or the reason for the refusal, as reports spell it.
    #[getter]
    fn outcome(&self) -> &'static str {
        self.0.as_ref().map_or_else(|refusal| refusal.name(), |_| "delivered")
    }

    /// None unless the receipt has verified.
    #[getter]
    fn receipt(&self) -> Option<Receipt> {
        self.0.clone().ok().map(Receipt)
    }

    fn __bool__(&self) -> bool {
        self.0.is_ok()
    }

    fn __repr__(&self) -> String {
        format!("<ReceiptVerdict: {}>", self.outcome())
    }
}

fn read_line(file: &[u8]) -> std::result::Result<receipt::Receipt, Refusal> {
    let has_more_lines = file.trim_ascii_end().contains(&b'\n');
    match has_more_lines.then(|| receipt::Receipt::split_document(file)).flatten() {
        Some((proof, _)) => Ok(proof),
        None => receipt::Receipt::parse(file),
    }
}

fn refused(reason: Refusal) -> Failure {
    rejected(reason, reason.name())
}
