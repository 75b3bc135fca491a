//! A queue whose values can also be taken by digest, oldest first and each only once.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::hash::Digest;

/// Entries are numbered as they are pushed. The numbers wrap, long after an entry has left.
type Number = u32;

pub(super) struct DigestQueue<T> {
    entries: VecDeque<Entry<T>>,
    oldest: Number,
    /// For each digest in the queue, its newest entry.
    newest: HashTable<Number>,
    hasher: DefaultHashBuilder,
}

struct Entry<T> {
    digest: Digest,
    value: T,
    /// The next entry with this digest, once there is one.
    next: Number,
    /// Kept up to date only in a digest's newest entry.
    first_untaken: Option<Number>,
}

impl<T: Copy> DigestQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            oldest: 0,
            newest: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn oldest(&self) -> Option<&T> {
        self.entries.front().map(|entry| &entry.value)
    }

    #[inline]
    pub(super) fn push(&mut self, digest: &Digest, value: T) {
        let Self { entries, oldest, newest, hasher } = self;
        let number = oldest.wrapping_add(entries.len() as Number);
        let at = |number: Number| number.wrapping_sub(*oldest) as usize;
        let mut first_untaken = Some(number);
        if let Some(slot) =
            newest.find_mut(hash(hasher, digest), |&n| entries[at(n)].digest == *digest)
        {
            let before = &mut entries[at(std::mem::replace(slot, number))];
            before.next = number;
            first_untaken = before.first_untaken.or(first_untaken);
        } else {
            newest.insert_unique(hash(hasher, digest), number, |&n| {
                hash(hasher, &entries[at(n)].digest)
            });
        }
        entries.push_back(Entry { digest: *digest, value, next: number, first_untaken });
    }

    /// The oldest value under `digest` that has not been taken.
    #[inline]
    pub(super) fn take(&mut self, digest: &Digest) -> Option<T> {
        let newest = self.newest_of(digest)?;
        let first = self.at(self.entries[newest].first_untaken?);
        let Entry { value, next, .. } = self.entries[first];
        self.entries[newest].first_untaken = (first != newest).then_some(next);
        Some(value)
    }

    #[inline]
    pub(super) fn pop_oldest(&mut self) {
        let Self { entries, oldest, newest, hasher } = self;
        let Some(&Entry { digest, next, .. }) = entries.front() else { return };
        let at = |number: Number| number.wrapping_sub(*oldest) as usize;
        if let Ok(slot) =
            newest.find_entry(hash(hasher, &digest), |&n| entries[at(n)].digest == digest)
        {
            let holder = &mut entries[at(*slot.get())];
            if *slot.get() == *oldest {
                slot.remove();
            } else if holder.first_untaken == Some(*oldest) {
                holder.first_untaken = Some(next);
            }
        }
        entries.pop_front();
        *oldest = oldest.wrapping_add(1);
    }

    #[inline]
    fn newest_of(&self, digest: &Digest) -> Option<usize> {
        let is_it = |&number: &Number| self.entries[self.at(number)].digest == *digest;
        self.newest.find(hash(&self.hasher, digest), is_it).map(|&number| self.at(number))
    }

    fn at(&self, number: Number) -> usize {
        number.wrapping_sub(self.oldest) as usize
    }
}

/// Seeded, so that nobody can choose payloads that crowd one bucket.
#[inline]
fn hash(hasher: &DefaultHashBuilder, digest: &Digest) -> u64 {
    hasher.hash_one(u128::from_ne_bytes(digest.as_chunks().0[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list_across_the_wrap_of_its_numbers() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut queue = DigestQueue { oldest: Number::MAX - 5000, ..DigestQueue::new() };
        let mut plain = VecDeque::<(Digest, u32, bool)>::new();
        for value in 0..60_000 {
            let digest = [rng.u8(..12); 32];
            match rng.u8(..3) {
                0 => {
                    queue.push(&digest, value);
                    plain.push_back((digest, value, false));
                }
                1 => {
                    let expected = plain.iter_mut().find(|e| e.0 == digest && !e.2).map(|entry| {
                        entry.2 = true;
                        entry.1
                    });
                    assert_eq!(queue.take(&digest), expected);
                }
                _ => {
                    queue.pop_oldest();
                    plain.pop_front();
                }
            }
            assert_eq!(queue.oldest(), plain.front().map(|entry| &entry.1));
        }
    }
}
