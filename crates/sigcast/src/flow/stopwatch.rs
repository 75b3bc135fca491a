//! A stopwatch that callers' times drive only forwards, and a queue of delayed datagrams.

use std::collections::BTreeMap;
use std::time::Duration;

use sigcast_core::Timestamp;

use super::shards::Datagrams;

/// Callers' times may be out of order by this much. More is a step of their clock.
const DISORDER: Duration = Duration::from_secs(1);
/// A caller that polls every 100 ms loses no time to this limit on a step.
const SHORTEST_STEP_LIMIT: Duration = Duration::from_millis(125);

#[derive(Default)]
pub(crate) struct Stopwatch {
    /// The time that has passed since an arbitrary start.
    reading: Timestamp,
    latest: Option<Timestamp>,
}

impl Stopwatch {
    pub(crate) fn reading(&self) -> Timestamp {
        self.reading
    }

    pub(crate) fn since(&self, reading: Timestamp) -> Duration {
        self.reading.saturating_since(reading)
    }

    /// The reading that [`Self::advance`] to `now` would give.
    pub(crate) fn reading_at(&self, now: Timestamp) -> Timestamp {
        self.reading.saturating_add(now.saturating_since(self.latest.unwrap_or(now)))
    }

    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.step(now, Duration::MAX);
    }

    /// Advances by at most a small part of `hold`, since after a pause of the process the awaited
    /// datagram may still be queued. Returns whether any time may have passed.
    #[inline]
    pub(crate) fn advance_within(&mut self, now: Timestamp, hold: Option<Duration>) -> bool {
        let is_new = self.latest != Some(now);
        if is_new {
            self.step(now, (hold.unwrap_or_default() / 8).max(SHORTEST_STEP_LIMIT));
        }
        is_new
    }

    pub(crate) fn skip_to(&mut self, reading: Timestamp) {
        self.reading = self.reading.max(reading);
    }

    fn step(&mut self, now: Timestamp, limit: Duration) {
        let latest = self.latest.unwrap_or(now);
        self.reading = self.reading.saturating_add(now.saturating_since(latest).min(limit));
        let has_stepped_back = latest.saturating_since(now) > DISORDER;
        self.latest = Some(if has_stepped_back { now } else { latest.max(now) });
    }
}

/// Past this many, the earliest delayed datagram leaves at once.
const MAX_DATAGRAMS: usize = 16_384;

/// Datagrams that leave later, so that one burst of loss cannot take them all. Times are a
/// [`Stopwatch`]'s readings.
#[derive(Default)]
pub(crate) struct Delayed {
    /// The datagrams by their due time, and then in the order in which they were added.
    queue: BTreeMap<(Timestamp, u64), Vec<u8>>,
    added: u64,
}

impl Delayed {
    /// Schedules the datagrams evenly over `span`, the first at `start`.
    pub(crate) fn spread(&mut self, datagrams: Datagrams, start: Timestamp, span: Duration) {
        let step = span / datagrams.len().max(1) as u32;
        for (at, datagram) in (0..).zip(datagrams) {
            self.added += 1;
            self.queue.insert((start.saturating_add(step * at), self.added), datagram);
        }
    }

    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    pub(crate) fn send_due(&mut self, now: Timestamp, out: &mut Datagrams) {
        while (self.queue.len() > MAX_DATAGRAMS || self.next_due().is_some_and(|due| due <= now))
            && let Some((_, datagram)) = self.queue.pop_first()
        {
            out.push(datagram);
        }
    }

    pub(crate) fn send_all(&mut self, out: &mut Datagrams) {
        self.send_due(Timestamp::from_micros(u64::MAX), out);
    }
}
