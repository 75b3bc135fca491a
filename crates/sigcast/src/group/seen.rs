//! The replay memory. Packets have no counter, so the memory holds the signatures that were verified.
//!
//! With no limit on age the memory forgets nothing. Otherwise it is bounded, and refuses what it has
//! forgotten. Each channel has a part of its own, so that one which floods forgets only its own past.

use std::collections::HashMap;

use sigcast_core::replay::{Floor, HeapWindow, Novelty, Positions};

use super::trailer::{Claim, Form, MAX_COUNT, Trailer};
use crate::flow::Rejection;

/// About 25 MiB.
const MAX_ENTRIES: usize = 1 << 18;
/// Room is made for many entries at once, since that walks over all channels.
const ENTRIES_AFTER_EVICTION: usize = MAX_ENTRIES - MAX_ENTRIES / 16;
/// Among packets with no binding, whose senders share one channel, entries that are dated ahead
/// would otherwise push the present second out.
const MAX_AHEAD: usize = MAX_ENTRIES / 4;

/// The [binding](super::Binding) that a packet came with, if any.
pub(super) type Channel = Option<u128>;

/// What two copies of a packet have in common, whatever was changed on their way.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    channel: Channel,
    second: u64,
    name: [u8; 16],
    index: usize,
}

/// The seconds that a verifier with a limit on age goes by.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    pub(super) oldest_fresh: u64,
    /// `None` for a recording, which may have been signed long after its packets were captured.
    pub(super) present: Option<u64>,
}

#[derive(Default)]
pub(super) struct Seen {
    channels: HashMap<Channel, History>,
    /// The entries of all channels.
    len: usize,
    /// These seconds are forgotten in every channel.
    floor: Floor<u64>,
    /// `None` while there is no limit on age.
    pub(super) horizon: Option<Horizon>,
}

#[derive(Default)]
struct History {
    /// For each second and name, the indexes that were seen. The floor is this channel's own.
    seconds: HeapWindow<u64, (), HashMap<[u8; 16], Positions<{ MAX_COUNT / 64 }>>>,
    len: usize,
}

impl Mark {
    /// A window's packet may be delivered with its own signature unchecked, so its leaf stands for it.
    pub(super) fn of(trailer: &Trailer<'_>, claim: &Claim, channel: Channel) -> Self {
        let (digest, index) = match trailer.form {
            Form::Block { index, .. } => (&claim.id, index.into()),
            _ => (&claim.leaf, 0),
        };
        Self { channel, second: trailer.own_stamp().seconds, name: digest.as_chunks().0[0], index }
    }

    /// The mark of the same packet's signature. A copy that has both is unaltered, and needs no
    /// check to be called a duplicate.
    pub(super) fn of_signature(self, trailer: &Trailer<'_>, claim: &Claim) -> Self {
        Self { second: trailer.stamp.seconds, name: claim.id.as_chunks().0[0], ..self }
    }
}

impl Seen {
    pub(super) fn contains(&self, Mark { channel, second, name, index }: Mark) -> bool {
        let history = self.channels.get(&channel);
        let seen = history.and_then(|history| history.seconds.get(second, &())?.get(&name));
        seen.is_some_and(|seen| seen.check(index) == Novelty::Seen)
    }

    /// Refuses a mark whose second is forgotten, or is ahead while too many others are.
    pub(super) fn admits(&self, mark: Mark) -> Result<(), Rejection> {
        let history = self.channels.get(&mark.channel);
        let is_forgotten = |history: &History| history.seconds.floor().covers(mark.second);
        if self.floor.covers(mark.second) || history.is_some_and(is_forgotten) {
            return Err(Rejection::Stale);
        }
        if let (Some(history), Some(Horizon { present: Some(present), .. })) =
            (history, self.horizon)
            && mark.channel.is_none()
            && mark.second > present
            && history.len >= MAX_AHEAD
            && history.entries_after(present) >= MAX_AHEAD
        {
            return Err(Rejection::Throttled);
        }
        Ok(())
    }

    /// Returns whether the mark is new.
    pub(super) fn insert(&mut self, Mark { channel, second, name, index }: Mark) -> bool {
        let history = self.channels.entry(channel).or_default();
        let Some(names) = history.seconds.entry(second, (), HashMap::new) else { return false };
        let seen = names.entry(name).or_insert_with(|| {
            history.len += 1;
            self.len += 1;
            Default::default()
        });
        let is_new = seen.mark(index) == Novelty::New;
        if let Some(horizon) = self.horizon.filter(|_| self.size() > MAX_ENTRIES) {
            self.make_room(horizon);
        }
        is_new
    }

    pub(super) fn forget_before(&mut self, second: u64) {
        second.checked_sub(1).into_iter().for_each(|last| self.floor.raise(last));
    }

    /// A channel counts too, since it keeps its floor after its last entry.
    fn size(&self) -> usize {
        self.len + self.channels.len()
    }

    fn make_room(&mut self, Horizon { oldest_fresh, .. }: Horizon) {
        for history in self.channels.values_mut() {
            while history.seconds.entries().next().is_some_and(|oldest| oldest.date < oldest_fresh)
            {
                self.len -= history.forget_oldest();
            }
        }
        self.drop_empty_channels(oldest_fresh);

        let mut excess = self.size().saturating_sub(ENTRIES_AFTER_EVICTION);
        let mut by_size = Vec::from_iter(self.channels.values_mut());
        by_size.sort_unstable_by_key(|history| std::cmp::Reverse(history.len));
        for history in by_size {
            let half = history.len / 2;
            while excess > 0 && history.len > half {
                let forgotten = history.forget_oldest();
                self.len -= forgotten;
                excess = excess.saturating_sub(forgotten);
            }
        }
        if excess > 0 {
            self.drop_empty_channels(u64::MAX);
        }
    }

    /// Drops the empty channels whose floors lie before `second`. The common floor takes their floors' place.
    fn drop_empty_channels(&mut self, second: u64) {
        let floor = |history: &History| history.seconds.floor().date();
        let is_spent = |history: &History| history.len == 0 && floor(history) < Some(second);
        for (_, history) in self.channels.extract_if(|_, history| is_spent(history)) {
            floor(&history).into_iter().for_each(|last| self.floor.raise(last));
        }
    }
}

impl History {
    fn entries_after(&self, second: u64) -> usize {
        let later = self.seconds.entries().rev().take_while(|entry| entry.date > second);
        later.map(|entry| entry.value.len()).sum()
    }

    /// Forgets one second, and returns how many entries that had.
    fn forget_oldest(&mut self) -> usize {
        let forgotten = self.seconds.forget_oldest().map_or(0, |oldest| oldest.value.len());
        self.len -= forgotten;
        forgotten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRESENT: u64 = 1000;

    fn live() -> Seen {
        let horizon = Horizon { oldest_fresh: PRESENT - 10, present: Some(PRESENT) };
        Seen { horizon: Some(horizon), ..Seen::default() }
    }

    fn mark(channel: Channel, second: u64, n: usize) -> Mark {
        Mark { channel, second, name: (n as u128).to_be_bytes(), index: n % MAX_COUNT }
    }

    /// Whether the verifier would deliver it.
    fn takes(seen: &mut Seen, mark: Mark) -> bool {
        seen.admits(mark).is_ok() && seen.insert(mark)
    }

    #[test]
    fn what_is_pushed_out_is_refused_from_then_on() {
        let (mut seen, nth) = (live(), |n: usize| mark(None, PRESENT - 5 + (n >> 16) as u64, n));
        assert!((0..=MAX_ENTRIES).all(|n| takes(&mut seen, nth(n)) && seen.size() <= MAX_ENTRIES));
        assert!((0..=MAX_ENTRIES).all(|n| !takes(&mut seen, nth(n))));
        assert_eq!(seen.admits(nth(0)), Err(Rejection::Stale));
        assert_eq!(seen.admits(nth(1 << 16)), Ok(()));
    }

    #[test]
    fn with_no_limit_on_age_nothing_is_forgotten() {
        let mut seen = Seen::default();
        assert!((0..=MAX_ENTRIES).all(|n| takes(&mut seen, mark(None, PRESENT, n))));
        assert!(takes(&mut seen, mark(None, 1, 0)) && seen.contains(mark(None, PRESENT, 0)));
    }

    #[test]
    fn a_flood_that_is_dated_ahead_makes_nothing_stale() {
        let mut seen = live();
        let taken = (0..=MAX_ENTRIES).filter(|&n| takes(&mut seen, mark(None, PRESENT + 9, n)));
        assert_eq!(taken.count(), MAX_AHEAD);
        assert!((PRESENT - 10..=PRESENT).all(|second| takes(&mut seen, mark(None, second, 0))));
    }

    #[test]
    fn a_flood_in_one_channel_costs_another_nothing() {
        let (mut seen, early) = (live(), mark(Some(1), PRESENT - 10, 0));
        assert!(takes(&mut seen, early));
        (0..=MAX_ENTRIES).for_each(|n| _ = takes(&mut seen, mark(Some(2), PRESENT, n)));
        assert!(!takes(&mut seen, mark(Some(2), PRESENT, 0)) && seen.size() <= MAX_ENTRIES);
        assert!(seen.contains(early) && takes(&mut seen, mark(Some(1), PRESENT - 10, 1)));
    }

    #[test]
    fn any_number_of_channels_is_bounded_and_lets_no_replay_in() {
        let (mut seen, nth) = (live(), |n: usize| mark(Some(n as u128), PRESENT, n));
        for n in 0..MAX_ENTRIES {
            takes(&mut seen, nth(n));
            assert!(seen.size() <= MAX_ENTRIES);
        }
        assert!((0..MAX_ENTRIES).all(|n| !takes(&mut seen, nth(n))));
    }
}
