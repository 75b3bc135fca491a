//! Group signatures on IP packets, in captures and through a tunnel, and what a group keeps on disk.

pub mod case;
pub mod datagram;
mod log;
mod overlay;
pub mod pieces;
mod registry;
mod sign;
#[cfg(target_os = "linux")]
pub mod tunnel;
pub mod update;
mod verdicts;
mod verify;

use sigcast::group::Trailer;
use sigcast::key::KeyId;

pub use log::append_to_log;
pub use registry::Registry;
pub(crate) use sign::SignStage;
pub use verdicts::cause_of;
pub(crate) use verify::VerifyStage;

/// Whether a packet's trailer, unverified, names one of `groups`. Members are anonymous, so nothing
/// more tells whose file holds the packet.
pub(crate) fn names_any_of(packet: &[u8], groups: &[KeyId]) -> bool {
    let hint = Trailer::parse(packet).map(|trailer| trailer.group_hint());
    hint.is_ok_and(|hint| groups.iter().any(|id| id.as_bytes().starts_with(&hint)))
}
