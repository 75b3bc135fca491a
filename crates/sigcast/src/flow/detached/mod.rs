//! The detached mode: payloads travel untouched, and signed manifests of their digests travel
//! beside them, cut into erasure-coded shards.

mod assembly;
mod coding;
mod digests;
mod index;
mod intake;
mod ledger;
mod listings;
mod mender;
mod repair;
mod spares;
mod strays;
mod used;
mod verifier;
mod waiting;

pub(super) use assembly::Assembly;
pub(super) use coding::{DECODING_COST, MIN_SHARD_PACKET, Protection, Sharder, Unprotected};
pub(super) use digests::Digests;
pub(super) use mender::ManifestReader;
pub(super) use repair::Repairer;
pub(super) use sigcast_core::manifest::{Listing, Manifest};
use sigcast_core::shard;
pub(super) use sigcast_core::shard::{Cargo, Shard};
pub(crate) use verifier::DetachedVerifier;
