//! A queue in memory that the child of a fork finds zeroed, and that core dumps leave out.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;
use zeroize::Zeroize;

/// A queue of one-time secrets, each of which leaves by being wiped. None starts with a zero word.
pub(super) struct Ring {
    slots: WipedOnFork,
    slot_len: usize,
    first: usize,
    len: usize,
}

impl Ring {
    pub(super) fn new(capacity: usize, slot_len: usize) -> Self {
        Self { slots: WipedOnFork::new(capacity * slot_len), slot_len, first: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Does nothing when the queue is full.
    pub(super) fn push(&mut self, fill: impl FnOnce(&mut [u64])) {
        if self.len * self.slot_len < self.slots.len() {
            fill(self.slot(self.len));
            self.len += 1;
        }
    }

    pub(super) fn pop<T>(&mut self, read: impl FnOnce(&[u64]) -> T) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let slot = self.slot(0);
        // A child that has its parent's process id, in another namespace, still finds the slots wiped.
        let taken = (slot[0] != 0).then(|| read(slot));
        slot.zeroize();
        self.first = (self.first + self.slot_len) % self.slots.len();
        taken
    }

    pub(super) fn clear(&mut self) {
        while self.len > 0 {
            self.pop(|_| ());
        }
    }

    fn slot(&mut self, position: usize) -> &mut [u64] {
        let start = (self.first + position * self.slot_len) % self.slots.len();
        &mut self.slots[start..start + self.slot_len]
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Zeroed words, whose pages take memory only once they are written.
struct WipedOnFork {
    map: MmapMut,
    words: usize,
}

impl WipedOnFork {
    fn new(words: usize) -> Self {
        #[allow(unused_mut)]
        let mut map = MmapMut::map_anon(8 * words.max(1)).expect("out of memory");
        #[cfg(target_os = "linux")]
        for advice in [libc::MADV_WIPEONFORK, libc::MADV_DONTDUMP] {
            // SAFETY: the range is this private mapping, and zeros are valid words. An old kernel refuses.
            unsafe { libc::madvise(map.as_mut_ptr().cast(), map.len(), advice) };
        }
        Self { map, words }
    }
}

impl Deref for WipedOnFork {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: the mapping starts on a page, is initialised, and has room for that many.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.words) }
    }
}

impl DerefMut for WipedOnFork {
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as above, and it is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().cast(), self.words) }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_child_finds_zeros() {
        // SAFETY: no memory is named, and no kernel has such advice.
        if unsafe { libc::madvise(std::ptr::null_mut(), 0, -1) } == 0 {
            // A pool still notices the fork by its process id, which `tests/command_process.rs` shows.
            let why =
                b"this system ignores all advice on memory, as QEMU does, so nothing is wiped\n";
            return std::io::Write::write_all(&mut std::io::stderr(), why).unwrap();
        }
        let (mut words, mut status) = (WipedOnFork::new(3), -1);
        words.fill(7);
        // SAFETY: the child only reads memory and ends.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(words[2] as i32),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!((status, words[2]), (0, 7));
    }
}
