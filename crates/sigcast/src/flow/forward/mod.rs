//! What a forward-secure signer sends beside its blocks: each period's key, and seals.

mod announcer;
mod audit;
mod seal;

pub(crate) use announcer::{ANNOUNCED_AHEAD, Announcer, SentBlock};
pub(crate) use audit::Audit;
pub use audit::{Finding, SealCounters, Standing};
pub(crate) use seal::{Seal, SealEntry, block_digest};
