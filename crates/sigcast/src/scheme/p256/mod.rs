//! ECDSA on P-256 with SHA-256. A signature is r and s, 32 bytes each.
//!
//! The standard accepts s and its negative alike. Only the smaller verifies here, so that nobody
//! can alter a packet and leave it valid.

#[cfg(not(target_family = "wasm"))]
mod secret;

#[cfg(not(target_family = "wasm"))]
pub(crate) use secret::{decode, derive, generate};

use super::Verify;
use super::primitives::{self, Primitive};
use crate::Error;
use crate::bignum::{Limb, Number};
use crate::key::KeyError;

/// The order of the group (FIPS 186-5), and half of it.
const ORDER: [Limb; 4] = [0xf3b9cac2fc632551, 0xbce6faada7179e84, !0, 0xffffffff00000000];
const HALF_ORDER: [Limb; 4] = [0x79dce5617e3192a8, 0xde737d56d38bcf42, !0 >> 1, 0x7fffffff80000000];

pub(crate) struct Public(Primitive);

impl Public {
    /// A compressed point is expanded, so that a key has one id.
    pub(crate) fn decode(point: &[u8]) -> Result<Self, Error> {
        let is_point = matches!((point.first(), point.len()), (Some(4), 65) | (Some(2 | 3), 33));
        let key = is_point.then(|| primitives::p256(point)).flatten();
        key.map(Self).ok_or_else(|| KeyError::invalid("ECDSA public key", "is no point of P-256"))
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == 64 && !is_high(signature) && (self.0.check)(message, signature)
    }

    fn signature_len(&self) -> usize {
        64
    }

    fn encode(&self) -> &[u8] {
        &self.0.encoded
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
