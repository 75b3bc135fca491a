//! What a verifier remembers across a restart, and where.

mod floors;
mod home;
mod spans;

pub(super) use floors::State;
pub use home::directory as state_directory;
pub(super) use home::{StateFile, explanation, warn_of_none};
