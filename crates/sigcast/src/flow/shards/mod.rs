//! Cuts manifests, announcements and seals into datagrams that survive loss, and joins them again.

mod assembly;
mod coding;
mod locator;

pub(crate) use assembly::Assembly;
pub(crate) use coding::{
    DECODING_COST, Datagrams, Label, MIN_SHARD_PACKET, Protection, Sharder, Unprotected,
    can_protect, decode, parity_for,
};
