//! The secret side of a tree: seeds for one leaf and all after it, and for none before.

use zeroize::{Zeroize, Zeroizing};

use crate::hash;

pub(super) type Seed = Zeroizing<[u8; 32]>;

pub(super) fn child(seed: &[u8; 32], side: u64) -> Seed {
    Zeroizing::new(hash::labelled("sigcast/1/forward-seed", &[&[side as u8], seed]))
}

/// Follows the lowest `height` bits of `leaf` down from `seed`.
pub(super) fn descend(seed: &[u8; 32], height: u32, leaf: u64) -> Seed {
    (0..height).rev().fold(Zeroizing::new(*seed), |seed, bit| child(&seed, leaf >> bit & 1))
}

pub(super) struct Seeds {
    /// The present leaf. Once this is past the last leaf, no seed is left.
    pub(super) leaf: u64,
    /// For each height, the seed of the ancestor's right sibling, or zeros. The leaf's own is last.
    pub(super) stored: Zeroizing<Vec<[u8; 32]>>,
}

impl Seeds {
    /// The seeds for the first leaf. The root is not kept.
    pub(super) fn new(root: &[u8; 32], depth: u32) -> Self {
        let mut seeds = Self { leaf: 0, stored: Zeroizing::new(vec![[0; 32]; depth as usize + 1]) };
        seeds.unfold(root, depth);
        seeds
    }

    /// The seed of the present leaf, or of a later one in the tree.
    pub(super) fn of(&self, leaf: u64) -> Seed {
        assert!(leaf >= self.leaf && leaf >> self.depth() == 0, "that seed is erased");
        match (leaf ^ self.leaf).checked_ilog2() {
            Some(height) => descend(&self.stored[height as usize], height, leaf),
            None => Zeroizing::new(self.stored[self.depth() as usize]),
        }
    }

    /// Erases every seed that leads to a leaf before `leaf`, in one jump.
    pub(super) fn advance(&mut self, leaf: u64) {
        let Some(height) = (leaf ^ self.leaf).checked_ilog2().filter(|_| leaf > self.leaf) else {
            return;
        };
        self.leaf = leaf;
        if leaf >> self.depth() > 0 {
            return self.stored.iter_mut().for_each(Zeroize::zeroize);
        }
        let ancestor = Zeroizing::new(self.stored[height as usize]);
        self.stored[height as usize].zeroize();
        self.unfold(&ancestor, height);
    }

    /// Replaces the seeds below `height` with those that derive from the leaf's `ancestor`.
    fn unfold(&mut self, ancestor: &[u8; 32], height: u32) {
        let mut seed = Zeroizing::new(*ancestor);
        for bit in (0..height).rev() {
            let side = self.leaf >> bit & 1;
            self.stored[bit as usize] = if side == 0 { *child(&seed, 1) } else { [0; 32] };
            seed = child(&seed, side);
        }
        let own = self.depth() as usize;
        self.stored[own] = *seed;
    }

    fn depth(&self) -> u32 {
        self.stored.len() as u32 - 1
    }
}
