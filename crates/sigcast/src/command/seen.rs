//! The commands of one key that have been delivered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashSet;

use super::wire::{Header, Serial};

const REMEMBERED: usize = 1 << 16;

pub(super) struct Seen {
    masks: HashSet<[u8; 16]>,
    oldest_first: BinaryHeap<Reverse<(Serial, [u8; 16])>>,
    /// All up to this is refused.
    pub(super) floor: Option<Serial>,
    pub(super) newest: Option<Serial>,
}

impl Seen {
    pub(super) fn new() -> Self {
        // At most half full, the set never has to grow.
        let masks = HashSet::with_capacity(2 * REMEMBERED + 2);
        Self {
            masks,
            oldest_first: BinaryHeap::with_capacity(REMEMBERED + 1),
            floor: None,
            newest: None,
        }
    }

    pub(super) fn raise_floor(&mut self, floor: Serial) {
        self.floor = self.floor.max(Some(floor));
    }

    /// By its mask alone, so that even a signer that repeats one gets no second command through with it.
    pub(super) fn contains(&self, header: &Header) -> bool {
        self.masks.contains(&header.mask)
    }

    pub(super) fn insert(&mut self, header: &Header) {
        self.masks.insert(header.mask);
        self.oldest_first.push(Reverse((header.serial(), header.mask)));
        self.newest = self.newest.max(Some(header.serial()));
        if self.oldest_first.len() > REMEMBERED
            && let Some(Reverse((serial, mask))) = self.oldest_first.pop()
        {
            self.masks.remove(&mask);
            self.raise_floor(serial);
        }
    }
}
