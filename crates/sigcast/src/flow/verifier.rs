//! Takes batches of datagrams through screening, hashing, authentication and admission.

use std::fmt;
use std::ops::RangeInclusive;

use super::admission::Admission;
use super::authenticator::{Authenticator, Prepared};
use super::keyring::Keyring;
use super::notices::{Lounge, NoticeReader};
use super::stopwatch::Stopwatch;
use super::wire::{BlockFields, Header};
use super::{
    Arrival, Continuity, Counters, Finding, KeyCounters, Rejection, Shard, Stream, Trust, Verdict,
    VerifierOptions,
};
use crate::key::KeyId;
use crate::{Error, Timestamp, Workers};

/// Datagrams taken through the stages together: few enough to stay in the processor's cache on
/// one thread, and enough to be worth sharing among several.
const GROUP: usize = 128;
const SHARED_GROUP: usize = 1024;
const BLOCK_HEAD_LEN: usize = 22;

/// Delivers each authentic payload once, and nothing else.
///
/// A live one's memory is bounded whatever arrives. Batches of 16 datagrams or more are the fastest.
/// Every verdict comes at once, so a packet of a forward-secure key whose announcement is still
/// to come is refused. A [`Receiver`](super::Receiver) waits for that.
pub struct Verifier {
    keys: Keyring,
    authenticator: Authenticator,
    admission: Admission,
    prepared: Prepared,
    options: VerifierOptions,
    notices: NoticeReader,
    lounge: Lounge,
    stopwatch: Stopwatch,
}

impl Verifier {
    /// Accepts packets signed by any of `keys`. Fails if there is none.
    pub fn new(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self {
            keys: Keyring::new(keys, options)?,
            authenticator: Authenticator::new(options),
            admission: Admission::new(options),
            prepared: Prepared::default(),
            options: options.clone(),
            notices: NoticeReader::new(options),
            lounge: Lounge::default(),
            stopwatch: Stopwatch::default(),
        })
    }

    /// Calls `report` for each arrival, in order, with its position and its verdict.
    pub fn verify(&mut self, arrivals: &[Arrival<'_>], mut report: impl FnMut(usize, Verdict<'_>)) {
        self.dispatch(None, (arrivals, false), |at, verdict| report(at as usize, verdict));
    }

    /// Like [`verify`](Self::verify), with hashing and signature checks shared among `workers`.
    pub fn verify_on(
        &mut self,
        workers: &dyn Workers,
        arrivals: &[Arrival<'_>],
        mut report: impl FnMut(usize, Verdict<'_>),
    ) {
        self.dispatch(Some(workers), (arrivals, false), |at, verdict| report(at as usize, verdict));
    }

    /// Reports by tag, and lets a packet wait for its period's announcement.
    pub(super) fn verify_or_hold(
        &mut self,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        report: impl FnMut(u64, Verdict<'_>),
    ) {
        self.dispatch(workers, (arrivals, true), report);
    }

    pub(super) fn expire(&mut self, now: Timestamp, report: impl FnMut(u64, Verdict<'_>)) {
        self.stopwatch.advance(now);
        self.poll(now, report);
    }

    pub(super) fn poll(&mut self, now: Timestamp, report: impl FnMut(u64, Verdict<'_>)) {
        self.stopwatch.advance_within(now, self.options.hold);
        let (hold, now) = (self.options.hold, self.stopwatch.reading());
        self.give_up(|since| hold.is_some_and(|hold| now.saturating_since(since) > hold), report);
    }

    /// What waits for an announcement holds nothing else up.
    pub(super) fn stop(&mut self, _: impl FnMut(u64, Verdict<'_>)) {}

    pub(super) fn finish(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        self.give_up(|_| true, report);
    }

    pub(super) fn take_findings(&mut self, is_end: bool) -> impl Iterator<Item = Finding> {
        self.admission.audit.take_findings(is_end)
    }

    /// Refuses all that `key` signed at or before `floor`, also if it is trusted only later.
    ///
    /// This carries replay protection across a restart. Before acting on a [`Delivery`], store a
    /// time no earlier than its `signed_at` durably, and pass that here when starting again.
    ///
    /// [`Delivery`]: super::Delivery
    pub fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.keys.raise_floor(key, floor);
    }

    /// Like [`raise_floor`](Self::raise_floor), for the spans of signing times that an earlier process
    /// may have delivered under a trusted key. What lies in one is still checked, and if it is
    /// authentic it is [`Verdict::BeforeRestart`], which is no rejection.
    pub fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        self.keys.resume(key, spans);
    }

    /// Whether all that has come so far is a whole recording, if
    /// [that is checked](VerifierOptions::checks_continuity).
    pub fn continuity(&self) -> Option<Continuity> {
        self.admission.continuity()
    }

    /// The totals for each key that is or has been trusted.
    pub fn counters_by_key(&self) -> Vec<(KeyId, KeyCounters)> {
        self.keys.tallies()
    }

    /// Trusts `keys` from now on, and no others. Those that stay keep their state, so no packet is
    /// lost or delivered twice. Fails, and changes nothing, if there is none.
    pub fn set_keys(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<Trust>>,
    ) -> Result<(), Error> {
        self.keys.replace(keys)
    }

    /// The payloads of one stream of which nothing came, between those that did.
    pub fn lost_in(&self, stream: &Stream) -> u64 {
        self.admission.lost_in(&self.keys, stream)
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        Counters {
            signature_checks: self.authenticator.signature_checks(),
            waiting: self.lounge.len() as u64,
            ..self.admission.counters()
        }
    }

    /// Sorts out the notices of forward-secure keys, and packets that lack one. Where those `may_wait`,
    /// verdicts are reported by tag, and otherwise by position.
    fn dispatch(
        &mut self,
        workers: Option<&dyn Workers>,
        (arrivals, may_wait): (&[Arrival<'_>], bool),
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        let name = |at: usize| if may_wait { arrivals[at].tag } else { at as u64 };
        let (mut start, has_forward_key) = (0, self.keys.has_forward_key());
        while start < arrivals.len() {
            let rest = &arrivals[start..];
            let ordinary = if has_forward_key { self.count_ordinary(rest) } else { rest.len() };
            let mut undecided = Vec::new();
            self.verify_groups(workers, (&rest[..ordinary], may_wait), |at, verdict| {
                if let Verdict::Waiting = verdict {
                    undecided.push(&rest[at]);
                }
                report(name(start + at), verdict)
            });
            undecided.into_iter().for_each(|arrival| self.hold(arrival));
            self.give_up(|_| false, &mut report);
            start += ordinary + 1;
            let Some(arrival) = rest.get(ordinary) else { return };
            let verdict = match notice_in(arrival).map(|shard| {
                self.notices.read((&self.keys, &mut self.admission.audit), &shard?, arrival)
            }) {
                Some(Ok(brought_key)) => {
                    if brought_key && may_wait {
                        self.release(workers, &mut report);
                    }
                    self.admission.note_shard()
                }
                Some(Err(reason)) => self.admission.reject(reason),
                None if may_wait => {
                    self.hold(arrival);
                    Verdict::Waiting
                }
                None => self.admission.reject(Rejection::Unverifiable),
            };
            report(name(start - 1), verdict);
        }
    }

    /// How many from the front need only the usual checks.
    fn count_ordinary<'a>(&self, arrivals: &[Arrival<'a>]) -> usize {
        // Packets that begin alike are of one time, salt and key. One clears the next only if their
        // period is known: a damaged copy needs no announcement either, and says nothing of the real one.
        let mut cleared = None;
        let is_ordinary = |arrival: &&Arrival<'a>| {
            let head = arrival.datagram.get(..BLOCK_HEAD_LEN);
            if head.is_some() && head == cleared {
                return true;
            }
            let is_known = Header::parse(arrival.datagram)
                .is_ok_and(|header| is_period_known(&self.keys, &header.block));
            cleared = head.filter(|_| is_known);
            notice_in(arrival).is_none()
                && (is_known || awaiting(&self.keys, &self.options, arrival) != Awaiting::All)
        };
        arrivals.iter().take_while(is_ordinary).count()
    }

    fn hold(&mut self, arrival: &Arrival<'_>) {
        self.stopwatch.advance_within(arrival.time, self.options.hold);
        self.lounge.hold(arrival, self.stopwatch.reading());
    }

    fn release(
        &mut self,
        workers: Option<&dyn Workers>,
        report: &mut impl FnMut(u64, Verdict<'_>),
    ) {
        let released = self
            .lounge
            .release(|arrival| awaiting(&self.keys, &self.options, arrival) == Awaiting::All);
        let arrivals = Vec::from_iter(released.iter().map(|held| held.arrival()));
        let mut undecided = Vec::new();
        self.verify_groups(workers, (&arrivals, true), |at, verdict| match verdict {
            Verdict::Waiting => undecided.push(&released[at]),
            verdict => report(arrivals[at].tag, verdict),
        });
        undecided.into_iter().for_each(|held| self.lounge.hold(&held.arrival(), held.since));
    }

    fn give_up(
        &mut self,
        has_waited_enough: impl Fn(Timestamp) -> bool,
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        while let Some(held) = self.lounge.evict(&has_waited_enough) {
            report(held.arrival().tag, self.admission.reject(Rejection::Unverifiable));
        }
    }

    /// The caller must hold those that it calls waiting.
    fn verify_groups(
        &mut self,
        workers: Option<&dyn Workers>,
        (arrivals, may_wait): (&[Arrival<'_>], bool),
        mut report: impl FnMut(usize, Verdict<'_>),
    ) {
        let size = if workers.is_some() { SHARED_GROUP } else { GROUP };
        for (number, group) in arrivals.chunks(size).enumerate() {
            self.authenticator.prepare(&self.keys, group, workers, &mut self.prepared);
            for (at, arrival) in group.iter().enumerate() {
                let outcome =
                    self.authenticator.authenticate(&self.keys, (at, arrival), &self.prepared);
                if let Some((key, block)) = self.authenticator.to_audit.take() {
                    self.admission.audit.note_block(key, block);
                }
                let verdict = match &outcome {
                    Ok(packet)
                        if !self.keys[packet.key()]
                            .is_timely(packet.header().block.name.id, arrival.time) =>
                    {
                        self.admission.reject(Rejection::Stale)
                    }
                    Ok(packet) => self.admission.admit(&mut self.keys, packet),
                    Err(Rejection::BadSignature) if is_untimely(&self.keys, arrival) => {
                        self.admission.reject(Rejection::Stale)
                    }
                    Err(Rejection::BadSignature)
                        if may_wait
                            && awaiting(&self.keys, &self.options, arrival) != Awaiting::None =>
                    {
                        Verdict::Waiting
                    }
                    Err(reason) => self.admission.reject(*reason),
                };
                report(number * size + at, verdict);
            }
        }
    }
}

/// A shard of an announcement or a seal, or why one is malformed.
fn notice_in<'a>(arrival: &Arrival<'a>) -> Option<Result<Shard<'a>, Rejection>> {
    match Shard::parse(arrival.datagram) {
        Err(Rejection::Unsigned) => None,
        Ok(shard) if shard.cargo().is_of_manifests() => None,
        notice => Some(notice),
    }
}

/// Whether no packet of this time and key needs to wait, whatever length of signature it claims.
fn is_period_known(keys: &Keyring, block: &BlockFields) -> bool {
    keys.hinted(block.key_hint, block.name.id).map(|key| &keys[key].key).any(|key| {
        key.announced_len().is_none_or(|len| !key.awaits_announcement(block.name.id, len))
    })
}

/// Whether it lacks its period's announcement, which would be refused now.
fn is_untimely(keys: &Keyring, arrival: &Arrival<'_>) -> bool {
    Header::parse(arrival.datagram).is_ok_and(|Header { block, .. }| {
        keys.hinted(block.key_hint, block.name.id).all(|key| {
            keys[key].key.awaits_announcement(block.name.id, block.signature_len.into())
                && !keys[key].is_timely(block.name.id, arrival.time)
        })
    })
}

/// Which of the keys that share a fresh packet's hint await an announcement that could still come.
#[derive(PartialEq)]
enum Awaiting {
    None,
    /// The others are tried first, and the packet waits only if it fails under them.
    Some,
    All,
}

fn awaiting(keys: &Keyring, options: &VerifierOptions, arrival: &Arrival<'_>) -> Awaiting {
    let Ok(Header { block, .. }) = Header::parse(arrival.datagram) else { return Awaiting::None };
    let hinted = || keys.hinted(block.key_hint, block.name.id);
    let awaits = |key: usize| {
        keys[key].key.awaits_announcement(block.name.id, block.signature_len.into())
            && keys[key].is_timely(block.name.id, arrival.time)
    };
    if !options.is_fresh(block.name.id, arrival.time) || !hinted().any(awaits) {
        Awaiting::None
    } else if hinted().all(awaits) {
        Awaiting::All
    } else {
        Awaiting::Some
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
