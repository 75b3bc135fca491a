//! Packets that wait for their period's key to be announced. Nothing here is authentic yet.

use std::collections::VecDeque;

use crate::Timestamp;
use crate::flow::wire::Header;
use crate::flow::{Arrival, Stream};

const MAX_PACKETS: usize = 1 << 14;
const MAX_BYTES: usize = 12 << 20;

pub(in crate::flow) struct Held {
    datagram: Vec<u8>,
    arrival: Arrival<'static>,
    /// Those of its further streams that its hint allows.
    further: Box<[Stream]>,
    /// On the verifier's stopwatch.
    pub(in crate::flow) since: Timestamp,
}

impl Held {
    pub(in crate::flow) fn arrival(&self) -> Arrival<'_> {
        self.arrival.of(&self.datagram).or_any_of(&self.further)
    }
}

#[derive(Default)]
pub(in crate::flow) struct Lounge {
    held: VecDeque<Held>,
    bytes: usize,
}

impl Lounge {
    pub(in crate::flow) fn len(&self) -> usize {
        self.held.len()
    }

    pub(in crate::flow) fn hold(&mut self, arrival: &Arrival<'_>, since: Timestamp) {
        self.bytes += arrival.datagram.len();
        let hint = Header::parse(arrival.datagram).ok().map(|header| header.leaf.stream_hint);
        let further = arrival.further_streams().iter().filter(|stream| Some(stream.hint()) == hint);
        self.held.push_back(Held {
            further: further.copied().collect(),
            datagram: arrival.datagram.into(),
            arrival: arrival.of(&[]),
            since,
        });
    }

    /// The oldest, if there are too many or it `has_waited_enough`.
    pub(in crate::flow) fn evict(
        &mut self,
        has_waited_enough: impl Fn(Timestamp) -> bool,
    ) -> Option<Held> {
        let is_over = self.held.len() > MAX_PACKETS || self.bytes > MAX_BYTES;
        self.held.front().filter(|oldest| is_over || has_waited_enough(oldest.since))?;
        self.held.pop_front().inspect(|held| self.bytes -= held.datagram.len())
    }

    /// Those that need not wait any longer, in order.
    pub(in crate::flow) fn release(
        &mut self,
        must_wait: impl Fn(&Arrival<'_>) -> bool,
    ) -> VecDeque<Held> {
        let released;
        (self.held, released) = self.held.drain(..).partition(|held| must_wait(&held.arrival()));
        self.bytes = self.held.iter().map(|held| held.datagram.len()).sum();
        released
    }
}
