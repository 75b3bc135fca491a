//! What a verifier remembers across a restart, and where.

mod floors;
mod home;
mod spans;

pub(super) use floors::State;
pub(super) use home::{StateFile, explanation, warn_of_none};
