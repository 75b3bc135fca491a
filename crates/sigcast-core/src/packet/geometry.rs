//! The degree and the node width, which together shape a block's tree.

use core::fmt;

/// How many children a tree node has. Two gives the shortest packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Degree(u16);

impl Degree {
    /// A binary tree.
    pub const BINARY: Self = Self(2);
    /// One node over all leaves: each packet carries the hash of every other.
    pub const STAR: Self = Self(0);

    /// The degree with `children` children for each node, or `None` for fewer than two.
    pub fn new(children: u16) -> Option<Self> {
        (children >= 2).then_some(Self(children))
    }

    /// The number of children of each node, or `None` for a star.
    pub fn children(self) -> Option<u16> {
        (self != Self::STAR).then_some(self.0)
    }
}

impl fmt::Display for Degree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.children() {
            Some(children) => children.fmt(f),
            None => f.write_str("star"),
        }
    }
}

/// How much of each tree node's hash is kept.
///
/// Narrow nodes fit larger blocks under an MTU. Outsiders still face 2^128 work, but the signer
/// itself can make two payloads fit one position, with 2^80 work for 20 bytes and 2^64 for 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeWidth {
    /// The whole hash.
    Bytes32,
    /// 20 bytes.
    Bytes20,
    /// 16 bytes.
    Bytes16,
}

impl NodeWidth {
    /// The width of 32, 20 or 16 bytes.
    pub fn new(bytes: usize) -> Option<Self> {
        [Self::Bytes32, Self::Bytes20, Self::Bytes16]
            .into_iter()
            .find(|width| width.bytes() == bytes)
    }

    /// The width in bytes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bytes32 => 32,
            Self::Bytes20 => 20,
            Self::Bytes16 => 16,
        }
    }
}
