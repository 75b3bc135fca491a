//! Signed packet flows: a [`Signer`] at one end, any number of [`Verifier`]s at the other.
//!
//! ```
//! use std::time::SystemTime;
//! use sigcast::flow::{Arrival, Outbound, Signer, SignerOptions, Stream};
//! use sigcast::flow::{Verdict, Verifier, VerifierOptions};
//! use sigcast::key::{Scheme, SecretKey};
//!
//! let key = SecretKey::generate(Scheme::Ed25519)?;
//! let stream = Stream::named("prices");
//! let now = SystemTime::now().into();
//!
//! let mut signer = Signer::new(&key, &SignerOptions::new())?;
//! let mut outbound = Outbound::new(stream, 1472);
//! for payload in ["bid 41", "ask 43", "trade 42"] {
//!     signer.push(&mut outbound, payload.as_bytes(), now)?;
//! }
//! signer.finish(now);
//! let mut wire = Vec::new();
//! signer.drain(|packet| wire.push(packet.to_vec()))?;
//!
//! // Only the last packet arrives.
//! let mut verifier = Verifier::new([key.public_key().clone()], &VerifierOptions::new())?;
//! let mut delivered = Vec::new();
//! verifier.verify(&[Arrival::new(&wire[2], stream, now)], |_, verdict| {
//!     if let Verdict::Delivered(delivery) = verdict {
//!         delivered.push(delivery.payload().to_vec());
//!     }
//! });
//! assert_eq!(delivered, [b"trade 42"]);
//! # Ok::<(), sigcast::Error>(())
//! ```

mod admission;
mod arrival;
mod attachments;
mod authenticator;
mod binding;
mod block;
pub(crate) mod budget;
mod cache;
mod continuity;
mod delayed;
mod detached;
mod evidence;
mod groundwork;
mod keyring;
mod loss;
mod notices;
mod options;
mod packet;
mod pieces;
mod provisional;
mod receiver;
mod replay;
mod resumption;
mod run;
mod signer;
mod stamp;
mod stopwatch;
mod stream;
#[cfg(test)]
mod vectors;
mod verdict;
mod verifier;
mod wire;

pub use arrival::Arrival;
pub use block::{Block, SignedBlock, SignedPacket};
pub use continuity::{Continuity, Flaw};
pub use detached::{Cargo, Shard};
pub use evidence::{Evidence, EvidenceCollector, Statement};
pub use keyring::{KeyCounters, Trust};
pub use notices::{Finding, SealCounters, Standing};
pub use options::{Degree, NodeWidth, SignerOptions, VerifierOptions};
pub use packet::Packet;
pub use provisional::{Checked, Provisional};
pub use receiver::Receiver;
pub use resumption::{Resumption, RunEnd};
pub use run::{Mark, RunId};
pub use signer::{Outbound, Signer};
pub use stream::Stream;
pub use verdict::{Content, Counters, Delivery, Rejection, Verdict};
pub use verifier::Verifier;
pub use wire::{MAX_BLOCK, MAX_PAYLOAD, Piece};
