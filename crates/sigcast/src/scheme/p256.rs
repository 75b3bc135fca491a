//! ECDSA on P-256 with SHA-256, from aws-lc. A signature is r and s, 32 bytes each.
//!
//! The standard accepts s and its negative alike. Only the smaller verifies here, so that nobody
//! can alter a packet and leave it valid.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsBigEndian, AsDer, EcPublicKeyUncompressedBin};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    ParsedPublicKey,
};
use pkcs8::SubjectPublicKeyInfoRef;
use pkcs8::der::Decode;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{Pair, Sign, Verify};
use crate::Error;
use crate::bignum::{Limb, Number};
use crate::hash::Xof;
use crate::key::KeyError;

/// The order of the group (FIPS 186-5), and half of it.
const ORDER: [Limb; 4] = [0xf3b9cac2fc632551, 0xbce6faada7179e84, !0, 0xffffffff00000000];
const HALF_ORDER: [Limb; 4] = [0x79dce5617e3192a8, 0xde737d56d38bcf42, !0 >> 1, 0x7fffffff80000000];

struct Secret(EcdsaKeyPair);

pub(crate) fn generate() -> Result<Pair, Error> {
    pair(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(|_| Error::Randomness)?)
}

/// The secret is the first 32 bytes of the seed's stream that are nonzero and below the order.
pub(crate) fn derive(seed: &[u8; 32]) -> Result<Pair, Error> {
    let (mut stream, mut encoded) =
        (Xof::labelled("sigcast/1/p256-key", &[seed]), Zeroizing::new([0; 39]));
    // SEC 1's structure with only its version and the secret.
    encoded[..7].copy_from_slice(&[0x30, 37, 0x02, 1, 1, 0x04, 32]);
    loop {
        stream.read(&mut encoded[7..]);
        let mut secret = Number::from_bytes(&encoded[7..]);
        if bool::from(!secret.ct_eq(&[0; 4]) & secret.subtract(&ORDER)) {
            return decode(&*encoded);
        }
    }
}

/// Reads SEC 1's `ECPrivateKey`.
pub(crate) fn decode(encoded: &[u8]) -> Result<Pair, Error> {
    let why = "is damaged, or on a curve other than P-256";
    let secret = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, encoded);
    pair(secret.map_err(|_| KeyError::invalid("ECDSA secret key", why))?)
}

fn pair(secret: EcdsaKeyPair) -> Result<Pair, Error> {
    let point: EcPublicKeyUncompressedBin<'_> =
        secret.public_key().as_be_bytes().map_err(|_| Error::Signing)?;
    Ok((Arc::new(Secret(secret)), Arc::new(Public::decode(point.as_ref())?)))
}

impl Sign for Secret {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let made = self.0.sign(&SystemRandom::new(), message).map_err(|_| Error::Signing)?;
        signature.copy_from_slice(made.as_ref());
        lower(signature);
        Ok(())
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        Some(Zeroizing::new(self.0.private_key().as_der().ok()?.as_ref().to_vec()))
    }
}

pub(crate) struct Public(ParsedPublicKey);

impl Public {
    /// A compressed point is expanded, so that a key has one id.
    pub(crate) fn decode(point: &[u8]) -> Result<Self, Error> {
        let parse = |point: &[u8]| ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).ok();
        let expand = || {
            let spki = parse(point)?.as_der().ok()?;
            let spki = SubjectPublicKeyInfoRef::from_der(spki.as_ref()).ok()?;
            parse(spki.subject_public_key.as_bytes().filter(|point| point.len() == 65)?)
        };
        let key = match (point.first(), point.len()) {
            (Some(4), 65) => parse(point),
            (Some(2 | 3), 33) => expand(),
            _ => None,
        };
        key.map(Self).ok_or_else(|| KeyError::invalid("ECDSA public key", "is no point of P-256"))
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == 64
            && !is_high(signature)
            && self.0.verify_sig(message, signature).is_ok()
    }

    fn signature_len(&self) -> usize {
        64
    }

    fn encode(&self) -> &[u8] {
        self.0.as_ref()
    }

    fn strength(&self, _: usize) -> u32 {
        128
    }

    fn normalise(&self, signature: &mut [u8]) {
        lower(signature);
    }
}

fn is_high(signature: &[u8]) -> bool {
    Number::new(&HALF_ORDER, 4).subtract(&Number::from_bytes(&signature[32..])).into()
}

/// Replaces a high s with its negative. An s beyond the order stays as it is, and fails to verify.
fn lower(signature: &mut [u8]) {
    let mut negative = Number::new(&ORDER, 4);
    let is_beyond: bool = negative.subtract(&Number::from_bytes(&signature[32..])).into();
    if is_high(signature) && !is_beyond {
        negative.write_bytes(&mut signature[32..]);
    }
}
