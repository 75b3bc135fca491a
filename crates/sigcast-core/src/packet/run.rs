//! Runs, and the marks that say where a stream starts and ends in one.
//!
//! A run is all that a signer signs under one numbering. Its id stands in every block's salt, so
//! parts of two runs cannot pass as one, and no packet grows for it.

use core::fmt;

use super::NodeWidth;
use crate::Stream;
use crate::hash::Digest;

pub type Salt = [u8; 12];

/// Names a run among all that a key signs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId(u64);

/// A signed statement about a stream, in place of a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// A file begins with the payload of this sequence number, and not with the run's first.
    Start,
    /// The signer stopped before the payload of this sequence number.
    End,
}

/// Where a block stands in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub run: RunId,
    /// The block's number in its run, which starts at zero and wraps. Only a wide salt has it.
    pub block: Option<u16>,
}

/// How the twelve bytes of a salt are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaltLayout {
    /// Four random bytes, the block's number in two, and the run in six. Whole hashes resist
    /// collisions by themselves.
    Wide,
    /// Eight random bytes, and the run in four. A collision of 16-byte nodes takes 2^64 hashes, and
    /// must be made for a guessed salt, so that 64 unknown bits bring the work to 2^128.
    Narrow,
}

impl SaltLayout {
    pub fn of(width: NodeWidth) -> Self {
        if width == NodeWidth::Bytes32 { Self::Wide } else { Self::Narrow }
    }

    pub fn new_run(self, random: [u8; 8]) -> RunId {
        RunId(u64::from_be_bytes(random) & self.run_mask())
    }

    pub fn can_name(self, run: RunId) -> bool {
        run.0 & !self.run_mask() == 0
    }

    /// Writes the position over the end of a salt that was filled with random bytes.
    pub fn write(self, position: Position, salt: &mut Salt) {
        let word = (u64::from(position.block.unwrap_or(0)) << 48 | position.run.0).to_be_bytes();
        match self {
            Self::Wide => salt[4..].copy_from_slice(&word),
            Self::Narrow => salt[8..].copy_from_slice(&word[4..]),
        }
    }

    #[inline]
    pub fn read(self, salt: &Salt) -> Position {
        let [_, _, _, _, word @ ..] = *salt;
        let word = u64::from_be_bytes(word);
        let block = (self == Self::Wide).then_some((word >> 48) as u16);
        Position { run: RunId(word & self.run_mask()), block }
    }

    fn run_mask(self) -> u64 {
        match self {
            Self::Wide => (1 << 48) - 1,
            Self::Narrow => (1 << 32) - 1,
        }
    }
}

impl Mark {
    /// The mark's name: `start` or `end`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::End => "end",
        }
    }

    /// The mark's number on the wire.
    pub fn code(self) -> u8 {
        self as u8
    }

    /// The mark with this [`code`](Self::code), if there is one.
    pub fn from_code(code: u16) -> Option<Self> {
        [Self::Start, Self::End].get(usize::from(code)).copied()
    }

    /// The 32 bytes that stand for this mark in a manifest, in place of a digest.
    pub fn listing(self, stream: &Stream) -> Digest {
        let mut listing = [self.code(); 32];
        listing[1..].copy_from_slice(stream.subject());
        listing
    }

    /// Reads a [`listing`](Self::listing).
    pub fn from_listing(&[code, subject @ ..]: &Digest) -> Option<(Self, Stream)> {
        Some((Self::from_code(code.into())?, Stream::from_subject(subject)))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunId({self})")
    }
}
