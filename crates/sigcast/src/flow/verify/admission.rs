//! Accounts for what is authentic or rejected: loss, continuity, pieces, seals and the totals.

use sigcast_core::packet::run::Mark;
use sigcast_core::{KeyId, Rejection, Stream};

use super::continuity::{Continuity, ContinuityCheck, Flaw};
use super::keyring::{Keyring, TrustedKey};
use super::loss::LossCounter;
use super::options::VerifierOptions;
use super::pieces::Reassembly;
use super::stamp::Stamp;
use super::verdict::{Counters, Delivery, Verdict};
use crate::flow::forward::Audit;

pub(crate) struct Admission {
    pub(super) loss: LossCounter,
    pub(super) reassembly: Reassembly,
    pub(crate) counters: Counters,
    pub(super) continuity: Option<Box<ContinuityCheck>>,
    pub(crate) audit: Audit,
}

impl Admission {
    pub(crate) fn new(options: &VerifierOptions) -> Self {
        Self {
            loss: LossCounter::new(options.throttle),
            continuity: options.checks_continuity.then(Box::default),
            reassembly: Reassembly::default(),
            counters: Counters::default(),
            audit: Audit::default(),
        }
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            missing: self.loss.missing(),
            incomplete: self.reassembly.incomplete(),
            seals: self.audit.counters(),
            ..self.counters.clone()
        }
    }

    pub(crate) fn lost_in(&self, keys: &Keyring, stream: &Stream) -> u64 {
        keys.iter().map(|key| self.loss.missing_in(&key.id, stream)).sum()
    }

    pub(crate) fn reject(&mut self, reason: Rejection) -> Verdict<'static> {
        self.counters.rejected[reason as usize] += 1;
        Verdict::Rejected(reason)
    }

    pub(crate) fn repeat(&mut self) -> Verdict<'static> {
        self.counters.duplicate += 1;
        Verdict::Duplicate
    }

    /// Counts a shard as read or refused, and returns its verdict.
    pub(crate) fn note_shard(&mut self, read: Result<(), Rejection>) -> Verdict<'static> {
        if let Err(reason) = read {
            return self.reject(reason);
        }
        self.counters.shards += 1;
        Verdict::Shard
    }

    /// Recounts shards as bad signatures, once a verified manifest has shown them to be altered.
    pub(crate) fn note_altered_shards(&mut self, count: u64) {
        self.counters.shards -= count;
        self.counters.rejected[Rejection::BadSignature as usize] += count;
    }

    pub(crate) fn note_before_restart(&mut self) -> Verdict<'static> {
        self.counters.before_restart += 1;
        Verdict::BeforeRestart
    }

    pub(crate) fn continuity(&self) -> Option<Continuity> {
        self.continuity.as_ref().map(|check| check.outcome())
    }

    pub(crate) fn note_flaw(&mut self, stream: &Stream, flaw: Flaw) {
        self.continuity.iter_mut().for_each(|check| check.note_flaw(stream, flaw));
    }

    /// Notes a payload that a verified manifest has listed, and that never came.
    pub(crate) fn note_absent(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp) {
        self.loss.note_absent(key, stream, stamp);
        self.continuity.iter_mut().for_each(|check| check.note_absent(stream, stamp.sequence));
    }

    /// Notes a mark, which must be authentic and new.
    pub(crate) fn note_mark(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp, mark: Mark) {
        self.note_time(&Stamp { is_last: mark == Mark::End, ..*stamp });
        if let Some(check) = &mut self.continuity {
            check.note_packet(key, stamp, Some(mark));
            check.note_mark(key, stream, stamp, mark);
        }
    }

    /// Delivers a whole payload, which must be authentic, permitted and new.
    #[inline]
    pub(crate) fn deliver<'a>(
        &mut self,
        signer: &'a mut TrustedKey,
        stream: &'a Stream,
        stamp: &Stamp,
        payload: &'a [u8],
    ) -> Verdict<'a> {
        let (key, Stamp { sequence, signed_at, .. }) = (&signer.id, *stamp);
        self.note_time(stamp);
        self.loss.note(key, stream, stamp);
        self.audit.note_payload(key, signed_at);
        if let Some(check) = &mut self.continuity {
            check.note_packet(key, stamp, None);
            check.note_payload(key, stream, stamp);
        }
        self.counters.delivered += 1;
        signer.tally.delivered += 1;
        Verdict::Delivered(Delivery { payload, key, stream, sequence, signed_at })
    }

    #[inline]
    pub(super) fn note_time(&mut self, &Stamp { signed_at, is_last, .. }: &Stamp) {
        let (earliest, latest) = self.counters.signed_span.unwrap_or((signed_at, signed_at));
        self.counters.signed_span = Some((earliest.min(signed_at), latest.max(signed_at)));
        if signed_at >= latest {
            self.counters.ended = is_last || (self.counters.ended && signed_at == latest);
        }
    }
}
