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

pub use log::append_to_log;
pub use registry::Registry;
pub(crate) use sign::SignStage;
pub use verdicts::cause_of;
pub(crate) use verify::VerifyStage;
