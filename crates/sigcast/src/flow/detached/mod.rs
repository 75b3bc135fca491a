//! The detached mode: payloads travel untouched, and signed manifests of their digests travel
//! beside them, cut into erasure-coded shards.

mod assembly;
mod coding;
mod digests;
mod manifest;
mod queue;
mod shard;
mod used;
mod verifier;
mod waiting;

pub(super) use assembly::Assembly;
pub(super) use coding::{DECODING_COST, MIN_SHARD_PACKET, Sharder};
pub(super) use digests::Digests;
pub(super) use manifest::{Listing, Manifest};
pub use shard::{Cargo, Shard};
pub(crate) use verifier::DetachedVerifier;
