//! Relays that sign or verify every datagram of a flow.

pub(crate) mod continuation;
mod sign;
mod verify;

pub(crate) use sign::SignStage;
pub use sign::block_work;
pub(crate) use verify::VerifyStage;
pub use verify::datagrams_in;
