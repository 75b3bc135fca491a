//! Keys, and the forms in which they are stored.
//!
//! ```
//! use sigcast::key::{KeySpec, PublicKey, Scheme, SecretKey};
//!
//! let secret = SecretKey::generate(Scheme::Ed25519)?;
//! let stored = secret.public_key().to_pem()?;
//! assert_eq!(PublicKey::parse(stored.as_bytes())?.id(), secret.public_key().id());
//!
//! let two_levels = SecretKey::generate(KeySpec::effs(64, 2).bits(2048))?;
//! assert_eq!(two_levels.public_key().description(), "effs(64,2)-2048");
//! # Ok::<(), sigcast::Error>(())
//! ```

#[cfg(test)]
mod batch_tests;
mod error;
#[cfg(feature = "key-files")]
mod file;
pub(crate) mod forward;
#[cfg_attr(target_family = "wasm", path = "verify_only.rs")]
mod making;
mod public;
mod secret;
mod spec;
mod verifying;
#[cfg(test)]
mod wycheproof;

pub use crate::schedule::Schedule;
pub use error::{Found, KeyError, KeyKind};
#[cfg(feature = "key-files")]
pub use file::SecretText;
#[cfg(feature = "key-files")]
pub(crate) use file::{ensure_no_other_secret, pem_section};
pub use forward::{ForwardKey, ForwardOptions};
pub use public::PublicKey;
pub use secret::{RootSigner, SecretKey};
pub use sigcast_core::KeyId;
pub use spec::{KeySpec, Scheme};
pub(crate) use verifying::VerifyingKey;
