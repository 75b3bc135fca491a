//! Hashes the lowest ancestors of many leaves side by side, ahead of proving them one by one.

use arrayvec::ArrayVec;

use super::proof::gather;
use super::shape::Step;
use super::{Context, Shape, with_constant_width};
use crate::hash::{self, Digest};

/// The three lowest levels of a binary tree hold seven eighths of its inner nodes.
const ANCESTORS: usize = 3;
const AT_ONCE: usize = 64;

/// A leaf and perhaps its nearest ancestors, exactly as its own path gives them. Nothing is proved.
#[derive(Clone, Copy, Default)]
pub struct Prehash {
    nodes: [Digest; 1 + ANCESTORS],
    ancestors: usize,
}

/// Where a leaf claims to be.
pub struct Branch<'a> {
    pub shape: Shape,
    pub context: &'a Context,
    pub index: u32,
    pub path: &'a [u8],
}

impl Prehash {
    #[inline]
    pub fn new(leaf: &Digest) -> Self {
        let mut prehash = Self::default();
        prehash.nodes[0] = *leaf;
        prehash
    }

    pub fn leaf(&self) -> &Digest {
        &self.nodes[0]
    }

    /// The leaf, and then the ancestors that have been hashed.
    #[inline]
    pub fn hashed(&self) -> &[Digest] {
        &self.nodes[..=self.ancestors]
    }

    /// The ancestor `steps` above the leaf, if it has been hashed.
    #[inline]
    pub(super) fn ancestor(&self, steps: usize) -> Option<&Digest> {
        self.hashed().get(steps)
    }
}

/// Hashes the ancestors that proving each leaf will probably need: those below the family that it
/// shares with the leaf before it. `branch` returns a leaf's place and that earlier leaf's index,
/// or `None` to skip the leaf. After the index `u32::MAX`, no family is shared.
pub fn hash_ancestors<'a>(
    prehashes: &mut [Prehash],
    branch: impl Fn(usize) -> Option<(Branch<'a>, u32)>,
) {
    for (number, prehashes) in prehashes.chunks_mut(AT_ONCE).enumerate() {
        let mut leaves = ArrayVec::<_, AT_ONCE>::new();
        for at in 0..prehashes.len() {
            if let Some((branch, earlier)) = branch(number * AT_ONCE + at)
                && branch.shape.degree() == 2
                && (branch.index ^ earlier) > 1
            {
                let own_levels = (branch.index ^ earlier).ilog2() as u8;
                leaves.push((at, branch.shape.steps(branch.index), own_levels, branch));
            }
        }
        for height in 0..ANCESTORS {
            let mut families = ArrayVec::<([u8; 64], Step), AT_ONCE>::new();
            leaves.retain(|(at, steps, own_levels, branch)| {
                let Some(step) = steps.next().filter(|step| step.parent_level <= *own_levels)
                else {
                    return false;
                };
                let (mut family, own) = ([0; 64], &prehashes[*at].nodes[height]);
                with_constant_width!(branch.shape.width(), |width| {
                    gather(&mut family, Step { first: 0, ..step }, width, own, &mut branch.path);
                });
                families.push((family, step));
                true
            });
            let parents = leaves.iter().zip(&families).map(|((.., branch), (family, step))| {
                let children = &family[..2 * branch.shape.width()];
                branch.context.node(step.parent_level, step.parent_position, children)
            });
            let mut owners = leaves.iter().map(|(at, ..)| *at);
            hash::digest_all(parents, |parent| {
                if let Some(at) = owners.next() {
                    prehashes[at].nodes[height + 1] = *parent;
                    prehashes[at].ancestors = height + 1;
                }
            });
        }
    }
}
