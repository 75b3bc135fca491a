//! A tree that is still being built: at once for a new key, or a leaf at a time for the next epoch.

use super::nodes::{KeyGeneration, Nodes, Plan};
use super::optisum::OptiSum;
use super::seeds::{self, Seeds};
use crate::Error;

/// A partial tree holds nothing secret: each call is given the seed.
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
        generation: KeyGeneration<'_>,
    ) -> Result<(), Error> {
        let Self { plan, top, first, growing } = self;
        let (size, seed_of) = (growing.capacity(), |leaf| seeds::descend(seed, plan.depth, leaf));
        while growing.number * size + growing.filled < count {
            let wanted = size.min(count - growing.number * size);
            plan.fill(growing, wanted, &seed_of, generation)?;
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
        generation: KeyGeneration<'_>,
    ) -> Result<OptiSum, Error> {
        self.grow(seed, 1 << self.plan.depth, generation)?;
        let Self { plan, top, first, mut growing } = self;
        growing.reuse_for(1);
        Ok(OptiSum {
            plan,
            seeds: Seeds::new(seed, plan.depth),
            top,
            current: first,
            next: growing,
        })
    }
}
