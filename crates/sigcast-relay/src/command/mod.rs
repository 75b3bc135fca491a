//! Relays for commands: JSON objects on one side, and signed datagrams on the other.

mod json;
mod refusals;
mod sign;
mod verify;

pub(crate) use sign::SignStage;
pub(crate) use verify::VerifyStage;
