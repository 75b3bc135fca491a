//! Undoes the bursts that blocks cause, by giving every datagram the same delay.

use std::collections::VecDeque;
use std::time::Duration;

use sigcast::Timestamp;
use sigcast_io::{Kept, Origin};

/// Past either bound a datagram leaves at once.
const MAX_WAIT_MICROS: i64 = 2_000_000;
const MAX_BYTES: usize = 16 << 20;
/// The common delay follows the slowest datagram up at once, and comes down by 1 µs in this many.
const RELAXATION: i64 = 200;

#[derive(Default)]
pub(crate) struct Pacer {
    queue: VecDeque<Queued>,
    bytes: usize,
    spare: Vec<Kept>,
    delay: Option<Delay>,
}

/// The time from a datagram's own time to its departure, which includes the offset between two hosts' clocks.
#[derive(Clone, Copy)]
struct Delay {
    micros: i64,
    set_at: i64,
}

struct Queued {
    due: Timestamp,
    route: usize,
    datagram: Kept,
}

impl Pacer {
    /// `original` is when the datagram first entered the flow.
    pub(crate) fn push(
        &mut self,
        route: usize,
        origin: &Origin<'_>,
        datagram: &[u8],
        original: Timestamp,
        now: Timestamp,
    ) {
        let [original, now] = [original, now].map(|time| time.as_micros().min(1 << 60) as i64);
        let needed = now - original;
        let fresh = Delay { micros: needed, set_at: now };
        let Delay { micros, set_at } = self.delay.unwrap_or(fresh);
        let relaxed = (now - set_at).max(0) / RELAXATION;
        let kept = Delay { micros: micros - relaxed, set_at: set_at + relaxed * RELAXATION };
        let suffices = (needed..needed + MAX_WAIT_MICROS).contains(&kept.micros);
        let delay = self.delay.insert(if suffices { kept } else { fresh });
        let due = Timestamp::from_micros((original + delay.micros) as u64);
        let datagram = self.spare.pop().unwrap_or_default().holding(origin, datagram);
        self.bytes += datagram.heap_bytes();
        self.queue.push_back(Queued { due, route, datagram });
    }

    pub(crate) fn until_next(&self, now: Timestamp) -> Option<Duration> {
        let wait = self.queue.front()?.due.saturating_since(now);
        let is_overdue = self.bytes > MAX_BYTES || wait.as_micros() > MAX_WAIT_MICROS as u128;
        Some(if is_overdue { Duration::ZERO } else { wait })
    }

    /// The next datagram and its route, due or not. Give it back to [`Self::recycle`].
    pub(crate) fn pop(&mut self) -> Option<(usize, Kept)> {
        let Queued { route, datagram, .. } = self.queue.pop_front()?;
        self.bytes -= datagram.heap_bytes();
        Some((route, datagram))
    }

    pub(crate) fn recycle(&mut self, datagram: Kept) {
        datagram.recycle_into(&mut self.spare);
    }
}

/// Estimates when an inline packet reached its signer, which the packet does not say: a block's
/// packets are spread evenly over the time since the block before.
#[derive(Default)]
pub(crate) struct Spread {
    latest_block: Timestamp,
    span_micros: u64,
}

impl Spread {
    pub(crate) fn original_time(
        &mut self,
        signed_at: Timestamp,
        index: usize,
        count: usize,
    ) -> Timestamp {
        let gap = signed_at.as_micros().abs_diff(self.latest_block.as_micros());
        if signed_at > self.latest_block || gap > MAX_WAIT_MICROS as u64 {
            self.span_micros = if gap <= MAX_WAIT_MICROS as u64 / 2 { gap } else { 0 };
            self.latest_block = signed_at;
        }
        let before_close = self.span_micros * (count - 1 - index) as u64 / count as u64;
        Timestamp::from_micros(signed_at.as_micros().saturating_sub(before_close))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_an_even_flow_leave_evenly() {
        let (mut pacer, mut spread, mut departures) =
            (Pacer::default(), Spread::default(), Vec::new());
        let kept = Kept::default();
        // Ten packets a block, a block every 10 ms, and the signer's clock 3 s ahead.
        for micros in 1_000_000..1_200_000 {
            let now = Timestamp::from_micros(micros);
            for index in (0..10).filter(|_| micros % 10_000 == 0) {
                let original =
                    spread.original_time(Timestamp::from_micros(micros + 3_000_000), index, 10);
                pacer.push(0, &kept.origin(), b"x", original, now);
            }
            while pacer.until_next(now) == Some(Duration::ZERO) && pacer.pop().is_some() {
                departures.push(micros);
            }
        }
        assert_eq!(departures.len(), 200);
        assert!(
            departures[10..].windows(2).all(|pair| pair[1] - pair[0] == 1000),
            "{departures:?}"
        );
    }
}
