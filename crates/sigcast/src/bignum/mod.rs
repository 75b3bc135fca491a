//! Modular arithmetic on aws-lc's Montgomery routines.
//!
//! A number is a slice of limbs, the least significant first. Its length is public, and nothing
//! else about it shows in the time taken, unless a function's name ends in `vartime`.

#[cfg(not(target_family = "wasm"))]
mod factors;
mod modulus;
mod number;
mod primes;
#[cfg_attr(target_family = "wasm", path = "rust_crypto.rs")]
mod sys;
#[cfg(test)]
mod tests;
mod vector;

#[cfg(not(target_family = "wasm"))]
pub(crate) use factors::Factors;
pub(crate) use modulus::Modulus;
pub(crate) use number::{Limb, MAX_BITS, Number};
pub(crate) use primes::{check_modulus, jacobi_vartime, small_primes};

/// How deep the stack grows while a key is made or read, with room to spare.
pub(crate) const KEY_STACK: usize = 128 << 10;

/// Runs `work`, then overwrites `BYTES` of the stack that it used. A number that is moved leaves a
/// copy there, which no destructor reaches. What `work` returns must hold its secrets on the heap.
pub(crate) fn wiping_stack<const BYTES: usize, T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn below<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let outcome = below(work);
    below(|| _ = std::hint::black_box(&mut [0u8; BYTES]));
    outcome
}
