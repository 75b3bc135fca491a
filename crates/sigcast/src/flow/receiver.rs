//! The verifiers that callers hold.

use std::fmt;
use std::ops::{Deref, RangeInclusive};

use sigcast_core::{KeyId, Stream, Timestamp};

use crate::flow::detached::DetachedVerifier;
use crate::flow::forward::Finding;
use crate::flow::verify::{
    Arrival, Continuity, Counters, InlineVerifier, KeyCounters, Unannounced, Verdict,
    VerifierOptions, VerifierState,
};
use crate::trust::Keys;
use crate::{Error, Workers};

/// Delivers each authentic payload of an inline flow once, and nothing else.
///
/// Every verdict comes at once, so a packet of a forward-secure key whose announcement is still to
/// come is refused. Its counters are those of the [`Receiver`] that it dereferences to.
#[derive(Debug)]
pub struct Verifier(Receiver);

impl Verifier {
    /// Accepts packets signed by any of `keys`. Fails if there is none.
    pub fn new(keys: impl Into<Keys>, options: &VerifierOptions) -> Result<Self, Error> {
        Receiver::inline(keys, options).map(Self)
    }

    /// Calls `report` for each arrival, in order, with its position and its verdict.
    pub fn verify(&mut self, arrivals: &[Arrival<'_>], mut report: impl FnMut(usize, Verdict<'_>)) {
        let report = |at, verdict: Verdict<'_>| report(at as usize, verdict);
        self.0.dispatch(None, arrivals, Unannounced::Refuse, report);
    }

    /// Like [`verify`](Self::verify), with hashing and signature checks shared among `workers`.
    pub fn verify_on(
        &mut self,
        workers: &dyn Workers,
        arrivals: &[Arrival<'_>],
        mut report: impl FnMut(usize, Verdict<'_>),
    ) {
        let report = |at, verdict: Verdict<'_>| report(at as usize, verdict);
        self.0.dispatch(Some(workers), arrivals, Unannounced::Refuse, report);
    }

    /// As [`Receiver::set_keys`].
    pub fn set_keys(&mut self, keys: impl Into<Keys>) -> Result<(), Error> {
        self.0.set_keys(keys)
    }

    /// As [`Receiver::raise_floor`].
    pub fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.0.raise_floor(key, floor);
    }

    /// As [`Receiver::resume`].
    pub fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        self.0.resume(key, spans);
    }
}

impl Deref for Verifier {
    type Target = Receiver;

    fn deref(&self) -> &Receiver {
        &self.0
    }
}

/// Like a [`Verifier`], but it holds a datagram until its proof has come: the manifest of a
/// detached flow, or the announcement of a forward-secure key's period.
///
/// Each verdict names its datagram by the [`Arrival::tag`]. One that is [`Verdict::Waiting`] is
/// followed by another, from any method that reports. At most 16,384 datagrams or 12 MiB wait, and
/// a live receiver's memory is bounded whatever arrives. Batches of 16 datagrams or more are the fastest.
///
/// ```
/// use sigcast::flow::*;
/// use sigcast::key::{Scheme, SecretKey};
///
/// let (key, stream) = (SecretKey::generate(Scheme::Ed25519)?, Stream::named("news"));
/// let now = std::time::SystemTime::now().into();
/// let mut signer = Signer::new(&key, &SignerOptions::new().detached(0.1))?;
/// signer.push(&mut Outbound::new(stream, 1472), b"untouched", now)?;
/// signer.flush(now);
///
/// let mut receiver = Receiver::detached([key.public_key().clone()], &VerifierOptions::new())?;
/// receiver.receive(&[Arrival::new(b"untouched", stream, now).tag(7)], |_, _| {});
/// let mut delivered = Vec::new();
/// signer.drain(|shard| {
///     receiver.manifests(&[Arrival::new(shard, stream, now)], |tag, verdict| {
///         if let Verdict::Delivered(delivery) = verdict {
///             delivered.push((tag, delivery.payload().to_vec()));
///         }
///     })
/// })?;
/// assert_eq!(delivered, [(7, b"untouched".to_vec())]);
/// # Ok::<(), sigcast::Error>(())
/// ```
pub struct Receiver {
    state: Box<VerifierState>,
    mode: Mode,
}

enum Mode {
    Inline(Box<InlineVerifier>),
    Detached(Box<DetachedVerifier>),
}

impl Receiver {
    /// For packets that carry their proofs, signed by any of `keys`. Fails if there is none.
    pub fn inline(keys: impl Into<Keys>, options: &VerifierOptions) -> Result<Self, Error> {
        Self::new(keys.into(), options, Mode::Inline(Box::default()))
    }

    /// For untouched payloads, each of which is delivered as often as a trusted manifest lists it.
    ///
    /// A stream's payloads leave in the order in which they came, so one may wait behind another.
    /// Identical payloads are authentic in their number, not in their position.
    pub fn detached(keys: impl Into<Keys>, options: &VerifierOptions) -> Result<Self, Error> {
        Self::new(keys.into(), options, Mode::Detached(DetachedVerifier::default().into()))
    }

    /// Whether payloads come without their proofs.
    pub fn is_detached(&self) -> bool {
        matches!(self.mode, Mode::Detached(_))
    }

    /// Takes datagrams of the flow itself. Each gets a verdict now.
    pub fn receive(&mut self, arrivals: &[Arrival<'_>], report: impl FnMut(u64, Verdict<'_>)) {
        self.receive_on(None, arrivals, report);
    }

    /// Like [`receive`](Self::receive). An inline flow's hashing and signature checks are shared
    /// among `workers`.
    pub fn receive_on(
        &mut self,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        report: impl FnMut(u64, Verdict<'_>),
    ) {
        self.dispatch(workers, arrivals, Unannounced::Wait, report);
    }

    /// Takes datagrams of a detached flow's second stream, and reports on each and on the payloads
    /// that it releases. An inline flow has only one stream, so there this is [`receive`](Self::receive).
    pub fn manifests(&mut self, arrivals: &[Arrival<'_>], report: impl FnMut(u64, Verdict<'_>)) {
        self.note_time(arrivals);
        match &mut self.mode {
            Mode::Inline(_) => self.receive(arrivals, report),
            Mode::Detached(detached) => detached.shards(&mut self.state, arrivals, report),
        }
    }

    /// Gives up what has waited longer than [`VerifierOptions::hold`]. Call it now and then, at least
    /// eight times in that time, and after passing on all that the sockets have queued.
    ///
    /// A longer gap between two calls is taken for a pause of the process or a step of its clock,
    /// and counts only in part.
    pub fn poll(&mut self, now: Timestamp, mut report: impl FnMut(u64, Verdict<'_>)) {
        self.state.keys.note_time(now);
        match &mut self.mode {
            Mode::Inline(inline) => inline.poll(&mut self.state, now, &mut report),
            Mode::Detached(detached) => detached.poll(&mut self.state, now, &mut report),
        }
    }

    /// Like [`poll`](Self::poll), for a clock that never steps: all the time up to `now` counts.
    pub fn expire(&mut self, now: Timestamp, mut report: impl FnMut(u64, Verdict<'_>)) {
        self.state.stopwatch.advance(now);
        if let Mode::Detached(detached) = &mut self.mode {
            detached.note_time(&mut self.state, &mut report);
        }
        self.poll(now, report);
    }

    /// Gives up all that is still waiting, at the end of a flow or a file.
    pub fn finish(&mut self, mut report: impl FnMut(u64, Verdict<'_>)) {
        match &mut self.mode {
            Mode::Inline(inline) => inline.finish(&mut self.state, &mut report),
            Mode::Detached(detached) => detached.finish(&mut self.state, report),
        }
    }

    /// Decides all that can be decided, when a verifier stops in the middle of a flow. A datagram
    /// whose proof may be on its way gets no further verdict, and stays counted as waiting.
    pub fn stop(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        // Inline, what waits for an announcement holds nothing else up.
        if let Mode::Detached(detached) = &mut self.mode {
            detached.stop(&mut self.state, report);
        }
    }

    /// What seals have shown since the last call, up to the latest 65,536 findings. At the flow's
    /// end, `is_end` adds the blocks that no seal came for.
    pub fn take_findings(&mut self, is_end: bool) -> Vec<Finding> {
        self.state.admission.audit.take_findings(is_end).collect()
    }

    /// About how many digests manifests list beyond those that payloads have reached. A reader of
    /// two files keeps the manifests ahead by this, and well under the 131,072 that are remembered.
    pub fn listed_ahead(&self) -> usize {
        if let Mode::Detached(detached) = &self.mode { detached.listed_ahead() } else { 0 }
    }

    /// Trusts `keys` from now on, and no others. Those that stay keep their state, so no packet is
    /// lost or delivered twice. Fails, and changes nothing, if there is none.
    ///
    /// A signed list may be empty. One that is older than the last changes nothing, and a key of it that
    /// does not suit the verifier's options is left out.
    pub fn set_keys(&mut self, keys: impl Into<Keys>) -> Result<(), Error> {
        self.state.keys.replace(keys.into())
    }

    /// Refuses all that `key` signed at or before `floor`, also if it is trusted only later.
    ///
    /// This carries replay protection across a restart. Before acting on a [`Delivery`], store a
    /// time no earlier than its `signed_at` durably, and pass that here when starting again.
    ///
    /// [`Delivery`]: super::Delivery
    pub fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.state.keys.raise_floor(key, floor);
    }

    /// Like [`raise_floor`](Self::raise_floor), for the spans of signing times that an earlier process
    /// may have delivered under a trusted key. What lies in one is still checked, and if it is
    /// authentic it is [`Verdict::BeforeRestart`], which is no rejection.
    pub fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        self.state.keys.resume(key, spans);
    }

    /// Whether all that has come so far is a whole recording, if
    /// [that is checked](VerifierOptions::checks_continuity). Call [`finish`](Self::finish) first.
    pub fn continuity(&self) -> Option<Continuity> {
        self.state.admission.continuity()
    }

    /// The totals for each key that is or has been trusted.
    pub fn counters_by_key(&self) -> Vec<(KeyId, KeyCounters)> {
        self.state.keys.iter().map(|trusted| (trusted.id, trusted.tally)).collect()
    }

    /// The payloads of one stream of which nothing came, between those that did.
    pub fn lost_in(&self, stream: &Stream) -> u64 {
        self.state.admission.lost_in(&self.state.keys, stream)
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        let waiting = match &self.mode {
            Mode::Inline(inline) => inline.waiting(),
            Mode::Detached(detached) => detached.waiting(),
        };
        Counters { waiting, ..self.state.admission.counters() }
    }

    fn new(keys: Keys, options: &VerifierOptions, mode: Mode) -> Result<Self, Error> {
        Ok(Self { state: VerifierState::new(keys, options)?.into(), mode })
    }

    #[inline]
    fn note_time(&mut self, arrivals: &[Arrival<'_>]) {
        arrivals.last().into_iter().for_each(|last| self.state.keys.note_time(last.time));
    }

    fn dispatch(
        &mut self,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        unannounced: Unannounced<'_>,
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        self.note_time(arrivals);
        let (state, report) = (&mut self.state, &mut report);
        match &mut self.mode {
            Mode::Inline(inline) => inline.verify(state, workers, arrivals, unannounced, report),
            Mode::Detached(detached) => detached.payloads(state, arrivals, report),
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
