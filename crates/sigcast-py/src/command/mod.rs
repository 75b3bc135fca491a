//! Structured commands, each with a signature of its own.

mod key;
mod signer;
mod value;
mod verifier;

pub use key::{CommandPublicKey, CommandSecretKey};
pub use signer::CommandSigner;
pub use verifier::{CommandVerdict, CommandVerifier};
