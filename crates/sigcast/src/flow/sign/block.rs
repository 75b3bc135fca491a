//! A block's life: the signer fills it, it is signed with the others that wait, and it is read as packets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use sigcast_core::hash::Prefix;
use sigcast_core::manifest::{Listing, Manifest};
use sigcast_core::packet::binding::{self, Binding, SignedMessage};
use sigcast_core::packet::run::{Mark, Position, Salt, SaltLayout};
use sigcast_core::packet::wire::{BlockFields, LeafFields, Piece};
use sigcast_core::tree::Tree;
use sigcast_core::{KeyId, Stream, Timestamp};

use crate::flow::detached::{Digests, Repairer};
use crate::flow::forward::{SentBlock, block_digest};
use crate::flow::shards::{Datagrams, Protection, Sharder, Unprotected};
use crate::key::SecretKey;
use crate::scheme::{LANES, Request};
use crate::workers::share_signatures;
use crate::{Error, Workers, random};

/// Payloads that share one signature. Blocks are independent, so threads can share the work.
pub(crate) struct Block {
    key: SecretKey,
    /// Set under a forward-secure key, just before the block is signed.
    period: Option<Period>,
    pub(super) fields: BlockFields,
    /// Set when the block closes.
    pub(crate) position: Option<Position>,
    /// Set if the block becomes a manifest.
    pub(crate) detached: Option<Protection>,
    /// Whether the block's parity and its seal may leave later.
    pub(crate) spreads: bool,
    outcome: Result<(), Error>,
    buffers: Buffers,
}

/// A period's secrets, which a block holds no longer than it takes to sign it.
struct Period {
    key: SecretKey,
    proof: Arc<[u8]>,
    sealer: Option<SecretKey>,
}

/// One datagram, ready to send.
#[derive(Clone, Copy, Debug)]
pub struct SignedPacket<'a> {
    bytes: &'a [u8],
    piece: Option<Piece>,
}

/// A block's memory, which passes from block to block.
#[derive(Default)]
pub(crate) struct Buffers {
    /// Each payload lies behind room for its proof, so it is copied once and never moved.
    arena: Vec<u8>,
    entries: Vec<Entry>,
    binding: Binding,
    /// Those of all blocks that were signed with this one, if it was their first.
    prefixes: Vec<Prefix>,
    tree: Tree,
    signature: Vec<u8>,
    /// Where in the arena each datagram lies, once the block is signed.
    packets: Vec<(Range<usize>, Option<Piece>)>,
    digests: Digests,
    manifest: Vec<u8>,
    sharder: Sharder,
    /// Under a forward-secure key.
    pub(super) for_announcer: Option<SentBlock>,
    /// For a manifest whose shards have no parity of their own.
    for_repairer: Option<Unprotected>,
}

struct Entry {
    stream: Stream,
    fields: LeafFields,
    payload_start: usize,
    end: usize,
}

/// Signs closed blocks, several at a time.
pub(super) fn sign_all(blocks: &mut [Block], workers: Option<&dyn Workers>) {
    share_signatures(workers, blocks, &|blocks| {
        // Salts are drawn only now, so whoever chose the payloads could not have known them.
        let salts = &mut [Salt::default(); LANES][..blocks.len()];
        match random::fill(salts.as_flattened_mut()) {
            Ok(()) => sign_together(blocks, salts),
            Err(error) => blocks.iter_mut().for_each(|block| block.outcome = Err(error.clone())),
        }
        blocks.iter_mut().for_each(|block| block.period = None);
    });
}

/// Hashes each block, signs all their roots together, and writes each block's datagrams.
fn sign_together(blocks: &mut [Block], salts: &[Salt]) {
    blocks.iter_mut().zip(salts).for_each(|(block, salt)| block.prepare(*salt));
    build_trees(blocks);
    let mut messages = ArrayVec::<SignedMessage, LANES>::new();
    messages.extend(blocks.iter_mut().map(Block::signed_message));
    let mut unsigned = messages.iter();
    for run in blocks.chunk_by_mut(|one, next| one.signing_key().is(next.signing_key())) {
        let key = run[0].signing_key().clone();
        let (mut requests, mut outcomes) =
            (ArrayVec::<_, LANES>::new(), ArrayVec::<_, LANES>::new());
        for (block, message) in run.iter_mut().zip(&mut unsigned) {
            requests.push(Request::new(message, &mut block.buffers.signature));
            outcomes.push(&mut block.outcome);
        }
        key.sign_all(&mut requests);
        outcomes.drain(..).zip(requests.drain(..)).for_each(|(place, made)| *place = made.outcome);
    }
    for (block, message) in blocks.iter_mut().zip(&messages) {
        if block.outcome.is_ok() {
            block.outcome = block.write(message);
        }
    }
}

/// Builds the trees of the inline blocks side by side, so that small blocks fill the lanes too.
fn build_trees(blocks: &mut [Block]) {
    let is_inline = |block: &&mut Block| block.detached.is_none();
    Binding::set_all(
        blocks
            .iter_mut()
            .filter(is_inline)
            .map(|block| (&mut block.buffers.binding, block.key.public_key().id(), &block.fields)),
    );
    let mut prefixes = std::mem::take(&mut blocks[0].buffers.prefixes);
    let (mut trees, mut contents) = (ArrayVec::<_, LANES>::new(), ArrayVec::<_, LANES>::new());
    for Block { fields, buffers, .. } in blocks.iter_mut().filter(is_inline) {
        let Buffers { arena, entries, binding, tree, .. } = buffers;
        trees.push((tree, fields.shape(), &binding.context));
        contents.push((&*arena, &*entries, &binding.context));
    }
    // One prefix for each run of packets of the same stream.
    let runs = contents.iter().flat_map(|&(arena, entries, context)| {
        entries
            .chunk_by(|one, next| one.stream == next.stream)
            .map(move |run| (arena, run, context))
    });
    let chunks = runs.clone().map(|(_, run, context)| context.leaf_chunk(run[0].stream.subject()));
    prefixes.clear();
    Prefix::all(chunks, |prefix| prefixes.push(prefix));
    let leaves = runs.zip(&prefixes).flat_map(|((arena, run, _), prefix)| {
        let payload = |entry: &Entry| &arena[entry.payload_start..entry.end];
        run.iter().map(move |entry| binding::leaf(*prefix, &entry.fields, payload(entry)))
    });
    Tree::build_all(&mut trees, leaves);
    drop((trees, contents));
    blocks[0].buffers.prefixes = prefixes;
}

impl Block {
    pub(crate) fn new(key: SecretKey, fields: BlockFields, mut buffers: Buffers) -> Self {
        buffers.entries.clear();
        Self {
            key,
            period: None,
            fields: BlockFields { count: 0, ..fields },
            position: None,
            detached: None,
            spreads: false,
            outcome: Err(Error::Signing),
            buffers,
        }
    }

    /// Under a forward-secure key, dates the block after `last` and takes that period's keys. This
    /// is done in order, so that times still rise if the key moves on while blocks are signed.
    pub(super) fn date_after(&mut self, last: &mut Timestamp, now: Timestamp) -> Result<(), Error> {
        if self.key.public_key().schedule().is_none() {
            return Ok(());
        }
        let at =
            |time: Timestamp| self.key.at(time.max(last.saturating_add(Duration::from_micros(1))));
        // A block that closed while the clock was far ahead is dated anew.
        let dated = at(self.fields.name.id).or_else(|_| at(self.key.signing_time(now)))?;
        let sealer = self.key.sealer().and_then(|sealer| sealer.at(dated.time).ok());
        let sealer = sealer.filter(|sealer| sealer.time == dated.time).map(|sealer| sealer.key);
        self.period = Some(Period { key: dated.key, proof: dated.proof, sealer });
        (self.fields.name.id, *last) = (dated.time, dated.time);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.buffers.entries.len()
    }

    /// A block holds only marks, or none.
    #[inline]
    pub(crate) fn holds_marks(&self) -> bool {
        self.buffers.holds_marks()
    }

    /// The stream and the sequence number of its last payload.
    pub(crate) fn last_payload(&self) -> Option<(Stream, u32)> {
        let last = self.buffers.entries.last().filter(|_| !self.holds_marks())?;
        Some((last.stream, last.fields.sequence))
    }

    pub(crate) fn bytes_used(&self) -> usize {
        self.buffers.bytes_used()
    }

    /// Never zero, even if all payloads are empty.
    pub(crate) fn weight(&self) -> usize {
        self.bytes_used() + self.len() * size_of::<Entry>()
    }

    /// `headroom` must cover the longest proof that this packet can get, with the fields of a piece.
    #[inline]
    pub(crate) fn add(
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
        entries.push(Entry { stream: *stream, fields, payload_start, end });
        self.fields.count += 1;
    }

    /// The signed datagrams, or why there are none.
    pub(crate) fn into_signed(self) -> Result<Buffers, Error> {
        self.outcome.map(|()| self.buffers)
    }

    /// For the published vectors, which need a fixed salt.
    #[cfg(test)]
    pub(crate) fn sign_with_salt(mut self, salt: Salt) -> Result<Buffers, Error> {
        sign_together(std::slice::from_mut(&mut self), &[salt]);
        self.into_signed()
    }

    fn signing_key(&self) -> &SecretKey {
        self.period.as_ref().map_or(&self.key, |period| &period.key)
    }

    /// Sets the salt, and leaves room for the signature.
    fn prepare(&mut self, salt: Salt) {
        let Self { key, fields, buffers, .. } = self;
        fields.name.salt = salt;
        if let Some(position) = self.position {
            SaltLayout::of(fields.node_width).write(position, &mut fields.name.salt);
        }
        let whole = self.detached.map(|_| key.public_key().signature_len());
        buffers.signature.resize(whole.unwrap_or(fields.signature_len.into()), 0);
    }

    /// An inline block must have its tree by now.
    fn signed_message(&mut self) -> SignedMessage {
        let Self { key, fields, buffers, .. } = self;
        match self.detached {
            Some(_) => buffers.compose_manifest(&key.public_key().id(), fields),
            None => buffers.binding.signed_message(fields, buffers.tree.root()),
        }
    }

    fn write(&mut self, message: &[u8]) -> Result<(), Error> {
        let Self { fields, buffers, spreads, .. } = self;
        buffers.packets.clear();
        buffers.for_repairer = None;
        match self.detached {
            None => buffers.write_proofs(fields),
            Some(protection) => {
                buffers.for_repairer = buffers.write_shards(fields, protection, *spreads)?
            }
        }
        buffers.for_announcer = self.period.take().map(|Period { proof, sealer, .. }| SentBlock {
            entry: (fields.name.id, block_digest(message)),
            proof,
            sealer,
            packets: buffers.covers(),
            is_mark: buffers.holds_marks(),
            spreads: *spreads,
        });
        Ok(())
    }
}

impl Buffers {
    #[inline]
    pub(super) fn holds_marks(&self) -> bool {
        self.entries.first().is_some_and(|entry| entry.fields.mark().is_some())
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        // The parity, and the coder's own copies, come to a few times the manifest.
        self.arena.capacity()
            + self.entries.capacity() * 3 * size_of::<Entry>()
            + 8 * self.manifest.capacity()
    }

    fn compose_manifest(&mut self, key: &KeyId, block: &BlockFields) -> SignedMessage {
        let holds_marks = self.holds_marks();
        let Self { arena, entries, digests, manifest, .. } = self;
        let mark = |entry: &Entry| Some(Mark::listing(entry.fields.mark()?, &entry.stream));
        let marks = Vec::from_iter(entries.iter().map_while(mark));
        let digests = match holds_marks {
            true => &marks,
            false => digests
                .hash(entries.iter().map(|entry| &arena[entry.payload_start..entry.end]))
                .in_streams(entries.iter().map(|entry| entry.stream)),
        };
        let listings = entries.iter().zip(digests).map(|(Entry { fields, .. }, digest)| Listing {
            stream_hint: fields.stream_hint,
            sequence: fields.sequence,
            digest,
        });
        Manifest::compose(key, block, holds_marks, listings, manifest).into_iter().collect()
    }

    fn write_shards(
        &mut self,
        block: &BlockFields,
        protection: Protection,
        spreads: bool,
    ) -> Result<Option<Unprotected>, Error> {
        let Self { arena, signature, packets, manifest, sharder, .. } = self;
        manifest.extend_from_slice(signature);
        let report = |range| packets.push((range, None));
        sharder.cut_manifest(manifest, block, protection, spreads, arena, report)
    }

    fn write_proofs(&mut self, block: &BlockFields) {
        let Self { arena, entries, tree, signature, packets, .. } = self;
        let shape = block.shape();
        for entry in entries {
            let room = &mut arena[..entry.payload_start];
            let write_path = |path: &mut [u8]| tree.write_path(shape, entry.fields.index, path);
            let start = block.write_proof(&entry.fields, signature, room, write_path);
            packets.push((start..entry.end, entry.fields.piece));
        }
    }

    #[inline]
    pub(crate) fn packets(&self) -> impl ExactSizeIterator<Item = SignedPacket<'_>> {
        let packet = |(range, piece): &(Range<usize>, _)| SignedPacket {
            bytes: &self.arena[range.clone()],
            piece: *piece,
        };
        self.packets.iter().map(packet)
    }

    /// How many payloads, pieces or marks the block has.
    pub(super) fn covers(&self) -> usize {
        self.entries.len()
    }

    /// The bytes of the payloads, with the room for their proofs.
    #[inline]
    pub(super) fn bytes_used(&self) -> usize {
        self.entries.last().map_or(0, |entry| entry.end)
    }

    /// Hands a manifest whose shards have no parity yet to the repairer.
    pub(crate) fn protect(
        &self,
        repairer: &mut Repairer,
        out: &mut Datagrams,
    ) -> Result<(), Error> {
        let Some(manifest) = self.for_repairer else { return Ok(()) };
        repairer.note_traffic(manifest.name.id, self.covers(), self.bytes_used());
        repairer.add(manifest, self.packets().map(|shard| shard.bytes), out)
    }
}

impl<'a> SignedPacket<'a> {
    /// The datagram.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Whether this is the only or the last packet of its payload.
    pub fn completes_payload(&self) -> bool {
        self.piece.is_none_or(|piece| piece.index + 1 >= piece.count)
    }
}
