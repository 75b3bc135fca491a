//! The last pass for an inline packet: its key's limits, replay protection, and joining pieces.

use sigcast_core::packet::wire::Piece;
use sigcast_core::{Rejection, Timestamp};

use super::authenticate::Authentic;
use crate::flow::verify::admission::Admission;
use crate::flow::verify::keyring::TrustedKey;
use crate::flow::verify::pieces::PayloadName;
use crate::flow::verify::replay::Novelty;
use crate::flow::verify::stamp::Stamp;
use crate::flow::verify::state::VerifierState;
use crate::flow::verify::verdict::{Delivery, Verdict};

impl VerifierState {
    #[inline]
    pub(super) fn admit<'a>(
        &'a mut self,
        packet: &'a Authentic<'a>,
        arrived: Timestamp,
    ) -> Verdict<'a> {
        let Self { keys, admission, options, .. } = self;
        let (signer, header, stream) = (&mut keys[packet.key()], packet.header(), packet.stream());
        let stamp = &Stamp::of(header);
        if !signer.is_timely(stamp.signed_at, arrived) {
            return admission.reject(Rejection::Stale);
        }
        // A cached block may outlive the trust in its key.
        if let Err(reason) = signer.permits(stream, stamp.signed_at) {
            return admission.reject(reason);
        }
        match (signer.replay.mark(&header.block.name, header.leaf.index), header.leaf.mark()) {
            (Novelty::TooOld, _) => admission.reject(Rejection::Stale),
            (novelty, Some(mark)) => {
                if novelty == Novelty::New {
                    admission.note_mark(&signer.id, stream, stamp, mark);
                    admission.continuity.iter_mut().for_each(|check| check.note_received(stream));
                }
                admission.counters.marks += 1;
                Verdict::Mark
            }
            _ if signer.is_before_restart(stamp.signed_at) => admission.note_before_restart(),
            (Novelty::Seen, None) => admission.repeat(),
            (Novelty::New, None) => match &header.leaf.piece {
                None => admission.deliver(signer, stream, stamp, packet.content()),
                Some(piece) => {
                    admission.reassembly.expire(options.stale_before(stamp.signed_at));
                    admission.add_piece(signer, packet, piece, stamp)
                }
            },
        }
    }
}

impl Admission {
    /// Delivers the payload if this new piece completes it.
    fn add_piece<'a>(
        &'a mut self,
        signer: &'a mut TrustedKey,
        packet: &'a Authentic<'a>,
        piece: &Piece,
        stamp: &Stamp,
    ) -> Verdict<'a> {
        let (key, stream, Stamp { sequence, signed_at, .. }) =
            (&signer.id, packet.stream(), *stamp);
        self.note_time(stamp);
        self.continuity.iter_mut().for_each(|check| check.note_packet(key, stamp, None));
        let name = PayloadName::new(*key, *stream, sequence, piece);
        if !self.reassembly.has_begun(&name) {
            self.loss.note(key, stream, stamp);
        }
        let whole = self.reassembly.add(name, piece.index, signed_at, packet.content());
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
}
