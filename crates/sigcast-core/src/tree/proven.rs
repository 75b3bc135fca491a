//! Keeps the nodes proved under a signed root, so that a block's later packets need few hashes.

use alloc::vec::Vec;

use arrayvec::ArrayVec;

use super::proof::gather;
use super::shape::MAX_STEPS;
use super::{Context, Prehash, Shape, Trail, with_constant_width};
use crate::hash::Digest;

/// The part of a tree that is known to hang from a verified root.
///
/// Nodes are proved by whole families, and a proved family's ancestors are always proved too. The
/// slots of other families are scratch space, and are never compared against.
#[derive(Default)]
pub struct ProvenTree {
    root: Digest,
    nodes: Vec<u8>,
    /// Whether each family is proved, by the number of the family's first node.
    proven: Vec<bool>,
}

impl ProvenTree {
    /// Starts afresh from a trail whose root the caller has verified, and the path that gave it.
    pub fn reset(&mut self, shape: Shape, index: u32, trail: &Trail, path: &[u8]) {
        let width = shape.width();
        // Memory that fits is reused. Keeping more would let each cached tree grow to the largest.
        let len = shape.nodes() * width;
        if !(len..=2 * len).contains(&self.nodes.capacity()) {
            *self = Self::default();
        }
        self.root = trail.root;
        self.nodes.resize(len, 0);
        self.proven.clear();
        self.proven.resize(shape.nodes(), false);
        let mut rest = path;
        for (step, own) in shape.steps(index).zip(&trail.below_root) {
            gather(&mut self.nodes, step, width, own, &mut rest);
            self.proven[step.first] = true;
        }
    }

    /// Whether [`climb`](super::climb) would reach this tree's root. Only nodes not yet proved are
    /// hashed. `shape` and `context` must be those of the last [`Self::reset`].
    pub fn prove(
        &mut self,
        shape: Shape,
        context: &Context,
        index: u32,
        prehash: &Prehash,
        path: &[u8],
    ) -> bool {
        if shape.count() == 1 {
            return *prehash.leaf() == self.root;
        }
        with_constant_width!(shape.width(), |width| {
            let mut steps = shape.steps(index);
            let mut new_families = ArrayVec::<usize, MAX_STEPS>::new();
            let (mut own, mut rest) = (*prehash.leaf(), path);
            let joint = loop {
                let Some(step) = steps.next() else { return false };
                if self.proven[step.first] {
                    break step;
                }
                gather(&mut self.nodes, step, width, &own, &mut rest);
                let children = &self.nodes[step.first * width..][..step.children * width];
                new_families.push(step.first);
                own = prehash.ancestor(new_families.len()).copied().unwrap_or_else(|| {
                    context.node(step.parent_level, step.parent_position, children).digest()
                });
            };
            let node = |number: usize| &self.nodes[number * width..][..width];
            let mut agrees = node(joint.first + joint.own) == &own[..width];
            // The rest of the path is not needed here, but a packet must also verify on its own.
            let mut step = Some(joint);
            while let Some(family) = step {
                for sibling in family.siblings() {
                    let carried;
                    (carried, rest) = rest.split_at(width);
                    agrees &= node(sibling) == carried;
                }
                step = steps.next();
            }
            if agrees {
                new_families.iter().for_each(|&first| self.proven[first] = true);
            }
            agrees
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.nodes.capacity() + self.proven.capacity()
    }
}
