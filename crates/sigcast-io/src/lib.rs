//! Where datagrams come from and go to. Every kind of endpoint moves batches.
//!
//! `batch` holds what is moved, and `endpoint` what every kind has in common. The kinds are `udp`,
//! `broker`, `capture`, `lines` and `raw`, of which the last three share `records`. `spelling` lists them.
//!
//! This crate is a part of the `sigcast` program, and promises no stable API.

mod batch;
mod broker;
mod capture;
mod damage;
mod endpoint;
mod lines;
mod raw;
mod records;
mod replay;
mod spelling;
mod udp;

pub mod clock;
pub mod console;
pub mod files;
pub mod os;
pub mod quantity;
pub mod steady;
pub mod stopping;
pub mod text;
pub mod tls;
#[cfg(target_os = "linux")]
pub mod tun;
pub mod units;

pub use batch::{Addresses, Batch, Item, Kept, Kind, Origin};
pub use broker::message::{ID_HEADER, Message, RECORD_KEY_HEADER};
pub use capture::{Reassembler, ensure_not_signed, holds_manifests, tunnels_by_manifests};
pub use damage::{Damage, OpaqueFrames};
pub use endpoint::health::{Backlog, Patience};
pub use endpoint::sink::{Access, DetachedPart, Ending, Failures, Refused, Sink, SinkOptions};
pub use endpoint::traits::{
    Boundaries, COMPANION_OFFSETS, Carries, LEAST_OVERHEAD, Pace, StreamName, Traits,
};
pub use endpoint::{Endpoint, Extent, Learnt, Misses, Source, Tunnels};
pub use records::compression::{Compression, decompressed};
pub use records::kind::{FileKind, begins_pem, is_capture, is_signed};
pub use records::output::Output;
pub use replay::Replay;
pub use udp::{Peer, Responder, can_split_trains};
