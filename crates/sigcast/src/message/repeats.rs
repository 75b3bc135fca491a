//! A bounded memory of the messages that have been delivered.

use hashbrown::HashMap;

use super::Verdict;
use crate::hash::Digest;

/// The entries of one generation. A table of 2^17 slots holds so many without growing.
const GENERATION: usize = 114_688;

/// An entry has one bit for each of 128 neighbours in a block. When the newer generation is full,
/// the older is forgotten.
#[derive(Default)]
pub(super) struct Repeats {
    newer: HashMap<([u8; 22], u16), [u64; 2]>,
    older: HashMap<([u8; 22], u16), [u64; 2]>,
}

impl Repeats {
    /// Notes a delivery, and makes it a duplicate if `consumer` has had the message before.
    pub(super) fn mark(&mut self, consumer: u64, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Delivered(it) if self.note(consumer, &it.root, it.index) => {
                Verdict::Duplicate(it)
            }
            _ => verdict,
        }
    }

    /// Notes the message at `index` under `root`, and returns whether `consumer` has had it before.
    fn note(&mut self, consumer: u64, root: &Digest, index: u16) -> bool {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let mut name: ([u8; 22], _) = (root.as_chunks().0[0], index / 128);
        name.0.iter_mut().zip(consumer.to_be_bytes()).for_each(|(byte, mask)| *byte ^= mask);
        let inherited = || self.older.get(&name).copied().unwrap_or_default();
        let word =
            &mut self.newer.entry(name).or_insert_with(inherited)[usize::from(index / 64 % 2)];
        let bit = 1 << (index % 64);
        std::mem::replace(word, *word | bit) & bit != 0
    }
}

#[test]
fn a_whole_generation_is_always_remembered_and_two_are_the_most() {
    let root = |n: usize| crate::hash::labelled("test", &[&n.to_be_bytes()]);
    let mut repeats = Repeats::default();
    assert!(
        (0..300).all(|index| !repeats.note(0, &root(0), index) && repeats.note(0, &root(0), index))
    );
    for n in 1..3 * GENERATION {
        assert!(!repeats.note(0, &root(n), 5));
    }
    assert!(repeats.newer.capacity().max(repeats.older.capacity()) <= GENERATION);
    assert!(repeats.note(0, &root(2 * GENERATION), 5) && !repeats.note(0, &root(1), 5));
}
