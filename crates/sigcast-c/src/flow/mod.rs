//! Signed flows.

mod signer;
mod verifier;
