//! Proofs for a broker's messages.

use std::time::SystemTime;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyList, PyMapping, PyString, PyTuple};
use sigcast::message::{Authentic, Message, Signer, Verdict, Verifier, VerifierOptions};

use crate::convert::{Data, Now, Seconds, datetime, limit, timestamp};
use crate::error::Result;
use crate::key::SecretKey;
use crate::lock::Locked;
use crate::trust::Trusted;

/// Gives each message a proof, to go in its header `Sigcast-Proof`. One signature covers a batch.
#[pyclass(frozen, module = "sigcast")]
pub struct MessageSigner(Locked<Signer>);

/// Verifies messages of any topics and publishers, in any order. Keep it between calls, since it
/// checks each batch's signature only once.
///
/// By default a message of any age is delivered, as often as it comes. With `mark_repeats`, one that
/// this verifier has delivered is a duplicate. With `recorded`, a trust list counts after its end too.
#[pyclass(frozen, module = "sigcast")]
pub struct MessageVerifier(Locked<Verifier>);

/// What became of one message. It is true only if it was delivered.
#[pyclass(frozen, module = "sigcast")]
pub struct MessageVerdict(Verdict);

/// A tuple of a topic, a payload, for a verifier a proof, and then perhaps a key and headers.
struct Given {
    topic: PyBackedStr,
    payload: Option<Data>,
    proof: Option<Octets>,
    key: Option<Octets>,
    headers: Vec<(PyBackedStr, Option<Octets>)>,
}

/// A buffer, or text as its UTF-8.
enum Octets {
    Data(Data),
    Text(PyBackedStr),
}

#[pymethods]
impl MessageSigner {
    #[new]
    fn new(key: &SecretKey) -> Self {
        Self(Locked::new(Signer::new(&key.0)))
    }

    /// One proof for each `(topic, payload)`. A message may go on with Kafka's key and the headers to
    /// sign, as `(topic, payload, key, headers)`. A payload of None is Kafka's tombstone.
    ///
    /// Where headers are text, as in NATS and MQTT, send the proof in base64.
    #[pyo3(signature = (messages, *, now = None))]
    fn sign<'py>(&self, messages: &Bound<'py, PyAny>, now: Now) -> Result<Bound<'py, PyList>> {
        let (py, given) = (messages.py(), Given::all(messages, false)?);
        let (bytes, ends) = self.0.with(py, |signer| {
            let headers = Vec::from_iter(given.iter().map(Given::headers));
            let messages =
                Vec::from_iter(given.iter().zip(&headers).map(|(it, own)| it.message(own)));
            let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(given.len()));
            for proof in signer.sign(&messages, timestamp(now))? {
                // The first proof is the longest.
                bytes.reserve(proof.len() * (given.len() - ends.len()));
                bytes.extend_from_slice(proof);
                ends.push(bytes.len());
            }
            Ok::<_, sigcast::Error>((bytes, ends))
        })??;
        let mut start = 0;
        let proof = |end| PyBytes::new(py, &bytes[std::mem::replace(&mut start, end)..end]);
        Ok(PyList::new(py, ends.into_iter().map(proof))?)
    }
}

#[pymethods]
impl MessageVerifier {
    #[new]
    #[pyo3(signature = (keys, *, max_age = None, mark_repeats = false, recorded = false))]
    fn new(
        keys: Trusted,
        max_age: Option<Seconds>,
        mark_repeats: bool,
        recorded: bool,
    ) -> Result<Self> {
        let options = if recorded { VerifierOptions::recorded() } else { VerifierOptions::new() };
        let options = options.max_age(limit(max_age)?).marks_repeats(mark_repeats);
        Ok(Self(Locked::new(Verifier::new(keys.0, &options)?)))
    }

    /// One verdict for each `(topic, payload, proof)`, or `(topic, payload, proof, key, headers)`. A
    /// proof is its bytes or their base64, or None if the message has none.
    #[pyo3(signature = (messages, *, now = None))]
    fn verify(&self, messages: &Bound<'_, PyAny>, now: Now) -> Result<Vec<MessageVerdict>> {
        let given = Given::all(messages, true)?;
        self.0.with(messages.py(), |verifier| {
            let headers = Vec::from_iter(given.iter().map(Given::headers));
            let claims =
                given.iter().zip(&headers).map(|(it, own)| (it.message(own), octets(&it.proof)));
            let verdicts = verifier.verify(&Vec::from_iter(claims), timestamp(now));
            verdicts.into_iter().map(MessageVerdict).collect()
        })
    }

    /// Trusts these from now on, and no others.
    fn set_keys(&self, py: Python<'_>, keys: Trusted) -> Result<()> {
        Ok(self.0.with(py, |verifier| verifier.set_keys(keys.0))??)
    }
}

#[pymethods]
impl MessageVerdict {
    /// delivered, duplicate, or the reason of a rejection.
    #[getter]
    fn outcome(&self) -> &'static str {
        self.0.name()
    }

    /// The same for every copy of a message, and different for all others. This and the rest are None
    /// for a rejection.
    #[getter]
    fn id(&self) -> Option<[u8; 32]> {
        self.0.authentic().map(|authentic| *authentic.id().as_bytes())
    }

    #[getter]
    fn key_id(&self) -> Option<[u8; 32]> {
        self.0.authentic().map(|authentic| *authentic.key().as_bytes())
    }

    #[getter]
    fn signed_at(&self) -> Option<SystemTime> {
        self.0.authentic().map(Authentic::signed_at).map(datetime)
    }

    fn __bool__(&self) -> bool {
        matches!(self.0, Verdict::Delivered(_))
    }

    fn __repr__(&self) -> String {
        format!("<MessageVerdict: {}>", self.outcome())
    }
}

impl Given {
    fn all(messages: &Bound<'_, PyAny>, have_proofs: bool) -> PyResult<Vec<Self>> {
        let mut all = Vec::with_capacity(messages.cast::<PyList>().map_or(0, |list| list.len()));
        for message in messages.try_iter()? {
            all.push(Self::read(&message?, have_proofs)?);
        }
        Ok(all)
    }

    fn read(message: &Bound<'_, PyAny>, has_proof: bool) -> PyResult<Self> {
        let least = 2 + usize::from(has_proof);
        let fields =
            message.cast::<PyTuple>().ok().filter(|it| (least..=least + 2).contains(&it.len()));
        let fields = fields.ok_or_else(|| {
            let proof = if has_proof { ", proof" } else { "" };
            PyTypeError::new_err(format!("this takes a list of tuples (topic, payload{proof})"))
        })?;
        let (len, field) = (fields.len(), |at| fields.get_borrowed_item(at));
        let optional = |at| if at < len { field(at)?.extract() } else { Ok(None) };
        let mut headers = Vec::new();
        if len == least + 2 && !field(least + 1)?.is_none() {
            let given = field(least + 1)?.to_owned();
            let pairs = given
                .cast::<PyMapping>()
                .map_or(Ok(given.clone()), |it| it.items().map(Bound::into_any));
            headers = pairs?.try_iter()?.map(|pair| pair?.extract()).collect::<PyResult<_>>()?;
        }
        Ok(Self {
            topic: field(0)?.extract()?,
            payload: field(1)?.extract()?,
            proof: if has_proof { optional(2)? } else { None },
            key: optional(least)?,
            headers,
        })
    }

    fn headers(&self) -> Vec<(&str, &[u8])> {
        self.headers.iter().map(|(name, value)| (&**name, octets(value))).collect()
    }

    fn message<'a>(&'a self, headers: &'a [(&'a str, &'a [u8])]) -> Message<'a> {
        let message = match &self.payload {
            Some(payload) => Message::new(&self.topic, payload),
            None => Message::tombstone(&self.topic),
        };
        message.key(self.key.is_some().then(|| octets(&self.key))).headers(headers)
    }
}

impl FromPyObject<'_, '_> for Octets {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.is_exact_instance_of::<PyBytes>() || !object.is_instance_of::<PyString>() {
            true => object.extract().map(Self::Data),
            false => object.extract().map(Self::Text),
        }
    }
}

fn octets(given: &Option<Octets>) -> &[u8] {
    match given {
        Some(Octets::Data(data)) => data,
        Some(Octets::Text(text)) => text.as_bytes(),
        None => &[],
    }
}
