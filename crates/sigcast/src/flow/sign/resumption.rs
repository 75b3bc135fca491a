//! Finds where the run in a signer's own file ends, so that a restarted signer can continue it.

use std::collections::VecDeque;
use std::fmt;

use hashbrown::HashMap;
use sigcast_core::hash::Digest;
use sigcast_core::manifest::Manifest;
use sigcast_core::packet::Packet;
use sigcast_core::packet::run::{Mark, Position, RunId};
use sigcast_core::shard::{Shard, ShardKind};
use sigcast_core::{Stream, Timestamp};

use crate::flow::detached::{Digests, ManifestReader};
use crate::flow::receiver::Receiver;
use crate::flow::verify::{Arrival, Verdict, VerifierOptions};
use crate::key::PublicKey;

/// The most streams that the program's signer numbers.
const MAX_STREAMS: usize = 65_536;
/// This many announcement shards cover several periods under the largest scheme.
const MAX_ANNOUNCEMENTS: usize = 256;

/// Reads a file's datagrams in order. The newest is verified, which proves the key, the stream and
/// the run. The numbers are taken on trust: a cut file looks like a killed signer's.
pub struct Resumption {
    key: PublicKey,
    /// The position of the latest packet or manifest.
    position: Option<Position>,
    newest: Newest,
    streams: StreamEnds,
    manifests: ManifestReader,
    announcements: VecDeque<Vec<u8>>,
}

enum Newest {
    Foreign,
    Packet(Vec<u8>, Stream),
    Manifest(Vec<u8>),
}

/// Where a file's last run ends, with the numbers from which a signer continues it.
#[derive(Clone, Debug)]
pub struct RunEnd {
    run: RunId,
    is_detached: bool,
    pub(crate) next_block: u16,
    streams: StreamEnds,
}

/// Where each stream of a run ends so far.
#[derive(Clone, Debug, Default)]
struct StreamEnds {
    next_sequences: HashMap<Stream, u32>,
    /// The next sequence number for each hint in manifests, or `None` if two streams share it.
    next_by_hint: HashMap<u8, Option<u32>>,
    last_listed: HashMap<u8, Digest>,
}

impl Resumption {
    /// Starts on a file that `key` may have signed.
    pub fn new(key: &PublicKey) -> Self {
        Self {
            key: key.clone(),
            position: None,
            newest: Newest::Foreign,
            streams: StreamEnds::default(),
            manifests: ManifestReader::default(),
            announcements: VecDeque::new(),
        }
    }

    /// Takes the next datagram. A packet counts only if it belongs to one of `streams`.
    pub fn offer(&mut self, datagram: &[u8], streams: &[Stream]) {
        match (Packet::parse(datagram), Shard::parse(datagram)) {
            (Ok(packet), _) => self.note_packet(&packet, datagram, streams),
            (_, Ok(shard)) if shard.kind() == ShardKind::Announcement => {
                self.announcements.push_back(datagram.into());
                if self.announcements.len() > MAX_ANNOUNCEMENTS {
                    self.announcements.pop_front();
                }
            }
            (_, Ok(_)) => {
                for bytes in self.manifests.read(datagram) {
                    self.note_manifest(bytes);
                }
            }
            _ => self.newest = Newest::Foreign,
        }
    }

    /// Returns the run's end, or `None` unless the file ends with a manifest, or a packet of an
    /// offered stream, that the key has signed.
    pub fn finish(self) -> Option<RunEnd> {
        let is_authentic = match &self.newest {
            Newest::Foreign => false,
            Newest::Packet(packet, stream) => self.verifies(packet, *stream),
            Newest::Manifest(manifest) => Manifest::parse(manifest)?.is_signed_by(&self.key),
        };
        let Position { run, block } = self.position.filter(|_| is_authentic)?;
        let is_detached = matches!(self.newest, Newest::Manifest(_));

        let next_block = block.map_or(0, |block| block.wrapping_add(1));
        Some(RunEnd { run, is_detached, next_block, streams: self.streams })
    }

    fn note_packet(&mut self, packet: &Packet<'_>, datagram: &[u8], streams: &[Stream]) {
        let hinted = || streams.iter().filter(|stream| stream.hint() == packet.stream_hint());
        let is_alone = hinted().nth(1).is_none();
        let Some(&stream) = hinted().find(|stream| is_alone || self.verifies(datagram, **stream))
        else {
            return self.newest = Newest::Foreign;
        };
        self.enter(packet.header().block.position());
        // A payload whose last piece is missing gets its number again.
        let is_whole = packet.piece().is_none_or(|piece| piece.index() + 1 == piece.count());
        let is_counted = is_whole && packet.mark().is_none();
        self.streams.note_next(stream, packet.sequence().wrapping_add(is_counted.into()));
        let mut kept = match std::mem::replace(&mut self.newest, Newest::Foreign) {
            Newest::Packet(kept, _) => kept,
            _ => Vec::new(),
        };
        datagram.clone_into(&mut kept);
        self.newest = Newest::Packet(kept, stream);
    }

    fn note_manifest(&mut self, bytes: Vec<u8>) {
        let Some(manifest) = Manifest::parse(&bytes) else { return self.newest = Newest::Foreign };
        // Parity shards can restore the same manifest more than once.
        if matches!(&self.newest, Newest::Manifest(last) if *last == bytes) {
            return;
        }
        self.enter(manifest.position);
        self.streams.note_listings(&manifest);
        self.newest = Newest::Manifest(bytes);
    }

    fn enter(&mut self, position: Option<Position>) {
        let run_of = |position: Option<Position>| position.map(|position| position.run);
        if run_of(std::mem::replace(&mut self.position, position)) != run_of(position) {
            self.streams = StreamEnds::default();
        }
    }

    fn verifies(&self, packet: &[u8], stream: Stream) -> bool {
        let Ok(mut receiver) = Receiver::inline([self.key.clone()], &VerifierOptions::recorded())
        else {
            return false;
        };
        let datagrams = self.announcements.iter().map(Vec::as_slice).chain([packet]);
        let arrivals =
            Vec::from_iter(datagrams.map(|it| Arrival::new(it, stream, Timestamp::default())));
        let mut is_authentic = false;
        receiver.receive(&arrivals, |_, verdict| {
            is_authentic |=
                matches!(verdict, Verdict::Delivered(_) | Verdict::Piece | Verdict::Mark)
        });
        is_authentic
    }
}

impl StreamEnds {
    fn note_next(&mut self, stream: Stream, next: u32) {
        if self.next_sequences.len() < MAX_STREAMS || self.next_sequences.contains_key(&stream) {
            self.next_sequences.insert(stream, next);
        }
    }

    fn note_listings(&mut self, manifest: &Manifest<'_>) {
        for listing in manifest.listings() {
            if manifest.holds_marks {
                let marked = Mark::from_listing(listing.digest);
                marked.into_iter().for_each(|(_, stream)| self.note_next(stream, listing.sequence));
                self.next_by_hint.remove(&listing.stream_hint);
            } else {
                self.last_listed.insert(listing.stream_hint, *listing.digest);
                let next =
                    self.next_by_hint.entry(listing.stream_hint).or_insert(Some(listing.sequence));
                *next =
                    next.filter(|&next| next == listing.sequence).map(|next| next.wrapping_add(1));
            }
        }
    }
}

impl RunEnd {
    /// The run's id.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// Whether the file holds manifests, and not packets.
    pub fn is_detached(&self) -> bool {
        self.is_detached
    }

    /// The number of a stream's next payload. `None` if the run has no payload of that stream, or
    /// if its manifests cannot tell the stream from another.
    pub fn next_sequence(&self, stream: &Stream) -> Option<u32> {
        let marked = || self.streams.next_sequences.get(stream).copied();
        self.streams.next_by_hint.get(&stream.hint()).copied().unwrap_or_else(marked)
    }

    /// Whether `payload` is the last that the manifests list for `stream`.
    pub fn lists_last(&self, payload: &[u8], stream: &Stream) -> bool {
        self.streams.last_listed.get(&stream.hint()) == Some(&Digests::of(payload, stream))
    }

    /// Each stream that is known by more than its hint.
    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.next_sequences.keys()
    }

    /// Whether some stream's next number cannot be told, since manifests list two under one hint.
    pub fn is_ambiguous(&self) -> bool {
        self.streams.next_by_hint.values().any(Option::is_none)
    }
}

impl fmt::Debug for Resumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resumption").field("position", &self.position).finish_non_exhaustive()
    }
}
