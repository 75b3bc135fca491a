//! Remembers delivered digests, to tell a surplus copy from junk. No delivery depends on this.

use std::collections::VecDeque;

use hashbrown::HashMap;
use sigcast_core::hash::Digest;

const REMEMBERED: usize = 1 << 17;

/// The start of a digest. Getting junk counted as a copy would take 2^79 hashes.
type Start = [u8; 12];

/// Digests are indexed only when asked for, so a clean flow pays one sequential write for each.
#[derive(Default)]
pub(super) struct UsedDigests {
    recent: VecDeque<Start>,
    /// How often each digest occurs among the first `indexed` of `recent`.
    counts: HashMap<Start, u32>,
    indexed: usize,
}

impl UsedDigests {
    #[inline]
    pub(super) fn push(&mut self, digest: &Digest) {
        if self.recent.len() == REMEMBERED
            && let Some(oldest) = self.recent.pop_front().filter(|_| self.indexed > 0)
        {
            self.indexed -= 1;
            self.counts
                .entry(oldest)
                .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
        }
        self.recent.push_back(start(digest));
    }

    pub(super) fn contains(&mut self, digest: &Digest) -> bool {
        // Removals leave tombstones that use up room. A table this full would then double.
        let room = self.counts.capacity() - self.counts.len();
        if self.counts.len() >= REMEMBERED / 8 * 7 && room < self.recent.len() - self.indexed {
            self.counts.clear();
            self.indexed = 0;
        }
        for used in self.recent.range(self.indexed..) {
            *self.counts.entry(*used).or_default() += 1;
        }
        self.indexed = self.recent.len();
        self.counts.contains_key(&start(digest))
    }
}

fn start(digest: &Digest) -> Start {
    digest.as_chunks().0[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_remembered_until_its_last_use_has_aged_out() {
        let mut used = UsedDigests::default();
        used.push(&[1; 32]);
        used.push(&[2; 32]);
        assert!(used.contains(&[1; 32]) && !used.contains(&[3; 32]));
        used.push(&[1; 32]);
        (1..REMEMBERED).for_each(|_| used.push(&[3; 32]));
        assert!(used.contains(&[1; 32]) && !used.contains(&[2; 32]));
        used.push(&[3; 32]);
        assert!(!used.contains(&[1; 32]));
    }

    #[test]
    fn the_index_stops_growing_once_it_is_full() {
        let (mut used, mut rng) = (UsedDigests::default(), fastrand::Rng::with_seed(1));
        let mut bytes_after = |count| {
            for _ in 0..count {
                let mut digest = [0; 32];
                rng.fill(&mut digest);
                used.push(&digest);
                assert!(used.contains(&digest));
            }
            used.counts.allocation_size()
        };
        assert_eq!(bytes_after(REMEMBERED), bytes_after(100 * REMEMBERED));
    }
}
