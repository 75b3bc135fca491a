//! Time that only runs forwards, made from the wall-clock times that callers bring.

use std::time::Duration;

use crate::Timestamp;

/// Callers' times may be out of order by this much. More is a step of their clock.
const DISORDER: Duration = Duration::from_secs(1);
/// A caller that looks at its sockets every 100 ms loses no time to [`Stopwatch::advance_within`].
const SHORTEST_STEP_LIMIT: Duration = Duration::from_millis(125);

#[derive(Default)]
pub(super) struct Stopwatch {
    /// From an arbitrary start.
    reading: Timestamp,
    latest: Option<Timestamp>,
}

impl Stopwatch {
    pub(super) fn reading(&self) -> Timestamp {
        self.reading
    }

    pub(super) fn since(&self, reading: Timestamp) -> Duration {
        self.reading.saturating_since(reading)
    }

    /// What it would read after [`Self::advance`].
    pub(super) fn reading_at(&self, now: Timestamp) -> Timestamp {
        self.reading.saturating_add(now.saturating_since(self.latest.unwrap_or(now)))
    }

    pub(super) fn advance(&mut self, now: Timestamp) {
        self.step(now, Duration::MAX);
    }

    /// Counts a pause of the process, or a step of its clock, as only a small part of `hold`: what
    /// something waits for may be queued behind it. Returns whether any time may have passed.
    #[inline]
    pub(super) fn advance_within(&mut self, now: Timestamp, hold: Option<Duration>) -> bool {
        let is_new = self.latest != Some(now);
        if is_new {
            self.step(now, (hold.unwrap_or_default() / 8).max(SHORTEST_STEP_LIMIT));
        }
        is_new
    }

    pub(super) fn skip_to(&mut self, reading: Timestamp) {
        self.reading = self.reading.max(reading);
    }

    fn step(&mut self, now: Timestamp, limit: Duration) {
        let latest = self.latest.unwrap_or(now);
        self.reading = self.reading.saturating_add(now.saturating_since(latest).min(limit));
        let has_stepped_back = latest.saturating_since(now) > DISORDER;
        self.latest = Some(if has_stepped_back { now } else { latest.max(now) });
    }
}
