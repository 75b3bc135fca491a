//! eFFS: Feige-Fiat-Shamir signatures with Wong and Lam's extensions, as `docs/formats/effs.md` specifies.
//!
//! The public key is a modulus n and k small primes v. The signer knows each s = 1/√v. For each of
//! t rows it commits to x = r², is challenged with k bits, and answers y = r·∏s over the set bits.

#[cfg(any(test, feature = "lab"))]
pub(crate) mod ablation;
mod layout;
mod public;
mod secret;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use layout::Parameters;
pub(crate) use public::Public;
pub(crate) use secret::{decode, derive};

use crate::Error;
use crate::key::KeyError;

fn refuse(why: &str) -> Error {
    KeyError::invalid("eFFS key", format!("cannot be used: {why}"))
}
