//! A few 64-bit words side by side. Code that is written over these traits runs in eight lanes on a
//! processor with AVX-512 IFMA, in four with AVX2, and in one lane on any other.
//!
//! Such code must be `#[inline(always)]`, and must keep vectors out of closures. Only then is it
//! compiled with the vector instructions of the kernel that runs it. Without optimisation it takes
//! megabytes of stack, which would overflow or keep secrets, so such a build must not run it.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod ifma;

use core::num::Wrapping;
use core::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

pub const MAX_LANES: usize = 8;
/// The width of the factors that [`Multiplier`] takes.
pub const FACTOR_BITS: usize = 52;
/// Where [`Multiplier::add_halves`] cuts a product.
pub const HALF_BITS: usize = 51;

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

    /// What [`Self::add_halves`] adds to each sum beside its half, and the caller must take away.
    const EXCESS: [u64; 2] = [0; 2];

    /// Adds `low` and `high` to the two sums, where the product is `low + high · 2^51` and below
    /// 2^103. `low` may be negative, but lies within 2^51 of zero. This is the fast product of
    /// lanes that have no 52-bit multiplier.
    #[inline(always)]
    fn add_halves(sums: [Self; 2], one: Self, other: Self) -> [Self; 2] {
        let (low, high) = (Self::splat(0).add_low(one, other), Self::splat(0).add_high(one, other));
        [sums[0] + low.low_bits(HALF_BITS), sums[1] + (high << 1 | low >> HALF_BITS)]
    }

    /// The word that the low four bits of each lane name. No address depends on those bits.
    fn look_up(self, table: &[Row; 2]) -> Self;

    /// Drops the first lane, and appends the first lane of `next`.
    #[inline(always)]
    fn shift_lanes(self, next: Self) -> Self {
        let mut words = self.words();
        words[0] = next.words()[0];
        words[..Self::COUNT].rotate_left(1);
        Self::from_words(words)
    }
}

/// Work that is written once for every lane type. Its `run` must be `#[inline(always)]`.
pub trait Job {
    type Output;

    fn run<L: Multiplier>(self) -> Self::Output;
}

/// The lanes of this processor's vector instructions.
#[derive(Clone, Copy)]
pub enum Vectors {
    Ifma(Ifma),
    Avx2(Avx2),
}

impl Vectors {
    /// All that can run here, the widest first.
    pub fn all() -> impl Iterator<Item = Self> {
        Ifma::detect().map(Self::Ifma).into_iter().chain(Avx2::detect().map(Self::Avx2))
    }

    /// The widest lanes, unless `items` are too few to gain from any.
    pub fn for_batch(items: usize) -> Option<Self> {
        Self::all().next().filter(|_| items > 1)
    }

    #[inline]
    pub fn run<J: Job>(self, job: J) -> J::Output {
        match self {
            Self::Ifma(ifma) => ifma.run(job),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(proof) => avx2::run(proof, job),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2(_) => job.run::<OneLane>(),
        }
    }
}

/// Proof that this processor has AVX2 and FMA.
#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if !cfg!(unoptimised) && avx2::is_usable() {
            return Some(Self(()));
        }
        None
    }
}

/// Proof that this processor has AVX-512 IFMA.
#[derive(Clone, Copy)]
pub struct Ifma(());

impl Ifma {
    /// Finds the instructions only if the environment has `SIGCAST_IFMA=on`.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if !cfg!(unoptimised) && ifma::is_usable() {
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
