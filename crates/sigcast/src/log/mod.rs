//! Tamper-evident logs that stay plain text.
//!
//! A [`Signer`] turns a log's lines into signatures, which are kept apart from the log. They are a
//! chain of blocks that lists a digest of each line. A [`Verifier`] needs only the public key, and
//! names each line that was changed, inserted, moved or removed.
//!
//! ```
//! use std::io::Cursor;
//! use std::time::SystemTime;
//! use sigcast::key::{Scheme, SecretKey};
//! use sigcast::log::{Finding, LogFile, Signer, Verdict, Verifier};
//!
//! let key = SecretKey::generate(Scheme::Ed25519)?;
//! let mut signer = Signer::new(&key, "app.log")?;
//! signer.push(b"one\ntwo\nthree\n");
//! let signatures = signer.sign(SystemTime::now().into())?;
//!
//! let (verifier, mut changed) = (Verifier::new([key.public_key().clone()]), Vec::new());
//! let log = LogFile::of_bytes(b"one\n2\nthree\n");
//! let summary = verifier.verify(&mut Cursor::new(signatures), &[log], |finding| {
//!     if let Finding::Lines(lines) = finding && lines.verdict == Verdict::Changed {
//!         changed.push(lines.line);
//!     }
//!     Ok(())
//! })?;
//! assert!(!summary.is_intact() && changed == [2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod align;
mod chain;
mod evidence;
mod finding;
mod head;
mod ledger;
mod lines;
mod pairing;
mod records;
mod signer;
#[cfg(test)]
mod vectors;
mod verifier;

pub use evidence::Evidence;
pub use finding::{Fault, FaultKind, Finding, Lines, MissingFile, Summary, Verdict};
pub use head::Head;
pub use pairing::{LogFile, identify};
pub use signer::{Resumed, Signer};
pub use verifier::Verifier;

/// A log's signatures: all that its signers have given out, in order.
pub trait Signatures: std::io::Read + std::io::Seek {}

impl<T: std::io::Read + std::io::Seek> Signatures for T {}
