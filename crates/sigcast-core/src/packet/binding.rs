//! Defines a packet's leaf and its block's signed message, which together cover every bit.

use arrayvec::ArrayVec;
use sha2::{Digest as _, Sha256};

use super::wire::{BlockFields, Header, LeafFields, Version};
use crate::hash::{self, CHUNK, Digest, Message, Prefix, Trailer};
use crate::tree::{self, Context, Trail};
use crate::{KeyId, Stream};

pub type SignedMessage = ArrayVec<u8, 112>;

/// What is hashed for a block's context: a label, the suite, the time and the salt.
type ContextInput = [u8; 70];

const SIGNED_LEN: usize = 105;
/// So many blocks are bound side by side.
const AT_ONCE: usize = 64;

/// Ties a block's hashes to its key, tree parameters, time and salt. The default one fits no block.
#[derive(Clone, Copy, Default)]
pub struct Binding {
    suite: Digest,
    pub context: Context,
}

impl Binding {
    pub fn new(key: &KeyId, block: &BlockFields) -> Self {
        let suite = suite(key, block);
        Self { suite, context: Context::new(Sha256::digest(context_input(&suite, block)).into()) }
    }

    /// Sets each binding to what [`Self::new`] gives for its key and block, hashing in many lanes.
    pub fn set_all<'a>(mut blocks: impl Iterator<Item = (&'a mut Self, KeyId, &'a BlockFields)>) {
        let mut latest = None;
        loop {
            let mut inputs = ArrayVec::<ContextInput, AT_ONCE>::new();
            let mut contexts = ArrayVec::<&mut Context, AT_ONCE>::new();
            for (binding, key, block) in blocks.by_ref().take(AT_ONCE) {
                let settings = (key, block.degree, block.node_width);
                let known = latest.filter(|(known, _)| *known == settings);
                binding.suite = known.map_or_else(|| suite(&key, block), |(_, suite)| suite);
                latest = Some((settings, binding.suite));
                inputs.push(context_input(&binding.suite, block));
                contexts.push(&mut binding.context);
            }
            let mut prefixes = ArrayVec::<Prefix, AT_ONCE>::new();
            Prefix::all(inputs.iter().map(|input| input.as_chunks().0[0]), |it| prefixes.push(it));
            let messages =
                prefixes.iter().zip(&inputs).map(|(it, input)| it.message(&input[CHUNK..]));
            let mut digests = ArrayVec::<Digest, AT_ONCE>::new();
            hash::digest_all(messages, |digest| digests.push(*digest));
            Context::set_all(&mut contexts, &digests);
            if !contexts.is_full() {
                return;
            }
        }
    }

    /// The leaf of one packet, if it was signed for `stream`.
    pub fn leaf(&self, stream: &Stream, header: &Header, datagram: &[u8]) -> Digest {
        let prefix = self.context.leaf_prefix(stream.subject());
        leaf(prefix, &header.leaf, header.payload(datagram)).digest()
    }

    /// Follows a packet's own path to the root, from its leaf and any ancestors that are `hashed` already.
    pub fn climb(&self, header: &Header, datagram: &[u8], hashed: &[Digest]) -> Trail {
        let (shape, index) = (header.block.shape(), header.leaf.index);
        tree::climb_from(shape, &self.context, index, hashed, header.path(datagram))
    }

    pub fn signed_message(&self, block: &BlockFields, root: &Digest) -> SignedMessage {
        let label = match block.version {
            Version::One => b"sigcast/1/block\0",
            Version::Two => b"sigcast/2/block\0",
        };
        let mut message = SignedMessage::from(concat([
            label,
            &self.suite,
            &[block.ends_flow.into()],
            &block.name.id.as_micros().to_be_bytes(),
            &block.count.to_be_bytes(),
            &block.name.salt,
            root,
        ]));
        message.truncate(SIGNED_LEN);
        message
    }
}

fn suite(key: &KeyId, block: &BlockFields) -> Digest {
    let degree = block.degree.children().unwrap_or(0).to_be_bytes();
    hash::labelled("sigcast/1/suite", &[key.as_bytes(), &degree, &[block.node_width.bytes() as u8]])
}

#[inline]
fn context_input(suite: &Digest, block: &BlockFields) -> ContextInput {
    let id = block.name.id.as_micros().to_be_bytes();
    concat([b"sigcast/1/context\0", suite, &id, &block.name.salt])
}

/// The parts one after the other, and then zeros.
#[inline(always)]
fn concat<const PARTS: usize, const LEN: usize>(parts: [&[u8]; PARTS]) -> [u8; LEN] {
    let (mut whole, mut at) = ([0; LEN], 0);
    for part in parts {
        whole[at..][..part.len()].copy_from_slice(part);
        at += part.len();
    }
    whole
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
