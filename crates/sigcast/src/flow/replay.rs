//! Remembers which packets of one key have been accepted.

use std::collections::VecDeque;

use super::wire::BlockName;
use crate::Timestamp;

/// Each entry stands for at least one packet, so reordering across 65,536 is always covered. The
/// surplus is for the other entries of a block that is being evicted.
const CAPACITY: usize = (1 << 16) + (1 << 11);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Novelty {
    New,
    Seen,
    /// At or below the floor, where nothing is remembered and so everything is refused.
    TooOld,
}

#[derive(Default)]
pub(super) struct ReplayWindow {
    /// Sorted, so that the oldest goes first and the floor rises as slowly as it can.
    entries: VecDeque<Entry>,
    floor: Option<Timestamp>,
}

/// 64 consecutive positions of one block.
struct Entry {
    name: Name,
    seen: u64,
}

type Name = (BlockName, u32);

impl ReplayWindow {
    pub(super) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(Some(floor));
    }

    /// Frees the entries, and refuses instead all that they covered.
    pub(super) fn close(&mut self) {
        if let Some(newest) = std::mem::take(&mut self.entries).back() {
            self.raise_floor(newest.name.0.id);
        }
    }

    pub(super) fn check(&self, block: &BlockName, index: u32) -> Novelty {
        match self.find(block, index) {
            None => Novelty::TooOld,
            Some(Ok(at)) if self.entries[at].seen & bit(index) != 0 => Novelty::Seen,
            Some(_) => Novelty::New,
        }
    }

    /// Records a packet, which must be authentic, and says what it was until now.
    #[inline]
    pub(super) fn mark(&mut self, block: &BlockName, index: u32) -> Novelty {
        match self.find(block, index) {
            None => return Novelty::TooOld,
            Some(Ok(at)) if self.entries[at].seen & bit(index) != 0 => return Novelty::Seen,
            Some(Ok(at)) => self.entries[at].seen |= bit(index),
            Some(Err(at)) => self.insert(at, Entry { name: name(block, index), seen: bit(index) }),
        }
        Novelty::New
    }

    /// Where the packet's entry is or belongs; `None` at or below the floor.
    #[inline]
    fn find(&self, block: &BlockName, index: u32) -> Option<Result<usize, usize>> {
        let name = name(block, index);
        (Some(block.id) > self.floor).then(|| match self.entries.back() {
            Some(last) if last.name == name => Ok(self.entries.len() - 1),
            Some(last) if last.name > name => self.entries.binary_search_by_key(&name, |e| e.name),
            _ => Err(self.entries.len()),
        })
    }

    fn insert(&mut self, at: usize, entry: Entry) {
        // All at once, so that it never moves. Only the pages in use take memory.
        self.entries.reserve_exact(CAPACITY + 1 - self.entries.len());
        self.entries.insert(at, entry);
        if self.entries.len() > CAPACITY
            && let Some(oldest) = self.entries.pop_front()
        {
            self.raise_floor(oldest.name.0.id);
        }
    }
}

fn name(block: &BlockName, index: u32) -> Name {
    (*block, index / u64::BITS)
}

fn bit(index: u32) -> u64 {
    1 << (index % u64::BITS)
}
