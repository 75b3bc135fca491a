//! Signed trust lists, which every verifier takes in place of its keys.

use std::time::SystemTime;

use pyo3::prelude::*;
use sigcast::command;
use sigcast::trust::{Keys, List};

use crate::command::CommandPublicKey;
use crate::convert::{File, datetime};
use crate::error::Result;
use crate::key::PublicKey;

/// Says which key may sign which streams or topics, between which dates, and which keys are revoked.
///
/// A verifier ignores a list that is older than the last that it was given. Once the list has ended, a
/// live verifier trusts none of its keys.
#[pyclass(frozen, module = "sigcast")]
pub struct TrustList(List);

#[pymethods]
impl TrustList {
    /// Reads the content of a file from `sigcast trust sign`. Raises BadKey unless `root` has signed it.
    #[staticmethod]
    fn parse(py: Python<'_>, file: File, root: &PublicKey) -> Result<Self> {
        Ok(Self(py.detach(|| List::verify(&file, &root.0)).map_err(sigcast::Error::from)?))
    }

    #[getter]
    fn serial(&self) -> Option<u64> {
        self.0.edition().map(|edition| edition.serial)
    }

    #[getter]
    fn ends(&self) -> Option<SystemTime> {
        self.0.edition().map(|edition| datetime(edition.ends))
    }
}

/// A trust list, or a sequence of public keys.
pub struct Trusted(pub Keys);

/// A trust list, or one public key.
pub struct TrustedOne(pub Keys);

/// A trust list, or a sequence of public keys for commands.
pub struct TrustedForCommands(pub Keys<command::Trust>);

impl FromPyObject<'_, '_> for Trusted {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(list) = object.cast::<TrustList>() {
            return Ok(Self((&list.get().0).into()));
        }
        let keys: Vec<PyRef<'_, PublicKey>> = object.extract()?;
        Ok(Self(keys.iter().map(|key| key.0.clone()).into()))
    }
}

impl FromPyObject<'_, '_> for TrustedOne {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match object.cast::<TrustList>() {
            Ok(list) => (&list.get().0).into(),
            Err(_) => [object.cast::<PublicKey>()?.get().0.clone()].into(),
        }))
    }
}

impl FromPyObject<'_, '_> for TrustedForCommands {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(list) = object.cast::<TrustList>() {
            return Ok(Self((&list.get().0).into()));
        }
        let keys: Vec<PyRef<'_, CommandPublicKey>> = object.extract()?;
        Ok(Self(keys.iter().map(|key| key.0.clone()).into()))
    }
}
