//! Python's buffers and times.

use std::ops::{Deref, Range};
use std::time::{Duration, SystemTime};

use pyo3::buffer::{PyBuffer, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList, PyMemoryView, PyString};
use sigcast::Timestamp;
use zeroize::Zeroizing;

use crate::error::{Result, bad_value};

/// Any buffer. Only `bytes` cannot change while the GIL is released, so all others are copied:
/// otherwise another thread could alter a payload between its check and its delivery.
pub enum Data {
    Shared(PyBackedBytes),
    Copied(Vec<u8>),
}

/// Any iterable of buffers. Those that must be copied share one allocation.
#[derive(Default)]
pub struct Batch {
    items: Vec<Item>,
    copies: Vec<u8>,
}

enum Item {
    Shared(PyBackedBytes),
    Copied(Range<usize>),
}

/// The content of a file, as text or a buffer. The copy is wiped.
pub struct File(Zeroizing<Vec<u8>>);

/// Seconds whose default depends on other arguments. It tells one that is left out from `None`.
pub struct Given(pub Option<Option<Seconds>>);

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(Some(object.extract()?)))
    }
}

fn append(buffer: &Bound<'_, PyAny>, to: &mut Vec<u8>) -> PyResult<()> {
    if let Ok(bytes) = PyBuffer::<u8>::get(buffer) {
        let start = to.len();
        to.resize(start + bytes.len_bytes(), 0);
        return bytes.copy_to_slice(buffer.py(), &mut to[start..]);
    }
    // Its items are not bytes, or it is no buffer.
    let bytes = PyMemoryView::from(buffer)?.call_method0("tobytes")?;
    to.extend_from_slice(bytes.cast::<PyBytes>()?.as_bytes());
    Ok(())
}

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = object.cast::<PyBytes>() {
            return Ok(Self::Shared(bytes.to_owned().into()));
        }
        let mut copy = Vec::new();
        append(&object, &mut copy).map(|()| Self::Copied(copy))
    }
}

impl Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

impl FromPyObject<'_, '_> for Batch {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_flat = |buffer: PyUntypedBuffer| buffer.dimensions() == 1;
        if !object.is_instance_of::<PyList>() && PyUntypedBuffer::get(&object).is_ok_and(is_flat) {
            return Err(PyTypeError::new_err("this takes a batch; put a single buffer in a list"));
        }
        let (mut items, mut copies) = (Vec::new(), Vec::new());
        for item in object.try_iter()? {
            items.push(match item?.cast_into::<PyBytes>() {
                Ok(bytes) => Item::Shared(bytes.into()),
                Err(other) => {
                    let start = copies.len();
                    append(&other.into_inner(), &mut copies)?;
                    Item::Copied(start..copies.len())
                }
            });
        }
        Ok(Self { items, copies })
    }
}

impl Batch {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.items.len()).map(|at| self.get(at))
    }

    pub fn get(&self, at: usize) -> &[u8] {
        match &self.items[at] {
            Item::Shared(bytes) => bytes,
            Item::Copied(range) => &self.copies[range.clone()],
        }
    }
}

impl FromPyObject<'_, '_> for File {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut content = Zeroizing::new(Vec::new());
        match object.cast::<PyString>() {
            Ok(text) => content.extend_from_slice(text.to_str()?.as_bytes()),
            Err(_) => append(&object, &mut content)?,
        }
        Ok(Self(content))
    }
}

impl Deref for File {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// A number of seconds, or a `timedelta`.
#[derive(Clone, Copy)]
pub struct Seconds(pub f64);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.getattr_opt("total_seconds")? {
            Some(method) => method.call0()?.extract().map(Self),
            None => object.extract().map(Self),
        }
    }
}

/// With `None` or infinity there is no limit.
pub fn limit(seconds: Option<Seconds>) -> Result<Option<Duration>> {
    seconds.filter(|seconds| seconds.0 != f64::INFINITY).map(duration).transpose()
}

pub fn duration(Seconds(seconds): Seconds) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| bad_value(format!("{seconds} is no number of seconds")))
}

/// An argument `now`, which is an aware `datetime`, or by default the system's clock.
pub type Now = Option<SystemTime>;

pub fn timestamp(time: Now) -> Timestamp {
    time.unwrap_or_else(SystemTime::now).into()
}

/// A signer may claim any date, and `datetime` ends with the year 9999.
pub fn datetime(time: Timestamp) -> SystemTime {
    const LAST_MICROS: u64 = 253_402_300_799_999_999;
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.as_micros().min(LAST_MICROS))
}

/// A socket's address, as `recvfrom` gives it.
#[derive(FromPyObject)]
pub enum Address {
    V4(String, u16),
    V6(String, u16, u32, u32),
}

impl Address {
    /// The host and the port.
    pub fn into_parts(self) -> (String, u16) {
        match self {
            Self::V4(host, port) => (host, port),
            Self::V6(host, port, _flow, _scope) => (host, port),
        }
    }
}
