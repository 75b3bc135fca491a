//! Signed receipts for many clients at the cost of one signature (Cheng, Chou and Golubchik).
//!
//! Whenever the signer is free it takes all requests that wait, hashes them into a tree and signs
//! the root. A threaded server shares a [`Batcher`], which does that. One with a queue of its own
//! gives each batch to an [`Issuer`]. A [`Verifier`] checks many receipts, and each shared signature once.
//!
//! ```
//! use std::time::SystemTime;
//! use sha2::{Digest, Sha256};
//! use sigcast::key::{Scheme, SecretKey};
//! use sigcast::receipt::{Batcher, Issuer, Receipt, Request};
//!
//! let key = SecretKey::generate(Scheme::Ed25519)?;
//! let server = Batcher::new(Issuer::new(&key), 4096, || SystemTime::now().into());
//!
//! let request = Request::receipt(Sha256::digest("my bid").into(), Request::nonce()?);
//! let line = server.issue(request)?.to_string();
//!
//! let receipt = Receipt::parse(line.as_bytes())?;
//! receipt.verify(key.public_key(), &request)?;
//! println!("the server had it by {:?}", receipt.time());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batcher;
mod binding;
mod delegated_key;
mod delegation;
mod issuer;
mod proof;
mod request;
#[cfg(test)]
mod vectors;
mod verifier;

pub use batcher::Batcher;
pub use delegated_key::DelegatedKey;
pub use delegation::Delegation;
pub use issuer::Issuer;
pub use proof::Receipt;
pub use request::{Kind, Refusal, Request};
pub use verifier::Verifier;
