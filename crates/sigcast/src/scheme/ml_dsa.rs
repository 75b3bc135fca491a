//! ML-DSA (FIPS 204) from aws-lc: the pure and hedged form, with an empty context.

use std::sync::Arc;

use aws_lc_rs::encoding::AsRawBytes;
use aws_lc_rs::signature::{
    self as lc, KeyPair, ParsedPublicKey, PqdsaKeyPair, PqdsaSigningAlgorithm,
    PqdsaVerificationAlgorithm,
};
use pkcs8::der::Decode;
use pkcs8::der::asn1::OctetStringRef;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{Pair, Sign, Verify};
use crate::Error;
use crate::key::KeyError;

/// The DER header of the seed form of a secret key (RFC 9881, section 6).
const SEED_HEADER: [u8; 2] = [0x80, 0x20];

#[derive(Clone, Copy)]
pub(crate) struct ParameterSet {
    signing: &'static PqdsaSigningAlgorithm,
    expanded_len: usize,
    verifying: &'static PqdsaVerificationAlgorithm,
    strength: u32,
}

pub(crate) static SET_44: ParameterSet = ParameterSet {
    signing: &lc::ML_DSA_44_SIGNING,
    verifying: &lc::ML_DSA_44,
    expanded_len: 2560,
    strength: 128,
};
pub(crate) static SET_65: ParameterSet = ParameterSet {
    signing: &lc::ML_DSA_65_SIGNING,
    verifying: &lc::ML_DSA_65,
    expanded_len: 4032,
    strength: 192,
};
pub(crate) static SET_87: ParameterSet = ParameterSet {
    signing: &lc::ML_DSA_87_SIGNING,
    verifying: &lc::ML_DSA_87,
    expanded_len: 4896,
    strength: 256,
};

struct Secret {
    pair: PqdsaKeyPair,
    encoded: Zeroizing<Vec<u8>>,
}

pub(crate) fn derive(set: ParameterSet, seed: &[u8; 32]) -> Result<Pair, Error> {
    decode(set, &Zeroizing::new([&SEED_HEADER[..], seed].concat()))
}

/// Reads a seed, an expanded key, or both. Tools from before RFC 9881 write either one bare, or put
/// the public key after the expanded key.
pub(crate) fn decode(set: ParameterSet, encoded: &[u8]) -> Result<Pair, Error> {
    let from_seed = |seed: &[u8]| PqdsaKeyPair::from_seed(set.signing, seed).ok();
    let from_both = || {
        let [seed, expanded]: [&OctetStringRef; 2] =
            Vec::from_der(encoded).ok()?.try_into().ok()?;
        from_seed(seed.as_bytes()).filter(|pair| {
            let derived = pair.private_key().as_raw_bytes();
            derived.is_ok_and(|derived| derived.as_ref().ct_eq(expanded.as_bytes()).into())
        })
    };
    let from_expanded = |bytes: &[u8]| {
        let (expanded, public) = bytes.split_at(bytes.len().min(set.expanded_len));
        let pair = PqdsaKeyPair::from_raw_private_key(set.signing, expanded).ok();
        pair.filter(|pair| public.is_empty() || public == pair.public_key().as_ref())
    };
    let wrapped = <&OctetStringRef>::from_der(encoded).ok().map(OctetStringRef::as_bytes);
    let pair = match encoded.strip_prefix(&SEED_HEADER).or(wrapped) {
        _ if encoded.len() == 32 => from_seed(encoded),
        _ if encoded.len() == set.expanded_len => from_expanded(encoded),
        Some(seed) if seed.len() == 32 => from_seed(seed),
        Some(expanded) => from_expanded(expanded),
        None => from_both(),
    };
    let why = "is damaged, or its parts do not belong together";
    let pair = pair.ok_or_else(|| KeyError::invalid("ML-DSA secret key", why))?;
    let public = Public::decode(set, pair.public_key().as_ref())?;
    Ok((Arc::new(Secret { pair, encoded: Zeroizing::new(encoded.to_vec()) }), Arc::new(public)))
}

impl Sign for Secret {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        self.pair.sign(message, signature).map(drop).map_err(|_| Error::Signing)
    }

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        Some(self.encoded.clone())
    }
}

pub(crate) struct Public {
    key: ParsedPublicKey,
    set: ParameterSet,
}

impl Public {
    pub(crate) fn decode(set: ParameterSet, encoded: &[u8]) -> Result<Self, Error> {
        let len = set.signing.public_key_len();
        let key =
            ParsedPublicKey::new(set.verifying, encoded).ok().filter(|_| encoded.len() == len);
        let refusal = || KeyError::invalid("ML-DSA public key", format!("is not {len} bytes long"));
        Ok(Self { key: key.ok_or_else(refusal)?, set })
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == self.signature_len() && self.key.verify_sig(message, signature).is_ok()
    }

    fn signature_len(&self) -> usize {
        self.set.signing.signature_len()
    }

    fn encode(&self) -> &[u8] {
        self.key.as_ref()
    }

    fn strength(&self, _: usize) -> u32 {
        self.set.strength
    }
}
