//! A public-key signature on every packet of a flow.
//!
//! Packets are gathered into a block and hashed into a tree, and the root is signed once. Each
//! packet carries that signature and its own path, so it verifies whatever else was lost, and
//! proves its origin to anyone who holds the public key.
//!
//! The library opens no sockets and starts no threads, and callers bring time and buffers. Only
//! [`clock`] reads the host's clocks, to keep a step of them from destroying a forward-secure key.
//! Start with [`flow`]; for messages that cannot wait, with [`command`]; for a server that
//! signs its replies, with [`receipt`]; or for senders who stay anonymous, with [`group`].
#![deny(missing_docs)]

mod bignum;
mod budget;
pub mod clock;
pub mod command;
mod curve;
mod error;
pub mod flow;
mod fork;
pub mod group;
pub mod key;
#[cfg(feature = "lab")]
#[doc(hidden)]
pub mod lab;
mod lock;
#[cfg(test)]
mod published;
mod random;
pub mod receipt;
pub mod roughtime;
mod schedule;
mod scheme;
mod sender;
mod workers;

pub use error::{Error, OptionError};
pub use lock::{LockError, Locked};
pub use sender::Senders;
pub use sigcast_core::Timestamp;
pub use sigcast_core::hash::hash_kernel;
use sigcast_core::{bytes, hash, tree};
pub use workers::Workers;
