//! ML-DSA (FIPS 204): the pure and hedged form, with an empty context.

#[cfg(not(target_family = "wasm"))]
mod secret;

#[cfg(not(target_family = "wasm"))]
pub(crate) use secret::{decode, derive};

use super::Verify;
use super::primitives::{self, Primitive};
use crate::Error;
use crate::key::KeyError;

#[derive(Clone, Copy)]
pub(crate) enum ParameterSet {
    Set44,
    Set65,
    Set87,
}

impl ParameterSet {
    pub(super) fn key_len(self) -> usize {
        [1312, 1952, 2592][self as usize]
    }

    pub(super) fn signature_len(self) -> usize {
        [2420, 3309, 4627][self as usize]
    }
}

pub(crate) struct Public {
    key: Primitive,
    set: ParameterSet,
}

impl Public {
    pub(crate) fn decode(set: ParameterSet, encoded: &[u8]) -> Result<Self, Error> {
        let len = set.key_len();
        let key = (encoded.len() == len).then(|| primitives::ml_dsa(set, encoded)).flatten();
        let refusal = || KeyError::invalid("ML-DSA public key", format!("is not {len} bytes long"));
        Ok(Self { key: key.ok_or_else(refusal)?, set })
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == self.signature_len() && (self.key.check)(message, signature)
    }

    fn signature_len(&self) -> usize {
        self.set.signature_len()
    }

    fn encode(&self) -> &[u8] {
        &self.key.encoded
    }

    fn strength(&self, _: usize) -> u32 {
        [128, 192, 256][self.set as usize]
    }
}
