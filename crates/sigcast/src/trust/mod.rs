//! Which key may sign which streams or topics, between which dates, and which keys are revoked.
//!
//! Every verifier takes [`Keys`]: some public keys, some keys with limits, or a [`List`]. A list that
//! an offline root key has signed can travel by any route, so a fleet is set up with one public key.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//! use sigcast::key::{Scheme, SecretKey};
//! use sigcast::trust::{List, Revocation, Trust};
//! use sigcast::{Timestamp, message};
//!
//! let [root, north, old] = [(); 3].map(|()| SecretKey::generate(Scheme::Ed25519).unwrap());
//! let mut list = List::default();
//! list.add(Trust::new(north.public_key().clone()).streams(["prices.north.*"]));
//! list.revoke(Revocation::of(old.public_key().id()));
//! let ends = Timestamp::from(SystemTime::now() + Duration::from_secs(86_400));
//! let file = list.sign(&root, 1, ends)?;
//!
//! let list = List::verify(file.as_bytes(), root.public_key())?;
//! let verifier = message::Verifier::new(&list, &message::VerifierOptions::new())?;
//! # Ok::<(), sigcast::Error>(())
//! ```

mod keys;
mod list;
mod revocation;
mod scope;
#[cfg(feature = "key-files")]
mod signed;

pub(crate) use keys::Latest;
pub use keys::{Keys, Trust};
pub use list::{Edition, List, RECEIPTS};
pub use revocation::{Revocation, Theft};
pub(crate) use scope::Scope;
#[cfg(feature = "key-files")]
pub use signed::{ListError, MAX_LIST};
