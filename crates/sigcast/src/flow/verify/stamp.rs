//! A payload's place in its flow, from its packet or its manifest.

use sigcast_core::Timestamp;
use sigcast_core::packet::run::Position;
use sigcast_core::packet::wire::Header;

#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) signed_at: Timestamp,
    pub(crate) sequence: u32,
    /// The payload is the last of the block that ends the flow.
    pub(crate) is_last: bool,
    /// The block's position in its run. Version 1 has none.
    pub(crate) position: Option<Position>,
    /// The payload's index in its block. `count` is the block's size.
    pub(crate) index: u32,
    pub(crate) count: u32,
}

impl Stamp {
    #[inline]
    pub(crate) fn of(Header { block, leaf, .. }: &Header) -> Self {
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
