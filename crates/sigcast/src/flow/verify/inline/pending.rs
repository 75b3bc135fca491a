//! Packets that wait for their period's key to be announced. Nothing here is authentic yet.

use std::collections::VecDeque;

use sigcast_core::packet::wire::{BlockFields, Header};
use sigcast_core::{Rejection, Stream, Timestamp};

use crate::flow::verify::arrival::Arrival;
use crate::flow::verify::keyring::Keyring;
use crate::flow::verify::state::VerifierState;
use crate::flow::verify::verdict::Report;

const MAX_PACKETS: usize = 1 << 14;
const MAX_BYTES: usize = 12 << 20;

pub(super) struct Held {
    datagram: Vec<u8>,
    block: BlockFields,
    arrival: Arrival<'static>,
    /// Those of the arrival's further streams that the packet's hint allows.
    further: Box<[Stream]>,
    /// When the wait began, on the verifier's stopwatch.
    pub(super) since: Timestamp,
}

impl Held {
    pub(super) fn arrival(&self) -> Arrival<'_> {
        self.arrival.of(&self.datagram).or_any_of(&self.further)
    }
}

#[derive(Default)]
pub(super) struct PendingPackets {
    held: VecDeque<Held>,
    bytes: usize,
}

impl PendingPackets {
    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn hold(&mut self, arrival: &Arrival<'_>, header: &Header, since: Timestamp) {
        self.bytes += arrival.datagram.len();
        let hint = header.leaf.stream_hint;
        let further = arrival.further.iter().filter(|stream| stream.hint() == hint);
        self.held.push_back(Held {
            further: further.copied().collect(),
            datagram: arrival.datagram.into(),
            block: header.block,
            arrival: arrival.of(&[]),
            since,
        });
    }

    /// Refuses the oldest packets while there are too many, or their wait `is_late`.
    pub(super) fn give_up(
        &mut self,
        state: &mut VerifierState,
        is_late: impl Fn(Timestamp) -> bool,
        report: &mut impl Report,
    ) {
        while let Some(oldest) = self.held.front()
            && (self.held.len() > MAX_PACKETS || self.bytes > MAX_BYTES || is_late(oldest.since))
        {
            report(oldest.arrival.tag, state.admission.reject(Rejection::Unverifiable));
            self.bytes -= oldest.datagram.len();
            self.held.pop_front();
        }
    }

    /// Takes out, in order, the packets that some key can now check, or that no key could.
    pub(super) fn release(&mut self, keys: &Keyring) -> VecDeque<Held> {
        let must_wait = |Held { block, .. }: &Held| {
            keys.able_to_check(block).next().is_none()
                && keys.first_hinted(block.key_hint, block.name.id).is_ok()
        };
        let released;
        (self.held, released) = self.held.drain(..).partition(must_wait);
        self.bytes = self.held.iter().map(|held| held.datagram.len()).sum();
        released
    }
}
