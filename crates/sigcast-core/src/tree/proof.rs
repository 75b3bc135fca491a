//! Hashes from a leaf up one path to the root, as a verifier does.

use arrayvec::ArrayVec;

use super::shape::{MAX_STEPS, Step};
use super::{Context, Shape};
use crate::hash::Digest;

/// A leaf and its ancestors as one path gives them. They prove nothing until the root is verified.
#[derive(Default)]
pub struct Trail {
    pub(super) below_root: ArrayVec<Digest, MAX_STEPS>,
    pub(super) root: Digest,
}

/// Hashes from a leaf up to the root. `path` is `shape.path_len(index)` long.
pub fn climb(shape: Shape, context: &Context, index: u32, leaf: &Digest, path: &[u8]) -> Trail {
    climb_from(shape, context, index, core::slice::from_ref(leaf), path)
}

/// Like [`climb`]. `hashed` is the leaf, and then any of its nearest ancestors as this path gives them.
pub fn climb_from(
    shape: Shape,
    context: &Context,
    index: u32,
    hashed: &[Digest],
    mut path: &[u8],
) -> Trail {
    let width = shape.width();
    let mut trail = Trail { below_root: ArrayVec::new(), root: hashed[0] };
    for step in shape.steps(index) {
        let own = trail.root;
        trail.below_root.push(own);
        trail.root = if let Some(parent) = hashed.get(trail.below_root.len()) {
            path = &path[(step.children - 1) * width..];
            *parent
        } else if let Some(family) = [0; 512].get_mut(..step.children * width) {
            gather(family, Step { first: 0, ..step }, width, &own, &mut path);
            context.node(step.parent_level, step.parent_position, family).digest()
        } else {
            let siblings;
            (siblings, path) = path.split_at((step.children - 1) * width);
            let (left, right) = siblings.split_at(step.own * width);
            context.wide_node(step, [left, &own[..width], right])
        };
    }
    trail
}

impl Trail {
    pub fn root(&self) -> &Digest {
        &self.root
    }
}

/// Lays out a family (a node's children) in `nodes`: `own`, and siblings off the front of `path`.
#[inline(always)]
pub(super) fn gather(nodes: &mut [u8], step: Step, width: usize, own: &Digest, path: &mut &[u8]) {
    nodes[(step.first + step.own) * width..][..width].copy_from_slice(&own[..width]);
    for sibling in step.siblings() {
        let carried;
        (carried, *path) = path.split_at(width);
        nodes[sibling * width..][..width].copy_from_slice(carried);
    }
}
