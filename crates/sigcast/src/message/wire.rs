//! A proof's bytes, as `docs/formats/messages.md` specifies them.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use sigcast_core::bytes::{Reader, u56};
use sigcast_core::{KeyId, Rejection, Timestamp};

use crate::hash::{self, Digest};
use crate::tree::{Context, Shape};

/// The header in which a proof travels. Where headers are text, the proof is in base64.
pub const HEADER: &str = "Sigcast-Proof";

/// No text starts with this byte, so a proof's two spellings cannot be confused.
const VERSION: u8 = 0xB1;
/// The longest spelling that is read. No key's signature comes near it.
const MAX_SPELLING: usize = 256 << 10;
/// The fields of a block before its signature.
const BLOCK_FIELDS: usize = 17;

/// Only a message's own readers learn it, so a neighbour's path tells them nothing of that neighbour.
pub(super) type Blinder = [u8; 16];
pub(super) type KeyHint = [u8; 8];

/// A well-formed proof. Its fields are only claims until a verifier has passed it.
#[derive(Clone, Copy, Debug)]
pub struct Proof<'a> {
    pub(super) topic_hint: u16,
    pub(super) index: u16,
    pub(super) blinder: Blinder,
    pub(super) fields: BlockFields,
    /// The fields and the signature, which all proofs of a block share.
    pub(super) block: &'a [u8],
    pub(super) path: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BlockFields {
    /// The index of the block's last message.
    pub(super) last: u16,
    pub(super) key_hint: KeyHint,
    pub(super) time: Timestamp,
}

impl<'a> Proof<'a> {
    /// A proof's bytes, from those bytes or from their base64.
    pub fn decode(spelling: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
        match spelling {
            [] => Err(Rejection::Unsigned),
            _ if spelling.len() > MAX_SPELLING => Err(Rejection::Malformed),
            [VERSION, ..] => Ok(spelling.into()),
            _ => BASE64_STANDARD.decode(spelling).map(Cow::Owned).map_err(|_| Rejection::Malformed),
        }
    }

    /// Reads a proof's bytes. This needs no key.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Rejection> {
        Self::read(Reader(bytes)).ok_or(Rejection::Malformed)
    }

    /// The first eight bytes of the signer's key id.
    pub fn key_hint(&self) -> [u8; 8] {
        self.fields.key_hint
    }

    /// When the message was signed, by the signer's clock.
    pub fn signed_at(&self) -> Timestamp {
        self.fields.time
    }

    fn read(mut input: Reader<'a>) -> Option<Self> {
        let [VERSION] = input.take()? else { return None };
        let (topic_hint, index, blinder) = (input.u16()?, input.u16()?, input.take()?);
        let rest = input.0;
        let (last, key_hint) = (input.u16().filter(|&last| index <= last)?, input.take()?);
        let fields = BlockFields { last, key_hint, time: Timestamp::from_micros(input.u56()?) };
        let signature_len = input.0.len().checked_sub(fields.shape().path_len(index.into()))?;
        let (block, path) = rest.split_at(BLOCK_FIELDS + signature_len);
        Some(Self { topic_hint, index, blinder, fields, block, path })
    }

    pub(super) fn signature(&self) -> &'a [u8] {
        &self.block[BLOCK_FIELDS..]
    }

    /// Appends all of a proof but its path, which comes last.
    pub(super) fn write_start(
        out: &mut Vec<u8>,
        topic: &str,
        index: u16,
        blinder: &Blinder,
        block: &[u8],
    ) {
        let ([a, b], [c, d]) = (topic_hint(topic).to_be_bytes(), index.to_be_bytes());
        out.extend_from_slice(&[VERSION, a, b, c, d]);
        out.extend_from_slice(blinder);
        out.extend_from_slice(block);
    }
}

impl BlockFields {
    pub(super) fn shape(&self) -> Shape {
        Shape::new(u32::from(self.last) + 1, 2, size_of::<Digest>())
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.last.to_be_bytes()[..], &self.key_hint, &u56(self.time.as_micros())].concat()
    }

    pub(super) fn binding(&self, key: KeyId) -> Binding {
        let (last, time) = (self.last.to_be_bytes(), u56(self.time.as_micros()));
        let digest = hash::labelled("sigcast/1/message-context", &[key.as_bytes(), &last, &time]);
        let context = Context::new(digest);
        Binding { digest, context, leaves: context.leaf_prefix(&[0; 31]) }
    }
}

/// Ties a block's hashes to its key, its size and its time.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    digest: Digest,
    pub(super) context: Context,
    pub(super) leaves: hash::Prefix,
}

impl Binding {
    pub(super) fn signed_message(&self, root: &Digest) -> Vec<u8> {
        [&b"sigcast/1/messages\0"[..], &self.digest, root].concat()
    }
}

pub(super) fn key_hint(key: KeyId) -> KeyHint {
    key.as_bytes().as_chunks().0[0]
}

/// Tells a message that was moved to another topic from one that was altered. It proves nothing.
pub(super) fn topic_hint(topic: &str) -> u16 {
    topic.bytes().fold(0, |hint: u16, byte| hint.wrapping_mul(31).wrapping_add(byte.into()))
}
