//! Remembers which packets of one key have been accepted.

use std::collections::VecDeque;

use super::wire::{BlockFields, Salt};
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
#[derive(Clone, Copy, Default)]
struct Entry {
    name: Name,
    seen: u64,
}

type Name = (Timestamp, Salt, u32);

impl ReplayWindow {
    pub(super) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(Some(floor));
    }

    pub(super) fn check(&self, block: &BlockFields, index: u32) -> Novelty {
        match self.find(block, index) {
            None => Novelty::TooOld,
            Some(Ok(at)) if self.entries[at].seen & bit(index) != 0 => Novelty::Seen,
            Some(_) => Novelty::New,
        }
    }

    /// Records a packet, which must be authentic, and says what it was until now.
    #[inline]
    pub(super) fn mark(&mut self, block: &BlockFields, index: u32) -> Novelty {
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
    fn find(&self, block: &BlockFields, index: u32) -> Option<Result<usize, usize>> {
        let name = name(block, index);
        (Some(block.id) > self.floor).then(|| match self.entries.back() {
            Some(last) if last.name == name => Ok(self.entries.len() - 1),
            Some(last) if last.name > name => self.entries.binary_search_by_key(&name, |e| e.name),
            _ => Err(self.entries.len()),
        })
    }

    fn insert(&mut self, at: usize, entry: Entry) {
        if self.entries.capacity() == 0 {
            // Touched now, so that the process has its final size from the start.
            self.entries = vec![entry; CAPACITY + 1].into();
            self.entries.clear();
        }
        self.entries.insert(at, entry);
        if self.entries.len() > CAPACITY
            && let Some(oldest) = self.entries.pop_front()
        {
            self.raise_floor(oldest.name.0);
        }
    }
}

fn name(block: &BlockFields, index: u32) -> Name {
    (block.id, block.salt, index / u64::BITS)
}

fn bit(index: u32) -> u64 {
    1 << (index % u64::BITS)
}
