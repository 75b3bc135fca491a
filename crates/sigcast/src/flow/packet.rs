//! One packet alone: what it claims, and whether that is true.

use super::binding::{self, Binding, SignedMessage};
use super::wire::{Header, Piece};
use super::{Checked, Content, Degree, Mark, NodeWidth, Provisional, Rejection, RunId, Stream};
use crate::key::PublicKey;
use crate::{Timestamp, tree};

/// A well-formed packet. Its fields are only claims until [`Packet::verify`] passes.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub(super) header: Header,
    datagram: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads a packet's header. This needs no key.
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Rejection> {
        Ok(Self { header: Header::parse(datagram)?, datagram })
    }

    /// Checks that `key` signed this packet for `stream`, as a third party would: with no state,
    /// and so with no protection against replay and no check of its age. A packet whose
    /// forward-secure key is announced apart is [`Rejection::Unverifiable`] here; evidence proves it.
    pub fn verify(&self, key: &PublicKey, stream: &Stream) -> Result<Content<'a>, Rejection> {
        let (message, signature, content) = self.claim(key, stream)?;
        if key.awaits_announcement(self.signed_at(), signature.len()) {
            return Err(Rejection::Unverifiable);
        }
        key.verify_at(self.signed_at(), &message, signature)
            .then_some(content)
            .ok_or(Rejection::BadSignature)
    }

    /// Like [`verify`](Self::verify), but checks only the signature's first `level` levels, and one
    /// at least. Only eFFS has more than one.
    pub fn verify_to(
        &self,
        key: &PublicKey,
        stream: &Stream,
        level: usize,
    ) -> Result<Checked<'a>, Rejection> {
        if level >= key.levels() || key.levels() == 1 {
            return self.verify(key, stream).map(Checked::Full);
        }
        let (message, signature, content) = self.claim(key, stream)?;
        Provisional { key: key.clone(), message, signature, content, level: 0 }.raise(level.max(1))
    }

    /// Its block, as a seal would list it.
    pub(super) fn block(
        &self,
        key: &PublicKey,
        stream: &Stream,
    ) -> Result<(Timestamp, [u8; 32]), Rejection> {
        Ok((self.signed_at(), super::notices::block_digest(&self.claim(key, stream)?.0)))
    }

    /// The message that must have been signed, the signature, and what they would prove.
    fn claim(
        &self,
        key: &PublicKey,
        stream: &Stream,
    ) -> Result<(SignedMessage, &'a [u8], Content<'a>), Rejection> {
        let Self { header, datagram } = *self;
        let Header { block, leaf: fields, .. } = &header;
        if block.key_hint != key.id().as_bytes()[0] {
            return Err(Rejection::UnknownKey);
        }
        if fields.stream_hint != stream.hint() {
            return Err(Rejection::WrongStream);
        }
        let binding = Binding::new(&key.id(), block);
        let (context, payload) = (&binding.context, header.payload(datagram));
        let leaf = binding::leaf(context.leaf_prefix(stream.subject()), fields, payload).digest();
        let trail = tree::climb(block.shape(), context, fields.index, &leaf, header.path(datagram));
        let content = match (fields.mark(), fields.piece) {
            (Some(mark), _) => Content::Mark(mark),
            (None, Some(piece)) => Content::Piece(piece, payload),
            (None, None) => Content::Payload(payload),
        };
        Ok((binding.signed_message(block, trail.root()), header.signature(datagram), content))
    }

    /// When the block was closed, by the signer's clock. With the salt this names the block.
    pub fn signed_at(&self) -> Timestamp {
        self.header.block.name.id
    }

    /// The block's salt: random bytes, and then its run.
    pub fn salt(&self) -> &[u8] {
        &self.header.block.name.salt
    }

    /// The first byte of the signing key's id.
    pub fn key_hint(&self) -> u8 {
        self.header.block.key_hint
    }

    /// The [`Stream::hint`] of the packet's stream.
    pub fn stream_hint(&self) -> u8 {
        self.header.leaf.stream_hint
    }

    /// The payload's number in its stream. The pieces of a payload share it.
    pub fn sequence(&self) -> u32 {
        self.header.leaf.sequence
    }

    /// The packet's position in its block, from zero.
    pub fn index(&self) -> usize {
        self.header.leaf.index as usize
    }

    /// How many packets the block has.
    pub fn count(&self) -> usize {
        self.header.block.count as usize
    }

    /// The degree of the block's tree.
    pub fn degree(&self) -> Degree {
        self.header.block.degree
    }

    /// The width of the tree's nodes.
    pub fn node_width(&self) -> NodeWidth {
        self.header.block.node_width
    }

    /// Whether the signer marked this block as its last.
    pub fn ends_flow(&self) -> bool {
        self.header.block.ends_flow
    }

    /// Which piece this is, if the payload travels in pieces.
    pub fn piece(&self) -> Option<Piece> {
        self.header.leaf.piece.filter(|_| self.mark().is_none())
    }

    /// What it marks, if it carries no payload.
    pub fn mark(&self) -> Option<Mark> {
        self.header.leaf.mark()
    }

    /// The run that it belongs to. A packet of version 1 names none.
    pub fn run(&self) -> Option<RunId> {
        self.header.block.position().map(|position| position.run)
    }

    /// The length of the payload or piece, which ends the datagram.
    pub fn payload_len(&self) -> usize {
        self.header.payload(self.datagram).len()
    }
}
