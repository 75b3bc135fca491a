//! Finds the numbers of listings or waiting payloads by their digest, which several may share.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use sigcast_core::hash::Digest;

/// The index holds only the start of each digest, so callers compare the whole. The hasher is
/// seeded, so that nobody can choose payloads that crowd one bucket.
#[derive(Default)]
pub(super) struct DigestIndex(HashMap<[u64; 2], Numbers>);

enum Numbers {
    One(u64),
    #[expect(clippy::box_collection, reason = "it keeps the usual entry small")]
    Many(Box<BTreeSet<u64>>),
}

impl DigestIndex {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `number`, and returns the greatest number that the digest had before.
    #[inline]
    pub(super) fn insert(&mut self, digest: &Digest, number: u64) -> Option<u64> {
        let numbers = match self.0.entry(start(digest)) {
            Entry::Vacant(vacant) => {
                vacant.insert(Numbers::One(number));
                return None;
            }
            Entry::Occupied(occupied) => occupied.into_mut(),
        };
        match numbers {
            Numbers::Many(all) => {
                let greatest = all.last().copied();
                all.insert(number);
                greatest
            }
            &mut Numbers::One(first) => {
                *numbers = Numbers::Many(Box::new([first, number].into()));
                Some(first)
            }
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, digest: &Digest, number: u64) {
        let Entry::Occupied(mut occupied) = self.0.entry(start(digest)) else { return };
        let was_last = match occupied.get_mut() {
            Numbers::One(only) => *only == number,
            Numbers::Many(all) => all.remove(&number) && all.is_empty(),
        };
        if was_last {
            occupied.remove();
        }
    }

    /// The digest's first number from `expected` on, unless an earlier number is far closer. Later
    /// numbers are preferred because loss is more common than reordering.
    #[inline]
    pub(super) fn near(&self, digest: &Digest, expected: u64) -> Option<u64> {
        let all = match self.0.get(&start(digest))? {
            Numbers::One(only) => return Some(*only),
            Numbers::Many(all) => all,
        };
        let (behind, ahead) = (all.range(..expected).next_back(), all.range(expected..).next());
        let is_far =
            |ahead: &u64| behind.is_some_and(|behind| 4 * (expected - behind) < ahead - expected);
        ahead.filter(|ahead| !is_far(ahead)).or(behind).copied()
    }
}

#[inline]
fn start(digest: &Digest) -> [u64; 2] {
    let words = digest.as_chunks().0;
    [words[0], words[1]].map(u64::from_ne_bytes)
}

#[test]
fn a_repeated_digest_gives_the_number_that_best_follows() {
    let (mut index, digest) = (DigestIndex::default(), [7; 32]);
    assert_eq!([10, 12, 100].map(|it| index.insert(&digest, it)), [None, Some(10), Some(12)]);
    assert_eq!(
        [0, 11, 13, 50, 101].map(|at| index.near(&digest, at).unwrap()),
        [10, 12, 12, 100, 100]
    );
    assert_eq!(index.near(&[8; 32], 0), None);
    [10, 12, 100].into_iter().for_each(|number| index.remove(&digest, number));
    assert!(index.is_empty());
}
