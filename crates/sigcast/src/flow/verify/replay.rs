//! Remembers which packets of one key have been accepted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};

use sigcast_core::packet::run::Salt;
use sigcast_core::packet::wire::BlockName;
pub(crate) use sigcast_core::replay::Novelty;
use sigcast_core::replay::{Entry, Floor, HeapWindow, Positions};

use super::options::VerifierOptions;
use crate::Timestamp;

/// Each entry stands for at least one packet, so reordering across 65,536 is always covered. The
/// surplus is for the other entries of a block that is being evicted.
const CAPACITY: usize = (1 << 16) + (1 << 11);
/// A live flow has no end, so even with no limit on age its memory needs one.
const LIVE_ARCHIVE: usize = 1 << 20;
/// Enough for the copies that the further lines of a feed bring, after the block has left the cache.
const FREE_RECHECKS: u8 = 3;

pub(crate) struct ReplayWindow {
    recent: HeapWindow<Timestamp, Span, Recent>,
    /// With no limit on age, what has left `recent`, and all that is older still.
    archive: BTreeMap<(Timestamp, Span), Positions<1>>,
    /// Up to here packets belong in the archive.
    archived: Floor<(Timestamp, Span)>,
    archive_capacity: usize,
}

/// 64 consecutive positions of one block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    salt: Salt,
    number: u32,
}

#[derive(Default)]
struct Recent {
    seen: Positions<1>,
    rechecks: AtomicU8,
}

impl ReplayWindow {
    pub(crate) fn new(options: &VerifierOptions) -> Self {
        let archive_capacity = match (options.max_age, options.throttle) {
            (Some(_), true) => 0,
            (None, true) => LIVE_ARCHIVE,
            (_, false) => usize::MAX,
        };
        let (recent, archive, archived) = Default::default();
        Self { recent, archive, archived, archive_capacity }
    }

    pub(crate) fn raise_floor(&mut self, floor: Timestamp) {
        self.recent.raise_floor(floor);
    }

    /// Frees the recent entries, and refuses or archives all that they covered.
    pub(crate) fn close(&mut self) {
        self.trim_to(0);
        self.recent.set_room(0);
    }

    #[inline]
    pub(crate) fn check(&self, block: &BlockName, index: u32) -> Novelty {
        let span = Span::of(block, index);
        let seen = if self.recent.floor().covers(block.id) {
            return Novelty::TooOld;
        } else if self.archived.covers((block.id, span)) {
            self.archive.get(&(block.id, span))
        } else {
            self.recent.get(block.id, &span).map(|recent| &recent.seen)
        };
        seen.map_or(Novelty::New, |seen| seen.check(index as usize))
    }

    /// Whether a passed signature check for this packet was of use: the packet is new, or one of the
    /// first few copies. Anyone can replay further ones, so those must draw on the flood budget.
    pub(crate) fn merits_check(&self, block: &BlockName, index: u32) -> bool {
        let count = |rechecks| (rechecks < FREE_RECHECKS).then(|| rechecks + 1);
        match (self.check(block, index), self.recent.get(block.id, &Span::of(block, index))) {
            (Novelty::Seen, Some(Recent { rechecks, .. })) => {
                rechecks.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok()
            }
            (novelty, _) => novelty == Novelty::New,
        }
    }

    /// Records a packet, which must be authentic, and says what the packet was until now.
    #[inline]
    pub(crate) fn mark(&mut self, block: &BlockName, index: u32) -> Novelty {
        let (span, count) = (Span::of(block, index), self.recent.count());
        if self.archived.covers((block.id, span)) && !self.recent.floor().covers(block.id) {
            let novelty = self.archive.entry((block.id, span)).or_default().mark(index as usize);
            self.trim_to(CAPACITY);
            return novelty;
        }
        let recent = self.recent.entry(block.id, span, Recent::default);
        let novelty = recent.map_or(Novelty::TooOld, |recent| recent.seen.mark(index as usize));
        if self.recent.count() > count {
            // All at once, so that the entries never move. Only the pages in use take memory.
            self.recent.set_room(CAPACITY + 1);
            self.trim_to(CAPACITY);
        }
        novelty
    }

    /// Keeps `count` recent entries, and as many others as the archive holds.
    fn trim_to(&mut self, count: usize) {
        while self.recent.count() > count {
            if self.archive_capacity == 0 {
                self.recent.forget_oldest();
            } else if let Some(Entry { date, name, value }) = self.recent.take_oldest() {
                self.archive.insert((date, name), value.seen);
                self.archived.raise((date, name));
            }
        }
        while self.archive.len() > self.archive_capacity
            && let Some(((oldest, _), _)) = self.archive.pop_first()
        {
            self.raise_floor(oldest);
        }
    }
}

impl Span {
    #[inline]
    fn of(block: &BlockName, index: u32) -> Self {
        Self { salt: block.salt, number: index / u64::BITS }
    }
}
