//! Proofs for a broker's messages. The payload stays as it is, and its proof travels in a header.
//!
//! One signature covers a batch of messages on any topics. Each message verifies alone, in any order
//! and at any age. A redelivered message verifies again, with the same [`Id`].
//!
//! ```
//! use sigcast::key::{Scheme, SecretKey};
//! use sigcast::message::{Message, Signer, Verdict, Verifier, VerifierOptions};
//!
//! let (key, now) = (SecretKey::generate(Scheme::Ed25519)?, std::time::SystemTime::now().into());
//! let batch = [Message::new("orders.eu", b"buy 5"), Message::new("orders.us", b"sell 2")];
//! let mut signer = Signer::new(&key);
//! let proofs = Vec::from_iter(signer.sign(&batch, now)?.map(Vec::from));
//!
//! let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new())?;
//! let Verdict::Delivered(origin) = verifier.verify_one(&batch[1], &proofs[1], now) else { panic!() };
//! assert_eq!(origin.key(), key.public_key().id());
//! # Ok::<(), sigcast::Error>(())
//! ```

mod blocks;
mod leaves;
mod repeats;
mod signer;
#[cfg(test)]
mod vectors;
mod verdict;
mod verifier;
mod wire;

pub use leaves::Message;
pub use signer::Signer;
pub use verdict::{Authentic, Id, Verdict};
pub use verifier::{Verifier, VerifierOptions};
pub use wire::{HEADER, Proof};
