//! Defines a packet's leaf and its block's signed message, which together cover every bit.

use arrayvec::ArrayVec;

use super::wire::{BlockFields, Header, LeafFields, Version};
use crate::hash::{self, Digest, Message, Prefix, Trailer};
use crate::tree::{self, Context, Trail};
use crate::{KeyId, Stream};

pub type SignedMessage = ArrayVec<u8, 112>;

/// Ties a block's hashes to its key, tree parameters, time and salt.
#[derive(Clone, Copy)]
pub struct Binding {
    suite: Digest,
    pub context: Context,
}

impl Binding {
    pub fn new(key: &KeyId, block: &BlockFields) -> Self {
        let degree = block.degree.children().unwrap_or(0).to_be_bytes();
        let width = [block.node_width.bytes() as u8];
        let suite = hash::labelled("sigcast/1/suite", &[key.as_bytes(), &degree, &width]);
        let id = block.name.id.as_micros().to_be_bytes();
        let context = hash::labelled("sigcast/1/context", &[&suite, &id, &block.name.salt]);
        Self { suite, context: Context::new(context) }
    }

    /// The leaf of one packet, if it was signed for `stream`.
    pub fn leaf(&self, stream: &Stream, header: &Header, datagram: &[u8]) -> Digest {
        let prefix = self.context.leaf_prefix(stream.subject());
        leaf(prefix, &header.leaf, header.payload(datagram)).digest()
    }

    /// Follows a packet's own path from its leaf to the root.
    pub fn climb(&self, header: &Header, datagram: &[u8], leaf: &Digest) -> Trail {
        let (shape, index) = (header.block.shape(), header.leaf.index);
        tree::climb(shape, &self.context, index, leaf, header.path(datagram))
    }

    pub fn signed_message(&self, block: &BlockFields, root: &Digest) -> SignedMessage {
        let label = match block.version {
            Version::One => b"sigcast/1/block\0",
            Version::Two => b"sigcast/2/block\0",
        };
        let fields: [&[u8]; 7] = [
            label,
            &self.suite,
            &[block.ends_flow.into()],
            &block.name.id.as_micros().to_be_bytes(),
            &block.count.to_be_bytes(),
            &block.name.salt,
            root,
        ];
        fields.into_iter().flatten().copied().collect()
    }
}

/// A packet's leaf. Its fields follow the payload, so that the payload is hashed where it lies;
/// the last byte says whether the fields of a piece are among them.
#[inline]
pub fn leaf<'a>(prefix: Prefix, fields: &LeafFields, payload: &'a [u8]) -> Message<'a> {
    let numbered = |trailer: Trailer| {
        trailer.with(fields.sequence.to_be_bytes()).with((fields.index as u16).to_be_bytes())
    };
    let trailer = match fields.piece {
        None => numbered(Trailer::default()).with([0]),
        Some(piece) => numbered(Trailer::default().with(piece.to_bytes())).with([1]),
    };
    Message { prefix, body: payload, trailer }
}
