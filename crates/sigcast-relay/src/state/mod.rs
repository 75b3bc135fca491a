//! What a verifier remembers across a restart, and where.

mod floors;
mod location;
mod spans;

pub(crate) use floors::State;
pub(crate) use location::{StateFile, explanation, warn_of_none};
