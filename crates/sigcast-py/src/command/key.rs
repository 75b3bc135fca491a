//! Keys for commands, and what each may command.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyRange, PyRangeMethods, PyTuple};
use sigcast::command::{PublicKey, Schema, SecretKey, Trust};

use super::value::Owned;
use crate::convert::File;
use crate::error::{Result, bad_value, not_a};
use crate::key::{Text, exposed};

/// Signs the commands of one schema.
#[pyclass(frozen, module = "sigcast")]
pub struct CommandSecretKey(pub SecretKey);

/// Verifies them, perhaps within limits.
#[pyclass(frozen, module = "sigcast")]
pub struct CommandPublicKey(pub Trust);

#[pymethods]
impl CommandSecretKey {
    /// Makes a key of 2048 to 4096 bits for a schema in TOML. This takes seconds.
    #[staticmethod]
    #[pyo3(signature = (schema, *, bits = 3072))]
    fn generate(py: Python<'_>, schema: &str, bits: usize) -> Result<Self> {
        py.detach(|| Ok(Self(SecretKey::generate(Schema::parse(schema)?, bits, None, &|_| {})?)))
    }

    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        let key = py.detach(|| SecretKey::parse(&file))?;
        key.map(Self).ok_or_else(|| not_a("secret key for commands"))
    }

    fn to_pem<'py>(&self, py: Python<'py>) -> Text<'py> {
        Ok(exposed(py, py.detach(|| self.0.to_pem())?))
    }

    #[getter]
    fn public_key(&self) -> CommandPublicKey {
        CommandPublicKey(self.0.public_key().clone().into())
    }
}

#[pymethods]
impl CommandPublicKey {
    #[staticmethod]
    fn parse(py: Python<'_>, file: File) -> Result<Self> {
        let key = py.detach(|| PublicKey::parse(&file))?;
        Ok(Self(key.ok_or_else(|| not_a("public key for commands"))?.into()))
    }

    /// The key without its limits.
    fn to_pem(&self) -> String {
        self.0.key().to_pem()
    }

    #[getter]
    fn id(&self) -> [u8; 32] {
        *self.0.key().id().as_bytes()
    }

    /// The same key with one more limit on `field`. The list holds values, ranges, and pairs
    /// (first, last). An optional field may then be left out only if None is among them.
    fn limited(&self, field: &str, allowed: &Bound<'_, PyList>) -> Result<Self> {
        let ends = allowed.iter().map(|item| ends(&item)).collect::<Result<Vec<_>>>()?;
        let spans = ends.iter().map(|(first, last)| first.value()..=last.value());
        Ok(Self(self.0.clone().limit(field, spans)?))
    }

    /// The same key with these fields as a command's target. A command then supersedes only those
    /// with the same values there. By default all commands have one target.
    fn with_target(&self, fields: Vec<String>) -> Result<Self> {
        Ok(Self(self.0.clone().target_fields(fields)?))
    }
}

fn ends(item: &Bound<'_, PyAny>) -> Result<(Owned, Owned)> {
    if let Ok(range) = item.cast::<PyRange>() {
        let last =
            range.stop()?.checked_sub(1).filter(|_| range.step().is_ok_and(|step| step == 1));
        let last = last.ok_or_else(|| bad_value("a range's step must be 1"))?;
        return Ok((Owned::Integer(range.start()? as i64), Owned::Integer(last as i64)));
    }
    let is_pair = item.is_instance_of::<PyTuple>();
    Ok(if is_pair { item.extract()? } else { (item.extract()?, item.extract()?) })
}
