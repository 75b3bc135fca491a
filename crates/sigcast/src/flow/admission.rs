//! What follows once a packet is known to be authentic: replay, loss, pieces and the totals.

use super::loss::LossCounter;
use super::pieces::{PayloadName, Reassembly};
use super::replay::{Novelty, ReplayWindow};
use super::wire::Header;
use super::{Counters, Delivery, Rejection, Stream, Verdict};
use crate::key::{KeyId, PublicKey};

pub(super) struct TrustedKey {
    pub(super) key: PublicKey,
    pub(super) id: KeyId,
    /// Each key has its own, so that one signer cannot raise the floor under another.
    pub(super) replay: ReplayWindow,
}

pub(super) struct Admission {
    loss: LossCounter,
    reassembly: Reassembly,
    counters: Counters,
}

impl Admission {
    pub(super) fn new() -> Self {
        Self {
            loss: LossCounter::new(),
            reassembly: Reassembly::default(),
            counters: Counters::default(),
        }
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            missing: self.loss.missing(),
            incomplete: self.reassembly.incomplete(),
            ..self.counters.clone()
        }
    }

    pub(super) fn reject(&mut self, reason: Rejection) -> Verdict<'static> {
        self.counters.rejected[reason as usize] += 1;
        Verdict::Rejected(reason)
    }

    pub(super) fn repeat(&mut self) -> Verdict<'static> {
        self.counters.duplicate += 1;
        Verdict::Duplicate
    }

    /// Only for a packet that `signer` has been verified to have signed for `stream`.
    #[inline]
    pub(super) fn admit<'a>(
        &'a mut self,
        signer: &'a mut TrustedKey,
        stream: &'a Stream,
        header: &Header,
        content: &'a [u8],
    ) -> Verdict<'a> {
        match signer.replay.mark(&header.block, header.leaf.index) {
            Novelty::New => {}
            Novelty::Seen => return self.repeat(),
            Novelty::TooOld => return self.reject(Rejection::Stale),
        }
        let (key, sequence, signed_at) = (&signer.id, header.leaf.sequence, header.block.id);
        let (earliest, latest) = self.counters.signed_span.unwrap_or((signed_at, signed_at));
        self.counters.signed_span = Some((earliest.min(signed_at), latest.max(signed_at)));
        if signed_at >= latest {
            self.counters.ended = header.block.ends_flow;
        }

        let payload = match header.leaf.piece {
            None => {
                self.loss.note(key, stream, sequence, signed_at);
                content
            }
            Some(piece) => {
                let name = PayloadName::new(*key, *stream, sequence, &piece);
                if !self.reassembly.has_begun(&name) {
                    self.loss.note(key, stream, sequence, signed_at);
                }
                let Some(payload) = self.reassembly.add(name, piece.index, content) else {
                    self.counters.pieces += 1;
                    return Verdict::Piece;
                };
                payload
            }
        };
        self.counters.delivered += 1;
        Verdict::Delivered(Delivery { payload, key, stream, sequence, signed_at })
    }
}
