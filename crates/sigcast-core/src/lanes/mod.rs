//! A few 64-bit words side by side. Code that is written over these traits runs in eight lanes on a
//! processor with AVX-512 IFMA, and in one lane on any other.
//!
//! Such code must be `#[inline(always)]`, and must keep vectors out of closures. Only then is it
//! compiled with the vector instructions of the kernel that runs it.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
mod ifma;

use core::num::Wrapping;
use core::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

pub const MAX_LANES: usize = 8;
/// The width of the factors that [`Multiplier`] takes.
pub const FACTOR_BITS: usize = 52;

pub type Row = [u64; MAX_LANES];
/// The lane type of every processor.
pub type OneLane = Wrapping<u64>;

/// Each operator works on every lane by itself, and wraps.
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<usize, Output = Self>
    + Shr<usize, Output = Self>
{
    const COUNT: usize;

    /// Takes the first [`Self::COUNT`] words.
    fn from_words(words: Row) -> Self;

    /// Only the first [`Self::COUNT`] words have a meaning.
    fn words(self) -> Row;

    #[inline(always)]
    fn splat(word: u64) -> Self {
        Self::from_words([word; MAX_LANES])
    }

    /// Gives each lane one row: value `n` holds word `n` of every row.
    #[inline(always)]
    fn transpose<'a>(row_of_lane: impl Fn(usize) -> &'a Row) -> [Self; MAX_LANES] {
        let mut columns = [Self::splat(0); MAX_LANES];
        for (at, column) in columns.iter_mut().enumerate() {
            let mut words = [0; MAX_LANES];
            (0..Self::COUNT).for_each(|lane| words[lane] = row_of_lane(lane)[at]);
            *column = Self::from_words(words);
        }
        columns
    }

    /// `chosen` where this value is all ones, and `other` where it is zero.
    #[inline(always)]
    fn select(self, chosen: Self, other: Self) -> Self {
        other ^ self & (chosen ^ other)
    }

    #[inline(always)]
    fn low_bits(self, count: usize) -> Self {
        self & Self::splat(u64::MAX >> (64 - count))
    }
}

/// Lanes that multiply. Every factor must be below 2^52.
pub trait Multiplier: Lanes {
    /// Adds the low 52 bits of the product.
    fn add_low(self, one: Self, other: Self) -> Self;

    /// Adds the high 52 bits of the product.
    fn add_high(self, one: Self, other: Self) -> Self;

    /// The word that the low four bits of each lane name. No address depends on those bits.
    fn look_up(self, table: &[Row; 2]) -> Self;

    /// Drops the first lane, and appends the first lane of `next`.
    fn shift_lanes(self, next: Self) -> Self;
}

/// Work that is written once for every lane type. Its `run` must be `#[inline(always)]`.
pub trait Job {
    type Output;

    fn run<L: Multiplier>(self) -> Self::Output;
}

/// Like [`Job`], for work that needs no products and so can use AVX2 too.
pub(crate) trait BitwiseJob {
    fn run<L: Lanes>(self);
}

/// Proof that this processor has AVX-512 IFMA.
#[derive(Clone, Copy)]
pub struct Ifma(());

impl Ifma {
    /// Finds the instructions only if the environment has `SIGCAST_IFMA=on`.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if ifma::is_usable() {
            return Some(Self(()));
        }
        None
    }

    /// Runs `job` in eight lanes.
    #[inline]
    pub fn run<J: Job>(self, job: J) -> J::Output {
        #[cfg(target_arch = "x86_64")]
        return ifma::run(self, job);
        #[cfg(not(target_arch = "x86_64"))]
        job.run::<OneLane>()
    }
}

/// Runs `job` in the widest lanes that the processor has, or hands it back if it has only one.
pub(crate) fn run_in_vectors<J: BitwiseJob>(job: J) -> Result<(), J> {
    struct Wide<J>(J);
    impl<J: BitwiseJob> Job for Wide<J> {
        type Output = ();

        #[inline(always)]
        fn run<L: Multiplier>(self) {
            self.0.run::<L>();
        }
    }
    if let Some(ifma) = Ifma::detect() {
        ifma.run(Wide(job));
        return Ok(());
    }
    #[cfg(target_arch = "x86_64")]
    return avx2::run(job);
    #[cfg(not(target_arch = "x86_64"))]
    Err(job)
}

/// Takes `len` bits from `start` on, out of a number whose limbs have `width` bits each.
#[inline(always)]
pub fn bits<L: Lanes>(limbs: &[L], width: usize, start: usize, len: usize) -> L {
    let mut word = L::splat(0);
    for (at, &limb) in limbs.iter().enumerate().take((start + len).div_ceil(width)) {
        match (at * width).checked_sub(start) {
            Some(above) => word = word | limb << above,
            None if at == start / width => word = limb >> (start % width),
            None => {}
        }
    }
    word.low_bits(len)
}

/// The same number in `N` limbs of `new_width` bits each.
#[inline(always)]
pub fn regroup<L: Lanes, const N: usize>(limbs: &[L], width: usize, new_width: usize) -> [L; N] {
    let mut regrouped = [L::splat(0); N];
    for (at, limb) in regrouped.iter_mut().enumerate() {
        *limb = bits(limbs, width, at * new_width, new_width);
    }
    regrouped
}

impl Lanes for OneLane {
    const COUNT: usize = 1;

    #[inline(always)]
    fn from_words(words: Row) -> Self {
        Self(words[0])
    }

    #[inline(always)]
    fn words(self) -> Row {
        [self.0; MAX_LANES]
    }
}

impl Multiplier for OneLane {
    #[inline(always)]
    fn add_low(self, one: Self, other: Self) -> Self {
        self + (one * other).low_bits(FACTOR_BITS)
    }

    #[inline(always)]
    fn add_high(self, one: Self, other: Self) -> Self {
        self + Self(((u128::from(one.0) * u128::from(other.0)) >> FACTOR_BITS) as u64)
    }

    fn look_up(self, table: &[Row; 2]) -> Self {
        let is_named = |at| Self(0) - (((self.low_bits(4) ^ Self(at)) - Self(1)) >> 63);
        let words = (0..).zip(table.as_flattened());
        words.fold(Self(0), |found, (at, &word)| is_named(at).select(Self(word), found))
    }

    #[inline(always)]
    fn shift_lanes(self, next: Self) -> Self {
        next
    }
}

/// Implements a vector type's operators, each from an expression in its two operands.
#[cfg(target_arch = "x86_64")]
macro_rules! operators {
    ($vector:ident: $($operator:ident<$right:ty>::$method:ident |$one:ident, $other:ident| $value:expr;)*) => {$(
        impl core::ops::$operator<$right> for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $other: $right) -> Self {
                let $one = self.0;
                // SAFETY: the type is private, and is named only where the processor has its features.
                Self(unsafe { $value })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use operators;
