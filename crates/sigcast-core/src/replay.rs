//! What every replay memory shares. A bounded memory must forget, so it forgets its oldest entries,
//! and from then on a floor refuses everything that is no newer than those.

#[cfg(feature = "alloc")]
use alloc::collections::VecDeque;
use core::marker::PhantomData;

use arrayvec::ArrayVec;

/// What a replay memory knows of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    New,
    Seen,
    /// At or below the floor, where nothing is remembered and so everything is refused.
    TooOld,
}

/// The date up to which everything is refused. A floor never sinks.
#[derive(Clone, Copy, Debug)]
pub struct Floor<D>(Option<D>);

/// Which of 64·`N` consecutive positions have been seen. Positions count modulo that.
#[derive(Clone, Copy, Debug)]
pub struct Positions<const N: usize>([u64; N]);

/// Values in the order of their dates, and a floor under them.
///
/// A name `N` tells the entries of one date apart. `S` holds the entries, with or without a heap.
pub struct Window<D, N, V, S> {
    slots: S,
    floor: Floor<D>,
    entries: PhantomData<(N, V)>,
}

pub struct Entry<D, N, V> {
    pub date: D,
    pub name: N,
    pub value: V,
}

/// A window that grows until its owner makes it forget.
#[cfg(feature = "alloc")]
pub type HeapWindow<D, N, V> = Window<D, N, V, VecDeque<Entry<D, N, V>>>;

/// A window that needs no heap, and forgets by itself once it has `LEN` entries.
pub type FixedWindow<D, N, V, const LEN: usize> = Window<D, N, V, ArrayVec<Entry<D, N, V>, LEN>>;

/// The sequence that holds a window's entries.
pub trait Slots<T>: Default {
    fn count(&self) -> usize;
    fn has_room(&self) -> bool;
    fn at(&self, position: usize) -> &T;
    fn at_mut(&mut self, position: usize) -> &mut T;
    fn insert_at(&mut self, position: usize, entry: T);
    fn take_first(&mut self) -> Option<T>;
}

impl<D: Ord + Copy> Floor<D> {
    pub fn raise(&mut self, date: D) {
        self.0 = self.0.max(Some(date));
    }

    #[inline]
    pub fn covers(&self, date: D) -> bool {
        Some(date) <= self.0
    }

    /// `None` while nothing is refused.
    pub fn date(&self) -> Option<D> {
        self.0
    }
}

impl<const N: usize> Positions<N> {
    #[inline]
    pub fn check(&self, position: usize) -> Novelty {
        let is_set = self.0[position / 64 % N] >> (position % 64) & 1 == 1;
        if is_set { Novelty::Seen } else { Novelty::New }
    }

    /// Records a position, and says what it was until now.
    #[inline]
    pub fn mark(&mut self, position: usize) -> Novelty {
        let novelty = self.check(position);
        self.0[position / 64 % N] |= 1 << (position % 64);
        novelty
    }
}

impl<D: Ord + Copy, N: Ord, V, S: Slots<Entry<D, N, V>>> Window<D, N, V, S> {
    #[inline]
    pub fn floor(&self) -> &Floor<D> {
        &self.floor
    }

    pub fn raise_floor(&mut self, date: D) {
        self.floor.raise(date);
    }

    /// The number of entries.
    #[inline]
    pub fn count(&self) -> usize {
        self.slots.count()
    }

    /// The entries, the oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry<D, N, V>> {
        (0..self.count()).map(|at| self.slots.at(at))
    }

    /// A missing entry is a new one only if the [floor](Self::floor) does not cover its date.
    #[inline]
    pub fn get(&self, date: D, name: &N) -> Option<&V> {
        self.find(date, name).ok().map(|at| &self.slots.at(at).value)
    }

    /// The value of an entry, which is made if it is missing. `None` if the floor covers the date.
    #[inline]
    pub fn entry(&mut self, date: D, name: N, make: impl FnOnce() -> V) -> Option<&mut V> {
        if self.floor.covers(date) {
            return None;
        }
        let at = match self.find(date, &name) {
            Ok(at) => at,
            Err(at) => self.insert(at, Entry { date, name, value: make() })?,
        };
        Some(&mut self.slots.at_mut(at).value)
    }

    /// Removes the oldest entry, and raises the floor over it.
    pub fn forget_oldest(&mut self) -> Option<Entry<D, N, V>> {
        self.take_oldest().inspect(|oldest| self.floor.raise(oldest.date))
    }

    /// Removes the oldest entry, for a caller that goes on remembering it elsewhere.
    pub fn take_oldest(&mut self) -> Option<Entry<D, N, V>> {
        self.slots.take_first()
    }

    /// Where an entry is, or else where it belongs. Most messages are of the newest entry or after it.
    #[inline]
    fn find(&self, date: D, name: &N) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.count());
        let mut probe = high.saturating_sub(1);
        while low < high {
            let entry = self.slots.at(probe);
            match (entry.date, &entry.name).cmp(&(date, name)) {
                core::cmp::Ordering::Equal => return Ok(probe),
                core::cmp::Ordering::Less => low = probe + 1,
                core::cmp::Ordering::Greater => high = probe,
            }
            probe = low.midpoint(high);
        }
        Err(low)
    }

    /// Returns the entry's position, or `None` if making room has raised the floor over the entry.
    fn insert(&mut self, mut at: usize, entry: Entry<D, N, V>) -> Option<usize> {
        if !self.slots.has_room() {
            // An entry that would itself be the oldest is refused, and pushes no other out.
            at = at.checked_sub(1)?;
            self.forget_oldest().filter(|_| !self.floor.covers(entry.date))?;
        }
        self.slots.insert_at(at, entry);
        Some(at)
    }
}

#[cfg(feature = "alloc")]
impl<D, N, V> HeapWindow<D, N, V> {
    /// Takes or gives back memory, so that there is room for just `count` entries, or those it has.
    pub fn set_room(&mut self, count: usize) {
        self.slots.shrink_to(count);
        self.slots.reserve_exact(count.saturating_sub(self.slots.len()));
    }
}

impl<D> Default for Floor<D> {
    fn default() -> Self {
        Self(None)
    }
}

impl<const N: usize> Default for Positions<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<D, N, V, S: Default> Default for Window<D, N, V, S> {
    fn default() -> Self {
        Self { slots: S::default(), floor: Floor::default(), entries: PhantomData }
    }
}

#[cfg(feature = "alloc")]
impl<T> Slots<T> for VecDeque<T> {
    fn count(&self) -> usize {
        self.len()
    }
    fn has_room(&self) -> bool {
        true
    }
    fn at(&self, position: usize) -> &T {
        &self[position]
    }
    fn at_mut(&mut self, position: usize) -> &mut T {
        &mut self[position]
    }
    fn insert_at(&mut self, position: usize, entry: T) {
        self.insert(position, entry);
    }
    fn take_first(&mut self) -> Option<T> {
        self.pop_front()
    }
}

impl<T, const LEN: usize> Slots<T> for ArrayVec<T, LEN> {
    fn count(&self) -> usize {
        self.len()
    }
    fn has_room(&self) -> bool {
        !self.is_full()
    }
    fn at(&self, position: usize) -> &T {
        &self[position]
    }
    fn at_mut(&mut self, position: usize) -> &mut T {
        &mut self[position]
    }
    fn insert_at(&mut self, position: usize, entry: T) {
        self.insert(position, entry);
    }
    fn take_first(&mut self) -> Option<T> {
        self.pop_at(0)
    }
}

#[test]
fn a_full_window_lets_no_message_in_twice_and_takes_every_newest_one() {
    let (mut rng, mut accepted) =
        (fastrand::Rng::with_seed(1), std::collections::BTreeSet::<(u32, u8, usize)>::new());
    let mut window = FixedWindow::<u32, u8, Positions<1>, 8>::default();
    for step in 0..20_000 {
        let (date, name, position) = (step / 20 + rng.u32(..8), rng.u8(..3), rng.usize(..4));
        let is_newest = accepted.last().is_none_or(|&(newest, ..)| date > newest);
        let novelty = window.entry(date, name, Positions::default).map(|seen| seen.mark(position));
        match novelty {
            Some(Novelty::New) => assert!(accepted.insert((date, name, position))),
            Some(_) => assert!(accepted.contains(&(date, name, position))),
            None => assert!(!is_newest),
        }
        assert!(window.entries().is_sorted_by_key(|entry| (entry.date, entry.name)));
    }
}
