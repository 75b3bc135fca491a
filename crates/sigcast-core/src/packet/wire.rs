//! The bytes of a packet's header, as `docs/formats/packets.md` specifies them.

use super::run::{Mark, Position, Salt, SaltLayout};
use super::{Degree, NodeWidth};
use crate::bytes::{Reader, Writer, u56};
use crate::tree::Shape;
use crate::{Rejection, Timestamp};

/// The most packets in a block.
pub const MAX_BLOCK: usize = 1 << 16;
/// The longest payload, in bytes, whether it travels whole or in pieces.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The longest header, signature and path together. Only very wide trees come near it.
pub const MAX_PROOF: usize = 1 << 16;
/// The time in a block id has 56 bits.
pub const LATEST_BLOCK_ID: Timestamp = Timestamp::from_micros((1 << 56) - 1);
pub const PIECE_FIELDS_LEN: usize = 12;

const END: u8 = 0x01;
const PIECE: u8 = 0x02;
const LONG_PLACE: u8 = 0x04;
const SIGNATURE_LEN: u8 = 0x08;

/// Where the key's hint lies, with the stream's behind it.
const HINTS: core::ops::Range<usize> = 21..23;
const FIXED_LEN: usize = 27;
const USUAL_SIGNATURE_LEN: usize = 64;
const LARGEST_SHORT_COUNT: u32 = 16;
const STAR_CODE: u8 = 0;
const LONG_DEGREE_CODE: u8 = 1;
const LARGEST_SHORT_DEGREE: u16 = 63;

/// The format's version, in the high bits of a packet's first byte. Neither value begins an
/// MPEG-TS, RTP or ASCII payload, so those count as unsigned. Other payloads fail otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Version {
    /// The first version, whose salt names no run, and which has no marks.
    One = 0xd0,
    Two = 0xc0,
}

/// Which part of a payload a packet carries, where the payload did not fit one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// A random id for each payload. Sequence numbers repeat after a restart, and without the id
    /// the pieces of two payloads could be joined into one that nobody signed.
    pub payload_id: [u8; 8],
    /// The piece's position, from zero.
    pub index: u16,
    /// How many pieces the payload has, or zero for a mark.
    pub count: u16,
}

impl Piece {
    /// This piece's position, from zero.
    pub fn index(&self) -> usize {
        self.index.into()
    }

    /// How many pieces the payload has.
    pub fn count(&self) -> usize {
        self.count.into()
    }

    /// The fields that stand for a mark: those of a piece, with a count that no payload has.
    pub fn of_mark(mark: Mark) -> Self {
        Self { payload_id: [0; 8], index: mark.code().into(), count: 0 }
    }

    /// The mark that these fields stand for, if any.
    #[inline]
    pub fn as_mark(&self) -> Option<Mark> {
        Mark::from_code(self.index).filter(|&mark| *self == Self::of_mark(mark))
    }

    pub(super) fn to_bytes(self) -> [u8; PIECE_FIELDS_LEN] {
        let mut bytes = [0; PIECE_FIELDS_LEN];
        let mut out = Writer(&mut bytes);
        out.put(self.payload_id);
        out.put(self.index.to_be_bytes());
        out.put(self.count.to_be_bytes());
        bytes
    }
}

/// Names a block or a manifest among all that a key signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockName {
    pub id: Timestamp,
    pub salt: Salt,
}

/// The fields that all packets of a block share. The signature covers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockFields {
    pub name: BlockName,
    pub count: u32,
    pub signature_len: u16,
    pub degree: Degree,
    pub node_width: NodeWidth,
    pub key_hint: u8,
    pub ends_flow: bool,
    pub version: Version,
}

/// The fields of one packet. Its leaf covers them.
#[derive(Clone, Copy, Debug)]
pub struct LeafFields {
    pub index: u32,
    pub sequence: u32,
    pub piece: Option<Piece>,
    pub stream_hint: u8,
}

/// A parsed header, and where the parts behind it lie in its datagram.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub block: BlockFields,
    pub leaf: LeafFields,
    signature_at: u32,
    payload_at: u32,
}

impl LeafFields {
    #[inline]
    pub fn mark(&self) -> Option<Mark> {
        self.piece?.as_mark()
    }
}

impl BlockFields {
    #[inline]
    pub fn position(&self) -> Option<Position> {
        (self.version == Version::Two)
            .then(|| SaltLayout::of(self.node_width).read(&self.name.salt))
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        let degree = self.degree.children().map_or(u32::MAX, u32::from);
        Shape::new(self.count, degree, self.node_width.bytes())
    }

    /// The header's length, without the fields of a piece.
    #[inline]
    fn header_len(&self) -> usize {
        FIXED_LEN
            + if self.has_long_place() { 4 } else { 1 }
            + if self.long_degree().is_some() { 2 } else { 0 }
            + if self.has_signature_len() { 2 } else { 0 }
    }

    /// The most that a packet of this block carries beside its payload and the fields of a piece.
    pub fn longest_proof(&self) -> usize {
        self.header_len() + usize::from(self.signature_len) + self.shape().path_len(0)
    }

    /// Writes a packet's header, signature and path at the end of `room`, which its payload follows.
    /// `write_path` fills the path. Returns the offset in `room` at which the packet starts.
    #[inline]
    pub fn write_proof(
        &self,
        leaf: &LeafFields,
        signature: &[u8],
        room: &mut [u8],
        write_path: impl FnOnce(&mut [u8]),
    ) -> usize {
        let path_at = room.len() - self.shape().path_len(leaf.index);
        let signature_at = path_at - signature.len();
        let start = signature_at - self.header_len() - leaf.piece.map_or(0, |_| PIECE_FIELDS_LEN);
        self.write_header(leaf, &mut room[start..signature_at]);
        room[signature_at..path_at].copy_from_slice(signature);
        write_path(&mut room[path_at..]);
        start
    }

    #[inline]
    fn write_header(&self, leaf: &LeafFields, header: &mut [u8]) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let flags = flag(self.ends_flow, END)
            | flag(leaf.piece.is_some(), PIECE)
            | flag(self.has_long_place(), LONG_PLACE)
            | flag(self.has_signature_len(), SIGNATURE_LEN);
        let width_code = match self.node_width {
            NodeWidth::Bytes32 => 0,
            NodeWidth::Bytes20 => 1,
            NodeWidth::Bytes16 => 2,
        };
        let degree_code = match self.degree.children() {
            None => STAR_CODE,
            Some(children @ ..=LARGEST_SHORT_DEGREE) => children as u8,
            Some(_) => LONG_DEGREE_CODE,
        };

        let mut out = Writer(header);
        out.put([self.version as u8 | flags, width_code << 6 | degree_code]);
        out.put(u56(self.name.id.as_micros()));
        out.put(self.name.salt);
        out.put([self.key_hint, leaf.stream_hint]);
        out.put(leaf.sequence.to_be_bytes());
        if self.has_long_place() {
            out.put((leaf.index << 16 | (self.count - 1)).to_be_bytes());
        } else {
            out.put([(leaf.index << 4 | (self.count - 1)) as u8]);
        }
        if let Some(children) = self.long_degree() {
            out.put(children.to_be_bytes());
        }
        if self.has_signature_len() {
            out.put(self.signature_len.to_be_bytes());
        }
        if let Some(piece) = leaf.piece {
            out.put(piece.to_bytes());
        }
    }

    fn has_long_place(&self) -> bool {
        self.count > LARGEST_SHORT_COUNT
    }

    fn has_signature_len(&self) -> bool {
        usize::from(self.signature_len) != USUAL_SIGNATURE_LEN
    }

    fn long_degree(&self) -> Option<u16> {
        self.degree.children().filter(|&children| children > LARGEST_SHORT_DEGREE)
    }
}

impl Header {
    #[inline]
    pub fn parse(datagram: &[u8]) -> Result<Self, Rejection> {
        let version = match datagram.first().map(|first| first & 0xf0) {
            Some(bits) if bits == Version::Two as u8 => Version::Two,
            Some(bits) if bits == Version::One as u8 => Version::One,
            _ => return Err(Rejection::Unsigned),
        };
        Self::parse_fields(version, datagram).ok_or(Rejection::Malformed)
    }

    /// Refuses a long form wherever the short one would do, so that a header has one encoding.
    #[inline]
    fn parse_fields(version: Version, datagram: &[u8]) -> Option<Self> {
        let mut input = Reader(datagram);
        let [flags, tree] = input.take()?;
        let name = BlockName { id: Timestamp::from_micros(input.u56()?), salt: input.take()? };
        let [key_hint, stream_hint] = input.take()?;
        let sequence = input.u32()?;
        let (index, last_index) = if flags & LONG_PLACE == 0 {
            let [place] = input.take()?;
            (u32::from(place >> 4), u32::from(place & 0x0f))
        } else {
            let index = input.u16()?.into();
            (index, input.u16().map(u32::from).filter(|&last| last >= LARGEST_SHORT_COUNT)?)
        };
        let node_width = *[NodeWidth::Bytes32, NodeWidth::Bytes20, NodeWidth::Bytes16]
            .get(usize::from(tree >> 6))?;
        let degree = match tree & 0x3f {
            STAR_CODE => Degree::STAR,
            LONG_DEGREE_CODE => Degree::new(input.u16().filter(|&d| d > LARGEST_SHORT_DEGREE)?)?,
            children => Degree::new(children.into())?,
        };
        let signature_len = match flags & SIGNATURE_LEN {
            0 => USUAL_SIGNATURE_LEN as u16,
            _ => input.u16().filter(|&len| usize::from(len) != USUAL_SIGNATURE_LEN)?,
        };
        let piece = match flags & PIECE {
            0 => None,
            _ => {
                Some(Piece { payload_id: input.take()?, index: input.u16()?, count: input.u16()? })
            }
        };
        let is_mark = version == Version::Two && piece.is_some_and(|p| p.as_mark().is_some());
        if index > last_index
            || !is_mark && piece.is_some_and(|p| p.count < 2 || p.index >= p.count)
        {
            return None;
        }

        let block = BlockFields {
            name,
            count: last_index + 1,
            signature_len,
            degree,
            node_width,
            key_hint,
            ends_flow: flags & END != 0,
            version,
        };
        let signature_at = datagram.len() - input.0.len();
        let payload_at = signature_at + usize::from(signature_len) + block.shape().path_len(index);
        let payload_len = datagram.len().checked_sub(payload_at)?;
        let longest = if is_mark { 0 } else { MAX_PAYLOAD };
        (payload_at <= MAX_PROOF && payload_len <= longest).then_some(Self {
            block,
            leaf: LeafFields { index, sequence, piece, stream_hint },
            signature_at: signature_at as u32,
            payload_at: payload_at as u32,
        })
    }

    #[inline]
    pub fn signature<'a>(&self, datagram: &'a [u8]) -> &'a [u8] {
        &datagram[self.signature_at as usize..self.path_at()]
    }

    #[inline]
    pub fn path<'a>(&self, datagram: &'a [u8]) -> &'a [u8] {
        &datagram[self.path_at()..self.payload_at as usize]
    }

    #[inline]
    pub fn payload<'a>(&self, datagram: &'a [u8]) -> &'a [u8] {
        &datagram[self.payload_at as usize..]
    }

    /// Each offset after zero at which another header with this packet's hints could begin.
    pub(super) fn repeats_of_hints(datagram: &[u8]) -> impl Iterator<Item = usize> {
        memchr::memmem::find_iter(&datagram[HINTS.end..], &datagram[HINTS])
            .map(|at| at + HINTS.len())
    }

    #[inline]
    fn path_at(&self) -> usize {
        self.signature_at as usize + usize::from(self.block.signature_len)
    }
}
