//! Multiples of a fixed curve point, so that multiplying it takes additions only.
//!
//! Lookups depend on the scalar. That is right for verifying, where every input is public.

use curve25519_dalek::{EdwardsPoint, Scalar};

/// Six bits a digit: 43 additions, from 215 KiB. Wider digits gain little once two tables compete
/// with packets for the cache.
const DIGIT_BITS: usize = 6;
/// A reduced scalar has 253 bits; one more takes the last carry of the signed digits.
const DIGITS: usize = 254_usize.div_ceil(DIGIT_BITS);
const LARGEST_DIGIT: usize = 1 << (DIGIT_BITS - 1);

/// Row `i` holds the point times `d · 2^(i · DIGIT_BITS)`, for `d` from 1 to `LARGEST_DIGIT`.
pub(super) struct Multiples(Vec<[EdwardsPoint; LARGEST_DIGIT]>);

impl Multiples {
    pub(super) fn new(point: &EdwardsPoint) -> Self {
        let mut unit = *point;
        let rows = (0..DIGITS).map(|_| {
            let mut row = [unit; LARGEST_DIGIT];
            for digit in 1..LARGEST_DIGIT {
                row[digit] = row[digit - 1] + unit;
            }
            unit = row[LARGEST_DIGIT - 1] + row[LARGEST_DIGIT - 1];
            row
        });
        Self(rows.collect())
    }

    /// Adds `scalar` times the point to `sum`.
    pub(super) fn add_product_vartime(&self, scalar: &Scalar, sum: &mut EdwardsPoint) {
        let byte = |at: usize| usize::from(scalar.as_bytes().get(at).copied().unwrap_or(0));
        let mut carry = 0;
        for (place, row) in self.0.iter().enumerate() {
            let bit = place * DIGIT_BITS;
            let window = (byte(bit / 8) | byte(bit / 8 + 1) << 8) >> (bit % 8);
            let digit = window % (2 * LARGEST_DIGIT) + carry;
            carry = usize::from(digit > LARGEST_DIGIT);
            match digit % (2 * LARGEST_DIGIT) {
                0 => {}
                1..=LARGEST_DIGIT => *sum += &row[digit - 1],
                _ => *sum -= &row[2 * LARGEST_DIGIT - digit - 1],
            }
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
