//! What follows once a payload is known to be authentic: replay, loss, pieces and the totals.

use super::authenticator::Authentic;
use super::continuity::ContinuityCheck;
use super::keyring::{Keyring, TrustedKey};
use super::loss::LossCounter;
use super::notices::Audit;
use super::pieces::{PayloadName, Reassembly};
use super::replay::Novelty;
use super::stamp::Stamp;
use super::{
    Continuity, Counters, Delivery, Flaw, Mark, Rejection, Stream, Verdict, VerifierOptions,
};
use crate::key::KeyId;

pub(super) struct Admission {
    options: VerifierOptions,
    loss: LossCounter,
    reassembly: Reassembly,
    counters: Counters,
    continuity: Option<Box<ContinuityCheck>>,
    pub(super) audit: Audit,
}

impl Admission {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        Self {
            options: options.clone(),
            loss: LossCounter::new(options.throttle),
            continuity: options.checks_continuity.then(Box::default),
            reassembly: Reassembly::default(),
            counters: Counters::default(),
            audit: Audit::default(),
        }
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            missing: self.loss.missing(),
            incomplete: self.reassembly.incomplete(),
            seals: self.audit.counters(),
            ..self.counters.clone()
        }
    }

    pub(super) fn lost_in(&self, keys: &Keyring, stream: &Stream) -> u64 {
        keys.ids().map(|key| self.loss.missing_in(key, stream)).sum()
    }

    pub(super) fn reject(&mut self, reason: Rejection) -> Verdict<'static> {
        self.counters.rejected[reason as usize] += 1;
        Verdict::Rejected(reason)
    }

    pub(super) fn repeat(&mut self) -> Verdict<'static> {
        self.counters.duplicate += 1;
        Verdict::Duplicate
    }

    pub(super) fn note_shard(&mut self) -> Verdict<'static> {
        self.counters.shards += 1;
        Verdict::Shard
    }

    /// They have been counted as shards, and a manifest has since shown that they are none of its own.
    pub(super) fn note_altered_shards(&mut self, count: u64) {
        self.counters.shards -= count;
        self.counters.rejected[Rejection::BadSignature as usize] += count;
    }

    pub(super) fn note_manifest(&mut self) {
        self.counters.manifests += 1;
    }

    pub(super) fn note_before_restart(&mut self) -> Verdict<'static> {
        self.counters.before_restart += 1;
        Verdict::BeforeRestart
    }

    pub(super) fn continuity(&self) -> Option<Continuity> {
        self.continuity.as_ref().map(|check| check.outcome())
    }

    pub(super) fn note_flaw(&mut self, stream: &Stream, flaw: Flaw) {
        self.continuity.iter_mut().for_each(|check| check.note_flaw(stream, flaw));
    }

    /// A verified manifest has listed a payload that never came.
    pub(super) fn note_absent(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp) {
        self.loss.note_absent(key, stream, stamp);
        self.continuity.iter_mut().for_each(|check| check.note_absent(stream, stamp.sequence));
    }

    /// Only for a mark that is authentic and new.
    pub(super) fn note_mark(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp, mark: Mark) {
        self.note_time(&Stamp { is_last: mark == Mark::End, ..*stamp });
        if let Some(check) = &mut self.continuity {
            check.note_packet(key, stamp, Some(mark));
            check.note_mark(key, stream, stamp, mark);
        }
    }

    /// Only for a whole payload that is authentic, permitted and new.
    #[inline]
    pub(super) fn deliver<'a>(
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
    pub(super) fn admit<'a>(
        &'a mut self,
        keys: &'a mut Keyring,
        packet: &'a Authentic<'a>,
    ) -> Verdict<'a> {
        let (signer, header, stream) = (&mut keys[packet.key()], packet.header(), packet.stream());
        let stamp = &Stamp::of(header);
        let Stamp { sequence, signed_at, .. } = *stamp;
        // A cached block may outlive the trust in its key.
        if let Err(reason) = signer.permits(stream, signed_at) {
            return self.reject(reason);
        }
        match (signer.replay.mark(&header.block.name, header.leaf.index), header.leaf.mark()) {
            (Novelty::TooOld, _) => return self.reject(Rejection::Stale),
            (novelty, Some(mark)) => {
                if novelty == Novelty::New {
                    self.note_mark(&signer.id, stream, stamp, mark);
                    self.continuity.iter_mut().for_each(|check| check.note_received(stream));
                }
                self.counters.marks += 1;
                return Verdict::Mark;
            }
            _ if signer.is_before_restart(signed_at) => return self.note_before_restart(),
            (Novelty::Seen, None) => return self.repeat(),
            (Novelty::New, None) => {}
        }
        let Some(piece) = header.leaf.piece else {
            return self.deliver(signer, stream, stamp, packet.content());
        };
        let key = &signer.id;
        self.note_time(stamp);
        self.continuity.iter_mut().for_each(|check| check.note_packet(key, stamp, None));
        let name = PayloadName::new(*key, *stream, sequence, &piece);
        self.reassembly.expire(self.options.stale_before(signed_at));
        if !self.reassembly.has_begun(&name) {
            self.loss.note(key, stream, stamp);
        }
        let whole = self.reassembly.add(name, (piece.index, signed_at), packet.content());
        // A payload is as late as its latest piece, or a later period's key could add to an earlier one's.
        let Some((payload, times @ &[.., signed_at])) = whole else {
            self.counters.pieces += 1;
            return Verdict::Piece;
        };
        if let Err(reason) = times.iter().try_for_each(|&time| signer.check(time)) {
            self.counters.rejected[reason as usize] += 1;
            return Verdict::Rejected(reason);
        }
        self.audit.note_joined(key, times);
        self.continuity.iter_mut().for_each(|check| check.note_payload(key, stream, stamp));
        signer.tally.delivered += 1;
        self.counters.delivered += 1;
        Verdict::Delivered(Delivery { payload, key, stream, sequence, signed_at })
    }

    #[inline]
    fn note_time(&mut self, &Stamp { signed_at, is_last, .. }: &Stamp) {
        let (earliest, latest) = self.counters.signed_span.unwrap_or((signed_at, signed_at));
        self.counters.signed_span = Some((earliest.min(signed_at), latest.max(signed_at)));
        if signed_at >= latest {
            self.counters.ended = is_last || (self.counters.ended && signed_at == latest);
        }
    }
}
