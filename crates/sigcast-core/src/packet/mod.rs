//! Parses one packet of an inline flow, and checks it in full or to a chosen level.

pub mod binding;
mod geometry;
pub mod run;
pub mod wire;

use binding::{Binding, SignedMessage};
pub use geometry::{Degree, NodeWidth};
use run::{Mark, RunId};
use wire::{Header, Piece};

use crate::{LevelVerifier, Rejection, RootVerifier, Stream, Timestamp};

/// What an authentic packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content<'a> {
    /// A whole payload.
    Payload(&'a [u8]),
    /// Part of a payload, which only a verifier joins with the rest.
    Piece(Piece, &'a [u8]),
    /// No payload, but the start or the end of its stream.
    Mark(Mark),
}

/// A well-formed packet. Its fields are only claims until [`Packet::verify`] passes.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    header: Header,
    datagram: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads a packet's header. This needs no key.
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Rejection> {
        Ok(Self { header: Header::parse(datagram)?, datagram })
    }

    /// Checks that `key` signed this packet for `stream`, as a third party would. The check has no
    /// state, so it looks at neither replay nor age. A packet whose forward-secure key is announced
    /// separately is [`Rejection::Unverifiable`] here, and needs evidence.
    pub fn verify(
        &self,
        key: &dyn RootVerifier,
        stream: &Stream,
    ) -> Result<Content<'a>, Rejection> {
        key.verify_root(self.signed_at(), &self.signed_message(key, stream)?, self.signature())?;
        Ok(self.content())
    }

    /// Like [`verify`](Self::verify), but checks only the signature's first `level` levels, and one
    /// at least. Only eFFS has more than one.
    pub fn verify_to(
        &self,
        key: &'a dyn LevelVerifier,
        stream: &Stream,
        level: usize,
    ) -> Result<Checked<'a>, Rejection> {
        if level >= key.levels() || key.levels() == 1 {
            return self.verify(key, stream).map(Checked::Full);
        }
        let (message, signature) = (self.signed_message(key, stream)?, self.signature());
        Provisional { key, message, signature, content: self.content(), level: 0 }
            .raise(level.max(1))
    }

    /// The message that `key` must have signed, if the packet is authentic for `stream`.
    pub fn signed_message(
        &self,
        key: &dyn RootVerifier,
        stream: &Stream,
    ) -> Result<SignedMessage, Rejection> {
        let Self { header, datagram } = self;
        if header.block.key_hint != key.id().hint() {
            return Err(Rejection::UnknownKey);
        }
        if header.leaf.stream_hint != stream.hint() {
            return Err(Rejection::WrongStream);
        }
        let binding = Binding::new(&key.id(), &header.block);
        let trail = binding.climb(header, datagram, &[binding.leaf(stream, header, datagram)]);
        Ok(binding.signed_message(&header.block, trail.root()))
    }

    /// The offsets in the datagram at which another packet of the same key and stream could begin.
    /// A capture may show a whole train of packets as one datagram.
    pub fn possible_successors(&self) -> impl Iterator<Item = usize> + use<'a> {
        Header::repeats_of_hints(self.datagram)
    }

    fn signature(&self) -> &'a [u8] {
        self.header.signature(self.datagram)
    }

    fn content(&self) -> Content<'a> {
        let payload = self.header.payload(self.datagram);
        match (self.mark(), self.header.leaf.piece) {
            (Some(mark), _) => Content::Mark(mark),
            (None, Some(piece)) => Content::Piece(piece, payload),
            (None, None) => Content::Payload(payload),
        }
    }

    /// All fields of the header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// When the block was closed, by the signer's clock. With the salt this names the block.
    pub fn signed_at(&self) -> Timestamp {
        self.header.block.name.id
    }

    /// The block's salt, which holds random bytes and the block's position in its run.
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

    /// The mark that the packet carries in place of a payload, if any.
    pub fn mark(&self) -> Option<Mark> {
        self.header.leaf.mark()
    }

    /// The run that the packet belongs to. A packet of version 1 names none.
    pub fn run(&self) -> Option<RunId> {
        self.header.block.position().map(|position| position.run)
    }

    /// The length of the payload or piece, which ends the datagram.
    pub fn payload_len(&self) -> usize {
        self.header.payload(self.datagram).len()
    }
}

/// The outcome of [`Packet::verify_to`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Checked<'a> {
    /// All levels of the signature hold.
    Full(Content<'a>),
    /// The levels that were asked for hold, and there are more.
    Provisional(Provisional<'a>),
}

/// A packet that is checked in part. Forging it takes about 2^[`strength`](Self::strength) hashes.
#[derive(Clone, Debug)]
pub struct Provisional<'a> {
    key: &'a dyn LevelVerifier,
    message: SignedMessage,
    signature: &'a [u8],
    content: Content<'a>,
    level: usize,
}

impl<'a> Provisional<'a> {
    /// How many of the key's levels have been checked.
    pub fn level(&self) -> usize {
        self.level
    }

    /// The work of forging the levels checked so far, in bits.
    pub fn strength(&self) -> u32 {
        self.key.strength_at(self.level)
    }

    /// The content, if the check so far has `least` bits of strength or more.
    pub fn content_at_strength(&self, least: u32) -> Option<Content<'a>> {
        (self.strength() >= least).then_some(self.content)
    }

    /// Checks the levels up to `level` that have not been checked yet.
    pub fn raise(self, level: usize) -> Result<Checked<'a>, Rejection> {
        if level >= self.key.levels() {
            return self.complete().map(Checked::Full);
        }
        if level > self.level {
            self.check_to(level)?;
        }
        Ok(Checked::Provisional(Self { level: level.max(self.level), ..self }))
    }

    /// Checks all remaining levels.
    pub fn complete(self) -> Result<Content<'a>, Rejection> {
        self.check_to(self.key.levels()).map(|()| self.content)
    }

    fn check_to(&self, level: usize) -> Result<(), Rejection> {
        let holds = self.key.verify_levels(&self.message, self.signature, self.level..level);
        holds.then_some(()).ok_or(Rejection::BadSignature)
    }
}
