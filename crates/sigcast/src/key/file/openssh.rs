//! Reads OpenSSH's own key formats.

use ssh_key::{Kdf, PrivateKey};

use super::der::{Stored, damaged};
use crate::Error;
use crate::bytes::Reader;
use crate::key::{KeyError, Scheme};
use crate::scheme::ed25519;

/// The most bcrypt rounds, about a minute's work. `ssh-keygen` uses 16 to 24, cautious users 100.
const MAX_BCRYPT_ROUNDS: u32 = 10_000;

const ED25519: &[u8] = b"ssh-ed25519";

pub(super) fn decode_public(blob: &[u8]) -> Result<(Scheme, Vec<u8>), Error> {
    check_type(Reader(blob))?;
    let key = ssh_key::PublicKey::from_bytes(blob).map_err(damaged)?;
    let public = key.key_data().ed25519().ok_or_else(|| damaged("it has two types"))?;
    Ok((Scheme::Ed25519, public.0.to_vec()))
}

pub(super) fn decode_secret(blob: &[u8], passphrase: Option<&[u8]>) -> Result<Stored, Error> {
    public_half(blob).map_or(Ok(()), check_type)?;
    let mut key = PrivateKey::from_bytes(blob).map_err(damaged)?;
    if key.is_encrypted() {
        if matches!(key.kdf(), Kdf::Bcrypt { rounds, .. } if *rounds > MAX_BCRYPT_ROUNDS) {
            let limit = format!("than the limit of {MAX_BCRYPT_ROUNDS} rounds");
            return Err(KeyError::TooCostly(limit).into());
        }
        key = key
            .decrypt(passphrase.ok_or(Error::NeedsPassphrase)?)
            .map_err(|_| Error::WrongPassphrase)?;
    }
    let pair = key.key_data().ed25519().ok_or_else(|| damaged("it has two types"))?;
    let secret = ed25519::encode_seed(pair.private.as_ref());
    Ok(Stored { scheme: Scheme::Ed25519, secret, public: Some(pair.public.0.to_vec()) })
}

/// Refuses other key types by name, since `ssh_key` cannot name a type that it was built without.
fn check_type(mut public: Reader<'_>) -> Result<(), Error> {
    let is_name = |name: &&[u8]| name.len() < 64 && name.iter().all(u8::is_ascii_graphic);
    match public.long_string().filter(is_name) {
        Some(ED25519) | None => Ok(()),
        Some(other @ (b"ssh-rsa" | b"ecdsa-sha2-nistp256")) => {
            let name = other.escape_ascii();
            let problem = format!("found an OpenSSH key of type {name}, which is read only as PEM");
            let remedy = "`ssh-keygen -e -m PKCS8` converts the public key, and \
                          `ssh-keygen -p -m PKCS8` a copy of the secret one";
            Err(KeyError::convert(problem, remedy))
        }
        Some(other) => {
            let found = format!("an OpenSSH key of type {}", other.escape_ascii());
            Err(KeyError::Unsupported(found).into())
        }
    }
}

/// A secret key's public half, which follows the cipher, the key derivation and the key count.
fn public_half(blob: &[u8]) -> Option<Reader<'_>> {
    let mut input = Reader(blob.strip_prefix(b"openssh-key-v1\0")?);
    (0..3).try_for_each(|_| input.long_string().map(drop))?;
    input.u32()?;
    input.long_string().map(Reader)
}
