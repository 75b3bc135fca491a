//! Signs, with aws-lc.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsBigEndian, AsDer, EcPublicKeyUncompressedBin};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{ORDER, Public, lower};
use crate::Error;
use crate::bignum::Number;
use crate::hash::Xof;
use crate::key::KeyError;
use crate::scheme::{Pair, Sign};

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
