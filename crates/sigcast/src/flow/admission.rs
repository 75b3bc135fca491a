//! What follows once a payload is known to be authentic: replay, loss, pieces and the totals.

use super::authenticator::Authentic;
use super::keyring::Keyring;
use super::loss::LossCounter;
use super::notices::Audit;
use super::pieces::{PayloadName, Reassembly};
use super::replay::Novelty;
use super::{Counters, Delivery, Rejection, Stream, Verdict};
use crate::Timestamp;
use crate::key::KeyId;

/// A payload's place in its flow.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) signed_at: Timestamp,
    pub(super) sequence: u32,
    /// It is the last of the block that ends the flow.
    pub(super) is_last: bool,
}

pub(super) struct Admission {
    loss: LossCounter,
    reassembly: Reassembly,
    counters: Counters,
    pub(super) audit: Audit,
}

impl Admission {
    pub(super) fn new() -> Self {
        Self {
            loss: LossCounter::new(),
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

    pub(super) fn note_manifest(&mut self) {
        self.counters.manifests += 1;
    }

    /// Only for a whole payload that is authentic and new.
    #[inline]
    pub(super) fn deliver<'a>(
        &mut self,
        key: &'a KeyId,
        stream: &'a Stream,
        stamp: Stamp,
        payload: &'a [u8],
    ) -> Verdict<'a> {
        let Stamp { sequence, signed_at, .. } = stamp;
        self.note_time(stamp);
        self.loss.note(key, stream, sequence, signed_at);
        self.audit.note_payload(key, signed_at);
        self.counters.delivered += 1;
        Verdict::Delivered(Delivery { payload, key, stream, sequence, signed_at })
    }

    #[inline]
    pub(super) fn admit<'a>(
        &'a mut self,
        keys: &'a mut Keyring,
        packet: &'a Authentic<'a>,
    ) -> Verdict<'a> {
        let (signer, header, stream) = (&mut keys[packet.key()], packet.header(), packet.stream());
        let (sequence, signed_at) = (header.leaf.sequence, header.block.name.id);
        // A cached block may outlive the trust in its key.
        if let Err(reason) = signer.check(signed_at) {
            return self.reject(reason);
        }
        match signer.replay.mark(&header.block.name, header.leaf.index) {
            Novelty::New => {}
            Novelty::Seen => return self.repeat(),
            Novelty::TooOld => return self.reject(Rejection::Stale),
        }
        let is_last = header.block.ends_flow && header.leaf.index + 1 == header.block.count;
        let (key, stamp) = (&signer.id, Stamp { sequence, signed_at, is_last });
        let Some(piece) = header.leaf.piece else {
            return self.deliver(key, stream, stamp, packet.content());
        };
        self.note_time(stamp);
        let name = PayloadName::new(*key, *stream, sequence, &piece);
        if !self.reassembly.has_begun(&name) {
            self.loss.note(key, stream, sequence, signed_at);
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
        self.counters.delivered += 1;
        Verdict::Delivered(Delivery { payload, key, stream, sequence, signed_at })
    }

    #[inline]
    fn note_time(&mut self, Stamp { signed_at, is_last, .. }: Stamp) {
        let (earliest, latest) = self.counters.signed_span.unwrap_or((signed_at, signed_at));
        self.counters.signed_span = Some((earliest.min(signed_at), latest.max(signed_at)));
        if signed_at >= latest {
            self.counters.ended = is_last || (self.counters.ended && signed_at == latest);
        }
    }
}
