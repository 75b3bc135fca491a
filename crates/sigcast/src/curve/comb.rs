//! Fixed bases. A table holds every multiple that each digit of a scalar can stand for, so no doubling is left.

use std::ops::{Add, Mul};

use super::sys::{Affine, G1, Gt, Scalar, Words};

/// The nonzero values of four bits, and of eight.
const NIBBLE_ROW: usize = 15;
const BYTE_ROW: usize = 255;

/// A table for secret scalars.
pub(crate) struct G1Comb(Vec<Affine>);

/// A table for secret exponents of a base that may be secret too.
pub(crate) struct GtComb(Vec<Gt>);

/// A table for public scalars only: the time taken depends on them.
pub(crate) struct PublicComb(Vec<Affine>);

impl G1Comb {
    pub(crate) fn new(base: G1) -> Self {
        Self(G1::to_affine(&multiples(base, 64, NIBBLE_ROW, Add::add)))
    }

    pub(crate) fn times(&self, factor: Scalar) -> G1 {
        let mut sum = G1::default();
        each_chosen(&self.0, factor, |entry| sum = sum.add_affine(entry));
        sum
    }
}

impl GtComb {
    pub(crate) fn new(base: Gt) -> Self {
        Self(multiples(base, 64, NIBBLE_ROW, Mul::mul))
    }

    pub(crate) fn power(&self, exponent: Scalar) -> Gt {
        let mut product = Gt::default();
        each_chosen(&self.0, exponent, |entry| product = product * *entry);
        product
    }
}

impl Drop for GtComb {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Words::wipe);
    }
}

impl PublicComb {
    pub(crate) fn new(base: G1) -> Self {
        Self(G1::to_affine(&multiples(base, 32, BYTE_ROW, Add::add)))
    }

    pub(crate) fn times_vartime(&self, factor: Scalar) -> G1 {
        let digits = factor.plain().b.map(usize::from);
        let rows = self.0.chunks(BYTE_ROW).zip(digits);
        let entries = rows.filter_map(|(row, digit)| row.get(digit.checked_sub(1)?));
        entries.fold(G1::default(), |sum, entry| sum.add_affine(entry))
    }
}

fn multiples<T: Copy>(mut base: T, rows: usize, row_len: usize, add: fn(T, T) -> T) -> Vec<T> {
    let mut table = Vec::with_capacity(rows * row_len);
    for _ in 0..rows {
        let mut multiple = base;
        for _ in 0..row_len {
            table.push(multiple);
            multiple = add(multiple, base);
        }
        base = multiple;
    }
    table
}

fn each_chosen<T: Words>(table: &[T], scalar: Scalar, mut take: impl FnMut(&T)) {
    let plain = scalar.plain();
    let nibbles = plain.b.iter().flat_map(|byte| [byte & 15, byte >> 4]);
    table.chunks(NIBBLE_ROW).zip(nibbles).for_each(|(row, digit)| take(&T::select(row, digit)));
}
