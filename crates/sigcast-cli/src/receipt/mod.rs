//! `sigcast receipt`

mod get;
mod serve;
mod verify;

use anyhow::Result;
use clap::Subcommand;

use crate::output::Outcome;
pub use serve::BatchingName;

#[derive(Subcommand)]
pub enum Receipt {
    /// Issue receipts and documents over HTTP, and tell the time by Roughtime
    Serve(serve::Serve),
    /// Get a receipt for each FILE, verify it, and write FILE.receipt
    Get(get::Get),
    /// Verify a file's receipt, offline
    Verify(verify::Verify),
    /// Verify a document that the service issued, and write it without its proof
    VerifyDocument(verify::VerifyDocument),
    /// Verify a server's log, and list it as JSON lines
    VerifyLog(verify::VerifyLog),
    /// Make a short-lived key for a replica
    Delegate(serve::Delegate),
}

impl Receipt {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Serve(serve) => serve.run().map(|()| Outcome::Clean),
            Self::Get(get) => get.run(),
            Self::Verify(verify) => verify.run(),
            Self::VerifyDocument(verify) => verify.run(),
            Self::VerifyLog(verify) => verify.run(),
            Self::Delegate(delegate) => delegate.run().map(|()| Outcome::Clean),
        }
    }
}
