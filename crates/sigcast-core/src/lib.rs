//! What every sigcast verifier shares: the hashes, the tree, the wire formats, and the check of one
//! packet. Without default features it needs no operating system and no heap.
//!
//! Most programs want the `sigcast` crate, which adds keys, signers and whole verifiers. Only the
//! items that it exports again are kept from one release to the next.
#![cfg_attr(not(any(feature = "std", test)), no_std)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod bytes;
pub mod command;
pub mod cpu;
pub mod effs;
pub mod hash;
mod key;
pub mod lanes;
pub mod manifest;
pub mod packet;
mod rejection;
pub mod replay;
pub mod shard;
mod stream;
mod time;
pub mod tree;

pub use key::{KeyId, LevelVerifier, RootVerifier};
pub use rejection::Rejection;
pub use stream::Stream;
pub use time::Timestamp;
