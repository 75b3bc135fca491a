//! Numbers modulo the group's order, as five limbs of 52 bits in each lane. Nothing here depends on
//! a value for its time.

use sigcast_core::lanes::{FACTOR_BITS, Lanes, Multiplier, bits, regroup};

/// 2^252 + 27742317777372353535851937790883648493
const ORDER: [u64; 5] = [0x2631a5cf5d3ed, 0xdea2f79cd6581, 0x14def9, 0, 0x100000000000];
/// R² under the order, for R = 2^260.
const R_SQUARED: [u64; 5] =
    [0x9d265e952d13b, 0xd63c715bea69f, 0x5be65cb687604, 0x3dceec73d217f, 0x9411b7c309a];
/// The negative of the order's inverse, modulo 2^52.
const CANCELLER: u64 = 0x51da312547e1b;

/// A number below 2^256. All but [`Self::from_words`] give one below the order.
#[derive(Clone, Copy)]
pub(super) struct Scalar<L>([L; 5]);

/// A digit from −2^(width − 1) to 2^(width − 1).
#[derive(Clone, Copy)]
pub(super) struct Digit<L> {
    pub(super) magnitude: L,
    /// All ones in the lanes where the digit is negative.
    pub(super) is_negative: L,
}

/// How many digits of this width a scalar below the order has, with room for the last carry.
pub(super) const fn digit_count(width: usize) -> usize {
    254usize.div_ceil(width)
}

impl<L: Multiplier> Scalar<L> {
    /// Takes four words, the least significant first, as they are.
    #[inline(always)]
    pub(super) fn from_words(words: &[L]) -> Self {
        Self(regroup(words, 64, FACTOR_BITS))
    }

    #[inline(always)]
    pub(super) fn words(self) -> [L; 4] {
        regroup(&self.0, FACTOR_BITS, 64)
    }

    /// The residue of a number of 512 bits.
    #[inline(always)]
    pub(super) fn reduce(words: &[L; 8]) -> Self {
        Self::reduce_columns(regroup(words, 64, FACTOR_BITS))
    }

    /// The residue of `self · factor + term`.
    #[inline(always)]
    pub(super) fn times_plus(self, factor: Self, term: &[L; 8]) -> Self {
        Self::reduce_columns(add_product(regroup(term, 64, FACTOR_BITS), self.0, factor.0))
    }

    /// Signed digit `number`, given the one before it. The scalar must be below the order.
    #[inline(always)]
    pub(super) fn digit(&self, width: usize, number: usize, before: Digit<L>) -> Digit<L> {
        // A negative digit has borrowed one from the next, and its mask is −1.
        let value = bits(&self.0, FACTOR_BITS, number * width, width) - before.is_negative;
        let is_negative = L::splat(0) - ((L::splat(1 << (width - 1)) - value) >> 63);
        Digit { magnitude: is_negative.select(L::splat(1 << width) - value, value), is_negative }
    }

    /// `columns` make a number below 2^514.
    #[inline(always)]
    fn reduce_columns(columns: [L; 10]) -> Self {
        let mut r_squared = [L::splat(0); 5];
        for (limb, word) in r_squared.iter_mut().zip(R_SQUARED) {
            *limb = L::splat(word);
        }
        let product = add_product([L::splat(0); 10], divide_by_r(columns), r_squared);
        // The result is below twice the order.
        let (mut limbs, mut borrow) = (divide_by_r(product), L::splat(0));
        let mut lowered = limbs;
        for (limb, order) in lowered.iter_mut().zip(ORDER) {
            let difference = *limb - L::splat(order) - borrow;
            (*limb, borrow) = (difference.low_bits(FACTOR_BITS), difference >> 63);
        }
        for (limb, lowered) in limbs.iter_mut().zip(lowered) {
            *limb = (L::splat(0) - borrow).select(*limb, lowered);
        }
        Self(limbs)
    }
}

impl<L: Lanes> Digit<L> {
    #[inline(always)]
    pub(super) fn zero() -> Self {
        Self { magnitude: L::splat(0), is_negative: L::splat(0) }
    }
}

#[inline(always)]
fn add_product<L: Multiplier>(mut columns: [L; 10], one: [L; 5], other: [L; 5]) -> [L; 10] {
    for_limbs!(|i| for_limbs!(|j| {
        columns[i + j] = columns[i + j].add_low(one[i], other[j]);
        columns[i + j + 1] = columns[i + j + 1].add_high(one[i], other[j]);
    }));
    columns
}

/// Montgomery's reduction. The result is below `columns`/R plus the order.
#[inline(always)]
fn divide_by_r<L: Multiplier>(mut columns: [L; 10]) -> [L; 5] {
    for_limbs!(|at| {
        let times = L::splat(0).add_low(columns[at].low_bits(FACTOR_BITS), L::splat(CANCELLER));
        for (above, order) in (at..).zip(ORDER) {
            columns[above] = columns[above].add_low(times, L::splat(order));
            columns[above + 1] = columns[above + 1].add_high(times, L::splat(order));
        }
        columns[at + 1] = columns[at + 1] + (columns[at] >> FACTOR_BITS);
    });
    let (mut limbs, mut carry) = ([L::splat(0); 5], L::splat(0));
    for (limb, &column) in limbs.iter_mut().zip(&columns[5..]) {
        let sum = column + carry;
        (*limb, carry) = (sum.low_bits(FACTOR_BITS), sum >> FACTOR_BITS);
    }
    limbs
}
