//! A block's life: filled by the signer, signed on any thread, then read as packets.

use std::fmt;

use super::Stream;
use super::binding::{self, Binding};
use super::wire::{BlockFields, LeafFields, PIECE_MARKS_LEN, Piece, Salt};
use crate::hash::Prefix;
use crate::key::SecretKey;
use crate::tree::Tree;
use crate::{Error, random};

/// A closed block that is not signed yet. Blocks are independent, so threads can share the work.
#[must_use]
pub struct Block {
    key: SecretKey,
    pub(super) fields: BlockFields,
    buffers: Buffers,
}

/// The packets of a block. Give it back to [`Signer::recycle`](super::Signer::recycle).
#[must_use]
pub struct SignedBlock(pub(super) Buffers);

/// One datagram, ready to send.
#[derive(Clone, Copy, Debug)]
pub struct SignedPacket<'a> {
    bytes: &'a [u8],
    piece: Option<Piece>,
}

/// A block's memory, which passes from block to block.
#[derive(Default)]
pub(super) struct Buffers {
    /// Each payload lies behind room for its proof, so it is copied once and never moved.
    arena: Vec<u8>,
    entries: Vec<Entry>,
    tree: Tree,
    signature: Vec<u8>,
}

struct Entry {
    stream: Stream,
    fields: LeafFields,
    /// Known once the block is signed.
    start: usize,
    payload_start: usize,
    end: usize,
}

impl Block {
    /// Draws the salt, hashes the tree, signs its root and writes each packet's proof.
    ///
    /// The salt is drawn only now, so whoever chose the payloads could not have known it.
    pub fn sign(self) -> Result<SignedBlock, Error> {
        self.sign_with_salt(random::array()?)
    }

    pub(super) fn new(key: SecretKey, fields: BlockFields, mut buffers: Buffers) -> Self {
        buffers.entries.clear();
        Self { key, fields: BlockFields { count: 0, ..fields }, buffers }
    }

    pub(super) fn len(&self) -> usize {
        self.buffers.entries.len()
    }

    pub(super) fn bytes_used(&self) -> usize {
        self.buffers.entries.last().map_or(0, |entry| entry.end)
    }

    /// `headroom` must cover the longest proof that this packet can get, with its piece marks.
    #[inline]
    pub(super) fn add(
        &mut self,
        stream: &Stream,
        sequence: u32,
        piece: Option<Piece>,
        payload: &[u8],
        headroom: usize,
    ) {
        let payload_start = self.bytes_used() + headroom;
        let end = payload_start + payload.len();
        let Buffers { arena, entries, .. } = &mut self.buffers;
        if arena.len() < end {
            arena.resize(end, 0);
        }
        arena[payload_start..end].copy_from_slice(payload);
        let index = self.fields.count;
        let fields = LeafFields { index, sequence, piece, stream_hint: stream.hint() };
        entries.push(Entry { stream: *stream, fields, start: payload_start, payload_start, end });
        self.fields.count += 1;
    }

    pub(super) fn sign_with_salt(self, salt: Salt) -> Result<SignedBlock, Error> {
        let Self { key, fields, mut buffers } = self;
        let Buffers { arena, entries, tree, signature } = &mut buffers;
        let block = BlockFields { salt, ..fields };
        let (binding, shape) = (Binding::new(&key.public_key().id(), &block), block.shape());

        let mut latest: Option<(&Stream, Prefix)> = None;
        let leaves = entries.iter().map(|entry| {
            let prefix = match latest {
                Some((stream, prefix)) if *stream == entry.stream => prefix,
                _ => binding.context.leaf_prefix(entry.stream.subject()),
            };
            latest = Some((&entry.stream, prefix));
            binding::leaf(prefix, &entry.fields, &arena[entry.payload_start..entry.end])
        });
        let root = tree.build(shape, &binding.context, leaves);
        key.sign(&binding.signed_message(&block, &root), signature)?;

        for entry in entries {
            let marks = if entry.fields.piece.is_some() { PIECE_MARKS_LEN } else { 0 };
            let path_at = entry.payload_start - shape.path_len(entry.fields.index);
            let signature_at = path_at - signature.len();
            entry.start = signature_at - block.header_len() - marks;
            block.write_header(&entry.fields, &mut arena[entry.start..signature_at]);
            arena[signature_at..path_at].copy_from_slice(signature);
            tree.write_path(shape, entry.fields.index, &mut arena[path_at..entry.payload_start]);
        }
        Ok(SignedBlock(buffers))
    }
}

impl SignedBlock {
    /// The block's packets, in the order their payloads were pushed.
    pub fn packets(&self) -> impl ExactSizeIterator<Item = SignedPacket<'_>> {
        self.0.entries.iter().map(|entry| SignedPacket {
            bytes: &self.0.arena[entry.start..entry.end],
            piece: entry.fields.piece,
        })
    }
}

impl<'a> SignedPacket<'a> {
    /// The datagram.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Whether this is the only or the last packet of its payload.
    pub fn completes_payload(&self) -> bool {
        self.piece.is_none_or(|piece| piece.index + 1 == piece.count)
    }
}

impl Buffers {
    pub(super) fn heap_bytes(&self) -> usize {
        self.arena.capacity() + self.entries.capacity() * size_of::<Entry>()
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({} packets)", self.len())
    }
}

impl fmt::Debug for SignedBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SignedBlock({} packets)", self.0.entries.len())
    }
}
