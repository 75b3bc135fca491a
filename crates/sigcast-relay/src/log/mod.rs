//! Plain logs as files: signing them through rotations, and verifying them.

pub mod check;
mod family;
mod follower;
mod signer;
mod store;
pub mod words;

pub use signer::{CheckedJob, LogJob, LogKey, LogSigner, TICK};
pub use store::{Segments, directory_for};
