//! The schemes by name, and the code that stands behind each.

use std::sync::Arc;

use crate::Error;
use crate::scheme::{Pair, Verify, ed25519, effs, ml_dsa, p256, rsa};

const DEFAULT_BITS: usize = 3072;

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
}

impl Scheme {
    pub(super) const ALL: [Self; 7] = [
        Self::Ed25519,
        Self::P256,
        Self::RsaPss,
        Self::MlDsa44,
        Self::MlDsa65,
        Self::MlDsa87,
        Self::Effs,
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
        }
    }

    pub(super) fn decode_public(self, encoded: &[u8]) -> Result<Arc<dyn Verify>, Error> {
        Ok(match self {
            Self::Ed25519 => Arc::new(ed25519::Public::decode(encoded)?),
            Self::P256 => Arc::new(p256::Public::decode(encoded)?),
            Self::RsaPss => Arc::new(rsa::Public::decode(encoded)?),
            Self::MlDsa44 => Arc::new(ml_dsa::Public::decode(ml_dsa::SET_44, encoded)?),
            Self::MlDsa65 => Arc::new(ml_dsa::Public::decode(ml_dsa::SET_65, encoded)?),
            Self::MlDsa87 => Arc::new(ml_dsa::Public::decode(ml_dsa::SET_87, encoded)?),
            Self::Effs => Arc::new(effs::Public::decode(encoded)?),
        })
    }

    pub(super) fn decode_secret(self, encoded: &[u8]) -> Result<Pair, Error> {
        match self {
            Self::Ed25519 => ed25519::decode(encoded),
            Self::P256 => p256::decode(encoded),
            Self::RsaPss => rsa::decode(encoded),
            Self::MlDsa44 => ml_dsa::decode(ml_dsa::SET_44, encoded),
            Self::MlDsa65 => ml_dsa::decode(ml_dsa::SET_65, encoded),
            Self::MlDsa87 => ml_dsa::decode(ml_dsa::SET_87, encoded),
            Self::Effs => effs::decode(encoded),
        }
    }
}

/// The kind of key to make. A [`Scheme`] alone stands for its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct KeySpec {
    pub(super) scheme: Scheme,
    bits: Option<usize>,
    k: usize,
    t: usize,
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

    pub(super) fn generate(self) -> Result<Pair, Error> {
        let Self { scheme, k, t, .. } = self;
        let bits = self.bits.unwrap_or(DEFAULT_BITS);
        match scheme {
            Scheme::RsaPss => rsa::generate(bits),
            Scheme::Effs => effs::generate(effs::Parameters { bits, k, t }),
            _ if self.bits.is_some() => Err(Error::Option(format!(
                "{} has one size; only rsa and effs take a number of bits",
                scheme.name()
            ))),
            Scheme::Ed25519 => ed25519::generate(),
            Scheme::P256 => p256::generate(),
            Scheme::MlDsa44 => ml_dsa::generate(ml_dsa::SET_44),
            Scheme::MlDsa65 => ml_dsa::generate(ml_dsa::SET_65),
            Scheme::MlDsa87 => ml_dsa::generate(ml_dsa::SET_87),
        }
    }
}

impl From<Scheme> for KeySpec {
    fn from(scheme: Scheme) -> Self {
        Self { scheme, ..Self::effs(128, 1) }
    }
}
