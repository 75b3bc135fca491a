//! One tree, as it is built and then moves through its leaves with ForwardDiffSig's double cache.
//!
//! The caches hold public hashes only: the top of the tree, the subtree in use, and the next one,
//! which gains a leaf at each step. So every step costs the same, and memory grows with the square
//! root of the number of leaves.

use super::nodes::{Keygen, Nodes, Plan};
use super::seeds::{self, Seeds};
use crate::Error;
use crate::hash::Digest;
use crate::key::{KeyError, SecretKey};

pub(super) struct OptiSum {
    pub(super) plan: Plan,
    pub(super) seeds: Seeds,
    pub(super) top: Nodes,
    pub(super) current: Nodes,
    pub(super) next: Nodes,
}

impl OptiSum {
    pub(super) fn leaves(&self) -> u64 {
        1 << self.plan.depth
    }

    pub(super) fn root(&self) -> Digest {
        self.top.root()
    }

    /// Moves on to `leaf`, which must not be behind. Any jump builds two subtrees at most.
    pub(super) fn advance(&mut self, leaf: u64, keygen: Keygen<'_>) -> Result<(), Error> {
        let (subtree, size) = (leaf >> self.plan.split(), self.current.capacity());
        if leaf < self.leaves() {
            let Self { plan, seeds, top, current, next } = self;
            let seed_of = |leaf| seeds.of(leaf);
            if subtree != current.number {
                if subtree != next.number {
                    next.reuse_for(subtree);
                }
                plan.fill(next, size, &seed_of, keygen)?;
                if next.root() != top.lowest()[subtree as usize] {
                    return Err(KeyError::invalid("key's seeds", "do not match its tree"));
                }
                std::mem::swap(current, next);
                next.reuse_for(subtree + 1);
            }
            if next.number < top.capacity() {
                plan.fill(next, leaf % size + 1, &seed_of, keygen)?;
            }
        }
        self.seeds.advance(leaf);
        Ok(())
    }

    /// The present leaf's key.
    pub(super) fn key(&self) -> Result<SecretKey, Error> {
        self.plan.key(&self.seeds.of(self.seeds.leaf))
    }

    /// The short proof of the present leaf's `key`: the public key, and one hash for each level.
    pub(super) fn proof(&self, key: &SecretKey) -> Vec<u8> {
        let lower = self.current.path(self.seeds.leaf % self.current.capacity());
        let mut proof = key.public_key().as_bytes().to_vec();
        lower.chain(self.top.path(self.current.number)).for_each(|sibling| proof.extend(sibling));
        proof
    }
}

/// A tree that is being built, at once for a new key or a leaf at a time for the next epoch.
/// It holds nothing secret: each call is given the seed.
pub(super) struct PartialTree {
    pub(super) plan: Plan,
    pub(super) top: Nodes,
    /// The first subtree is kept, so that the tree can be used the moment it is whole.
    pub(super) first: Nodes,
    pub(super) growing: Nodes,
}

impl PartialTree {
    pub(super) fn new(plan: Plan) -> Self {
        Self { plan, top: plan.top(), first: plan.subtree(0), growing: plan.subtree(0) }
    }

    /// Adds leaves until there are `count`.
    pub(super) fn grow(
        &mut self,
        seed: &[u8; 32],
        count: u64,
        keygen: Keygen<'_>,
    ) -> Result<(), Error> {
        let Self { plan, top, first, growing } = self;
        let (size, seed_of) = (growing.capacity(), |leaf| seeds::descend(seed, plan.depth, leaf));
        while growing.number * size + growing.filled < count {
            let wanted = size.min(count - growing.number * size);
            plan.fill(growing, wanted, &seed_of, keygen)?;
            if wanted == size {
                top.push(&plan.id, growing.root());
                if top.filled == 1 {
                    std::mem::swap(first, growing);
                }
                growing.reuse_for(top.filled);
            }
        }
        Ok(())
    }

    /// Finishes the tree, which then stands at its first leaf.
    pub(super) fn into_tree(
        mut self,
        seed: &[u8; 32],
        keygen: Keygen<'_>,
    ) -> Result<OptiSum, Error> {
        self.grow(seed, 1 << self.plan.depth, keygen)?;
        let Self { plan, top, first, mut growing } = self;
        growing.reuse_for(1);
        let seeds = Seeds::new(seed, plan.depth);
        Ok(OptiSum { plan, seeds, top, current: first, next: growing })
    }
}
