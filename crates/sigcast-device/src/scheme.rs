//! The keys of flows.

use ed25519_dalek::{Signature, VerifyingKey};
use sigcast_core::effs::{self, Row};
use sigcast_core::{KeyId, Rejection, RootVerifier, Timestamp};

use crate::modulus::{Modulus, words};

const MAX_WORDS: usize = effs::MAX_BITS / 32;

pub(crate) struct Key {
    id: KeyId,
    signature_len: usize,
    parsed: Parsed,
    /// A `match` in its place would link both schemes into every program.
    check: fn(&Parsed, &[u8], &[u8]) -> bool,
}

enum Parsed {
    Ed25519(VerifyingKey),
    Effs(effs::Key<&'static [u8]>),
}

impl Key {
    pub(crate) fn ed25519(encoded: &[u8]) -> Option<Self> {
        let key = VerifyingKey::try_from(encoded).ok().filter(|key| !key.is_weak())?;
        let check = |parsed: &Parsed, message: &[u8], signature: &[u8]| {
            let Parsed::Ed25519(key) = parsed else { return false };
            Signature::from_slice(signature).is_ok_and(|it| key.verify_strict(message, &it).is_ok())
        };
        let id = KeyId::of("ed25519", encoded);
        Some(Self { id, signature_len: 64, parsed: Parsed::Ed25519(key), check })
    }

    pub(crate) fn effs(encoded: &'static [u8]) -> Option<Self> {
        let key = effs::Key::parse(encoded).ok()?;
        let check = |parsed: &Parsed, message: &[u8], signature: &[u8]| {
            let Parsed::Effs(key) = parsed else { return false };
            key.verify(message, signature, 0..key.parameters().t, |y, row, z| {
                commit(key, y, row, z)
            })
        };
        let (id, signature_len) = (KeyId::of("effs", encoded), key.parameters().signature_len());
        Some(Self { id, signature_len, parsed: Parsed::Effs(key), check })
    }
}

/// The arithmetic that [`effs::Key::verify`] asks for.
fn commit(key: &effs::Key<&[u8]>, answer: &[u8], row: Row<'_>, commitment: &mut [u8]) {
    let (modulus, answer) = (Modulus::<MAX_WORDS>::new(key.modulus()), words::<MAX_WORDS>(answer));
    let (mut z, mut factor) = (modulus.product(&answer, &answer), 1u32);
    // As many primes as fit a word are multiplied as integers first.
    for (_, prime) in key.primes().enumerate().filter(|(column, _)| row.bit(*column) == 1) {
        factor = factor.checked_mul(prime.into()).unwrap_or_else(|| {
            modulus.scale(&mut z, factor);
            prime.into()
        });
    }
    modulus.scale(&mut z, factor);
    modulus.divide(&mut z, modulus.len());
    for (bytes, word) in commitment.as_chunks_mut().0.iter_mut().zip(z.iter().rev()) {
        *bytes = word.to_be_bytes();
    }
}

impl RootVerifier for Key {
    fn id(&self) -> KeyId {
        self.id
    }

    fn signature_len(&self) -> usize {
        self.signature_len
    }

    fn verify_root(&self, _: Timestamp, message: &[u8], signature: &[u8]) -> Result<(), Rejection> {
        (self.check)(&self.parsed, message, signature).then_some(()).ok_or(Rejection::BadSignature)
    }
}

impl core::fmt::Debug for Key {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Key")
    }
}
