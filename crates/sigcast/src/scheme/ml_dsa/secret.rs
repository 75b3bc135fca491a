//! Signs, with aws-lc.

use std::sync::Arc;

use aws_lc_rs::encoding::AsRawBytes;
use aws_lc_rs::signature::{self as lc, KeyPair, PqdsaKeyPair};
use pkcs8::der::Decode;
use pkcs8::der::asn1::OctetStringRef;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::{ParameterSet, Public};
use crate::Error;
use crate::key::KeyError;
use crate::scheme::{Pair, Sign};

/// The DER header of the seed form of a secret key (RFC 9881, section 6).
const SEED_HEADER: [u8; 2] = [0x80, 0x20];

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
    let (signing, expanded_len) = match set {
        ParameterSet::Set44 => (&lc::ML_DSA_44_SIGNING, 2560),
        ParameterSet::Set65 => (&lc::ML_DSA_65_SIGNING, 4032),
        ParameterSet::Set87 => (&lc::ML_DSA_87_SIGNING, 4896),
    };
    let from_seed = |seed: &[u8]| PqdsaKeyPair::from_seed(signing, seed).ok();
    let from_both = || {
        let [seed, expanded]: [&OctetStringRef; 2] =
            Vec::from_der(encoded).ok()?.try_into().ok()?;
        from_seed(seed.as_bytes()).filter(|pair| {
            let derived = pair.private_key().as_raw_bytes();
            derived.is_ok_and(|derived| derived.as_ref().ct_eq(expanded.as_bytes()).into())
        })
    };
    let from_expanded = |bytes: &[u8]| {
        let (expanded, public) = bytes.split_at(bytes.len().min(expanded_len));
        let pair = PqdsaKeyPair::from_raw_private_key(signing, expanded).ok();
        pair.filter(|pair| public.is_empty() || public == pair.public_key().as_ref())
    };
    let wrapped = <&OctetStringRef>::from_der(encoded).ok().map(OctetStringRef::as_bytes);
    let pair = match encoded.strip_prefix(&SEED_HEADER).or(wrapped) {
        _ if encoded.len() == 32 => from_seed(encoded),
        _ if encoded.len() == expanded_len => from_expanded(encoded),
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
