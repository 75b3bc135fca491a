//! Multiples of a fixed point, so that multiplying it takes one addition a digit and no doubling.

use std::num::Wrapping;

use sigcast_core::cpu::prefetch;
use sigcast_core::lanes::{MAX_LANES, Multiplier, OneLane, Row};

use super::field::Factor;
use super::point::{Addend, Curve, Encoding, Point};
use super::scalar::{Digit, Scalar, digit_count};

/// A public digit is a signed byte: 32 additions, from 516 KiB.
const PUBLIC_WIDTH: usize = 8;
const PUBLIC_DIGITS: usize = digit_count(PUBLIC_WIDTH);
/// A secret digit chooses among sixteen words, which two registers hold: 51 additions, from 96 KiB.
const SECRET_WIDTH: usize = 5;
const LIMBS: usize = 15;
/// How many additions ahead an entry is fetched.
const LOOK_AHEAD: usize = 2;

/// Two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Words([Row; 2]);

/// A table for public scalars. For each digit and magnitude, it has one addend's limbs.
///
/// Each digit has its own allocation. A forward-secure key has a new table each period, and one
/// allocation of the whole size would often find no gap, and grow the heap.
pub(super) struct PublicTable(Vec<Entries>);

/// One digit's entries, from the first cache line that starts inside `words`.
///
/// The allocation itself is not aligned, because glibc does not reuse a freed one that is.
struct Entries {
    words: Box<[u64]>,
    start: usize,
}

/// A table for secret scalars. For each digit and limb, it has that limb for the magnitudes 1 to 16.
pub(super) struct SecretTable(Vec<[Words; LIMBS]>);

impl PublicTable {
    pub(super) fn new(point: &Encoding) -> Self {
        Self(multiples(point, PUBLIC_WIDTH).map(|row| Entries::new(&row)).collect())
    }

    /// Adds `scalar` times the point to `sum`. The scalar must be below the group's order.
    #[inline(always)]
    pub(super) fn add_product_vartime<L: Multiplier>(&self, scalar: Scalar<L>, sum: &mut Point<L>) {
        let (mut digits, mut digit) = ([Digit::zero(); PUBLIC_DIGITS], Digit::zero());
        for (number, place) in digits.iter_mut().enumerate() {
            digit = scalar.digit(PUBLIC_WIDTH, number, digit);
            *place = digit;
        }
        for ahead in 0..PUBLIC_DIGITS + LOOK_AHEAD {
            if let Some(digit) = digits.get(ahead) {
                for &magnitude in &digit.magnitude.words()[..L::COUNT] {
                    let entry = self.0[ahead].get(magnitude);
                    prefetch(entry, 0);
                    prefetch(entry, 1);
                }
            }
            let Some(number) = ahead.checked_sub(LOOK_AHEAD) else { continue };
            let (row, magnitudes) = (&self.0[number], digits[number].magnitude.words());
            let entry = |lane: usize| row.get(magnitudes[lane]);
            let limbs =
                [L::transpose(|lane| &entry(lane)[0]), L::transpose(|lane| &entry(lane)[1])];
            sum.add(Addend::from_limbs(limbs.as_flattened()), digits[number].is_negative);
        }
    }
}

impl SecretTable {
    pub(super) fn new(point: &Encoding) -> Self {
        let by_limb = |row: Vec<Addend<OneLane>>| {
            std::array::from_fn(|limb| Words::of(|at| row[at + 1].limb(limb)))
        };
        Self(multiples(point, SECRET_WIDTH).map(by_limb).collect())
    }

    /// `scalar` times the point. It reads the whole table in order, whatever the scalar is.
    #[inline(always)]
    pub(super) fn product<L: Multiplier>(&self, scalar: Scalar<L>) -> Point<L> {
        let (mut sum, mut digit) = (Point::identity(), Digit::zero());
        for (number, row) in self.0.iter().enumerate() {
            digit = scalar.digit(SECRET_WIDTH, number, digit);
            let position = digit.magnitude - L::splat(1);
            let is_zero = L::splat(0) - (position >> 63);
            let mut limbs = [is_zero; LIMBS];
            for (at, (limb, words)) in limbs.iter_mut().zip(row).enumerate() {
                // As an addend, the identity is (1, 1, 0).
                let of_identity = L::splat(u64::from(at == 0 || at == 5));
                *limb = is_zero.select(of_identity, position.look_up(&words.0));
            }
            sum.add(Addend::from_limbs(&limbs), digit.is_negative);
        }
        sum
    }
}

impl Entries {
    fn new(addends: &[Addend<OneLane>]) -> Self {
        let mut words = vec![0; (2 * addends.len() + 1) * MAX_LANES].into_boxed_slice();
        let start = words.as_ptr().align_offset(align_of::<Words>()) % MAX_LANES;
        for (entry, addend) in words[start..].chunks_mut(2 * MAX_LANES).zip(addends) {
            (0..LIMBS).for_each(|limb| entry[limb] = addend.limb(limb));
        }
        Self { words, start }
    }

    #[inline(always)]
    fn get(&self, magnitude: u64) -> &[Row; 2] {
        &self.words[self.start..].as_chunks().0.as_chunks().0[magnitude as usize]
    }
}

impl Words {
    fn of(word: impl Fn(usize) -> u64) -> Self {
        Self([0, 8].map(|first| std::array::from_fn(|at| word(first + at))))
    }
}

impl<L: Multiplier> Addend<L> {
    #[inline(always)]
    fn from_limbs(limbs: &[L]) -> Self {
        let parts = limbs.as_chunks().0;
        Self([Factor(parts[0]), Factor(parts[1]), Factor(parts[2])])
    }

    fn limb(&self, at: usize) -> u64 {
        self.0[at / 5].0[at % 5].words()[0]
    }
}

/// For each digit, the point times the digit's weight times every magnitude from zero.
fn multiples(point: &Encoding, width: usize) -> impl Iterator<Item = Vec<Addend<OneLane>>> {
    let (curve, largest, plus) = (Curve::new(), 1 << (width - 1), Wrapping(0));
    let mut unit = curve.decode_vartime(point);
    (0..digit_count(width)).map(move |_| {
        let (step, mut sum) = (curve.addends(&mut [unit])[0], Point::identity());
        let mut points = vec![sum];
        for _ in 0..largest {
            sum.add(step, plus);
            points.push(sum);
        }
        let row = curve.addends(&mut points);
        sum.add(row[largest], plus);
        unit = sum;
        row
    })
}
