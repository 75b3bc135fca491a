//! Signed flows.

mod signer;
mod verifier;

pub use signer::Signer;
pub use verifier::{Verdict, Verifier};
