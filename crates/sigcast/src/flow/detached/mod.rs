//! The detached mode: payloads travel untouched, and signed manifests of their digests travel
//! beside them, cut into erasure-coded shards.

mod altered;
mod buffers;
mod delivery;
mod digests;
mod index;
mod listings;
mod manifests;
mod pending;
mod repair;
mod repair_decoder;
mod verifier;

pub(crate) use digests::Digests;
pub(crate) use repair::Repairer;
pub(crate) use repair_decoder::ManifestReader;
pub(crate) use verifier::DetachedVerifier;
