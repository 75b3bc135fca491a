//! Makes and reads secret keys, by dispatching to the code of each scheme.

use super::spec::DEFAULT_BITS;
use super::{KeyError, KeySpec, Scheme};
use crate::scheme::ml_dsa::ParameterSet::{Set44, Set65, Set87};
use crate::scheme::{Pair, ed25519, effs, ml_dsa, p256, rsa};
use crate::{Error, OptionError, random};

impl Scheme {
    pub(super) fn decode_secret(self, encoded: &[u8]) -> Result<Pair, Error> {
        match self {
            Self::Ed25519 => ed25519::decode(encoded),
            Self::P256 => p256::decode(encoded),
            Self::RsaPss => rsa::decode(encoded),
            Self::MlDsa44 => ml_dsa::decode(Set44, encoded),
            Self::MlDsa65 => ml_dsa::decode(Set65, encoded),
            Self::MlDsa87 => ml_dsa::decode(Set87, encoded),
            Self::Effs => effs::decode(encoded),
            Self::Forward => {
                Err(KeyError::unsuitable("a forward-secure key is not stored as PKCS#8"))
            }
        }
    }
}

impl KeySpec {
    pub(super) fn generate(self) -> Result<Pair, Error> {
        match (self.scheme, self.bits) {
            // aws-lc's own key generation is the approved one, and faster.
            (Scheme::RsaPss, bits) => rsa::generate(bits.unwrap_or(DEFAULT_BITS)),
            (Scheme::P256, None) => p256::generate(),
            _ => self.derive(&*random::seed()?),
        }
    }

    /// Derives a key as `docs/formats/forward.md` specifies, so that no library upgrade changes it.
    pub(super) fn derive(self, seed: &[u8; 32]) -> Result<Pair, Error> {
        let Self { scheme, k, t, .. } = self;
        let bits = self.bits.unwrap_or(DEFAULT_BITS);
        match scheme {
            Scheme::RsaPss => rsa::derive(bits, seed),
            Scheme::Effs => effs::derive(effs::Parameters { bits, k, t }, seed),
            Scheme::Forward => {
                let why = "a forward-secure key is made by `ForwardKey`, of another scheme";
                Err(OptionError::Inapplicable(why).into())
            }
            _ if self.bits.is_some() => {
                let range = "has one size; only rsa and effs take a number of bits";
                Err(Error::out_of_range(scheme.name(), range))
            }
            Scheme::Ed25519 => ed25519::decode(&ed25519::encode_seed(seed)),
            Scheme::P256 => p256::derive(seed),
            Scheme::MlDsa44 => ml_dsa::derive(Set44, seed),
            Scheme::MlDsa65 => ml_dsa::derive(Set65, seed),
            Scheme::MlDsa87 => ml_dsa::derive(Set87, seed),
        }
    }

    /// The encoded public key for each seed.
    pub(super) fn derive_public(self, seeds: &[[u8; 32]]) -> Result<Vec<Vec<u8>>, Error> {
        let is_plain = self.scheme == Scheme::Ed25519 && self.bits.is_none();
        match is_plain.then(|| ed25519::public_keys(seeds)).flatten() {
            Some(keys) => Ok(keys.into_iter().map(Vec::from).collect()),
            None => seeds.iter().map(|seed| Ok(self.derive(seed)?.1.encode().into())).collect(),
        }
    }
}
