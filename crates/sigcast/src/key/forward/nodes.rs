//! The public side of a tree: its hashes, and the parts of it that a signer caches.

use std::ops::Range;

use zeroize::Zeroizing;

use super::seeds::{self, Seed};
use crate::hash::{self, Digest};
use crate::key::{KeySpec, SecretKey};
use crate::{Error, Workers};

/// Keeps one tree's hashes from fitting any other.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TreeId(pub(super) Digest);

impl TreeId {
    pub(super) fn leaf(&self, position: u64, public_key: &[u8]) -> Digest {
        let position = (position as u32).to_be_bytes();
        hash::labelled("sigcast/1/forward-leaf", &[&self.0, &position, public_key])
    }

    pub(super) fn node(&self, level: u32, position: u64, [left, right]: [&Digest; 2]) -> Digest {
        let parts = [&self.0[..], &[level as u8], &(position as u32).to_be_bytes(), left, right];
        hash::labelled("sigcast/1/forward-node", &parts)
    }

    /// Hashes up to the root. Only the position picks the sides, so a key fits no other period.
    pub(super) fn climb(&self, position: u64, public_key: &[u8], path: &[Digest]) -> Digest {
        let step = |own: Digest, (level, sibling): (u32, &Digest)| {
            let pair = if position >> level & 1 == 0 { [&own, sibling] } else { [sibling, &own] };
            self.node(level + 1, position >> (level + 1), pair)
        };
        (0..).zip(path).fold(self.leaf(position, public_key), step)
    }

    /// The id of the tree of periods in one epoch of this tree.
    pub(super) fn of_epoch(&self, epoch: u64) -> Self {
        let epoch = (epoch as u32).to_be_bytes();
        Self(hash::labelled("sigcast/1/forward-epoch-tree", &[&self.0, &epoch]))
    }
}

/// How keys are generated: on which threads, and with which callback after each key.
#[derive(Clone, Copy, Default)]
pub(super) struct Keygen<'a> {
    pub(super) workers: Option<&'a dyn Workers>,
    pub(super) on_key: Option<&'a (dyn Fn() + Sync)>,
}

/// All that is fixed about a tree.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) id: TreeId,
    pub(super) spec: KeySpec,
    pub(super) depth: u32,
}

impl Plan {
    /// The height of the subtrees at the bottom. Half the depth makes the caches smallest.
    pub(super) fn split(&self) -> u32 {
        self.depth.div_ceil(2)
    }

    pub(super) fn top(&self) -> Nodes {
        Nodes::new(self.split(), self.depth - self.split(), 0)
    }

    pub(super) fn subtree(&self, number: u64) -> Nodes {
        Nodes::new(0, self.split(), number)
    }

    pub(super) fn key(&self, leaf_seed: &[u8; 32]) -> Result<SecretKey, Error> {
        SecretKey::derive(self.spec, &key_seed(leaf_seed))
    }

    /// Adds to `subtree` until it has `count` leaves.
    pub(super) fn fill(
        &self,
        subtree: &mut Nodes,
        count: u64,
        seed_of: &(dyn Fn(u64) -> Seed + Sync),
        keygen: Keygen<'_>,
    ) -> Result<(), Error> {
        let first = subtree.number << subtree.height;
        let leaves = self.leaves(first + subtree.filled..first + count, seed_of, keygen)?;
        leaves.into_iter().for_each(|leaf| subtree.push(&self.id, leaf));
        Ok(())
    }

    fn leaves(
        &self,
        range: Range<u64>,
        seed_of: &(dyn Fn(u64) -> Seed + Sync),
        keygen: Keygen<'_>,
    ) -> Result<Vec<Digest>, Error> {
        let batch = self.spec.batch_len();
        if let Some(workers) = keygen.workers.filter(|_| range.end > range.start + batch as u64) {
            let middle = range.start.midpoint(range.end);
            let mut halves = (Err(Error::Signing), Err(Error::Signing));
            workers.join(
                &mut || halves.0 = self.leaves(range.start..middle, seed_of, keygen),
                &mut || halves.1 = self.leaves(middle..range.end, seed_of, keygen),
            );
            return Ok([halves.0?, halves.1?].concat());
        }
        let mut leaves = Vec::new();
        for first in range.clone().step_by(batch) {
            let positions = first..range.end.min(first + batch as u64);
            // The room is reserved, since a vector that grows leaves copies behind.
            let mut seeds = Zeroizing::new(Vec::with_capacity(batch));
            seeds.extend(positions.clone().map(|position| *key_seed(&seed_of(position))));
            for (position, key) in positions.zip(self.spec.derive_public(&seeds)?) {
                leaves.push(self.id.leaf(position, &key));
                keygen.on_key.iter().for_each(|notify| notify());
            }
        }
        Ok(leaves)
    }
}

/// A leaf's key comes from its left child. The right child seeds the tree of an epoch.
fn key_seed(leaf_seed: &[u8; 32]) -> Seed {
    seeds::child(leaf_seed, 0)
}

/// A full binary part of a tree, filled from the left. Each node is hashed as soon as it can be.
#[derive(Clone)]
pub(super) struct Nodes {
    /// The level of its lowest nodes in the whole tree.
    base: u32,
    height: u32,
    /// The position of this part's root on its level.
    pub(super) number: u64,
    pub(super) filled: u64,
    /// Node n has the children 2n and 2n + 1.
    heap: Vec<Digest>,
}

impl Nodes {
    fn new(base: u32, height: u32, number: u64) -> Self {
        Self { base, height, number, filled: 0, heap: vec![[0; 32]; 2 << height] }
    }

    pub(super) fn capacity(&self) -> u64 {
        1 << self.height
    }

    /// Empties the nodes for another subtree, without allocating.
    pub(super) fn reuse_for(&mut self, number: u64) {
        (self.number, self.filled) = (number, 0);
    }

    pub(super) fn push(&mut self, id: &TreeId, digest: Digest) {
        let (mut node, mut level) = ((self.capacity() + self.filled) as usize, self.base);
        let mut position = self.number << self.height | self.filled;
        (self.heap[node], self.filled) = (digest, self.filled + 1);
        while node > 1 && node % 2 == 1 {
            (node, level, position) = (node / 2, level + 1, position / 2);
            self.heap[node] =
                id.node(level, position, [&self.heap[2 * node], &self.heap[2 * node + 1]]);
        }
    }

    /// The root, which is valid only once the nodes are full.
    pub(super) fn root(&self) -> Digest {
        self.heap[1]
    }

    pub(super) fn lowest(&self) -> &[Digest] {
        &self.heap[self.capacity() as usize..][..self.filled as usize]
    }

    /// The siblings on the way up from the lowest node at `index`.
    pub(super) fn path(&self, index: u64) -> impl Iterator<Item = &Digest> {
        (0..self.height)
            .map(move |level| &self.heap[((self.capacity() + index) >> level ^ 1) as usize])
    }
}
