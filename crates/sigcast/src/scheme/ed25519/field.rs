//! Numbers modulo 2^255 − 19, as five limbs of 51 bits in each lane. Nothing here depends on a value
//! for its time.
//!
//! Two types keep the limbs within bounds: a product of [`Factor`]s is [`Loose`], and a sum or a
//! difference of those is a factor again. So vector lanes carry once for each product, and not twice.

use std::ops::{Add, Mul, Sub};

use sigcast_core::lanes::{HALF_BITS, MAX_LANES, Multiplier};

pub(super) const LIMB_BITS: usize = HALF_BITS;
const LIMB_MASK: u64 = (1 << LIMB_BITS) - 1;
const PRIME: [u64; 5] = [LIMB_MASK - 18, LIMB_MASK, LIMB_MASK, LIMB_MASK, LIMB_MASK];

/// Its limbs are below 2^51 + 2^18 in vector lanes, and below 2^54 in one lane.
#[derive(Clone, Copy)]
pub(super) struct Factor<L>(pub(super) [L; 5]);

/// Its limbs are below 267 · 2^52 in vector lanes, and a little above 2^51 at most in one lane. One
/// that is [doubled](Self::doubled) may be added to or subtracted from, but not be subtracted.
#[derive(Clone, Copy)]
pub(super) struct Loose<L>(pub(super) [L; 5]);

impl<L: Multiplier> Mul for Factor<L> {
    type Output = Loose<L>;

    #[inline(always)]
    fn mul(self, other: Self) -> Loose<L> {
        let columns = match L::COUNT {
            1 => return self.mul_in_one_lane(other),
            MAX_LANES => self.columns_of_52_bit_products(other),
            _ => self.columns_of_halves(other),
        };
        let mut limbs = self.0;
        for (at, limb) in limbs.iter_mut().enumerate() {
            let wrapped = columns[at + 5];
            *limb = columns[at] + wrapped + (wrapped << 1) + (wrapped << 4);
        }
        Loose(limbs)
    }
}

impl<L: Multiplier> Factor<L> {
    #[inline(always)]
    pub(super) fn small(value: u32) -> Self {
        Self(Loose::small(value).0)
    }

    /// `chosen` in the lanes where `mask` is all ones, and `other` in the rest.
    #[inline(always)]
    pub(super) fn select(mask: L, chosen: Self, mut other: Self) -> Self {
        for (limb, chosen) in other.0.iter_mut().zip(chosen.0) {
            *limb = mask.select(chosen, *limb);
        }
        other
    }

    #[inline(always)]
    pub(super) fn times(self, other: Self) -> Self {
        (self * other).factor()
    }

    /// The inverse, or zero for zero.
    #[inline(always)]
    pub(super) fn inverse(self) -> Self {
        // p − 2 = 8 · (p − 5)/8 + 3
        self.power_p58().squared_times(2, self).squared_times(1, self)
    }

    /// The power (p − 5)/8 = 2^252 − 3, from which inverses and square roots both follow.
    #[inline(always)]
    pub(super) fn power_p58(self) -> Self {
        // Entry n is the power whose exponent is ONES[n] ones in binary.
        const ONES: [usize; 11] = [1, 2, 3, 5, 10, 20, 25, 50, 100, 125, 250];
        // The earlier entry by whose ones each entry is longer than the one before it.
        const ADDED: [usize; 10] = [0, 0, 1, 3, 4, 3, 6, 7, 6, 9];
        let mut powers = [self; ONES.len()];
        for (at, added) in ADDED.into_iter().enumerate() {
            powers[at + 1] = powers[at].squared_times(ONES[added], powers[added]);
        }
        powers[ONES.len() - 1].squared_times(2, self)
    }

    #[inline(always)]
    fn squared_times(mut self, squarings: usize, factor: Self) -> Self {
        for _ in 0..squarings {
            self = self.times(self);
        }
        self.times(factor)
    }

    #[inline(always)]
    fn columns_of_52_bit_products(self, other: Self) -> [L; 10] {
        // A product's high half starts at bit 52, and so counts twice in the next limb.
        let mut columns = [L::splat(0); 10];
        for_limbs!(|i| for_limbs!(|j| {
            columns[i + j + 1] = columns[i + j + 1].add_high(self.0[i], other.0[j]);
        }));
        for column in &mut columns {
            *column = *column + *column;
        }
        for_limbs!(|i| for_limbs!(|j| {
            columns[i + j] = columns[i + j].add_low(self.0[i], other.0[j]);
        }));
        columns
    }

    #[inline(always)]
    fn columns_of_halves(self, other: Self) -> [L; 10] {
        let mut columns = [L::splat(0); 10];
        for (column, start) in columns.iter_mut().zip(const { column_starts(L::EXCESS) }) {
            *column = L::splat(start);
        }
        for_limbs!(|i| for_limbs!(|j| {
            let sums = [columns[i + j], columns[i + j + 1]];
            [columns[i + j], columns[i + j + 1]] = L::add_halves(sums, self.0[i], other.0[j]);
        }));
        columns
    }

    /// An ordinary multiplier gives all 128 bits at once, and its carries are cheap.
    #[inline(always)]
    fn mul_in_one_lane(self, other: Self) -> Loose<L> {
        let word = |limb: L| limb.words()[0];
        let (mut limbs, mut column) = (self.0, 0u128);
        for_limbs!(|at| {
            for_limbs!(|i| {
                let factor = word(other.0[(at + 5 - i) % 5]) * if i > at { 19 } else { 1 };
                column += u128::from(word(self.0[i])) * u128::from(factor);
            });
            (limbs[at], column) = (L::splat(column as u64 & LIMB_MASK), column >> LIMB_BITS);
        });
        let first = word(limbs[0]) + 19 * column as u64;
        (limbs[0], limbs[1]) =
            (L::splat(first & LIMB_MASK), limbs[1] + L::splat(first >> LIMB_BITS));
        Loose(limbs)
    }
}

/// What each column starts from, so that it ends as its sum of halves and no limb is negative.
const fn column_starts([of_low, of_high]: [u64; 2]) -> [u64; 10] {
    let mut starts = [0; 10];
    // A limb gathers up to 1 + 19 · 4 low halves. This multiple of the prime outweighs them all.
    for_limbs!(|at| starts[at] = PRIME[at] << 7);
    for_limbs!(|i| for_limbs!(|j| {
        starts[i + j] = starts[i + j].wrapping_sub(of_low);
        starts[i + j + 1] = starts[i + j + 1].wrapping_sub(of_high);
    }));
    starts
}

impl<L: Multiplier> Add for Loose<L> {
    type Output = Factor<L>;

    #[inline(always)]
    fn add(mut self, other: Self) -> Factor<L> {
        for (limb, other) in self.0.iter_mut().zip(other.0) {
            *limb = *limb + other;
        }
        self.factor()
    }
}

impl<L: Multiplier> Sub for Loose<L> {
    type Output = Factor<L>;

    /// A multiple of the prime is added first, so that no limb turns negative.
    #[inline(always)]
    fn sub(mut self, other: Self) -> Factor<L> {
        let shift = if L::COUNT == 1 { 2 } else { 10 };
        for ((limb, other), prime) in self.0.iter_mut().zip(other.0).zip(PRIME) {
            *limb = *limb + L::splat(prime << shift) - other;
        }
        self.factor()
    }
}

impl<L: Multiplier> Loose<L> {
    #[inline(always)]
    pub(super) fn small(value: u32) -> Self {
        let zero = L::splat(0);
        Self([L::splat(value.into()), zero, zero, zero, zero])
    }

    #[inline(always)]
    pub(super) fn doubled(mut self) -> Self {
        for limb in &mut self.0 {
            *limb = *limb + *limb;
        }
        self
    }

    #[inline(always)]
    pub(super) fn factor(self) -> Factor<L> {
        Factor(if L::COUNT == 1 { self.0 } else { self.carried() })
    }

    /// The limbs of the number's one form below the prime.
    #[inline(always)]
    pub(super) fn canonical(self) -> [L; 5] {
        let mut limbs = self.carried();
        // The number is now below twice the prime, and adding 19 shows whether it is below the prime.
        let mut excess = L::splat(19);
        for limb in limbs {
            excess = (limb + excess) >> LIMB_BITS;
        }
        let mut carry = (L::splat(0) - excess) & L::splat(19);
        for limb in &mut limbs {
            let sum = *limb + carry;
            (*limb, carry) = (sum.low_bits(LIMB_BITS), sum >> LIMB_BITS);
        }
        limbs
    }

    /// Any limbs become less than 2^51 + 2^18.
    #[inline(always)]
    fn carried(self) -> [L; 5] {
        let mut limbs = self.0;
        for (at, limb) in limbs.iter_mut().enumerate() {
            let (low, carry) = (limb.low_bits(LIMB_BITS), self.0[(at + 4) % 5] >> LIMB_BITS);
            *limb = match at {
                0 if L::COUNT == 1 => low + L::splat(19 * carry.words()[0]),
                0 => low.add_low(carry, L::splat(19)),
                _ => low + carry,
            };
        }
        limbs
    }
}
