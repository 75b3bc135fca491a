//! Evidence: one payload with all that a third party needs to check it under the public key.

mod attachments;
mod collector;

use sigcast_core::bytes::Reader;
use sigcast_core::manifest::Manifest;
use sigcast_core::packet::wire::{MAX_PAYLOAD, Piece};
use sigcast_core::packet::{Content, NodeWidth, Packet};
use sigcast_core::{KeyId, Rejection, Stream, Timestamp};

use crate::flow::detached::Digests;
use crate::flow::forward::{SealEntry, block_digest};
use crate::key::{PublicKey, VerifyingKey};
use attachments::Attachments;
pub use collector::EvidenceCollector;

const MAGIC: &[u8; 16] = b"sigcast evidence";
const VERSION: u8 = 1;
const INLINE: u8 = 1;
const DETACHED: u8 = 2;
/// This flag is added to the kind when attachments follow the records.
const ATTACHED: u8 = 0x10;

/// A well-formed evidence file. It is only a claim until [`Evidence::verify`] passes.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    key: KeyId,
    stream: &'a str,
    is_detached: bool,
    /// The packets of one payload in order; or a manifest, then the payload.
    records: Vec<&'a [u8]>,
    attachments: Attachments,
}

/// What verified evidence proves: that the key signed this payload for this stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    payload: Vec<u8>,
    sequence: u32,
    signed_at: Timestamp,
    node_width: NodeWidth,
    seals: Vec<Vec<u8>>,
}

impl<'a> Evidence<'a> {
    /// Reads an evidence file. This needs no key.
    pub fn parse(file: &'a [u8]) -> Result<Self, Rejection> {
        Self::parse_fields(Reader(file.strip_prefix(MAGIC).ok_or(Rejection::Unsigned)?))
            .ok_or(Rejection::Malformed)
    }

    fn parse_fields(mut input: Reader<'a>) -> Option<Self> {
        let [VERSION, flags] = input.take()? else { return None };
        let kind @ (INLINE | DETACHED) = flags & !ATTACHED else { return None };
        let key = KeyId::from_bytes(input.take()?);
        let stream = input.u16().and_then(|len| str::from_utf8(input.slice(len.into())?).ok())?;
        let count =
            input.u16().filter(|&count| if kind == DETACHED { count == 2 } else { count > 0 })?;
        let records = (0..count).map(|_| input.long_string()).collect::<Option<_>>()?;
        let attachments = match flags & ATTACHED {
            0 => Attachments::default(),
            _ => Attachments::read(&mut input)?,
        };
        let is_detached = kind == DETACHED;
        input.0.is_empty().then_some(Self { key, stream, is_detached, records, attachments })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let kind = if self.is_detached { DETACHED } else { INLINE };
        let flags = if self.attachments.is_empty() { kind } else { kind | ATTACHED };
        let mut file = [&MAGIC[..], &[VERSION, flags], self.key.as_bytes()].concat();
        file.extend((self.stream.len() as u16).to_be_bytes());
        file.extend(self.stream.as_bytes());
        file.extend((self.records.len() as u16).to_be_bytes());
        for record in &self.records {
            file.extend((record.len() as u32).to_be_bytes());
            file.extend(*record);
        }
        if !self.attachments.is_empty() {
            self.attachments.write(&mut file);
        }
        file
    }

    /// The key that is claimed to have signed.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// The name of the stream.
    pub fn stream(&self) -> &'a str {
        self.stream
    }

    /// Whether the proof is a manifest, and does not travel in the packet.
    pub fn is_detached(&self) -> bool {
        self.is_detached
    }

    /// Checks the evidence. The check needs no clock and no state, and its answer never expires.
    pub fn verify(&self, key: &PublicKey) -> Result<Statement, Rejection> {
        if key.id() != self.key {
            return Err(Rejection::UnknownKey);
        }
        let (key, stream) = (&self.attachments.verifying_key(key)?, Stream::named(self.stream));
        let (mut statement, mut blocks) = match self.records[..] {
            [manifest, payload] if self.is_detached => {
                let statement = listed_in(manifest, payload, key, stream)?;
                (statement, Vec::from_iter(block_of_manifest(manifest, key)))
            }
            _ => {
                let blocks = self.records.iter().filter_map(|it| block_of_packet(it, key, &stream));
                (join(&self.records, key, &stream)?, blocks.collect())
            }
        };
        blocks.dedup();
        if self.attachments.check(key, &blocks)? {
            statement.seals = self.attachments.seals.clone();
        }
        Ok(statement)
    }
}

fn block_of_manifest(manifest: &[u8], key: &VerifyingKey) -> Option<SealEntry> {
    let manifest = Manifest::parse(manifest)?;
    Some((manifest.name.id, block_digest(&manifest.signed_message(&key.id()))))
}

fn block_of_packet(packet: &[u8], key: &VerifyingKey, stream: &Stream) -> Option<SealEntry> {
    let packet = Packet::parse(packet).ok()?;
    Some((packet.signed_at(), block_digest(&packet.signed_message(key, stream).ok()?)))
}

fn listed_in(
    manifest: &[u8],
    payload: &[u8],
    key: &VerifyingKey,
    stream: Stream,
) -> Result<Statement, Rejection> {
    let manifest = Manifest::parse(manifest).filter(|manifest| !manifest.holds_marks);
    let (manifest, digest) = (manifest.ok_or(Rejection::Malformed)?, Digests::of(payload, &stream));
    let listing = manifest.listings().find(|listing| *listing.digest == digest);
    let sequence =
        listing.filter(|_| manifest.is_signed_by(key)).ok_or(Rejection::BadSignature)?.sequence;
    let (signed_at, node_width) = (manifest.name.id, NodeWidth::Bytes32);
    Ok(Statement { payload: payload.into(), sequence, signed_at, node_width, seals: Vec::new() })
}

fn join(packets: &[&[u8]], key: &VerifyingKey, stream: &Stream) -> Result<Statement, Rejection> {
    let first = Packet::parse(packets[0])?;
    let (sequence, signed_at, node_width) =
        (first.sequence(), first.signed_at(), first.node_width());
    let mut statement =
        Statement { payload: Vec::new(), sequence, signed_at, node_width, seals: Vec::new() };
    for (index, packet) in packets.iter().enumerate() {
        let packet = Packet::parse(packet)?;
        let is_next = |piece: Piece| {
            are_siblings(&first, &packet)
                && (piece.index(), piece.count()) == (index, packets.len())
        };
        let part = match packet.verify(key, stream)? {
            Content::Payload(whole) if packets.len() == 1 => whole,
            Content::Piece(piece, part) if is_next(piece) => part,
            _ => return Err(Rejection::Malformed),
        };
        statement.payload.extend_from_slice(part);
        statement.signed_at = statement.signed_at.max(packet.signed_at());
        statement.node_width =
            std::cmp::min_by_key(statement.node_width, packet.node_width(), |width| width.bytes());
    }
    (statement.payload.len() <= MAX_PAYLOAD).then_some(statement).ok_or(Rejection::Malformed)
}

/// Whether two packets claim to be pieces of one payload.
fn are_siblings(one: &Packet<'_>, other: &Packet<'_>) -> bool {
    let payload = |packet: &Packet<'_>| {
        packet.piece().map(|Piece { payload_id, count, .. }| (payload_id, count, packet.sequence()))
    };
    payload(one).is_some() && payload(one) == payload(other)
}

impl Statement {
    /// The bytes that the signer was given.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The payload's number in its stream. If a manifest lists several identical payloads, this is
    /// the number of the first.
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    /// When the payload was signed, by the signer's own clock.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }

    /// The seals that list the payload, under a forward-secure key. There is one, unless the pieces
    /// span two. A receipt for the last seal shows that the payload was signed by that time.
    pub fn seals(&self) -> impl Iterator<Item = &[u8]> {
        self.seals.iter().map(Vec::as_slice)
    }

    /// The narrowest hash that the proof rests on.
    pub fn node_width(&self) -> NodeWidth {
        self.node_width
    }
}
