//! Where datagrams come from and go to. Every kind of endpoint moves batches.
//!
//! This crate is a part of the `sigcast` program, and promises no stable API.

mod batch;
mod capture;
mod compression;
mod endpoint;
mod file_sink;
mod health;
mod input;
mod kind;
mod lines;
mod open;
mod order;
mod output;
mod raw;
mod replay;
mod spelling;
mod spool;
mod tail;
mod udp;

pub mod console;
pub mod files;
pub mod os;
pub mod quantity;
pub mod stopping;
pub mod text;
#[cfg(target_os = "linux")]
pub mod tun;
pub mod units;

pub use batch::{Batch, Damage, Item, Kept, Kind, Origin};
pub use capture::{OpaqueFrames, Reassembler, Tunnels, has_offloaded_checksum, is_capture};
pub use compression::{Compression, decompressed};
pub use endpoint::{Carries, Ending, Failures, Misses, Pace, Sink, SinkOptions, Source};
pub use health::{Backlog, Patience};
pub use kind::{FileKind, is_packet, is_signed};
pub use output::{Access, Output};
pub use replay::Replay;
pub use spelling::Endpoint;
pub use tail::{Extent, Learnt};
pub use udp::{Peer, Responder, UdpSource, UdpUrl, can_split_trains};
