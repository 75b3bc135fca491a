//! Group signatures on IP packets, in captures and through a tunnel, and what a group keeps on disk.

pub mod datagram;
mod log;
mod overlay;
pub mod pieces;
mod registry;
mod sign;
mod tally;
mod tokens;
#[cfg(target_os = "linux")]
pub mod tunnel;
mod verify;

pub use log::append_to_log;
pub use registry::Registry;
pub(crate) use sign::SignStage;
pub use tally::Tally;
pub(crate) use tokens::Refilling;
pub(crate) use verify::VerifyStage;
