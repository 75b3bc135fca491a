//! One face for the inline and the detached verifier, where verdicts may come late.

use std::ops::RangeInclusive;

use super::detached::DetachedVerifier;
use super::{
    Arrival, Continuity, Counters, Finding, KeyCounters, Stream, Trust, Verdict, Verifier,
    VerifierOptions,
};
use crate::key::KeyId;
use crate::{Error, Timestamp, Workers};

/// Like a [`Verifier`], but it holds a datagram until its proof has come: the manifest of a
/// detached flow, or the announcement of a forward-secure key's period.
///
/// Each verdict names its datagram by the [`Arrival::tag`]. One that is [`Verdict::Waiting`] is
/// followed by another, from any method that reports. At most 16,384 datagrams or 12 MiB wait.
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
#[derive(Debug)]
pub struct Receiver(Mode);

#[derive(Debug)]
enum Mode {
    Inline(Box<Verifier>),
    Detached(Box<DetachedVerifier>),
}

macro_rules! either {
    ($mode:expr, $verifier:ident => $call:expr) => {
        match $mode {
            Mode::Inline($verifier) => $call,
            Mode::Detached($verifier) => $call,
        }
    };
}

impl Receiver {
    /// For packets that carry their proofs, signed by any of `keys`. Fails if there is none.
    pub fn inline(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self(Mode::Inline(Verifier::new(keys, options)?.into())))
    }

    /// For untouched payloads, each of which is delivered as often as a trusted manifest lists it.
    ///
    /// A stream's payloads leave in the order in which they came, so one may wait behind another.
    /// Identical payloads are authentic in their number, not in their position.
    pub fn detached(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self(Mode::Detached(DetachedVerifier::new(keys, options)?.into())))
    }

    /// Whether its payloads come without their proofs.
    pub fn is_detached(&self) -> bool {
        matches!(self.0, Mode::Detached(_))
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
        match &mut self.0 {
            Mode::Inline(verifier) => verifier.verify_or_hold(workers, arrivals, report),
            Mode::Detached(verifier) => verifier.payloads(arrivals, report),
        }
    }

    /// Takes datagrams of a detached flow's second stream, and reports on each and on the payloads
    /// that it releases. An inline flow has only one stream, so there this is [`receive`](Self::receive).
    pub fn manifests(&mut self, arrivals: &[Arrival<'_>], report: impl FnMut(u64, Verdict<'_>)) {
        match &mut self.0 {
            Mode::Inline(verifier) => verifier.verify_or_hold(None, arrivals, report),
            Mode::Detached(verifier) => verifier.shards(arrivals, report),
        }
    }

    /// Gives up what has waited longer than [`VerifierOptions::hold`]. Call it now and then, at least
    /// eight times in that time, and after passing on all that the sockets have queued.
    ///
    /// A longer gap between two calls is taken for a pause of the process or a step of its clock,
    /// and counts only in part.
    pub fn poll(&mut self, now: Timestamp, report: impl FnMut(u64, Verdict<'_>)) {
        either!(&mut self.0, verifier => verifier.poll(now, report));
    }

    /// Like [`poll`](Self::poll), for a clock that never steps: all the time up to `now` counts.
    pub fn expire(&mut self, now: Timestamp, report: impl FnMut(u64, Verdict<'_>)) {
        either!(&mut self.0, verifier => verifier.expire(now, report));
    }

    /// Gives up all that is still waiting, at the end of a flow or a file.
    pub fn finish(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        either!(&mut self.0, verifier => verifier.finish(report));
    }

    /// Decides all that can be decided, when a verifier stops in the middle of a flow. A datagram
    /// whose proof may be on its way gets no further verdict, and stays counted as waiting.
    pub fn stop(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        either!(&mut self.0, verifier => verifier.stop(report));
    }

    /// What seals have shown since the last call, up to the latest 65,536 findings. At the flow's
    /// end, `is_end` adds the blocks that no seal came for.
    pub fn take_findings(&mut self, is_end: bool) -> Vec<Finding> {
        either!(&mut self.0, verifier => verifier.take_findings(is_end).collect())
    }

    /// About how many digests manifests list beyond those that payloads have reached. A reader of
    /// two files keeps the manifests ahead by this, and well under the 131,072 that are remembered.
    pub fn listed_ahead(&self) -> usize {
        if let Mode::Detached(verifier) = &self.0 { verifier.listed_ahead() } else { 0 }
    }

    /// As [`Verifier::set_keys`].
    pub fn set_keys(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<Trust>>,
    ) -> Result<(), Error> {
        either!(&mut self.0, verifier => verifier.set_keys(keys))
    }

    /// As [`Verifier::raise_floor`].
    pub fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        either!(&mut self.0, verifier => verifier.raise_floor(key, floor));
    }

    /// As [`Verifier::resume`].
    pub fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        either!(&mut self.0, verifier => verifier.resume(key, spans));
    }

    /// As [`Verifier::continuity`]. Call [`finish`](Self::finish) first.
    pub fn continuity(&self) -> Option<Continuity> {
        either!(&self.0, verifier => verifier.continuity())
    }

    /// As [`Verifier::counters_by_key`].
    pub fn counters_by_key(&self) -> Vec<(KeyId, KeyCounters)> {
        either!(&self.0, verifier => verifier.counters_by_key())
    }

    /// As [`Verifier::lost_in`].
    pub fn lost_in(&self, stream: &Stream) -> u64 {
        either!(&self.0, verifier => verifier.lost_in(stream))
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        either!(&self.0, verifier => verifier.counters())
    }
}
