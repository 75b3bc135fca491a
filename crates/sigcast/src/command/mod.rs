//! Rapid Authentication: structured commands, each with a signature of its own, in microseconds.
//!
//! The key holds an RSA signature of every value that its [`Schema`] allows. A command's signature is
//! the product of a few of those and of a one-time mask, which a [`Refiller`] makes beforehand.
//! While masks are ready, signing does not allocate. Nor does verifying, under a limit on age.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//! use sigcast::command::{Freshness, Schema, SecretKey, Signer, Value, Verdict, Verifier};
//! use sigcast::flow::Stream;
//!
//! let schema = Schema::parse("[[field]]\nname = 'action'\nvalues = ['open', 'close']")?;
//! let key = SecretKey::generate(schema, 2048, None, &|_| {})?;
//! let (stream, now) = (Stream::named("substation"), SystemTime::now().into());
//!
//! let mut signer = Signer::new(&key, stream, 16)?;
//! // A real signer does this on a second thread.
//! let refiller = signer.refiller();
//! while refiller.refill(now)? {}
//! let datagram = signer.sign(&[("action", Value::Text("open"))], now)?;
//!
//! let freshness = Freshness::Clock(Duration::from_secs(1));
//! let mut verifier = Verifier::new([key.public_key().clone()], freshness)?;
//! let Verdict::Delivered(command) = verifier.verify(datagram, &stream, now) else { panic!() };
//! assert!(command.values().eq([("action", Value::Text("open"))]));
//! assert!(matches!(verifier.verify(datagram, &stream, now), Verdict::Duplicate));
//! # Ok::<(), sigcast::Error>(())
//! ```

mod condensed;
mod error;
mod key;
mod masks;
mod products;
mod schema;
mod schema_text;
mod seen;
mod signer;
#[cfg(test)]
mod tests;
mod trust;
mod verdict;
mod verifier;

pub use crate::fork::{PoolEvent, Refiller};
pub use error::{CommandError, SchemaError};
pub use key::{PublicKey, SecretKey};
pub use schema::Schema;
pub use sigcast_core::command::{Header, Serial, Value};
pub use signer::Signer;
pub use trust::Trust;
pub use verdict::{Command, Verdict};
pub use verifier::{Freshness, Order, Verifier};
