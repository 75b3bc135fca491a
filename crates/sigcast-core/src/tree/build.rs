//! Builds a whole tree level by level, as a signer does.

use alloc::vec::Vec;

use super::{Context, Shape, with_constant_width};
use crate::hash::{self, Digest, Message};

/// A whole tree. Its buffers are reused from one tree to the next.
#[derive(Default)]
pub struct Tree {
    nodes: Vec<u8>,
    /// Where the highest level so far starts in `nodes`.
    top: usize,
    root: Digest,
    /// One level's digests, of all trees that are built with this one.
    digests: Vec<Digest>,
}

impl Tree {
    /// Hashes exactly as many leaves as `shape` has, and returns the untruncated root.
    pub fn build<'a>(
        &mut self,
        shape: Shape,
        context: &Context,
        leaves: impl Iterator<Item = Message<'a>>,
    ) -> Digest {
        Self::build_all(&mut [(self, shape, context)], leaves);
        self.root
    }

    /// Builds trees side by side, so that small ones fill the lanes too. `leaves` are those of the
    /// first tree, then those of the second, and so on.
    pub fn build_all<'a>(
        trees: &mut [(&mut Self, Shape, &Context)],
        leaves: impl Iterator<Item = Message<'a>>,
    ) {
        let Some((first, ..)) = trees.first_mut() else { return };
        let mut digests = core::mem::take(&mut first.digests);
        digests.clear();
        hash::digest_all(leaves, |digest| digests.push(*digest));
        let mut rest = &digests[..];
        for (tree, shape, _) in trees.iter_mut() {
            tree.nodes.clear();
            tree.nodes.reserve_exact((shape.nodes() + 1) * shape.width());
            tree.add_level(&mut rest, shape.count(), shape.width());
        }
        for level in 1.. {
            digests.clear();
            let parents = trees.iter().flat_map(|(tree, shape, context)| {
                let families = tree.nodes[tree.top..].chunks(shape.degree() * shape.width());
                let families =
                    (0..).zip(families.filter(|children| children.len() > shape.width()));
                families.map(move |(position, children)| context.node(level, position, children))
            });
            hash::digest_all(parents, |digest| digests.push(*digest));
            if digests.is_empty() {
                break;
            }
            let mut rest = &digests[..];
            for (tree, shape, _) in trees.iter_mut() {
                tree.add_parents(&mut rest, *shape);
            }
        }
        trees[0].0.digests = digests;
    }

    /// Adds the level above the top, unless that is the root. A lone last child is promoted as it is.
    fn add_parents(&mut self, digests: &mut &[Digest], shape: Shape) {
        let (end, width, degree) = (self.nodes.len(), shape.width(), shape.degree());
        let children = (end - self.top) / width;
        if children > 1 {
            self.add_level(digests, (children + degree - 2) / degree, width);
            if children % degree == 1 {
                self.nodes.extend_from_within(end - width..end);
            }
        }
    }

    /// Takes `count` nodes off the front of `digests`.
    fn add_level(&mut self, digests: &mut &[Digest], count: usize, width: usize) {
        let level;
        (level, *digests) = digests.split_at(count);
        (self.top, self.root) = (self.nodes.len(), level[0]);
        with_constant_width!(width, |width| {
            level.iter().for_each(|digest| self.nodes.extend_from_slice(&digest[..width]));
        });
    }

    /// The untruncated root of the tree last built.
    pub fn root(&self) -> &Digest {
        &self.root
    }

    /// Fills `path`, which is `shape.path_len(index)` long, from the tree last built.
    #[inline]
    pub fn write_path(&self, shape: Shape, index: u32, path: &mut [u8]) {
        with_constant_width!(shape.width(), |width| {
            let mut at = 0;
            for step in shape.steps(index) {
                for node in step.siblings() {
                    path[at..][..width].copy_from_slice(&self.nodes[node * width..][..width]);
                    at += width;
                }
            }
        });
    }
}
