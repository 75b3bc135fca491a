//! The verifier's side: one path alone, and the nodes already proved under a signed root.

use arrayvec::ArrayVec;

use super::shape::{MAX_STEPS, Step};
use super::{Context, Lineage, Shape, with_constant_width};
use crate::hash::Digest;

/// A leaf and its ancestors as one path gives them. It proves nothing until the root is verified.
pub(crate) struct Trail<'a> {
    shape: Shape,
    index: u32,
    path: &'a [u8],
    below_root: ArrayVec<Digest, MAX_STEPS>,
    root: Digest,
}

/// Hashes from a leaf up to the root. `path` is `shape.path_len(index)` long.
pub(crate) fn climb<'a>(
    shape: Shape,
    context: &Context,
    index: u32,
    leaf: &Digest,
    path: &'a [u8],
) -> Trail<'a> {
    let width = shape.width();
    let mut trail = Trail { shape, index, path, below_root: ArrayVec::new(), root: *leaf };
    let (mut usual, mut wide) = ([0; 1024], Vec::new());
    let mut rest = path;
    for step in shape.steps(index) {
        let family = usual.get_mut(..step.children * width).unwrap_or_else(|| {
            wide.resize(step.children * width, 0);
            &mut wide
        });
        gather(family, Step { first: 0, ..step }, width, &trail.root, &mut rest);
        trail.below_root.push(trail.root);
        trail.root = context.node(step.parent_level, step.parent_position, family).digest();
    }
    trail
}

impl Trail<'_> {
    pub(crate) fn root(&self) -> &Digest {
        &self.root
    }
}

/// The part of a tree that is known to hang from a verified root.
///
/// Nodes are proved by whole families, and a proved family's ancestors are always proved too. The
/// slots of other families are scratch space, and are never compared against.
#[derive(Default)]
pub(crate) struct ProvenTree {
    root: Digest,
    nodes: Vec<u8>,
    /// By the number of the family's first node.
    proven: Vec<bool>,
}

impl ProvenTree {
    /// Starts afresh from a trail whose root the caller has verified.
    pub(crate) fn reset(&mut self, trail: &Trail<'_>) {
        let (shape, width) = (trail.shape, trail.shape.width());
        // Memory that fits is reused. Keeping more would let each cached tree grow to the largest.
        let len = shape.nodes() * width;
        if !(len..=2 * len).contains(&self.nodes.capacity()) {
            *self = Self::default();
        }
        self.root = trail.root;
        self.nodes.resize(len, 0);
        self.proven.clear();
        self.proven.resize(shape.nodes(), false);
        let mut rest = trail.path;
        for (step, own) in shape.steps(trail.index).zip(&trail.below_root) {
            gather(&mut self.nodes, step, width, own, &mut rest);
            self.proven[step.first] = true;
        }
    }

    /// Whether [`climb`] would reach this tree's root, hashing only nodes not yet proved. `shape`
    /// and `context` are those of the trail given to [`Self::reset`].
    pub(crate) fn prove(
        &mut self,
        shape: Shape,
        context: &Context,
        index: u32,
        lineage: &Lineage,
        path: &[u8],
    ) -> bool {
        if shape.count() == 1 {
            return *lineage.leaf() == self.root;
        }
        with_constant_width!(shape.width(), |width| {
            let mut steps = shape.steps(index);
            let mut new_families = ArrayVec::<usize, MAX_STEPS>::new();
            let (mut own, mut rest) = (*lineage.leaf(), path);
            let joint = loop {
                let Some(step) = steps.next() else { return false };
                if self.proven[step.first] {
                    break step;
                }
                gather(&mut self.nodes, step, width, &own, &mut rest);
                let children = &self.nodes[step.first * width..][..step.children * width];
                new_families.push(step.first);
                own = lineage.ancestor(new_families.len()).copied().unwrap_or_else(|| {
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

    pub(crate) fn heap_bytes(&self) -> usize {
        self.nodes.capacity() + self.proven.capacity()
    }
}

/// Lays a family out in `nodes`: its own node, and siblings taken off the front of `path`.
#[inline(always)]
pub(super) fn gather(nodes: &mut [u8], step: Step, width: usize, own: &Digest, path: &mut &[u8]) {
    nodes[(step.first + step.own) * width..][..width].copy_from_slice(&own[..width]);
    for sibling in step.siblings() {
        let carried;
        (carried, *path) = path.split_at(width);
        nodes[sibling * width..][..width].copy_from_slice(carried);
    }
}
