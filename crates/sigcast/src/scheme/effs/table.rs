//! Wong and Lam's precomputation: for each window of factors, the product of every subset.
//!
//! The entries are secret, but the challenge that picks one is public, so a plain lookup is safe.

use zeroize::Zeroizing;

use crate::bignum::{Limb, Modulus, Number};
use sigcast_core::effs::Row;

pub(super) struct Table {
    /// Window after window, the products of the subsets from 1 up, in Montgomery form.
    entries: Zeroizing<Vec<Limb>>,
    len: usize,
    window: usize,
    factors: usize,
}

impl Table {
    /// How many products a table holds.
    pub(super) fn entry_count(factors: usize, window: usize) -> usize {
        factors / window * ((1 << window) - 1) + (1 << (factors % window)) - 1
    }

    /// Builds the table from `factors`, which are in Montgomery form.
    pub(super) fn new(modulus: &Modulus, factors: &[Number], window: usize) -> Self {
        // The capacity is final, so that no unwiped copy is left behind.
        let len = modulus.len();
        let mut entries =
            Zeroizing::new(Vec::with_capacity(len * Self::entry_count(factors.len(), window)));
        for factors in factors.chunks(window) {
            let start = entries.len();
            for factor in factors {
                let without = start..entries.len();
                entries.extend_from_slice(factor);
                entries.extend_from_within(without.clone());
                entries[without.end + len..]
                    .chunks_mut(len)
                    .for_each(|entry| modulus.multiply(entry, factor));
            }
        }
        Self { entries, len, window, factors: factors.len() }
    }

    /// The factors that the table was built from.
    pub(super) fn factors(&self) -> Vec<Number> {
        let mut factors = Vec::with_capacity(self.factors);
        let alone = |at: usize| self.entry(at / self.window, 1 << (at % self.window));
        factors.extend((0..self.factors).map(|at| Number::new(alone(at), self.len)));
        factors
    }

    /// Multiplies `product` by the factors that the row chooses.
    pub(super) fn multiply(&self, modulus: &Modulus, product: &mut Number, row: Row<'_>) {
        for (number, first) in (0..self.factors).step_by(self.window).enumerate() {
            let columns = first..self.factors.min(first + self.window);
            let subset: usize = columns.map(|column| row.bit(column) << (column - first)).sum();
            if subset != 0 {
                modulus.multiply(product, self.entry(number, subset));
            }
        }
    }

    fn entry(&self, window: usize, subset: usize) -> &[Limb] {
        &self.entries[(window * ((1 << self.window) - 1) + subset - 1) * self.len..][..self.len]
    }

    #[cfg(test)]
    pub(super) fn damage(&mut self) {
        self.entries.chunks_mut(self.len).for_each(|entry| entry[0] ^= 1);
    }
}
