//! The standard schemes' checks, from a library: aws-lc, or RustCrypto where that does not build.
//!
//! Each gives `p256`, `rsa_pss` and `ml_dsa`, which read a key. All of sigcast's own rules for keys
//! and signatures stand above them, so they hold under either.

#[cfg(not(target_family = "wasm"))]
mod aws_lc;
#[cfg(any(target_family = "wasm", test))]
mod rust_crypto;
#[cfg(test)]
mod tests;

#[cfg(not(target_family = "wasm"))]
pub(super) use aws_lc::{ml_dsa, p256, rsa_pss};
#[cfg(target_family = "wasm")]
pub(super) use rust_crypto::{ml_dsa, p256, rsa_pss};

/// Takes a message and a signature.
type Check = dyn Fn(&[u8], &[u8]) -> bool + Send + Sync;

/// A public key that a library has read.
pub(super) struct Primitive {
    /// The key's one encoding.
    pub(super) encoded: Vec<u8>,
    pub(super) check: Box<Check>,
}
