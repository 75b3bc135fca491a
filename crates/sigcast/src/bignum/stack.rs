//! Wipes the stack. A number that is moved leaves a copy behind, which no destructor reaches.

use std::hint::black_box;

/// How deep the stack grows while a key is made or read, with room to spare.
pub(crate) const KEY_STACK: usize = 128 << 10;

/// Runs `work`, then overwrites `BYTES` of the stack that it used. What it returns must hold its
/// secrets on the heap.
pub(crate) fn wiping_stack<const BYTES: usize, T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn below<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let outcome = below(work);
    below(|| _ = black_box(&mut [0u8; BYTES]));
    outcome
}
