//! Datagrams in, verdicts out.

use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use sigcast::flow::{self, Arrival, Receiver, Rejection, Stream, VerifierOptions};
use sigcast::key::KeyId;
use sigcast::{Senders, Timestamp};

use crate::convert::{Address, Batch, Given, Now, Seconds, datetime, limit, timestamp};
use crate::error::{Result, bad_value};
use crate::key::PublicKey;
use crate::lock::Locked;
use crate::trust::Trusted;

/// Delivers each authentic payload of one stream once, and nothing else.
///
/// `max_age` is by default 10 s, and `hold`, for which a datagram waits for its proof, 2 s.
/// `max_age=None` is for a recording: any age is then accepted, no check is throttled, and `hold`
/// has no limit by default. Its report then says whether the recording is `whole`.
#[pyclass(frozen, module = "sigcast")]
pub struct Verifier(Locked<Inbox>);

/// What became of one datagram. It is true only if it was delivered.
#[pyclass(frozen, module = "sigcast")]
pub struct Verdict {
    /// The datagram's position among all that its verifier has been given, from zero.
    #[pyo3(get)]
    number: u64,
    /// delivered, duplicate, piece, shard, mark, waiting (another verdict follows), or the reason of a rejection.
    #[pyo3(get)]
    outcome: &'static str,
    /// This and the rest are None unless it was delivered.
    #[pyo3(get)]
    payload: Option<Py<PyBytes>>,
    origin: Option<Origin>,
}

#[derive(Clone, Copy)]
struct Origin {
    key: KeyId,
    sequence: u32,
    signed_at: Timestamp,
}

struct Inbox {
    receiver: Receiver,
    name: String,
    stream: Stream,
    next_number: u64,
    senders: Senders,
}

/// A verdict before the GIL is taken again.
struct Judged {
    number: u64,
    outcome: &'static str,
    delivery: Option<(Payload, Origin)>,
}

enum Payload {
    /// The end of the batch's datagram at this place, from this offset on.
    Within(usize, usize),
    Copied(Vec<u8>),
}

type Sender = Option<Address>;

#[pymethods]
impl Verifier {
    #[new]
    #[pyo3(signature = (keys, stream = "", *, detached = false, max_age = Some(Seconds(10.0)), hold = Given(None)))]
    fn new(
        keys: Trusted,
        stream: &str,
        detached: bool,
        max_age: Option<Seconds>,
        hold: Given,
    ) -> Result<Self> {
        let max_age = limit(max_age)?;
        let mut options =
            max_age.map_or_else(VerifierOptions::recorded, |_| VerifierOptions::new());
        if let Given(Some(hold)) = hold {
            options = options.hold(limit(hold)?);
        }
        let new = if detached { Receiver::detached } else { Receiver::inline };
        let (name, stream, senders) = (stream.to_owned(), Stream::named(stream), Senders::new());
        let receiver = new(keys.0.naming(&name, stream), &options.max_age(max_age))?;
        Ok(Self(Locked::new(Inbox { receiver, name, stream, next_number: 0, senders })))
    }

    /// One verdict for each datagram, in order, and among them those of datagrams that waited.
    /// `sender`, a socket's address, keeps one sender's junk from using up the checks of another.
    #[pyo3(signature = (datagrams, *, sender = None, now = None))]
    fn verify(
        &self,
        py: Python<'_>,
        datagrams: Batch,
        sender: Sender,
        now: Now,
    ) -> Result<Vec<Verdict>> {
        let judged = self.0.with(py, |inbox| inbox.take(&datagrams, false, sender, now))?;
        Ok(verdicts(py, judged, &datagrams))
    }

    /// The same for a detached flow's second stream, whose manifests release the payloads that wait.
    #[pyo3(signature = (datagrams, *, sender = None, now = None))]
    fn manifests(
        &self,
        py: Python<'_>,
        datagrams: Batch,
        sender: Sender,
        now: Now,
    ) -> Result<Vec<Verdict>> {
        let judged = self.0.with(py, |inbox| match inbox.receiver.is_detached() {
            true => Ok(inbox.take(&datagrams, true, sender, now)),
            false => Err(bad_value("manifests need a verifier with detached=True")),
        })??;
        Ok(verdicts(py, judged, &datagrams))
    }

    /// Gives up all that still waits.
    fn finish(&self, py: Python<'_>) -> Result<Vec<Verdict>> {
        let mut judged = Vec::new();
        let report =
            |number, verdict: flow::Verdict<'_>| judged.push(Judged::new(number, verdict, None));
        self.0.with(py, |inbox| inbox.receiver.finish(report))?;
        Ok(verdicts(py, judged, &Batch::default()))
    }

    /// Trusts these from now on, and no others. Those that stay keep their replay state.
    fn set_keys(&self, py: Python<'_>, keys: Trusted) -> Result<()> {
        Ok(self.0.with(py, |it| it.receiver.set_keys(keys.0.naming(&it.name, it.stream)))??)
    }

    /// Refuses all that `key` signed up to `floor`. To refuse replays after a restart,
    /// store a time no earlier than a verdict's `signed_at` before acting on it, and give that here.
    fn raise_floor(&self, py: Python<'_>, key: &PublicKey, floor: SystemTime) -> Result<()> {
        self.0.with(py, |inbox| inbox.receiver.raise_floor(key.0.id(), floor.into()))
    }

    /// The totals so far, under the keys of the program's report.
    fn report<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let read = |inbox: &mut Inbox| (inbox.receiver.counters(), inbox.receiver.continuity());
        let (counters, continuity) = self.0.with(py, read)?;
        let totals = [
            ("received", counters.received()),
            ("delivered", counters.delivered),
            ("duplicate", counters.duplicate),
            ("pieces", counters.pieces),
            ("waiting", counters.waiting),
            ("lost", counters.lost()),
            ("incomplete", counters.incomplete),
        ];
        let report = totals.into_py_dict(py)?;
        let rejected = Rejection::ALL.iter().map(|&why| (why.name(), counters.rejected(why)));
        report.set_item("rejected", rejected.into_py_dict(py)?)?;
        if let Some(found) = continuity {
            let whole = [("holds", found.is_whole())].into_py_dict(py)?;
            whole.set_item("missing", found.missing)?;
            whole.set_item("misplaced", found.misplaced)?;
            whole.set_item("unfinished", found.unfinished)?;
            whole.set_item("runs", found.runs)?;
            report.set_item("whole", whole)?;
        }
        Ok(report)
    }
}

#[pymethods]
impl Verdict {
    #[getter]
    fn key_id(&self) -> Option<[u8; 32]> {
        self.origin.map(|origin| *origin.key.as_bytes())
    }

    /// The payload's number in its stream.
    #[getter]
    fn sequence(&self) -> Option<u32> {
        self.origin.map(|origin| origin.sequence)
    }

    #[getter]
    fn signed_at(&self) -> Option<SystemTime> {
        self.origin.map(|origin| datetime(origin.signed_at))
    }

    fn __bool__(&self) -> bool {
        self.origin.is_some()
    }

    fn __repr__(&self) -> String {
        format!("<Verdict {}: {}>", self.number, self.outcome)
    }
}

impl Inbox {
    fn take(
        &mut self,
        batch: &Batch,
        are_manifests: bool,
        sender: Sender,
        given: Now,
    ) -> Vec<Judged> {
        let now = timestamp(given);
        let sender = sender.map(Address::into_parts);
        let (host, port) = sender.map_or((0, 0), |(host, port)| (self.senders.named(&host), port));
        let first = self.next_number;
        let arrival = |(number, datagram)| {
            Arrival::new(datagram, self.stream, now).tag(number).sender(host, port)
        };
        let arrivals = Vec::from_iter((first..).zip(batch.iter()).map(arrival));
        self.next_number += arrivals.len() as u64;

        let mut judged = Vec::with_capacity(arrivals.len());
        let mut report = |number: u64, verdict: flow::Verdict<'_>| {
            let own = number.checked_sub(first).map(|at| (at as usize, batch.get(at as usize)));
            judged.push(Judged::new(number, verdict, own));
        };
        match are_manifests {
            true => self.receiver.manifests(&arrivals, &mut report),
            false => self.receiver.receive(&arrivals, &mut report),
        }
        // Datagrams may have queued up during a pause, and the system's clock may have stepped.
        match arrivals.is_empty() && given.is_some() {
            true => self.receiver.expire(now, report),
            false => self.receiver.poll(now, report),
        }
        judged
    }
}

impl Judged {
    /// `own` is the datagram, with its place, if that is in the present batch.
    fn new(number: u64, verdict: flow::Verdict<'_>, own: Option<(usize, &[u8])>) -> Self {
        let outcome = verdict.name();
        let flow::Verdict::Delivered(delivery) = verdict else {
            return Self { number, outcome, delivery: None };
        };
        let payload = delivery.payload();
        // A whole payload ends its datagram.
        let within = own.and_then(|(at, datagram)| {
            let start = datagram.len().checked_sub(payload.len())?;
            std::ptr::eq(&datagram[start..], payload).then_some(Payload::Within(at, start))
        });
        let origin = Origin {
            key: delivery.key(),
            sequence: delivery.sequence(),
            signed_at: delivery.signed_at(),
        };
        let payload = within.unwrap_or_else(|| Payload::Copied(payload.into()));
        Self { number, outcome, delivery: Some((payload, origin)) }
    }
}

fn verdicts(py: Python<'_>, judged: Vec<Judged>, batch: &Batch) -> Vec<Verdict> {
    let bytes = |payload: Payload| match payload {
        Payload::Within(at, start) => PyBytes::new(py, &batch.get(at)[start..]).unbind(),
        Payload::Copied(copy) => PyBytes::new(py, &copy).unbind(),
    };
    let verdict = |Judged { number, outcome, delivery }| {
        let (payload, origin) = delivery.unzip();
        Verdict { number, outcome, payload: payload.map(bytes), origin }
    };
    judged.into_iter().map(verdict).collect()
}
