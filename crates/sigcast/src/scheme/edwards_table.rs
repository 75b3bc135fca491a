//! Multiples of a fixed curve point, so that multiplying it takes additions only.
//!
//! Lookups depend on the scalar. That is right for verifying, where every input is public.

use arrayvec::ArrayVec;
use curve25519_dalek::{EdwardsPoint, Scalar};

/// A digit is a signed byte: 32 additions, from 640 KiB. A reduced scalar has 253 bits, so its
/// last digit never carries.
const DIGITS: usize = 32;
const LARGEST_DIGIT: usize = 128;

/// Row `i` holds the point times `d · 256^i`, for `d` from 1 to `LARGEST_DIGIT`.
///
/// Each row is its own allocation. A forward-secure key has a new table each period, and one
/// allocation of that size would often find no gap, and grow the heap.
pub(super) struct Multiples([Box<[EdwardsPoint; LARGEST_DIGIT]>; DIGITS]);

impl Multiples {
    pub(super) fn new(point: &EdwardsPoint) -> Self {
        let mut unit = *point;
        Self(std::array::from_fn(|_| {
            let mut row = Box::new([unit; LARGEST_DIGIT]);
            for digit in 1..LARGEST_DIGIT {
                row[digit] = row[digit - 1] + unit;
            }
            unit = row[LARGEST_DIGIT - 1] + row[LARGEST_DIGIT - 1];
            row
        }))
    }

    /// Adds `scalar` times the point to `sum`.
    pub(super) fn add_product_vartime(&self, scalar: &Scalar, sum: &mut EdwardsPoint) {
        // The terms are all looked up before any is added, so that the cache misses overlap.
        let mut terms = ArrayVec::<(EdwardsPoint, bool), DIGITS>::new();
        let mut carry = 0;
        for (row, &byte) in self.0.iter().zip(scalar.as_bytes()) {
            let digit = usize::from(byte) + carry;
            carry = usize::from(digit > LARGEST_DIGIT);
            let magnitude = digit.min(2 * LARGEST_DIGIT - digit);
            terms.extend(magnitude.checked_sub(1).map(|at| (row[at], carry == 1)));
        }
        for (term, is_negative) in &terms {
            *sum = if *is_negative { *sum - term } else { *sum + term };
        }
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    #[test]
    fn products_match_the_library() {
        let mut rng = fastrand::Rng::with_seed(4);
        let point = EdwardsPoint::mul_base(&Scalar::from(77u8)) + EIGHT_TORSION[1];
        let table = Multiples::new(&point);
        let runs = (0..=255).map(|byte| Scalar::from_bytes_mod_order([byte; 32]));
        let near_zero = (0..200u8).flat_map(|n| [Scalar::from(n), -Scalar::from(n)]);
        let random = (0..500).map(|_| Scalar::from_bytes_mod_order([0; 32].map(|_| rng.u8(..))));
        for scalar in runs.chain(near_zero).chain(random) {
            let mut sum = point;
            table.add_product_vartime(&scalar, &mut sum);
            assert_eq!(sum, point + point * scalar);
        }
    }
}
