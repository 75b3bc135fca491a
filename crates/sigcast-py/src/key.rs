//! Keys for flows and receipts.

use std::time::{Duration, SystemTime};

use pyo3::prelude::*;
use pyo3::types::PyString;
use sigcast::flow::Evidence;
use sigcast::key::{self, ForwardOptions, KeySpec, Scheme, SecretText};

use crate::convert::{Data, File, Now, Seconds, datetime, duration, limit, timestamp};
use crate::error::{Result, not_a};
use crate::lock::Locked;

/// Signs flows and receipts. It is wiped once it and all that was made from it are gone.
#[pyclass(frozen, module = "sigcast")]
pub struct SecretKey(pub key::SecretKey);

/// Verifies flows, evidence and receipts.
#[pyclass(frozen, module = "sigcast")]
pub struct PublicKey(pub key::PublicKey);

/// A secret that forgets. Call `advance` in every period, and then replace the stored key at once.
#[pyclass(frozen, module = "sigcast")]
pub struct ForwardKey {
    key: Locked<key::ForwardKey>,
    signing: key::SecretKey,
}

/// Python cannot wipe the result, but no other copy is left.
pub fn exposed(py: Python<'_>, text: SecretText) -> Bound<'_, PyString> {
    PyString::new(py, text.expose())
}

pub type Text<'py> = Result<Bound<'py, PyString>>;

fn spec(scheme: &str, bits: Option<usize>) -> Result<KeySpec> {
    Ok(bits.into_iter().fold(scheme.parse::<Scheme>()?.into(), KeySpec::bits))
}

#[pymethods]
impl SecretKey {
    /// Makes a key of ed25519, p256, rsa, ml-dsa-44, ml-dsa-65, ml-dsa-87 or effs.
    #[staticmethod]
    #[pyo3(signature = (scheme = "ed25519", *, bits = None))]
    fn generate(py: Python<'_>, scheme: &str, bits: Option<usize>) -> Result<Self> {
        py.detach(|| Ok(Self(key::SecretKey::generate(spec(scheme, bits)?)?)))
    }

    /// Reads the content of a key file: PKCS#8, PKCS#1, SEC 1 or OpenSSH.
    #[staticmethod]
    #[pyo3(signature = (file, passphrase = None))]
    fn parse(py: Python<'_>, file: File, passphrase: Option<File>) -> Result<Self> {
        Ok(Self(py.detach(|| match passphrase {
            Some(passphrase) => key::SecretKey::parse_with_passphrase(&file, &passphrase),
            None => key::SecretKey::parse(&file),
        })?))
    }

    /// The key as PKCS#8, encrypted if there is a passphrase.
    #[pyo3(signature = (passphrase = None))]
    fn to_pem<'py>(&self, py: Python<'py>, passphrase: Option<File>) -> Text<'py> {
        let text = py.detach(|| match passphrase {
            Some(passphrase) => self.0.to_pem_with_passphrase(&passphrase),
            None => self.0.to_pem(),
        });
        Ok(exposed(py, text?))
    }

    #[getter]
    fn public_key(&self) -> PublicKey {
        PublicKey(self.0.public_key().clone())
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}

#[pymethods]
impl PublicKey {
    /// Reads the content of a key file: SPKI, PKCS#1, an X.509 certificate or OpenSSH.
    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        Ok(Self(py.detach(|| key::PublicKey::parse(&file))?))
    }

    fn to_pem(&self) -> Result<String> {
        Ok(self.0.to_pem()?)
    }

    /// Its hash. The program shows the first eight bytes.
    #[getter]
    fn id(&self) -> [u8; 32] {
        *self.0.id().as_bytes()
    }

    #[getter]
    fn scheme(&self) -> &'static str {
        self.0.scheme().name()
    }

    /// The stream, time and payload that a file of `sigcast evidence export` proves. Raises Rejected.
    fn verify_evidence(&self, py: Python<'_>, file: Data) -> Result<(String, SystemTime, Vec<u8>)> {
        py.detach(|| {
            let evidence = Evidence::parse(&file)?;
            let statement = evidence.verify(&self.0)?;
            let signed_at = datetime(statement.signed_at());
            Ok((evidence.stream().into(), signed_at, statement.payload().into()))
        })
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }

    fn __hash__(&self) -> u64 {
        u64::from_le_bytes(self.0.id().as_bytes().as_chunks().0[0])
    }
}

#[pymethods]
impl ForwardKey {
    /// Makes a key whose first period begins `now`. It has a key of `scheme` for each `period`.
    #[staticmethod]
    #[pyo3(signature = (scheme = "ed25519", *, period = Seconds(5.0), lifetime = None, now = None))]
    fn generate(
        py: Python<'_>,
        scheme: &str,
        period: Seconds,
        lifetime: Option<Seconds>,
        now: Now,
    ) -> Result<Self> {
        let options = ForwardOptions::new(spec(scheme, None)?)
            .period(duration(period)?)
            .lifetime(limit(lifetime)?);
        Ok(py.detach(|| key::ForwardKey::generate(&options, timestamp(now), None, &|_| {}))?.into())
    }

    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        let key = py.detach(|| key::ForwardKey::parse(&file))?;
        key.map(Self::from).ok_or_else(|| not_a("forward-secure secret key"))
    }

    fn to_pem<'py>(&self, py: Python<'py>) -> Text<'py> {
        Ok(exposed(py, self.key.with(py, |key| key.to_pem())??))
    }

    /// Gives up, for good, the periods that ended by `now`. Returns whether there were any.
    /// A jump of over `max_jump` seconds raises BadValue, so that a wrong clock destroys no key.
    /// The key and its signers ignore a step of the host's clock until it has lasted three minutes.
    /// After an exception, store nothing.
    #[pyo3(signature = (*, max_jump = Seconds(604800.0), now = None))]
    fn advance(&self, py: Python<'_>, max_jump: Seconds, now: Now) -> Result<bool> {
        let max_jump = limit(Some(max_jump))?.unwrap_or(Duration::MAX);
        Ok(self.key.with(py, |key| key.advance_within(timestamp(now), max_jump))??)
    }

    /// For a Signer. It follows this key from period to period, and signs nothing once this is gone.
    #[getter]
    fn signing_key(&self) -> SecretKey {
        SecretKey(self.signing.clone())
    }

    #[getter]
    fn public_key(&self) -> PublicKey {
        PublicKey(self.signing.public_key().clone())
    }
}

impl From<key::ForwardKey> for ForwardKey {
    fn from(key: key::ForwardKey) -> Self {
        Self { signing: key.signing_key().clone(), key: Locked::new(key) }
    }
}
