//! Builds a whole tree level by level, as a signer does.

use alloc::vec::Vec;

use super::{Context, Shape, with_constant_width};
use crate::hash::{self, Digest, Message};

/// A whole tree. Its buffer is reused from one tree to the next.
#[derive(Default)]
pub struct Tree {
    nodes: Vec<u8>,
}

impl Tree {
    /// Hashes exactly as many leaves as `shape` has, and returns the untruncated root.
    pub fn build<'a>(
        &mut self,
        shape: Shape,
        context: &Context,
        leaves: impl Iterator<Item = Message<'a>>,
    ) -> Digest {
        let (width, degree) = (shape.width(), shape.degree());
        // Each digest is written whole and then partly overwritten by the next, hence the slack.
        self.nodes.resize((shape.nodes() + 1) * width + size_of::<Digest>(), 0);
        let mut latest = [0; 32];
        let mut hash_into = |level: &mut [u8], at: &mut usize, digest: &Digest| {
            level[*at..][..digest.len()].copy_from_slice(digest);
            *at += width;
            latest = *digest;
        };

        let mut end = 0;
        hash::digest_all(leaves, |digest| hash_into(&mut self.nodes, &mut end, digest));
        debug_assert_eq!(end, shape.count() * width);

        let (mut start, mut level) = (0, 0);
        while end - start > width {
            level += 1;
            let (below, above) = self.nodes.split_at_mut(end);
            let families = below[start..].chunks(degree * width);
            let parents = (0..)
                .zip(families.clone().filter(|children| children.len() > width))
                .map(|(position, children)| context.node(level, position, children));
            let mut len = 0;
            hash::digest_all(parents, |digest| hash_into(above, &mut len, digest));
            if let Some(lone) = families.last().filter(|children| children.len() == width) {
                above[len..][..width].copy_from_slice(lone);
                len += width;
            }
            (start, end) = (end, end + len);
        }
        latest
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
