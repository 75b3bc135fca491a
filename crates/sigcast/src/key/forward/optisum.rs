//! One tree as it moves through its leaves, with ForwardDiffSig's double cache.
//!
//! The caches hold public hashes only: the top of the tree, the subtree in use, and the next one,
//! which gains a leaf at each step. So every step costs the same, and memory grows with the square
//! root of the number of leaves.

use super::nodes::{KeyGeneration, Nodes, Plan};
use super::seeds::Seeds;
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
    pub(super) fn advance(
        &mut self,
        leaf: u64,
        generation: KeyGeneration<'_>,
    ) -> Result<(), Error> {
        let (subtree, size) = (leaf >> self.plan.split(), self.current.capacity());
        if leaf < self.leaves() {
            let Self { plan, seeds, top, current, next } = self;
            let seed_of = |leaf| seeds.of(leaf);
            if subtree != current.number {
                if subtree != next.number {
                    next.reuse_for(subtree);
                }
                plan.fill(next, size, &seed_of, generation)?;
                if next.root() != top.lowest()[subtree as usize] {
                    return Err(KeyError::invalid("key's seeds", "do not match its tree"));
                }
                std::mem::swap(current, next);
                next.reuse_for(subtree + 1);
            }
            if next.number < top.capacity() {
                plan.fill(next, leaf % size + 1, &seed_of, generation)?;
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
        let path = self
            .current
            .path(self.seeds.leaf % self.current.capacity())
            .chain(self.top.path(self.current.number));
        let mut proof = key.public_key().as_bytes().to_vec();
        path.for_each(|sibling| proof.extend(sibling));
        proof
    }
}
