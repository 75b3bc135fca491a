//! Prefetches the input of the hash kernels.
#![allow(unsafe_code)]

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

use super::Chunk;

/// Asks the cache for chunk `at`, which may lie past the end of `input`.
#[inline(always)]
pub(super) fn prefetch(input: &[Chunk], at: usize) {
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(input.as_ptr().wrapping_add(at).cast()) }
}
