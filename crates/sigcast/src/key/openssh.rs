//! OpenSSH's own key formats.

use ssh_key::{Kdf, PrivateKey};

use super::der::{damaged, unsupported};
use super::{Scheme, Stored};
use crate::Error;
use crate::scheme::ed25519;

/// `ssh-keygen` uses 16 to 24, and cautious users 100. This many take about a minute.
const MAX_BCRYPT_ROUNDS: u32 = 10_000;

pub(super) fn decode_public(blob: &[u8]) -> Result<(Scheme, Vec<u8>), Error> {
    let key = ssh_key::PublicKey::from_bytes(blob).map_err(damaged)?;
    let public = key.key_data().ed25519().ok_or_else(|| other_algorithm(&key.algorithm()))?;
    Ok((Scheme::Ed25519, public.0.to_vec()))
}

pub(super) fn decode_secret(blob: &[u8], passphrase: Option<&[u8]>) -> Result<Stored, Error> {
    let mut key = PrivateKey::from_bytes(blob).map_err(damaged)?;
    if key.public_key().key_data().ed25519().is_none() {
        return Err(other_algorithm(&key.algorithm()));
    }
    if key.is_encrypted() {
        if matches!(key.kdf(), Kdf::Bcrypt { rounds, .. } if *rounds > MAX_BCRYPT_ROUNDS) {
            return Err(Error::Key(format!(
                "the passphrase takes more than the limit of {MAX_BCRYPT_ROUNDS} rounds"
            )));
        }
        key = key
            .decrypt(passphrase.ok_or(Error::NeedsPassphrase)?)
            .map_err(|_| Error::WrongPassphrase)?;
    }
    let pair = key.key_data().ed25519().ok_or_else(|| other_algorithm(&key.algorithm()))?;
    let secret = ed25519::encode_seed(pair.private.as_ref());
    Ok(Stored { scheme: Scheme::Ed25519, secret, public: Some(pair.public.0.to_vec()) })
}

fn other_algorithm(algorithm: &ssh_key::Algorithm) -> Error {
    unsupported(&format!("an OpenSSH key of type {}", algorithm.as_str()))
}
