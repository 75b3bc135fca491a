//! A public-key signature on every packet of a flow.
//!
//! Packets are gathered into a block and hashed into a tree, and the root is signed once. Each
//! packet carries that signature and its own path, so it verifies whatever else was lost, and
//! proves its origin to anyone who holds the public key.
//!
//! The library opens no sockets and starts no threads, and callers bring time and buffers. Only
//! [`clock`] reads the host's clocks, to keep a step of them from destroying a forward-secure key.
//! Start with [`flow`]; for a broker's messages, with [`message`]; for plain logs, with [`log`]; for
//! orders that cannot wait, with [`command`]; for a server that signs its replies, with [`receipt`]; or
//! for senders who stay anonymous, with [`group`]. [`trust`] says whom a verifier believes.
//!
//! The default features `key-files`, `command`, `group`, `log`, `message`, `receipt` and `roughtime`
//! can each be left out. For WebAssembly, leave out `command` and `group`; there the library only verifies.
#![deny(missing_docs)]
#![cfg_attr(
    not(all(feature = "command", feature = "group", feature = "log")),
    allow(dead_code, unused_imports, reason = "some shared code serves only these features")
)]

mod bignum;
mod budget;
pub mod clock;
#[cfg(feature = "command")]
pub mod command;
#[cfg(feature = "group")]
mod curve;
#[cfg(test)]
mod emulated;
mod error;
#[cfg(feature = "log")]
pub mod evidence;
pub mod flow;
#[cfg(any(feature = "command", feature = "group"))]
mod fork;
#[cfg(feature = "group")]
pub mod group;
pub mod key;
#[cfg(feature = "lab")]
#[doc(hidden)]
pub mod lab;
mod lock;
#[cfg(feature = "log")]
pub mod log;
#[cfg(feature = "message")]
pub mod message;
#[cfg(test)]
mod published;
mod random;
#[cfg(feature = "receipt")]
pub mod receipt;
#[cfg(feature = "roughtime")]
pub mod roughtime;
mod schedule;
mod scheme;
mod sender;
pub mod trust;
mod workers;

pub use error::{Error, OptionError};
pub use lock::{LockError, Locked};
pub use sender::Senders;
pub use sigcast_core::Timestamp;
pub use sigcast_core::hash::hash_kernel;
use sigcast_core::{bytes, hash, tree};
pub use workers::Workers;

/// Runs the examples of the manual's Rust page.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/rust.md")]
struct Manual;
