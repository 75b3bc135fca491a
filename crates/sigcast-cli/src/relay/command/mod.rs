//! Relays for commands: JSON objects on one side, and signed datagrams on the other.

mod json;
mod sign;
mod state;
mod verify;

use std::path::PathBuf;

use sigcast::command::{Freshness, SecretKey, Trust};

pub(super) use sign::SignStage;
pub(super) use verify::VerifyStage;

#[derive(Clone)]
pub struct CommandSigning {
    pub key: SecretKey,
    pub masks: usize,
}

#[derive(Clone)]
pub struct CommandVerifying {
    pub keys: Vec<Trust>,
    pub freshness: Freshness,
    pub state: Option<PathBuf>,
}
