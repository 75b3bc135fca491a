//! The signer of commands, and its masks.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;
use sigcast::command::Signer;
use sigcast::flow::Stream;

use super::key::CommandSecretKey;
use super::value::Owned;
use crate::convert::{Now, timestamp};
use crate::error::Result;
use crate::lock::Locked;

/// Signs one stream's commands: in microseconds while a mask is ready, and otherwise in the time of
/// an RSA signature. Its pool of up to `masks` starts empty, also in the child of a fork.
#[pyclass(frozen, module = "sigcast")]
pub struct CommandSigner(Locked<Signer>);

#[pymethods]
impl CommandSigner {
    #[new]
    #[pyo3(signature = (key, stream = "", *, masks = 4096))]
    fn new(py: Python<'_>, key: &CommandSecretKey, stream: &str, masks: usize) -> Result<Self> {
        Ok(Self(Locked::new(py.detach(|| Signer::new(&key.0, Stream::named(stream), masks))?)))
    }

    /// Makes up to `most` masks, and returns how many. Other threads can sign meanwhile. Masks last
    /// for 17 minutes, so call this also while nothing is signed. Call it at least once a second, and
    /// a jump of the clock, as in a restored snapshot, empties the pool.
    #[pyo3(signature = (most = 64, *, now = None))]
    fn refill(&self, py: Python<'_>, most: usize, now: Now) -> Result<usize> {
        let refiller = self.0.with(py, Signer::refiller)?;
        Ok(py.detach(|| refiller.refill_up_to(most, || timestamp(now)))?)
    }

    /// One datagram for each command, which is a dict of its fields.
    #[pyo3(signature = (commands, *, now = None))]
    fn sign(
        &self,
        py: Python<'_>,
        commands: Vec<Bound<'_, PyDict>>,
        now: Now,
    ) -> Result<Vec<Vec<u8>>> {
        let field = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            Ok((name.extract()?, value.extract()?))
        };
        let commands = commands.iter().map(|command| command.iter().map(field).collect());
        let commands: Vec<Vec<(PyBackedStr, Owned)>> = commands.collect::<PyResult<_>>()?;
        self.0.with(py, |signer| {
            let (mut values, mut datagrams) = (Vec::new(), Vec::with_capacity(commands.len()));
            for command in &commands {
                values.clear();
                values.extend(command.iter().map(|(name, value)| (&**name, value.value())));
                let datagram = match now {
                    Some(date) => signer.sign(&values, date.into())?,
                    None => signer.sign_in_order(&values, timestamp(None))?,
                };
                datagrams.push(datagram.to_vec());
            }
            Ok(datagrams)
        })?
    }
}
