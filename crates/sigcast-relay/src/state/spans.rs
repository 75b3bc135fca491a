//! A bounded cover of the signing times at which payloads were delivered.
//!
//! One floor would do if clocks never stepped. But after a moment six days ahead, it would refuse
//! every packet for six days.

use std::ops::RangeInclusive;
use std::time::Duration;

use sigcast::Timestamp;

/// Times closer than this share a span.
const JOINED_WITHIN: u64 = 60_000_000;
/// Past this, the two that are closest are joined.
const MAX_SPANS: usize = 4;

/// In microseconds, rising and apart. The first reaches back to 1970.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Spans(Vec<(u64, u64)>);

impl Spans {
    /// All up to `floor`, less the `gaps`, whose own ends are covered.
    pub(super) fn under(floor: u64, gaps: &[(u64, u64)]) -> Self {
        let mut spans = Self(vec![(0, floor)]);
        for &(after, before) in gaps.iter().take(MAX_SPANS) {
            let is_under_floor = after < before && before <= floor;
            if let Some(last) = spans.0.last_mut().filter(|it| it.0 <= after && is_under_floor) {
                last.1 = after;
                spans.0.push((before, floor));
            }
        }
        spans
    }

    pub(super) fn end(&self) -> Option<Timestamp> {
        self.0.last().map(|&(_, end)| Timestamp::from_micros(end))
    }

    pub(super) fn gaps(&self) -> Vec<(u64, u64)> {
        self.0.windows(2).map(|pair| (pair[0].1, pair[1].0)).collect()
    }

    pub(super) fn ranges(&self) -> Vec<RangeInclusive<Timestamp>> {
        let time = Timestamp::from_micros;
        self.0.iter().map(|&(from, to)| time(from)..=time(to)).collect()
    }

    #[inline]
    pub(super) fn contains(&self, time: Timestamp) -> bool {
        self.0.iter().any(|&(from, to)| (from..=to).contains(&time.as_micros()))
    }

    #[inline]
    pub(super) fn add(&mut self, time: Timestamp) {
        if !self.contains(time) {
            self.cover((time.as_micros(), time.as_micros()));
        }
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|&span| self.cover(span));
    }

    /// With each span ending `lease` later.
    pub(super) fn widened(&self, lease: Duration) -> Self {
        let later = |end| Timestamp::from_micros(end).saturating_add(lease).as_micros();
        let mut widened = Self::default();
        self.0.iter().for_each(|&(from, to)| widened.cover((from, later(to))));
        widened
    }

    fn cover(&mut self, (from, to): (u64, u64)) {
        let at = self.0.partition_point(|span| span.0 <= from);
        self.0.insert(at, (if self.0.is_empty() { 0 } else { from }, to));
        let distance =
            |spans: &[(u64, u64)], at: usize| spans[at].0.saturating_sub(spans[at - 1].1);
        while let Some(at) = (1..self.0.len()).min_by_key(|&at| distance(&self.0, at))
            && (distance(&self.0, at) < JOINED_WITHIN || self.0.len() > MAX_SPANS)
        {
            let (_, end) = self.0.remove(at);
            self.0[at - 1].1 = end.max(self.0[at - 1].1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_micros(seconds * 1_000_000)
    }

    #[test]
    fn a_moment_far_ahead_leaves_the_time_between_open() {
        let mut spans = Spans::default();
        [1000, 500_000, 1001].into_iter().for_each(|seconds| spans.add(at(seconds)));
        assert_eq!(
            [5, 1001, 1002, 500_000].map(|it| spans.contains(at(it))),
            [true, true, false, true]
        );
    }

    #[test]
    fn all_that_was_added_stays_covered_and_is_stored() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut spans, times) = (Spans::default(), [(); 20].map(|()| at(rng.u64(..3000))));
            times.iter().for_each(|&time| spans.add(time));
            assert!(times.iter().all(|&time| spans.contains(time)) && spans.0.len() <= MAX_SPANS);
            assert_eq!(Spans::under(spans.end().unwrap().as_micros(), &spans.gaps()), spans);
        }
    }
}
