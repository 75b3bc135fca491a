//! Recent blocks whose signature has been verified, with the nodes proved so far.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use sigcast_core::Rejection;
use sigcast_core::packet::binding::Binding;
use sigcast_core::packet::wire::{BlockFields, BlockName, Header};
use sigcast_core::tree::ProvenTree;

use super::roots::{Root, SignedRoot};
use crate::flow::verify::replay::Novelty;
use crate::flow::verify::state::VerifierState;

/// Past either bound the oldest block goes, and a late packet of it costs one more check. The
/// bytes cover about 30,000 packets in full blocks.
const MAX_BLOCKS: usize = 1024;
const MAX_BYTES: usize = 2 << 20;
/// So many blocks are kept however large they are, so that the largest blocks can overlap too.
const MIN_BLOCKS: usize = 3;

pub(super) struct VerifiedBlock {
    fields: BlockFields,
    signature: Vec<u8>,
    /// A position among the verifier's keys.
    pub(super) key: usize,
    pub(super) binding: Binding,
    pub(super) tree: ProvenTree,
    /// The number of an earlier block with the same name, which only a signer can bring about.
    namesake: Option<u64>,
}

#[derive(Default)]
pub(super) struct BlockCache {
    blocks: VecDeque<VerifiedBlock>,
    /// Blocks are numbered as they come, and this is the number of the oldest.
    first: u64,
    /// The number of the newest block with each name.
    numbers: HashMap<BlockName, u64>,
    bytes: usize,
}

impl BlockCache {
    /// The block with exactly these signed fields and this signature.
    #[inline]
    pub(super) fn find(
        &mut self,
        fields: &BlockFields,
        signature: &[u8],
    ) -> Option<&mut VerifiedBlock> {
        let matches =
            |block: &VerifiedBlock| block.fields == *fields && block.signature == signature;
        if self.blocks.back().is_some_and(matches) {
            return self.blocks.back_mut();
        }
        let position = |number: u64| Some(number.checked_sub(self.first)? as usize);
        let mut at = position(*self.numbers.get(&fields.name)?)?;
        while !matches(&self.blocks[at]) {
            at = position(self.blocks[at].namesake?)?;
        }
        self.blocks.get_mut(at)
    }

    /// `root` is that of the packet with this header.
    pub(super) fn insert(&mut self, root: SignedRoot<'_>, header: &Header, datagram: &[u8]) {
        let (Root { guess, binding, trail, .. }, fields) = (root.get(), &header.block);
        let (mut signature, mut tree) = (Vec::new(), ProvenTree::default());
        while self.blocks.len() >= MIN_BLOCKS
            && (self.blocks.len() >= MAX_BLOCKS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.blocks.pop_front()
        {
            if let Entry::Occupied(newest) = self.numbers.entry(oldest.fields.name)
                && *newest.get() == self.first
            {
                newest.remove();
            }
            if self.first == 0 {
                // At most half full, the map clears out its removed entries without growing.
                self.numbers.reserve(self.blocks.len() + 2);
            }
            self.first += 1;
            self.bytes -= oldest.heap_bytes();
            (signature, tree) = (oldest.signature, oldest.tree);
        }
        header.signature(datagram).clone_into(&mut signature);
        tree.reset(fields.shape(), header.leaf.index, trail, header.path(datagram));
        let namesake = self.numbers.insert(fields.name, self.first + self.blocks.len() as u64);
        let (fields, key, binding) = (*fields, guess.key, *binding);
        let block = VerifiedBlock { fields, signature, key, binding, tree, namesake };
        self.bytes += block.heap_bytes();
        self.blocks.push_back(block);
    }
}

impl VerifiedBlock {
    fn heap_bytes(&self) -> usize {
        self.signature.capacity() + self.tree.heap_bytes()
    }
}

/// Refuses a packet of an uncached block for free, if no signature check could make it new.
pub(super) fn is_worth_checking(
    state: &VerifierState,
    cache: &BlockCache,
    Header { block, leaf, .. }: &Header,
) -> Result<(), Rejection> {
    // In a file every packet is checked, so that an altered one is named as such.
    if !state.budget.is_limited() {
        return Ok(());
    }
    let is_for_all = |novelty| {
        let mut hinted = state.keys.hinted(block.key_hint, block.name.id);
        hinted.all(|key| state.keys[key].replay.check(&block.name, leaf.index) == novelty)
    };
    if is_for_all(Novelty::TooOld) {
        Err(Rejection::Stale)
    } else if is_for_all(Novelty::Seen) && cache.numbers.contains_key(&block.name) {
        // The block is cached with other fields or another signature.
        Err(Rejection::BadSignature)
    } else {
        Ok(())
    }
}
