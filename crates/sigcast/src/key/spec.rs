//! Names the schemes, and dispatches to the code of each.

use std::str::FromStr;
use std::sync::Arc;

use super::KeyError;
use crate::bytes::Reader;
use crate::scheme::ml_dsa::ParameterSet::{Set44, Set65, Set87};
use crate::scheme::{LANES, Verify, ed25519, effs, ml_dsa, p256, rsa};
use crate::{Error, OptionError};

pub(super) const DEFAULT_BITS: usize = 3072;

/// A signature scheme. The key fixes it; a packet never chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// Ed25519 (RFC 8032), verified strictly.
    Ed25519,
    /// ECDSA on P-256 with SHA-256.
    P256,
    /// RSA-PSS with SHA-256 and a 32-byte salt, at 2048 to 4096 bits.
    RsaPss,
    /// ML-DSA-44 (FIPS 204), which is meant to withstand a quantum computer.
    MlDsa44,
    /// ML-DSA-65.
    MlDsa65,
    /// ML-DSA-87.
    MlDsa87,
    /// Wong and Lam's extended Feige-Fiat-Shamir. It verifies fastest, and is no standard.
    Effs,
    /// A tree of keys of one of the other schemes, one for each period: see [`ForwardKey`](super::ForwardKey).
    Forward,
}

impl Scheme {
    pub(super) const ALL: [Self; 8] = [
        Self::Ed25519,
        Self::P256,
        Self::RsaPss,
        Self::MlDsa44,
        Self::MlDsa65,
        Self::MlDsa87,
        Self::Effs,
        Self::Forward,
    ];

    /// The scheme's name in lower case, as the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ed25519 => "ed25519",
            Self::P256 => "p256",
            Self::RsaPss => "rsa",
            Self::MlDsa44 => "ml-dsa-44",
            Self::MlDsa65 => "ml-dsa-65",
            Self::MlDsa87 => "ml-dsa-87",
            Self::Effs => "effs",
            Self::Forward => "forward",
        }
    }

    /// The names of the schemes that can make a key, joined for an error message.
    pub(crate) fn names() -> String {
        let plain = Self::ALL.into_iter().filter(|&scheme| scheme != Self::Forward);
        Vec::from_iter(plain.map(Self::name)).join(", ")
    }

    pub(crate) fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|scheme| scheme.name().as_bytes() == name)
    }

    pub(super) fn decode_public(self, encoded: &[u8]) -> Result<Arc<dyn Verify>, Error> {
        Ok(match self {
            Self::Ed25519 => Arc::new(ed25519::Public::decode(encoded)?),
            Self::P256 => Arc::new(p256::Public::decode(encoded)?),
            Self::RsaPss => Arc::new(rsa::Public::decode(encoded)?),
            Self::MlDsa44 => Arc::new(ml_dsa::Public::decode(Set44, encoded)?),
            Self::MlDsa65 => Arc::new(ml_dsa::Public::decode(Set65, encoded)?),
            Self::MlDsa87 => Arc::new(ml_dsa::Public::decode(Set87, encoded)?),
            Self::Effs => Arc::new(effs::Public::decode(encoded)?),
            Self::Forward => {
                return Err(KeyError::unsuitable("a forward-secure key cannot stand here"));
            }
        })
    }
}

/// Takes a [name](Scheme::name) in either case, and `ml-dsa` for ML-DSA-44.
impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let name = name.to_ascii_lowercase();
        let known =
            if name == "ml-dsa" { Some(Self::MlDsa44) } else { Self::named(name.as_bytes()) };
        known.ok_or(OptionError::UnknownScheme(name).into())
    }
}

/// The kind of key to make. A [`Scheme`] alone stands for its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct KeySpec {
    pub(super) scheme: Scheme,
    pub(super) bits: Option<usize>,
    pub(super) k: usize,
    pub(super) t: usize,
}

impl KeySpec {
    /// eFFS with `t` levels of `k` bits each, where the default is (128, 1).
    ///
    /// `k` is at most 1024, `t` at most 128, and their product at least 128.
    pub fn effs(k: usize, t: usize) -> Self {
        Self { scheme: Scheme::Effs, bits: None, k, t }
    }

    /// The length of the modulus, where the default is 3072: for RSA 2048, 3072 or 4096, and for
    /// eFFS a multiple of 256 from 2048 to 8192.
    pub fn bits(self, bits: usize) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// How many keys [`Self::derive_public`] should be given at once.
    pub(super) fn batch_len(self) -> usize {
        if self.scheme == Scheme::Ed25519 { LANES } else { 1 }
    }

    /// Encodes the spec with every default written out. The spec must have made a key.
    pub(super) fn encode(self) -> Vec<u8> {
        let has_modulus = matches!(self.scheme, Scheme::RsaPss | Scheme::Effs);
        let bits = if has_modulus { self.bits.unwrap_or(DEFAULT_BITS) } else { 0 };
        let numbers = [bits, self.k, self.t].map(|number| (number as u16).to_be_bytes());
        [numbers.as_flattened(), self.scheme.name().as_bytes()].concat()
    }

    pub(super) fn decode(encoded: &[u8]) -> Option<Self> {
        let mut input = Reader(encoded);
        let [bits, k, t] = [input.u16()?, input.u16()?, input.u16()?].map(usize::from);
        Some(Self { scheme: Scheme::named(input.0)?, bits: (bits > 0).then_some(bits), k, t })
    }
}

impl From<Scheme> for KeySpec {
    fn from(scheme: Scheme) -> Self {
        Self { scheme, ..Self::effs(128, 1) }
    }
}
