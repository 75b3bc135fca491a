//! A payload's place in its flow, from its packet or its manifest.

use super::run::Position;
use super::wire::Header;
use crate::Timestamp;

#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) signed_at: Timestamp,
    pub(super) sequence: u32,
    /// It is the last of the block that ends the flow.
    pub(super) is_last: bool,
    /// Of its block. Version 1 has none.
    pub(super) position: Option<Position>,
    /// Its place in its block, and the block's size.
    pub(super) index: u32,
    pub(super) count: u32,
}

impl Stamp {
    #[inline]
    pub(super) fn of(Header { block, leaf, .. }: &Header) -> Self {
        Self {
            signed_at: block.name.id,
            sequence: leaf.sequence,
            is_last: block.ends_flow && leaf.index + 1 == block.count,
            position: block.position(),
            index: leaf.index,
            count: block.count,
        }
    }
}
