//! All periods of a key, in one tree or, for a key with no planned end, in the product of two.
//!
//! In the product (Malkin, Micciancio and Miner), each leaf of an upper tree vouches for one
//! epoch's tree of periods, and is erased at once.

use super::Depths;
use super::nodes::{Keygen, Plan, TreeId};
use super::optisum::{OptiSum, PartialTree};
use super::seeds::{self, Seed};
use crate::Error;
use crate::hash::Digest;
use crate::key::KeySpec;

pub(super) struct Layers {
    pub(super) periods: OptiSum,
    pub(super) epochs: Option<Epochs>,
}

pub(super) struct Epochs {
    /// The tree of epochs, which stands at the epoch after the present one.
    pub(super) tree: OptiSum,
    /// The present epoch's proof in `tree`, and its signature on the tree of periods.
    pub(super) endorsement: Vec<u8>,
    pub(super) next: PartialTree,
}

pub(super) fn endorsed_message(periods: &TreeId, root: &Digest) -> Vec<u8> {
    [&b"sigcast/1/forward-epoch\0"[..], &periods.0, root].concat()
}

impl Layers {
    /// Makes the layers, which stand at period zero.
    pub(super) fn new(
        id: TreeId,
        spec: KeySpec,
        seed: &[u8; 32],
        Depths { upper, lower }: Depths,
        keygen: Keygen<'_>,
    ) -> Result<Self, Error> {
        let tree = |depth| PartialTree::new(Plan { id, spec, depth }).into_tree(seed, keygen);
        if upper == 0 {
            return Ok(Self { periods: tree(lower)?, epochs: None });
        }
        let next = PartialTree::new(Plan { id: id.of_epoch(0), spec, depth: lower });
        let mut epochs = Epochs { tree: tree(upper)?, endorsement: Vec::new(), next };
        Ok(Self { periods: epochs.enter(0, keygen)?, epochs: Some(epochs) })
    }

    pub(super) fn root(&self) -> Digest {
        self.epochs.as_ref().map_or(&self.periods, |epochs| &epochs.tree).root()
    }

    pub(super) fn period(&self) -> u64 {
        let epoch = self.epochs.as_ref().map_or(0, |epochs| epochs.tree.seeds.leaf - 1);
        epoch * self.periods.leaves() + self.periods.seeds.leaf
    }

    /// Moves on to `period`, which must be in the schedule and not before the present period.
    pub(super) fn advance(&mut self, period: u64, keygen: Keygen<'_>) -> Result<(), Error> {
        let (epoch, leaf) = (period / self.periods.leaves(), period % self.periods.leaves());
        if let Some(epochs) = &mut self.epochs {
            if epoch >= epochs.tree.seeds.leaf {
                self.periods = epochs.enter(epoch, keygen)?;
            }
            if epoch + 1 < epochs.tree.leaves() {
                epochs.next.grow(&epochs.next_seed(), leaf + 1, keygen)?;
            }
        }
        self.periods.advance(leaf, keygen)
    }

    /// Erases every seed.
    pub(super) fn end(&mut self) {
        let trees =
            self.epochs.iter_mut().map(|epochs| &mut epochs.tree).chain([&mut self.periods]);
        trees.for_each(|tree| tree.seeds.advance(tree.leaves()));
    }

    /// The epoch's endorsement, which follows a period's own proof. One layer has none.
    pub(super) fn endorsement(&self) -> &[u8] {
        self.epochs.as_ref().map_or(&[], |epochs| &epochs.endorsement)
    }
}

impl Epochs {
    fn next_seed(&self) -> Seed {
        seeds::child(&self.tree.seeds.of(self.tree.seeds.leaf), 1)
    }

    /// Enters `epoch`, and returns its tree at the first period.
    fn enter(&mut self, epoch: u64, keygen: Keygen<'_>) -> Result<OptiSum, Error> {
        let (id, plan) = (self.tree.plan.id, self.next.plan);
        let partial_for = |epoch| PartialTree::new(Plan { id: id.of_epoch(epoch), ..plan });
        let prepared = std::mem::replace(&mut self.next, partial_for(epoch + 1));
        let partial = if epoch == self.tree.seeds.leaf { prepared } else { partial_for(epoch) };
        self.tree.advance(epoch, keygen)?;
        let periods = partial.into_tree(&self.next_seed(), keygen)?;

        let (key, mut signature) = (self.tree.key()?, Vec::new());
        key.sign(&endorsed_message(&periods.plan.id, &periods.root()), &mut signature)?;
        self.endorsement = [self.tree.proof(&key), signature].concat();
        self.tree.advance(epoch + 1, keygen)?;
        Ok(periods)
    }
}
