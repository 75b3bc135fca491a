//! The replay cache. Packets have no counter, so it holds the latest signatures that were verified.

use std::collections::BTreeMap;

use super::trailer::{Claim, Form, MAX_COUNT, Trailer};
use crate::hash::Digest;

/// About 25 MiB.
const MAX_ENTRIES: usize = 1 << 18;

/// What two copies of a packet have in common, whatever was changed on their way.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    second: u64,
    name: [u8; 16],
    index: usize,
}

#[derive(Default)]
pub(super) struct Seen {
    entries: BTreeMap<(u64, [u8; 16]), [u64; MAX_COUNT / 64]>,
    /// Earlier seconds are forgotten, and so refused.
    floor: u64,
}

impl Mark {
    /// A window's packet may be delivered with its own signature unchecked, so its leaf stands for it.
    pub(super) fn of(trailer: &Trailer<'_>, claim: &Claim) -> Self {
        match trailer.form {
            Form::Block { .. } => Self::of_signature(trailer, claim),
            _ => Self::new(trailer.own().0.seconds, &claim.leaf, 0),
        }
    }

    /// A copy that has this too is unaltered, and needs no check to be called a duplicate.
    pub(super) fn of_signature(trailer: &Trailer<'_>, claim: &Claim) -> Self {
        let index = if let Form::Block { index, .. } = trailer.form { index } else { 0 };
        Self::new(trailer.stamp.seconds, &claim.id, index)
    }

    fn new(second: u64, digest: &Digest, index: u8) -> Self {
        Self { second, name: digest.as_chunks().0[0], index: index.into() }
    }
}

impl Seen {
    pub(super) fn contains(&self, Mark { second, name, index }: Mark) -> bool {
        self.entries
            .get(&(second, name))
            .is_some_and(|bits| bits[index / 64] >> (index % 64) & 1 == 1)
    }

    pub(super) fn has_forgotten(&self, mark: Mark) -> bool {
        mark.second < self.floor
    }

    /// Returns whether it is new.
    pub(super) fn insert(&mut self, Mark { second, name, index }: Mark) -> bool {
        let bits = self.entries.entry((second, name)).or_default();
        let is_new = bits[index / 64] >> (index % 64) & 1 == 0;
        bits[index / 64] |= 1 << (index % 64);
        if self.entries.len() > MAX_ENTRIES
            && let Some(((oldest, _), _)) = self.entries.pop_first()
        {
            self.forget_before(oldest.saturating_add(1));
        }
        is_new
    }

    pub(super) fn forget_before(&mut self, second: u64) {
        self.floor = self.floor.max(second);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_pushed_out_is_refused_from_then_on() {
        let mark = |n: usize| Mark {
            second: (n >> 16) as u64,
            name: (n as u128).to_be_bytes(),
            index: n % MAX_COUNT,
        };
        let mut seen = Seen::default();
        assert!(
            (0..=MAX_ENTRIES).all(|n| seen.insert(mark(n))) && seen.entries.len() == MAX_ENTRIES
        );
        assert!((0..=MAX_ENTRIES).all(|n| seen.has_forgotten(mark(n)) || !seen.insert(mark(n))));
        assert!(!seen.has_forgotten(mark(1 << 16)));
    }
}
