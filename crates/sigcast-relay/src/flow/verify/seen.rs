//! A datagram as it came, kept beside it until its verdict.

use sigcast::Timestamp;
use sigcast_io::Origin;

#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    pub(super) origin: Origin<'a>,
    /// Part of the origin's body, if that is a train.
    pub(super) datagram: &'a [u8],
    pub(super) arrived: Timestamp,
    pub(super) is_shard: bool,
}
