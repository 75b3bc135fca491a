//! The verifier of commands.

use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use sigcast::command::{Freshness, Order, Serial, Value, Verdict, Verifier};
use sigcast::key::KeyId;

use super::key::CommandPublicKey;
use super::value::Owned;
use crate::convert::{Batch, Now, Seconds, datetime, limit, timestamp};
use crate::error::Result;
use crate::lock::Locked;
use crate::trust::TrustedForCommands;

/// Delivers each authentic command of one stream once, and nothing else. `max_age` is by default
/// 10 s. With `clock=False` it counts back from the newest command delivered.
///
/// A command that comes after a later one for its target is superseded, unless `recorded` is true.
/// That is the default only under `max_age=None` with a clock, so a device with no limit on age
/// gives `recorded=False`.
#[pyclass(frozen, module = "sigcast")]
pub struct CommandVerifier {
    verifier: Locked<Verifier>,
    stream: String,
}

/// What became of one command. It is true only if it was delivered.
#[pyclass(frozen, module = "sigcast")]
pub struct CommandVerdict {
    /// delivered, duplicate, forbidden, superseded, unsafe_key, or the reason of a rejection.
    #[pyo3(get)]
    outcome: &'static str,
    /// A delivered command's fields, or the one that was forbidden.
    fields: Vec<(String, Owned)>,
    key: Option<KeyId>,
    /// Only a delivered command has one.
    serial: Option<Serial>,
}

/// A serial's time and number.
type SerialPair = (SystemTime, u64);

#[pymethods]
impl CommandVerifier {
    #[new]
    #[pyo3(signature = (keys, stream = "", *, max_age = Some(Seconds(10.0)), clock = true, recorded = None))]
    fn new(
        py: Python<'_>,
        keys: TrustedForCommands,
        stream: &str,
        max_age: Option<Seconds>,
        clock: bool,
        recorded: Option<bool>,
    ) -> Result<Self> {
        let freshness = limit(max_age)?
            .map_or(Freshness::Any, if clock { Freshness::Clock } else { Freshness::Serials });
        let keys = keys.0;
        let is_recorded = recorded.unwrap_or(clock && freshness == Freshness::Any);
        let order = if is_recorded { Order::Ignored } else { Order::Enforced };
        let verifier = Locked::new(py.detach(|| Verifier::with_order(keys, freshness, order))?);
        Ok(Self { verifier, stream: stream.into() })
    }

    /// One verdict for each datagram.
    #[pyo3(signature = (datagrams, *, now = None))]
    fn verify(&self, py: Python<'_>, datagrams: Batch, now: Now) -> Result<Vec<CommandVerdict>> {
        self.verifier.with(py, |verifier| {
            let now = timestamp(now);
            let judge = |datagram| verifier.verify_named(datagram, &self.stream, now).into();
            datagrams.iter().map(judge).collect()
        })
    }

    /// Trusts these from now on, which may be none. What has been delivered is not delivered again.
    fn set_keys(&self, py: Python<'_>, keys: TrustedForCommands) -> Result<()> {
        let keys = keys.0;
        self.verifier.with(py, |verifier| verifier.set_keys(keys))
    }

    /// Refuses all of `key`'s commands up to `floor`. To obey none twice across a restart, store
    /// each key's highest `serial` before acting, and give that here.
    fn raise_floor(&self, py: Python<'_>, key: &CommandPublicKey, floor: SerialPair) -> Result<()> {
        let floor = Serial::new(floor.0.into(), floor.1);
        self.verifier.with(py, |verifier| verifier.raise_floor(key.0.key().id(), floor))
    }

    /// Refuses all of `key`'s commands for good. The outcome unsafe_key says that a key has signed two
    /// commands under one mask: store that verdict's `key_id`, and give the key here after a restart.
    fn distrust(&self, py: Python<'_>, key: &CommandPublicKey) -> Result<()> {
        self.verifier.with(py, |verifier| verifier.distrust(key.0.key().id()))
    }
}

#[pymethods]
impl CommandVerdict {
    /// Its fields. This and `serial` are None unless it was delivered.
    #[getter]
    fn command<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        self.serial.map(|_| self.fields.iter().cloned().into_py_dict(py)).transpose()
    }

    /// The field and value that were beyond the key's limits.
    #[getter]
    fn forbidden(&self) -> Option<(String, Owned)> {
        self.fields.first().filter(|_| self.serial.is_none()).cloned()
    }

    /// The key of a delivered command, or the one that is unsafe.
    #[getter]
    fn key_id(&self) -> Option<[u8; 32]> {
        self.key.map(|key| *key.as_bytes())
    }

    /// When it was signed, and a number that orders the commands of one millisecond.
    #[getter]
    fn serial(&self) -> Option<SerialPair> {
        self.serial.map(|serial| (datetime(serial.signed_at()), serial.number()))
    }

    fn __bool__(&self) -> bool {
        self.serial.is_some()
    }

    fn __repr__(&self) -> String {
        format!("<CommandVerdict: {}>", self.outcome)
    }
}

impl From<Verdict<'_>> for CommandVerdict {
    fn from(verdict: Verdict<'_>) -> Self {
        let own = |(name, value): (&str, Value<'_>)| (name.into(), Owned::of(value));
        let fields = match &verdict {
            Verdict::Delivered(command) => command.values().map(own).collect(),
            Verdict::Forbidden { field, value, .. } => vec![own((field, *value))],
            _ => Vec::new(),
        };
        Self { outcome: verdict.name(), fields, key: verdict.key(), serial: verdict.serial() }
    }
}
