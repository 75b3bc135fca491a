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

mod algorithm;
mod armour;
mod der;
mod error;
mod external;
mod form;
pub(crate) mod forward;
mod openssh;
mod public;
mod secret;
mod spec;
mod verifying;
#[cfg(test)]
mod wycheproof;

pub use crate::schedule::Schedule;
pub(crate) use armour::pem_section;
pub use error::{Found, KeyError, KeyKind};
pub use external::RootSigner;
pub use forward::{ForwardKey, ForwardOptions};
pub use public::PublicKey;
pub use secret::{SecretKey, SecretText};
pub use sigcast_core::KeyId;
pub use spec::{KeySpec, Scheme};
pub(crate) use verifying::VerifyingKey;
