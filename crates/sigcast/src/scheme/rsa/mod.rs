//! RSA-PSS with SHA-256, MGF1-SHA-256 and a 32-byte salt (RFC 8017).

#[cfg(not(target_family = "wasm"))]
mod secret;

use std::ops::RangeInclusive;

use pkcs8::der::Decode;
use pkcs8::der::asn1::UintRef;
#[cfg(not(target_family = "wasm"))]
pub(crate) use secret::{decode, derive, generate};

use super::primitives::{self, Primitive};
use super::{Verify, factoring_strength};
use crate::Error;
use crate::bignum::{self, Number};
use crate::key::KeyError;

const BITS: RangeInclusive<usize> = 2048..=4096;

/// The `N` integers of a PKCS#1 structure. A secret key has nine, and a public key two.
pub(crate) fn integers<const N: usize>(der: &[u8]) -> Option<[&[u8]; N]> {
    let integers: [UintRef<'_>; N] = Vec::from_der(der).ok()?.try_into().ok()?;
    Some(integers.map(|integer| integer.as_bytes()))
}

pub(crate) struct Public {
    key: Primitive,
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
        let key = primitives::rsa_pss(encoded)
            .ok_or_else(|| refuse("its exponent is even, 1, or longer than 33 bits"))?;
        Ok(Self { key, bits })
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == self.signature_len() && (self.key.check)(message, signature)
    }

    fn signature_len(&self) -> usize {
        self.bits.div_ceil(8)
    }

    fn encode(&self) -> &[u8] {
        &self.key.encoded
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
