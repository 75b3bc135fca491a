//! Strict Ed25519 (RFC 8032), with one signature in each lane and one verdict for each.
//!
//! The curve's arithmetic is written once, over a lane type. Where it would not pay, aws-lc signs and
//! dalek verifies. Signatures and verdicts are the same either way.

/// A loop over the five limbs that is spelled out. Only with constant indices do limbs stay in
/// registers, and the compiler does not unroll such large bodies by itself.
macro_rules! for_limbs {
    (|$at:ident| $body:expr) => {
        for_limbs!($at, $body, 0 1 2 3 4)
    };
    ($at:ident, $body:expr, $($value:literal)*) => {{
        $({
            let $at: usize = $value;
            $body;
        })*
    }};
}

mod field;
mod point;
mod public;
mod scalar;
#[cfg(not(target_family = "wasm"))]
mod secret;
mod table;
#[cfg(test)]
mod tests;

use sigcast_core::lanes::{Lanes, MAX_LANES, Row, Vectors};
use zeroize::Zeroizing;

pub(crate) use public::Public;
#[cfg(not(target_family = "wasm"))]
pub(crate) use secret::{decode, public_keys};

/// The DER header of the 32-byte seed inside PKCS#8 (RFC 8410, section 7).
const SEED_HEADER: [u8; 2] = [0x04, 0x20];
/// So many vectors of points share one inversion.
const GROUPS: usize = 8;

pub(crate) fn encode_seed(seed: &[u8; 32]) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([&SEED_HEADER[..], seed].concat())
}

/// The kernels are compiled in this crate, so they need it optimised too.
fn vectors_for(items: usize) -> Option<Vectors> {
    Vectors::for_batch(items).filter(|_| !cfg!(unoptimised))
}

/// Little-endian words.
#[inline(always)]
fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))
}

/// Gives each lane one number of 512 bits. Lanes that are left over repeat the last.
#[inline(always)]
fn load<L: Lanes>(numbers: &[[u8; 64]]) -> [L; 8] {
    let mut rows: [Row; MAX_LANES] = Default::default();
    for (lane, row) in rows[..L::COUNT].iter_mut().enumerate() {
        *row = words(&numbers[lane.min(numbers.len() - 1)]);
    }
    L::transpose(|lane| &rows[lane])
}

/// Writes each lane's number of 256 bits, for as many lanes as there is room.
#[inline(always)]
fn store<L: Lanes>(words: [L; 4], numbers: &mut [[u8; 32]]) {
    for (at, word) in words.into_iter().enumerate() {
        for (number, word) in numbers.iter_mut().zip(word.words()) {
            number.as_chunks_mut().0[at] = word.to_le_bytes();
        }
    }
}
