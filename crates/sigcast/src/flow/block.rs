//! A block's life: filled by the signer, signed on any thread, then read as packets.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::binding::{self, Binding, SignedMessage};
use super::detached::{Digests, Listing, Manifest, Protection, Sharder, Unprotected};
use super::notices::{Signed, block_digest};
use super::run::{Position, Salt, SaltLayout};
use super::wire::{BlockFields, BlockName, LeafFields, Piece};
use super::{Mark, Stream};
use crate::hash::Prefix;
use crate::key::{Dated, SecretKey};
use crate::tree::Tree;
use crate::{Error, Timestamp, random};

/// A closed block that is not signed yet. Blocks are independent, so threads can share the work.
#[must_use]
pub struct Block {
    key: SecretKey,
    /// Under a forward-secure key, its period's keys for packets and for seals.
    period: Option<Result<(Dated, Option<SecretKey>), Error>>,
    pub(super) fields: BlockFields,
    /// Set when it closes.
    pub(super) position: Option<Position>,
    /// For a manifest.
    pub(super) detached: Option<Protection>,
    /// Whether its parity and its seal may leave later.
    pub(super) spreads: bool,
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
    prefixes: Vec<Prefix>,
    tree: Tree,
    signature: Vec<u8>,
    /// Where in the arena each datagram lies, once the block is signed.
    packets: Vec<(Range<usize>, Option<Piece>)>,
    digests: Digests,
    manifest: Vec<u8>,
    sharder: Sharder,
    /// Under a forward-secure key.
    pub(super) for_herald: Option<Signed>,
    /// For a manifest whose shards have no parity of their own.
    pub(super) for_repairer: Option<Unprotected>,
}

struct Entry {
    stream: Stream,
    fields: LeafFields,
    payload_start: usize,
    end: usize,
}

impl Block {
    /// Draws the salt, hashes the payloads, signs once, and writes the packets or manifest shards.
    ///
    /// The salt is drawn only now, so whoever chose the payloads could not have known it.
    pub fn sign(self) -> Result<SignedBlock, Error> {
        self.sign_with_salt(random::array()?)
    }

    pub(super) fn new(key: SecretKey, fields: BlockFields, mut buffers: Buffers) -> Self {
        buffers.entries.clear();
        Self {
            key,
            period: None,
            fields: BlockFields { count: 0, ..fields },
            position: None,
            detached: None,
            spreads: false,
            buffers,
        }
    }

    /// Under a forward-secure key, fixes its time to be after `last`, and takes that period's keys. This is done in
    /// order, so that blocks that are signed side by side while the key moves on still have rising times.
    pub(super) fn date_after(&mut self, last: &mut Timestamp) {
        if self.key.public_key().schedule().is_none() {
            return;
        }
        let dated =
            self.key.at(self.fields.name.id.max(last.saturating_add(Duration::from_micros(1))));
        self.period = Some(dated.map(|dated| {
            *last = dated.time;
            let sealer = self
                .key
                .sealer()
                .and_then(|sealer| sealer.at(dated.time).ok())
                .filter(|sealer| sealer.time == dated.time);
            (dated, sealer.map(|sealer| sealer.key))
        }));
    }

    pub(super) fn len(&self) -> usize {
        self.buffers.entries.len()
    }

    /// A block holds only marks, or none.
    #[inline]
    pub(super) fn holds_marks(&self) -> bool {
        self.buffers.holds_marks()
    }

    /// The stream and the sequence number of its last payload.
    pub(super) fn last_payload(&self) -> Option<(Stream, u32)> {
        let last = self.buffers.entries.last().filter(|_| !self.holds_marks())?;
        Some((last.stream, last.fields.sequence))
    }

    pub(super) fn bytes_used(&self) -> usize {
        self.buffers.entries.last().map_or(0, |entry| entry.end)
    }

    /// Never zero, even if all payloads are empty.
    pub(super) fn weight(&self) -> usize {
        self.bytes_used() + self.len() * size_of::<Entry>()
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
        entries.push(Entry { stream: *stream, fields, payload_start, end });
        self.fields.count += 1;
    }

    pub(super) fn sign_with_salt(self, mut salt: Salt) -> Result<SignedBlock, Error> {
        let Self { key, period, fields, position, detached, spreads, mut buffers } = self;
        if let Some(position) = position {
            SaltLayout::of(fields.node_width).write(position, &mut salt);
        }
        let period = period.transpose()?;
        let (key, id) =
            period.as_ref().map_or((&key, fields.name.id), |(dated, _)| (&dated.key, dated.time));
        let block = BlockFields { name: BlockName { id, salt }, ..fields };
        buffers.packets.clear();
        buffers.for_repairer = None;
        let message = match detached {
            None => buffers.write_proofs(key, block)?,
            Some(protection) => buffers.write_manifest(key, block, protection, spreads)?,
        };
        let is_mark = buffers.holds_marks();
        buffers.for_herald = period.map(|(dated, sealer)| Signed {
            entry: (id, block_digest(&message)),
            proof: dated.proof,
            sealer,
            is_mark,
            spreads,
        });
        Ok(SignedBlock(buffers))
    }
}

impl Buffers {
    #[inline]
    fn holds_marks(&self) -> bool {
        self.entries.first().is_some_and(|entry| entry.fields.mark().is_some())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        // The parity, and the coder's own copies, come to a few times the manifest.
        self.arena.capacity()
            + self.entries.capacity() * 3 * size_of::<Entry>()
            + 8 * self.manifest.capacity()
    }

    fn write_manifest(
        &mut self,
        key: &SecretKey,
        block: BlockFields,
        protection: Protection,
        spreads: bool,
    ) -> Result<SignedMessage, Error> {
        let holds_marks = self.holds_marks();
        let Self { arena, entries, signature, packets, digests, manifest, sharder, .. } = self;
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
        let message =
            Manifest::compose(&key.public_key().id(), &block, holds_marks, listings, manifest);
        key.sign(&message, signature)?;
        manifest.extend_from_slice(signature);
        let report = |range| packets.push((range, None));
        self.for_repairer =
            sharder.cut_manifest(manifest, &block, protection, spreads, arena, report)?;
        Ok(message.into_iter().collect())
    }

    fn write_proofs(
        &mut self,
        key: &SecretKey,
        block: BlockFields,
    ) -> Result<SignedMessage, Error> {
        let Self { arena, entries, prefixes, tree, signature, packets, .. } = self;
        let (binding, shape) = (Binding::new(&key.public_key().id(), &block), block.shape());

        // One prefix for each run of packets of the same stream.
        let runs = || entries.chunk_by(|one, next| one.stream == next.stream);
        prefixes.clear();
        Prefix::all(
            runs().map(|run| binding.context.leaf_chunk(run[0].stream.subject())),
            |prefix| prefixes.push(prefix),
        );
        let leaves = runs().zip(&*prefixes).flat_map(|(run, prefix)| {
            run.iter().map(|entry| {
                binding::leaf(*prefix, &entry.fields, &arena[entry.payload_start..entry.end])
            })
        });
        let root = tree.build(shape, &binding.context, leaves);
        let message = binding.signed_message(&block, &root);
        key.sign_to_len(&message, block.signature_len.into(), signature)?;

        for entry in entries {
            let room = &mut arena[..entry.payload_start];
            let write_path = |path: &mut [u8]| tree.write_path(shape, entry.fields.index, path);
            let start = block.write_proof(&entry.fields, signature, room, write_path);
            packets.push((start..entry.end, entry.fields.piece));
        }
        Ok(message)
    }
}

impl SignedBlock {
    /// The block's packets, in the order their payloads were pushed; or its manifest's shards.
    pub fn packets(&self) -> impl ExactSizeIterator<Item = SignedPacket<'_>> {
        self.0.packets.iter().map(|(range, piece)| SignedPacket {
            bytes: &self.0.arena[range.clone()],
            piece: *piece,
        })
    }

    /// Whether it holds [marks](Mark), and no payloads.
    pub fn holds_marks(&self) -> bool {
        self.0.holds_marks()
    }

    /// The bytes of the payloads that it covers.
    pub(super) fn payload_bytes(&self) -> usize {
        self.0.entries.last().map_or(0, |entry| entry.end)
    }

    /// How many payloads, pieces or marks the block covers. Inline, each has one packet.
    pub fn covers(&self) -> usize {
        self.0.entries.len()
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
