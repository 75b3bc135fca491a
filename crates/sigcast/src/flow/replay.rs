//! Remembers which packets of one key have been accepted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU8, Ordering};

use super::VerifierOptions;
use super::wire::BlockName;
use crate::Timestamp;

/// Each entry stands for at least one packet, so reordering across 65,536 is always covered. The
/// surplus is for the other entries of a block that is being evicted.
const CAPACITY: usize = (1 << 16) + (1 << 11);
/// A live flow has no end, so even with no limit on age its memory needs one.
const LIVE_ARCHIVE: usize = 1 << 20;
/// Enough for the copies that the further lines of a feed bring, after the block has left the cache.
const FREE_RECHECKS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Novelty {
    New,
    Seen,
    /// At or below the floor, where nothing is remembered and so everything is refused.
    TooOld,
}

pub(super) struct ReplayWindow {
    /// Sorted, so that the oldest goes first and the floor rises as slowly as it can.
    entries: VecDeque<Entry>,
    /// With no limit on age, what has left `entries`, and all that is older still.
    archive: BTreeMap<Name, u64>,
    archive_capacity: usize,
    floor: Option<Timestamp>,
}

/// 64 consecutive positions of one block.
struct Entry {
    name: Name,
    seen: u64,
    rechecks: AtomicU8,
}

type Name = (BlockName, u32);

enum Slot {
    TooOld,
    Archive,
    At(usize),
    Before(usize),
}

impl ReplayWindow {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        let archive_capacity = match (options.max_age, options.throttle) {
            (Some(_), true) => 0,
            (None, true) => LIVE_ARCHIVE,
            (_, false) => usize::MAX,
        };
        Self { entries: VecDeque::new(), archive: BTreeMap::new(), archive_capacity, floor: None }
    }

    pub(super) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(Some(floor));
    }

    /// Frees the entries, and refuses or archives all that they covered.
    pub(super) fn close(&mut self) {
        std::mem::take(&mut self.entries).into_iter().for_each(|entry| self.evict(entry));
    }

    pub(super) fn check(&self, block: &BlockName, index: u32) -> Novelty {
        let seen = match self.find(block, index) {
            Slot::TooOld => return Novelty::TooOld,
            Slot::Archive => self.archive.get(&name(block, index)).copied().unwrap_or(0),
            Slot::At(at) => self.entries[at].seen,
            Slot::Before(_) => 0,
        };
        if seen & bit(index) == 0 { Novelty::New } else { Novelty::Seen }
    }

    /// Whether a passed signature check for this packet was of use: it is new, or one of the first
    /// few copies. Anyone can replay further ones, so those must draw on the flood budget.
    pub(super) fn merits_check(&self, block: &BlockName, index: u32) -> bool {
        let count = |rechecks| (rechecks < FREE_RECHECKS).then(|| rechecks + 1);
        match (self.check(block, index), self.find(block, index)) {
            (Novelty::New, _) => true,
            (_, Slot::At(at)) => {
                let rechecks = &self.entries[at].rechecks;
                rechecks.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok()
            }
            _ => false,
        }
    }

    /// Records a packet, which must be authentic, and says what it was until now.
    #[inline]
    pub(super) fn mark(&mut self, block: &BlockName, index: u32) -> Novelty {
        let (name, bit) = (name(block, index), bit(index));
        let seen = match self.find(block, index) {
            Slot::TooOld => return Novelty::TooOld,
            Slot::At(at) => &mut self.entries[at].seen,
            Slot::Archive => self.archive.entry(name).or_default(),
            Slot::Before(at) => {
                self.insert(at, Entry { name, seen: bit, rechecks: 0.into() });
                return Novelty::New;
            }
        };
        let was_seen = std::mem::replace(seen, *seen | bit) & bit != 0;
        self.trim_archive();
        if was_seen { Novelty::Seen } else { Novelty::New }
    }

    /// Where the packet's entry is or belongs.
    #[inline]
    fn find(&self, block: &BlockName, index: u32) -> Slot {
        let name = name(block, index);
        match self.entries.back() {
            _ if Some(block.id) <= self.floor => Slot::TooOld,
            Some(last) if last.name == name => Slot::At(self.entries.len() - 1),
            _ if self.archive.last_key_value().is_some_and(|(last, _)| name <= *last) => {
                Slot::Archive
            }
            Some(last) if last.name > name => self
                .entries
                .binary_search_by_key(&name, |entry| entry.name)
                .map_or_else(Slot::Before, Slot::At),
            _ => Slot::Before(self.entries.len()),
        }
    }

    fn insert(&mut self, at: usize, entry: Entry) {
        // All at once, so that it never moves. Only the pages in use take memory.
        self.entries.reserve_exact(CAPACITY + 1 - self.entries.len());
        self.entries.insert(at, entry);
        if self.entries.len() > CAPACITY
            && let Some(oldest) = self.entries.pop_front()
        {
            self.evict(oldest);
        }
    }

    fn evict(&mut self, Entry { name, seen, .. }: Entry) {
        if self.archive_capacity == 0 {
            return self.raise_floor(name.0.id);
        }
        self.archive.insert(name, seen);
        self.trim_archive();
    }

    #[inline]
    fn trim_archive(&mut self) {
        if self.archive.len() > self.archive_capacity
            && let Some(((oldest, _), _)) = self.archive.pop_first()
        {
            self.raise_floor(oldest.id);
        }
    }
}

fn name(block: &BlockName, index: u32) -> Name {
    (*block, index / u64::BITS)
}

fn bit(index: u32) -> u64 {
    1 << (index % u64::BITS)
}
