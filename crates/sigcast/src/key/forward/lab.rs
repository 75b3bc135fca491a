//! Plain ISum, for the benchmark to compare with.

use super::nodes::{Keygen, Plan, TreeId};
use super::optisum::PartialTree;
use super::seeds::Seeds;
use crate::key::Scheme;
use crate::{Error, random};

/// The sum composition without caches. It keeps only the seeds to its right, so on entering a
/// subtree it must rebuild the whole subtree to learn the paths.
pub struct ISum {
    plan: Plan,
    seeds: Seeds,
}

impl ISum {
    /// A throwaway Ed25519 key of 2^`depth` periods, at `period`.
    pub fn at(depth: u32, period: u64) -> Result<Self, Error> {
        let mut seeds = Seeds::new(&*random::seed()?, depth);
        seeds.advance(period);
        let plan = Plan { id: TreeId(random::array()?), spec: Scheme::Ed25519.into(), depth };
        Ok(Self { plan, seeds })
    }

    /// Moves on by one period.
    pub fn update(&mut self) -> Result<(), Error> {
        let next = self.seeds.leaf + 1;
        let depth = next.trailing_zeros();
        let seed = self.seeds.stored.get(depth as usize).filter(|_| depth < self.plan.depth);
        let subtree = PartialTree::new(Plan { depth, ..self.plan });
        subtree.into_tree(seed.ok_or(Error::Expired)?, Keygen::default())?.key()?;
        self.seeds.advance(next);
        Ok(())
    }
}
