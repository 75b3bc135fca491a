//! Checks by aws-lc.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{self as lc, ParsedPublicKey, VerificationAlgorithm};
use pkcs8::SubjectPublicKeyInfoRef;
use pkcs8::der::Decode;

use super::Primitive;
use crate::scheme::ml_dsa::ParameterSet;

fn parse(algorithm: &'static dyn VerificationAlgorithm, encoded: &[u8]) -> Option<Primitive> {
    let key = ParsedPublicKey::new(algorithm, encoded).ok()?;
    let check = move |message: &[u8], signature: &[u8]| key.verify_sig(message, signature).is_ok();
    Some(Primitive { encoded: encoded.into(), check: Box::new(check) })
}

/// A compressed point is expanded.
pub(in crate::scheme) fn p256(point: &[u8]) -> Option<Primitive> {
    if point.len() == 65 {
        return parse(&lc::ECDSA_P256_SHA256_FIXED, point);
    }
    let spki = ParsedPublicKey::new(&lc::ECDSA_P256_SHA256_FIXED, point).ok()?.as_der().ok()?;
    let spki = SubjectPublicKeyInfoRef::from_der(spki.as_ref()).ok()?;
    p256(spki.subject_public_key.as_bytes().filter(|point| point.len() == 65)?)
}

pub(in crate::scheme) fn rsa_pss(encoded: &[u8]) -> Option<Primitive> {
    parse(&lc::RSA_PSS_2048_8192_SHA256, encoded)
}

pub(in crate::scheme) fn ml_dsa(set: ParameterSet, encoded: &[u8]) -> Option<Primitive> {
    match set {
        ParameterSet::Set44 => parse(&lc::ML_DSA_44, encoded),
        ParameterSet::Set65 => parse(&lc::ML_DSA_65, encoded),
        ParameterSet::Set87 => parse(&lc::ML_DSA_87, encoded),
    }
}
