//! Eight lanes in AVX-512's registers, with the 52-bit multipliers of IFMA.
//!
//! The vector type is private, and only [`run`] names it. So its instructions are reached only
//! with an [`Ifma`], which proves that the processor has them.
#![allow(unsafe_code)]

use core::arch::x86_64::*;
use core::mem::transmute;

use super::{Ifma, Job, Lanes, MAX_LANES, Multiplier, Row, operators};
#[cfg(feature = "std")]
use crate::cpu::has;

#[derive(Clone, Copy)]
struct Vector(__m512i);

/// These lanes have been tested only in emulation, so they run only where they are asked for.
pub(super) fn is_usable() -> bool {
    #[cfg(feature = "std")]
    {
        static IS_USABLE: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        *IS_USABLE.get_or_init(|| {
            let is_wanted = std::env::var_os("SIGCAST_IFMA").is_some_and(|value| value == "on");
            is_wanted && has!("avx512f") && has!("avx512bw") && has!("avx512ifma") && has!("bmi2")
        })
    }
    #[cfg(not(feature = "std"))]
    false
}

#[inline]
pub(super) fn run<J: Job>(_: Ifma, job: J) -> J::Output {
    #[target_feature(enable = "avx512f,avx512bw,avx512ifma,bmi2")]
    fn with_features<J: Job>(job: J) -> J::Output {
        job.run::<Vector>()
    }
    // SAFETY: an `Ifma` is made only after `is_usable` has detected these features.
    unsafe { with_features(job) }
}

operators! { Vector:
    Add<Self>::add |one, other| _mm512_add_epi64(one, other.0);
    Sub<Self>::sub |one, other| _mm512_sub_epi64(one, other.0);
    BitAnd<Self>::bitand |one, other| _mm512_and_si512(one, other.0);
    BitOr<Self>::bitor |one, other| _mm512_or_si512(one, other.0);
    BitXor<Self>::bitxor |one, other| _mm512_xor_si512(one, other.0);
    Shl<usize>::shl |one, bits| _mm512_sllv_epi64(one, Self::splat(bits as u64).0);
    Shr<usize>::shr |one, bits| _mm512_srlv_epi64(one, Self::splat(bits as u64).0);
}

impl Lanes for Vector {
    const COUNT: usize = MAX_LANES;

    #[inline(always)]
    fn from_words(words: Row) -> Self {
        // SAFETY: both types are 64 bytes in which every bit pattern is valid.
        Self(unsafe { transmute::<Row, __m512i>(words) })
    }

    #[inline(always)]
    fn words(self) -> Row {
        // SAFETY: as above.
        unsafe { transmute::<__m512i, Row>(self.0) }
    }

    /// Swaps single words between rows, then pairs of words, then fours.
    #[inline(always)]
    fn transpose<'a>(row_of_lane: impl Fn(usize) -> &'a Row) -> [Self; MAX_LANES] {
        let mut rows = [Self::splat(0); MAX_LANES];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = Self::from_words(*row_of_lane(lane));
        }
        swap_tiles(&mut rows, 1, [0, 8, 2, 10, 4, 12, 6, 14]);
        swap_tiles(&mut rows, 2, [0, 1, 8, 9, 4, 5, 12, 13]);
        swap_tiles(&mut rows, 4, [0, 1, 2, 3, 8, 9, 10, 11]);
        rows
    }
}

impl Multiplier for Vector {
    #[inline(always)]
    fn add_low(self, one: Self, other: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { _mm512_madd52lo_epu64(self.0, one.0, other.0) })
    }

    #[inline(always)]
    fn add_high(self, one: Self, other: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { _mm512_madd52hi_epu64(self.0, one.0, other.0) })
    }

    #[inline(always)]
    fn look_up(self, table: &[Row; 2]) -> Self {
        self.permute(Self::from_words(table[0]), Self::from_words(table[1]))
    }

    #[inline(always)]
    fn shift_lanes(self, next: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { _mm512_alignr_epi64::<1>(next.0, self.0) })
    }
}

impl Vector {
    /// The words of `low` and `high` that this value's lanes name.
    #[inline(always)]
    fn permute(self, low: Self, high: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { _mm512_permutex2var_epi64(low.0, self.0, high.0) })
    }
}

/// One step of a transposition, between the rows that lie `distance` apart.
#[inline(always)]
fn swap_tiles(rows: &mut [Vector; MAX_LANES], distance: usize, upper: Row) {
    let upper = Vector::from_words(upper);
    let lower = upper + Vector::splat(distance as u64);
    for pair in 0..MAX_LANES / 2 {
        let at = pair / distance * 2 * distance + pair % distance;
        let (one, other) = (rows[at], rows[at + distance]);
        (rows[at], rows[at + distance]) = (upper.permute(one, other), lower.permute(one, other));
    }
}
