//! The blocks whose signatures have been checked, so that their other messages cost only hashes.

use hashlink::LruCache;

use super::wire::{Binding, Proof};
use crate::hash::Digest;
use crate::tree::{self, Prehash, ProvenTree, Trail};

const MAX_BYTES: usize = 8 << 20;
/// A larger block keeps only its root. Its tree would push too many others out.
const LARGEST_TREE: u16 = 1024;

/// Blocks by their fields and signature. Only a block whose signature holds gets in.
pub(super) struct Blocks {
    known: LruCache<Box<[u8]>, Block>,
    bytes: usize,
}

pub(super) struct Block {
    pub(super) binding: Binding,
    pub(super) root: Digest,
    proven: Option<ProvenTree>,
}

impl Blocks {
    pub(super) fn new() -> Self {
        Self { known: LruCache::new_unbounded(), bytes: 0 }
    }

    pub(super) fn get(&mut self, proof: &Proof<'_>) -> Option<&mut Block> {
        self.known.get_mut(proof.block)
    }

    /// `trail` leads along the proof's path to a root whose signature has been checked.
    pub(super) fn insert(&mut self, proof: &Proof<'_>, binding: Binding, trail: &Trail) {
        let proven = (proof.fields.last < LARGEST_TREE).then(|| {
            let mut proven = ProvenTree::default();
            proven.reset(proof.fields.shape(), proof.index.into(), trail, proof.path);
            proven
        });
        let block = Block { binding, root: *trail.root(), proven };
        self.bytes += block.bytes(proof.block);
        if let Some(old) = self.known.insert(proof.block.into(), block) {
            self.bytes -= old.bytes(proof.block);
        }
        while self.bytes > MAX_BYTES
            && let Some((name, old)) = self.known.remove_lru()
        {
            self.bytes -= old.bytes(&name);
        }
    }
}

impl Block {
    /// Whether the proof's whole path leads from `leaf` to the root.
    pub(super) fn proves(&mut self, proof: &Proof<'_>, leaf: &Digest) -> bool {
        let (shape, context, index) = (proof.fields.shape(), &self.binding.context, proof.index);
        match &mut self.proven {
            Some(tree) => tree.prove(shape, context, index.into(), &Prehash::new(leaf), proof.path),
            None => {
                *tree::climb(shape, context, index.into(), leaf, proof.path).root() == self.root
            }
        }
    }

    fn bytes(&self, name: &[u8]) -> usize {
        2 * size_of::<Self>() + name.len() + self.proven.as_ref().map_or(0, ProvenTree::heap_bytes)
    }
}
