//! What a forward-secure signer sends beside its blocks: each period's key, and seals over what it signed.

mod audit;
mod herald;
mod lounge;
mod reader;
mod seal;

pub(super) use audit::Audit;
pub use audit::{Finding, SealCounters, Standing};
pub(super) use herald::{ANNOUNCED_AHEAD, Herald, Signed};
pub(super) use lounge::Lounge;
pub(super) use reader::NoticeReader;
pub(super) use seal::{Seal, block_digest};
