//! RSA-PSS with SHA-256, MGF1-SHA-256 and a 32-byte salt (RFC 8017), from aws-lc.

use std::ops::RangeInclusive;
use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeyPairComponents, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{
    KeyPair as _, ParsedPublicKey, RSA_PSS_2048_8192_SHA256, RSA_PSS_SHA256,
};
use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::Decode;
use pkcs8::der::asn1::UintRef;
use zeroize::Zeroizing;

use super::{Pair, Sign, Verify, factoring_strength};
use crate::Error;
use crate::bignum::{self, Factors, KEY_STACK, Number, wiping_stack};
use crate::hash::Xof;
use crate::key::KeyError;

const BITS: RangeInclusive<usize> = 2048..=4096;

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

/// The `N` integers of a PKCS#1 structure. A secret key has nine, and a public key two.
pub(crate) fn integers<const N: usize>(der: &[u8]) -> Option<[&[u8]; N]> {
    let integers: [UintRef<'_>; N] = Vec::from_der(der).ok()?.try_into().ok()?;
    Some(integers.map(|integer| integer.as_bytes()))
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

pub(crate) struct Public {
    key: ParsedPublicKey,
    bits: usize,
}

impl Public {
    /// Reads PKCS#1's `RSAPublicKey`.
    pub(crate) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let [modulus, _exponent] = integers(encoded).ok_or_else(|| refuse("it is damaged"))?;
        let bits = length_in_bits(modulus)?;
        let mut whole_limbs = vec![0; modulus.len().next_multiple_of(8) - modulus.len()];
        whole_limbs.extend(modulus);
        bignum::check_modulus(&Number::from_bytes(&whole_limbs)).map_err(refuse)?;
        let key = ParsedPublicKey::new(&RSA_PSS_2048_8192_SHA256, encoded)
            .map_err(|_| refuse("its exponent is even, 1, or longer than 33 bits"))?;
        Ok(Self { key, bits })
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == self.signature_len() && self.key.verify_sig(message, signature).is_ok()
    }

    fn signature_len(&self) -> usize {
        self.bits.div_ceil(8)
    }

    fn encode(&self) -> &[u8] {
        self.key.as_ref()
    }

    fn strength(&self, _: usize) -> u32 {
        factoring_strength(self.bits)
    }

    fn parameters(&self) -> String {
        format!("-{}", self.bits)
    }
}

fn length_in_bits(modulus: &[u8]) -> Result<usize, Error> {
    let bits = 8 * modulus.len() - modulus.first().map_or(0, |top| top.leading_zeros() as usize);
    let why = || refuse(&format!("it has {bits} bits, and from 2048 to 4096 are needed"));
    BITS.contains(&bits).then_some(bits).ok_or_else(why)
}

fn refuse(why: &str) -> Error {
    KeyError::invalid("RSA key", format!("cannot be used: {why}"))
}
