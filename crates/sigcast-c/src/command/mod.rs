//! Structured commands, each with a signature of its own.

mod key;
mod signer;
mod value;
mod verifier;
