//! Datagrams that leave later, so that one burst of loss cannot take them all.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Timestamp;

/// Past this the earliest leaves at once.
const MAX_DATAGRAMS: usize = 16_384;

/// Times are a [`Stopwatch`](super::stopwatch::Stopwatch)'s readings.
#[derive(Default)]
pub(super) struct Delayed {
    /// By the time of leaving, and then of adding.
    queue: BTreeMap<(Timestamp, u64), Vec<u8>>,
    added: u64,
}

impl Delayed {
    /// Has the datagrams leave evenly over `span`, the first at `start`.
    pub(super) fn spread(&mut self, datagrams: Vec<Vec<u8>>, start: Timestamp, span: Duration) {
        let step = span / datagrams.len().max(1) as u32;
        for (at, datagram) in (0..).zip(datagrams) {
            self.added += 1;
            self.queue.insert((start.saturating_add(step * at), self.added), datagram);
        }
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn send_due(&mut self, now: Timestamp, send: &mut dyn FnMut(&[u8])) {
        while (self.queue.len() > MAX_DATAGRAMS || self.next_due().is_some_and(|due| due <= now))
            && let Some((_, datagram)) = self.queue.pop_first()
        {
            send(&datagram);
        }
    }

    pub(super) fn send_all(&mut self, send: &mut dyn FnMut(&[u8])) {
        self.send_due(Timestamp::from_micros(u64::MAX), send);
    }
}
