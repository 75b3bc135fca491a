//! Authentication trees of any degree (Wong and Lam, section 2), independent of what they carry.
//!
//! A user of the tree derives a [`Context`] under its own label, hashes its leaves from that, and
//! signs the root. The signer builds a whole [`Tree`]; a verifier climbs one path with [`climb`],
//! and may keep what it has proved in a [`ProvenTree`].

#[cfg(feature = "alloc")]
mod build;
#[cfg(feature = "alloc")]
mod prehash;
mod proof;
#[cfg(feature = "alloc")]
mod proven;
mod shape;

pub use proof::{Trail, climb, climb_from};
use sha2::{Digest as _, Sha256};
pub use shape::Shape;
use shape::Step;
#[cfg(feature = "alloc")]
pub use {
    build::Tree,
    prehash::{Branch, Prehash, hash_ancestors},
    proven::ProvenTree,
};

use crate::hash::{CHUNK, Chunk, Digest, Message, Prefix, Trailer};

/// What a leaf belongs to, such as a stream. The subject fills the rest of the leaf's first chunk.
pub type Subject = [u8; 31];

const LEAF: u8 = 0;
const NODE: u8 = 1;

/// Ties every hash to one tree, so that nothing computed for another tree fits this one.
#[derive(Clone, Copy, Default)]
pub struct Context {
    digest: Digest,
    nodes: Prefix,
}

impl Context {
    pub fn new(digest: Digest) -> Self {
        Self { digest, nodes: Prefix::new(&first_chunk(NODE, &digest, &[0; 31])) }
    }

    /// Sets each context to what [`Self::new`] gives for its digest, hashing in many lanes.
    pub(crate) fn set_all(contexts: &mut [&mut Self], digests: &[Digest]) {
        let mut unset = contexts.iter_mut().zip(digests);
        Prefix::all(digests.iter().map(|digest| first_chunk(NODE, digest, &[0; 31])), |nodes| {
            unset
                .next()
                .into_iter()
                .for_each(|(context, &digest)| **context = Self { digest, nodes })
        });
    }

    pub fn leaf_prefix(&self, subject: &Subject) -> Prefix {
        Prefix::new(&self.leaf_chunk(subject))
    }

    /// The chunk that [`Self::leaf_prefix`] hashes, for callers that hash many at once.
    #[inline]
    pub fn leaf_chunk(&self, subject: &Subject) -> Chunk {
        first_chunk(LEAF, &self.digest, subject)
    }

    #[inline]
    fn node<'a>(&self, level: u8, position: u32, children: &'a [u8]) -> Message<'a> {
        let trailer = Trailer::default().with([level]).with((position as u16).to_be_bytes());
        Message { prefix: self.nodes, body: children, trailer }
    }

    /// The digest of [`Self::node`], for children that are too many to copy side by side.
    fn wide_node(&self, step: Step, children: [&[u8]; 3]) -> Digest {
        let mut hash = Sha256::new_with_prefix(first_chunk(NODE, &self.digest, &[0; 31]));
        children.iter().for_each(|part| hash.update(part));
        hash.update([step.parent_level]);
        hash.chain_update((step.parent_position as u16).to_be_bytes()).finalize().into()
    }
}

#[inline]
fn first_chunk(kind: u8, context: &Digest, subject: &Subject) -> Chunk {
    let mut chunk = [0; CHUNK];
    chunk[0] = kind;
    chunk[1..33].copy_from_slice(context);
    chunk[33..].copy_from_slice(subject);
    chunk
}

/// Evaluates `$body` with `$width` as a constant for each usual width. Nodes are then copied and
/// compared inline, where a width known only at run time costs a library call for each.
#[cfg(feature = "alloc")]
macro_rules! with_constant_width {
    ($value:expr, |$width:ident| $body:expr) => {
        match $value {
            32 => {
                let $width = 32;
                $body
            }
            20 => {
                let $width = 20;
                $body
            }
            16 => {
                let $width = 16;
                $body
            }
            $width => $body,
        }
    };
}
#[cfg(feature = "alloc")]
use with_constant_width;

#[cfg(test)]
mod tests;
