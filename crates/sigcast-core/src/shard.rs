//! The bytes of a shard: one datagram of a manifest, an announcement, a seal or a set of repairs.
//!
//! A shard carries a path in a tree over all shards of its content. The root is not signed. It only
//! sorts shards, so that a corrupt or forged one cannot spoil the decoding of the real ones.

use crate::bytes::{Reader, Writer, u56};
use crate::hash::{self, Digest, Message, Prefix, Trailer};
use crate::packet::wire::BlockName;
use crate::tree::{self, Context, Shape};
use crate::{Rejection, Timestamp};

/// The kind follows these bytes, so that a capture of both streams can be sorted by content.
const MAGIC: [u8; 3] = [0xe1, b'S', b'C'];
pub const HEADER_LEN: usize = SHARED_LEN + 2;
const SHARED_LEN: usize = 32;
pub const NODE_BYTES: usize = 16;
/// Room for a manifest of a full block, with one listing in each range and any signature.
const MAX_CONTENT: usize = 3 << 20;
const MAX_DATA_SHARDS: usize = 1 << 14;

/// The most manifests that one set of repairs covers.
pub const MAX_MANIFESTS: usize = 8;
/// The most shards that one set of repairs covers.
pub const MAX_COVERED: usize = 64;
/// The most repairs in one set. Their paths then have six nodes.
pub const MAX_REPAIRS: usize = 64;
/// The bytes that a repair adds to the longest shard that it covers.
pub const REPAIR_OVERHEAD: usize = HEADER_LEN + 6 * NODE_BYTES + preamble_len(MAX_MANIFESTS) + 2;

/// What shards carry. Announcements and seals come from forward-secure keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum ShardKind {
    /// The digests of a detached flow's payloads.
    Manifest = b'M',
    /// One period's key, with its proof.
    Announcement = b'A',
    /// The digests of blocks, under the sealing key.
    Seal = b'S',
    /// Parity over the shards of several manifests.
    Repair = b'R',
}

impl ShardKind {
    const ALL: [Self; 4] = [Self::Manifest, Self::Repair, Self::Announcement, Self::Seal];

    /// Whether shards of this kind belong to a detached flow, and not to a forward-secure key.
    pub fn is_detached(self) -> bool {
        matches!(self, Self::Manifest | Self::Repair)
    }

    /// The kind's name in lower case, as reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Manifest => "manifest",
            Self::Announcement => "announcement",
            Self::Seal => "seal",
            Self::Repair => "repair",
        }
    }
}

/// The fields that all shards of one content share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub kind: ShardKind,
    pub name: BlockName,
    pub key_hint: u8,
    pub content_len: usize,
    /// The number of data shards. They come first, and any `data` shards restore the content.
    pub data: usize,
    pub total: usize,
}

/// A well-formed shard. Its fields are only claims.
#[derive(Clone, Copy, Debug)]
pub struct Shard<'a> {
    /// The fields that this shard shares with the others of its content.
    pub layout: Layout,
    index: usize,
    path: &'a [u8],
    /// This shard's part of the content, or of the parity.
    pub bytes: &'a [u8],
}

impl Layout {
    /// Enough parity to lose half of all datagrams. The limit bounds a decoder's work on junk.
    pub fn most_parity(data: usize) -> usize {
        2 * data + 32
    }

    /// The length of each shard's part of the content. It is even, as the code works on byte pairs.
    pub fn shard_len(&self) -> usize {
        self.content_len.div_ceil(self.data).next_multiple_of(2)
    }

    pub fn shape(&self) -> Shape {
        Shape::new(self.total as u32, 2, NODE_BYTES)
    }

    pub fn header(&self, index: usize) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        let mut out = Writer(&mut header);
        out.put(MAGIC);
        out.put([self.kind as u8, self.key_hint]);
        out.put(u56(self.name.id.as_micros()));
        out.put(self.name.salt);
        out.put((self.content_len as u32).to_be_bytes());
        [self.data, self.total, index]
            .into_iter()
            .for_each(|field| out.put((field as u16).to_be_bytes()));
        header
    }

    /// The tree's context, and the prefix of its leaves.
    pub fn context(&self) -> (Context, Prefix) {
        let context =
            Context::new(hash::labelled("sigcast/1/shards", &[&self.header(0)[..SHARED_LEN]]));
        (context, context.leaf_prefix(&[0; 31]))
    }
}

pub fn leaf(prefix: Prefix, index: usize, bytes: &[u8]) -> Message<'_> {
    Message { prefix, body: bytes, trailer: Trailer::default().with((index as u16).to_be_bytes()) }
}

impl<'a> Shard<'a> {
    /// Reads a shard. This needs no key.
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Rejection> {
        let (shard, len) = Self::parse_first(datagram)?;
        (len == datagram.len()).then_some(shard).ok_or(Rejection::Malformed)
    }

    /// Reads the shard with which a train of datagrams begins, and gives its length.
    pub fn parse_first(train: &'a [u8]) -> Result<(Self, usize), Rejection> {
        let fields = train.strip_prefix(&MAGIC).ok_or(Rejection::Unsigned)?;
        let kind = ShardKind::ALL.into_iter().find(|&kind| fields.first() == Some(&(kind as u8)));
        let kind = kind.ok_or(Rejection::Unsigned)?;
        let shard = Self::parse_fields(kind, Reader(&fields[1..])).ok_or(Rejection::Malformed)?;
        Ok((shard, HEADER_LEN + shard.path.len() + shard.bytes.len()))
    }

    /// The offsets in a train of datagrams at which a shard could begin.
    pub fn possible_starts(train: &[u8]) -> impl Iterator<Item = usize> {
        memchr::memmem::find_iter(train, &MAGIC)
    }

    fn parse_fields(kind: ShardKind, mut input: Reader<'a>) -> Option<Self> {
        let [key_hint] = input.take()?;
        let name = BlockName { id: Timestamp::from_micros(input.u56()?), salt: input.take()? };
        let content_len = input.u32()? as usize;
        let [data, total, index] = [input.u16()?, input.u16()?, input.u16()?].map(usize::from);
        let is_sound = (1..=MAX_CONTENT).contains(&content_len)
            && (1..=MAX_DATA_SHARDS.min(content_len)).contains(&data)
            && (data..=data + Layout::most_parity(data)).contains(&total)
            && index < total;
        let layout =
            is_sound.then_some(Layout { kind, name, key_hint, content_len, data, total })?;
        let path = input.slice(layout.shape().path_len(index as u32))?;
        Some(Self { layout, index, path, bytes: input.slice(layout.shard_len())? })
    }

    /// The kind of content that the shard is a part of.
    pub fn kind(&self) -> ShardKind {
        self.layout.kind
    }

    /// Whether the salt is all zeros, as it must be in an announcement or a seal.
    pub fn is_unsalted(&self) -> bool {
        self.layout.name.salt == [0; 12]
    }

    /// When the content was signed, by the signer's clock.
    pub fn signed_at(&self) -> Timestamp {
        self.layout.name.id
    }

    /// The first byte of the signing key's id.
    pub fn key_hint(&self) -> u8 {
        self.layout.key_hint
    }

    /// This shard's position, from zero.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many shards the content has.
    pub fn count(&self) -> usize {
        self.layout.total
    }

    /// How many shards restore the content.
    pub fn needed(&self) -> usize {
        self.layout.data
    }

    /// The root of the shard's tree, which is equal only for shards that belong together.
    pub fn root(&self) -> Digest {
        let (context, prefix) = self.layout.context();
        let leaf = leaf(prefix, self.index, self.bytes).digest();
        *tree::climb(self.layout.shape(), &context, self.index as u32, &leaf, self.path).root()
    }
}

/// The length of a repair's list of `members` manifests, padded to be even as a shard's content is.
pub const fn preamble_len(members: usize) -> usize {
    (1 + 9 * members).next_multiple_of(2)
}
