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
//!
//! An eFFS signature can be checked in part first, which is faster and weaker:
//!
//! ```
//! use sigcast::flow::{Checked, Content, Outbound, Packet, Signer, SignerOptions, Stream};
//! use sigcast::key::{KeySpec, SecretKey};
//!
//! let key = SecretKey::generate(KeySpec::effs(64, 2))?;
//! let (stream, now) = (Stream::unnamed(), std::time::SystemTime::now().into());
//! let (mut signer, mut wire) = (Signer::new(&key, &SignerOptions::new())?, Vec::new());
//! signer.push(&mut Outbound::new(stream, 1472), b"frame", now)?;
//! signer.finish(now);
//! signer.drain(|packet| wire = packet.to_vec())?;
//!
//! let packet = Packet::parse(&wire)?;
//! let Checked::Provisional(first) = packet.verify_to(key.public_key(), &stream, 1)? else { panic!() };
//! assert_eq!(first.strength(), 64);
//! assert_eq!(first.complete()?, Content::Payload(b"frame"));
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

mod detached;
mod evidence;
mod forward;
mod receiver;
mod shards;
mod sign;
mod stopwatch;
#[cfg(test)]
mod vectors;
mod verify;

pub use crate::trust::Trust;
pub use evidence::{Evidence, EvidenceCollector, Statement};
pub use forward::{Finding, SealCounters, Standing};
pub use receiver::{Receiver, Verifier};
pub use sigcast_core::packet::run::{Mark, RunId};
pub use sigcast_core::packet::wire::{MAX_BLOCK, MAX_PAYLOAD, Piece};
pub use sigcast_core::packet::{Checked, Content, Degree, NodeWidth, Packet, Provisional};
pub use sigcast_core::shard::{Shard, ShardKind};
pub use sigcast_core::{Rejection, Stream};
pub use sign::{Outbound, Resumption, RunEnd, SignedPacket, Signer, SignerOptions, Transmit};
pub use verify::{
    Arrival, Continuity, Counters, Delivery, Flaw, KeyCounters, Verdict, VerifierOptions,
};
