//! Montgomery products in digits of 52 bits, eight digits to a vector, for the usual sizes of modulus.
//!
//! Numbers come and go as 64-bit limbs, and R stays 2 to the power of their length, so that callers
//! see no difference from aws-lc's products. No branch and no address depends on a value.

use sigcast_core::lanes::{FACTOR_BITS, Job, MAX_LANES, Multiplier, Row};
use zeroize::Zeroizing;

use super::number::Limb;

const DIGIT_MASK: u64 = (1 << FACTOR_BITS) - 1;
/// The lengths in limbs that have a kernel: the moduli of 2048, 3072 and 4096 bits, and their primes.
const LENGTHS: [usize; 5] = [16, 24, 32, 48, 64];

/// A modulus in digits, which may be a secret prime.
pub(super) struct Digits {
    rows: Zeroizing<Vec<Row>>,
}

/// Sets `product` to `product · factor / R`. Without a factor it squares.
pub(super) struct Product<'a> {
    pub(super) modulus: &'a [Limb],
    pub(super) digits: &'a Digits,
    /// The negative of the modulus's inverse, modulo 2^64.
    pub(super) canceller: Limb,
    pub(super) product: &'a mut [Limb],
    pub(super) factor: Option<&'a [Limb]>,
}

impl Digits {
    pub(super) fn new(modulus: &[Limb]) -> Option<Self> {
        LENGTHS.contains(&modulus.len()).then(|| {
            let count = (64 * modulus.len()).div_ceil(FACTOR_BITS);
            let mut rows = Zeroizing::new(vec![Row::default(); count.div_ceil(MAX_LANES)]);
            to_digits(modulus, 0, &mut rows.as_flattened_mut()[..count]);
            Self { rows }
        })
    }
}

impl Job for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Multiplier>(self) {
        match self.modulus.len() {
            16 => self.run_with::<L, 16, 3>(),
            24 => self.run_with::<L, 24, 4>(),
            32 => self.run_with::<L, 32, 5>(),
            48 => self.run_with::<L, 48, 8>(),
            _ => self.run_with::<L, 64, 10>(),
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn run_with<L: Multiplier, const LEN: usize, const ROWS: usize>(self) {
        assert_eq!(L::COUNT, MAX_LANES);
        let count = (64 * LEN).div_ceil(FACTOR_BITS);
        let (product, modulus) = (&mut self.product[..LEN], &self.digits.rows[..ROWS]);
        let (mut one, mut other) = ([Row::default(); ROWS], [Row::default(); ROWS]);
        to_digits(product, 0, &mut one.as_flattened_mut()[..count]);
        // Each digit divides by 2^52, which in all is a little more than R. The shift makes up for that.
        let other = &mut other.as_flattened_mut()[..count];
        to_digits(&self.factor.unwrap_or(product)[..LEN], count * FACTOR_BITS - 64 * LEN, other);

        // The sum is `lows + highs`, but its lowest digit is `lowest`. That digit decides each step,
        // so it is worked out in ordinary registers, a step ahead of the vectors.
        let (mut lows, mut highs, mut lowest) = ([L::splat(0); ROWS], [L::splat(0); ROWS], 0);
        for &digit in &*other {
            let sum = u128::from(one[0][0]) * u128::from(digit) + u128::from(lowest);
            let times = (sum as u64).wrapping_mul(self.canceller) & DIGIT_MASK;
            let carry = (sum + u128::from(times) * u128::from(modulus[0][0])) >> FACTOR_BITS;
            let (digits, multiples) = (L::splat(digit), L::splat(times));
            let mut above = L::splat(0);
            for row in (0..ROWS).rev() {
                let (one, modulus) = (L::from_words(one[row]), L::from_words(modulus[row]));
                let partial = highs[row].add_low(one, digits);
                if row == 0 {
                    lowest = (lows[0] + partial).words()[1];
                }
                let whole = lows[row] + partial.add_low(modulus, multiples);
                (lows[row], above) = (whole.shift_lanes(above), whole);
                highs[row] = L::splat(0).add_high(one, digits).add_high(modulus, multiples);
            }
            lowest += carry as u64 + (times.wrapping_mul(modulus[0][1]) & DIGIT_MASK);
        }
        for (row, words) in one.iter_mut().enumerate() {
            *words = (lows[row] + highs[row]).words();
        }
        one[0][0] = lowest;
        reduce_into::<LEN>(&mut one.as_flattened_mut()[..count], self.modulus, product);
    }
}

/// Cuts `limbs · 2^shift` into digits.
#[inline(always)]
fn to_digits(limbs: &[Limb], shift: usize, digits: &mut [u64]) {
    let limb = |at: usize| u128::from(limbs.get(at.wrapping_sub(1)).copied().unwrap_or(0));
    for (at, digit) in digits.iter_mut().enumerate() {
        let start = 64 + at * FACTOR_BITS - shift;
        let pair = limb(start / 64) | limb(start / 64 + 1) << 64;
        *digit = (pair >> (start % 64)) as u64 & DIGIT_MASK;
    }
}

/// Carries through `digits`, whose number is below twice the modulus, and writes its residue.
#[inline(always)]
fn reduce_into<const LEN: usize>(digits: &mut [u64], modulus: &[Limb], residue: &mut [Limb]) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        (*digit, carry) = ((*digit + carry) & DIGIT_MASK, (*digit + carry) >> FACTOR_BITS);
    }
    // At every length the digits have room for one bit more than the limbs.
    let digit = |at: usize| u128::from(digits.get(at).copied().unwrap_or(0));
    let limb = |at: usize| {
        let (first, skipped) = (64 * at / FACTOR_BITS, 64 * at % FACTOR_BITS);
        let three = digit(first) | digit(first + 1) << 52 | digit(first + 2) << 104;
        (three >> skipped) as Limb
    };
    let (mut lowered, mut borrow) = ([0; LEN], false);
    for (at, (lowered, &modulus)) in lowered.iter_mut().zip(&modulus[..LEN]).enumerate() {
        residue[at] = limb(at);
        let (difference, first) = residue[at].overflowing_sub(modulus);
        let (difference, second) = difference.overflowing_sub(borrow.into());
        (*lowered, borrow) = (difference, first | second);
    }
    // All ones if the number was below the modulus. The compiler must not see that it has two values.
    let keep = std::hint::black_box(limb(LEN).wrapping_sub(borrow.into()));
    for (limb, lowered) in residue.iter_mut().zip(lowered) {
        *limb = lowered ^ keep & (*limb ^ lowered);
    }
}
