//! Roughtime (RFC 10049) and its older dialects: signed time, one signature a batch.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//! use sigcast::key::{Scheme, SecretKey};
//! use sigcast::roughtime::{Dialect, OnlineKey, Query};
//! use sigcast::Timestamp;
//!
//! let long_term = SecretKey::generate(Scheme::Ed25519)?;
//! let now = Timestamp::from(SystemTime::now());
//! let server = OnlineKey::generate(&long_term, now..=now.saturating_add(Duration::from_secs(3600)))?;
//!
//! let query = Query::new(long_term.public_key(), Dialect::Version1)?;
//! let requests = Vec::from_iter(server.read_datagram(query.packet()));
//! let mut reply = Vec::new();
//! server.respond(&requests, now, Duration::from_secs(3), |_, bytes| reply = bytes.to_vec())?;
//!
//! let time = query.verify(&reply)?;
//! assert!(time.earliest() <= now && now <= time.latest());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod dialect;
mod message;
mod request;
mod server;
#[cfg(test)]
mod tests;
mod tree;

pub use client::{BadReply, Query, SignedTime};
pub use dialect::Dialect;
pub use message::{FRAME_LEN, packet_len};
pub use request::Request;
pub(crate) use server::Endorsements;
pub use server::OnlineKey;
