//! eFFS: Feige-Fiat-Shamir signatures with Wong and Lam's extensions, as `docs/formats/effs.md` specifies.
//!
//! The public key is a modulus n and k small primes v. The signer knows each s = 1/√v. For each of
//! t rows it commits to x = r², is challenged with k bits, and answers y = r·∏s over the set bits.

#[cfg(any(test, feature = "lab"))]
pub(crate) mod ablation;
mod public;
#[cfg(not(target_family = "wasm"))]
mod secret;
#[cfg(not(target_family = "wasm"))]
mod table;
#[cfg(test)]
mod tests;

pub(crate) use public::Public;
#[cfg(not(target_family = "wasm"))]
pub(crate) use secret::{decode, derive};
use sigcast_core::effs::Fault;
pub(crate) use sigcast_core::effs::Parameters;

use crate::Error;
use crate::key::KeyError;

fn refuse(why: &str) -> Error {
    KeyError::invalid("eFFS key", format!("cannot be used: {why}"))
}

fn out_of_range(fault: Fault) -> Error {
    let subject = match fault {
        Fault::Bits(_) => "the modulus",
        Fault::TooManyValues => "k",
        Fault::WeakChallenge(_) => "k·t",
        Fault::Encoding(flaw) => return refuse(flaw),
    };
    Error::out_of_range(subject, fault.to_string())
}

/// The same for a key that was read.
fn unusable(fault: Fault) -> Error {
    match fault {
        Fault::Encoding(flaw) => refuse(flaw),
        _ => refuse(&out_of_range(fault).to_string()),
    }
}
