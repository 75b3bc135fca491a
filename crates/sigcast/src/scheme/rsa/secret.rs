//! Signs, with aws-lc.

use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeyPairComponents, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PSS_SHA256};
use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::Decode;
use zeroize::Zeroizing;

use super::{Public, integers, length_in_bits, refuse};
use crate::Error;
use crate::bignum::{Factors, KEY_STACK, Number, wiping_stack};
use crate::hash::Xof;
use crate::scheme::{Pair, Sign};

struct Secret(KeyPair);

fn size(bits: usize) -> Result<KeySize, Error> {
    match bits {
        2048 => Ok(KeySize::Rsa2048),
        3072 => Ok(KeySize::Rsa3072),
        4096 => Ok(KeySize::Rsa4096),
        _ => Err(Error::out_of_range("a new RSA key", "has 2048, 3072 or 4096 bits")),
    }
}

pub(crate) fn generate(bits: usize) -> Result<Pair, Error> {
    pair(KeyPair::generate(size(bits)?).map_err(|_| Error::Randomness)?)
}

/// Derives a key from the first two primes of the seed's stream under which 65537 has an inverse.
pub(crate) fn derive(bits: usize, seed: &[u8; 32]) -> Result<Pair, Error> {
    size(bits)?;
    wiping_stack::<KEY_STACK, _>(|| {
        let mut stream = Xof::labelled("sigcast/1/rsa-primes", &[seed]);
        let (factors, [d, under_p, under_q]) = loop {
            let factors = Factors::search(&mut stream, bits);
            if let Some(inverses) = factors.inverses_of(65_537) {
                break (factors, inverses);
            }
        };
        let bytes = |number: &Number| {
            let mut bytes = Zeroizing::new(vec![0; 8 * number.len()]);
            number.write_bytes(&mut bytes);
            bytes
        };
        let [p, q] = factors.primes.each_ref().map(|prime| bytes(prime.value()));
        let n = bytes(factors.product.value());
        let parts = KeyPairComponents {
            public_key: PublicKeyComponents { n: &n[..], e: &[1, 0, 1] },
            d: bytes(&d),
            p,
            q,
            dP: bytes(&under_p),
            dQ: bytes(&under_q),
            qInv: bytes(&factors.inverse_of_q()),
        };
        pair(KeyPair::from_components(&parts).map_err(|_| Error::Signing)?)
    })
}

/// Reads PKCS#1's `RSAPrivateKey`.
pub(crate) fn decode(encoded: &[u8]) -> Result<Pair, Error> {
    let [_version, modulus, ..] = integers::<9>(encoded)
        .ok_or_else(|| refuse("it is damaged, or has more than two primes"))?;
    length_in_bits(modulus)?;
    pair(KeyPair::from_der(encoded).map_err(|_| refuse("its parts do not belong together"))?)
}

fn pair(secret: KeyPair) -> Result<Pair, Error> {
    let public = Public::decode(secret.public_key().as_ref())?;
    Ok((Arc::new(Secret(secret)), Arc::new(public)))
}

impl Sign for Secret {
    /// aws-lc checks its result, so a fault under one prime does not give the key away.
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        let random = SystemRandom::new();
        self.0.sign(&RSA_PSS_SHA256, &random, message, signature).map_err(|_| Error::Signing)
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        let pkcs8 = self.0.as_der().ok()?;
        let info = PrivateKeyInfoRef::from_der(pkcs8.as_ref()).ok()?;
        Some(Zeroizing::new(info.private_key.as_bytes().to_vec()))
    }
}
