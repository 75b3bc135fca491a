//! Checks by RustCrypto.

use ::ml_dsa::{MlDsa44, MlDsa65, MlDsa87, MlDsaParams};
use ::p256::ecdsa;
use ::p256::ecdsa::signature::Verifier;
use crypto_bigint::BoxedUint;
use rsa::pss;
use sha2::Sha256;

use super::Primitive;
use crate::scheme::ml_dsa::ParameterSet;
use crate::scheme::rsa::integers;

fn primitive<S: for<'a> TryFrom<&'a [u8]>>(
    encoded: &[u8],
    key: impl Verifier<S> + Send + Sync + 'static,
) -> Primitive {
    let check = move |message: &[u8], signature: &[u8]| {
        S::try_from(signature).is_ok_and(|signature| key.verify(message, &signature).is_ok())
    };
    Primitive { encoded: encoded.into(), check: Box::new(check) }
}

/// A compressed point is expanded.
pub(in crate::scheme) fn p256(point: &[u8]) -> Option<Primitive> {
    let key = ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?;
    Some(primitive::<ecdsa::Signature>(key.to_sec1_point(false).as_bytes(), key))
}

pub(in crate::scheme) fn rsa_pss(encoded: &[u8]) -> Option<Primitive> {
    let [modulus, exponent] = integers(encoded)?.map(BoxedUint::from_be_slice_vartime);
    let key = pss::VerifyingKey::<Sha256>::new(rsa::PublicKey::new(modulus, exponent).ok()?);
    Some(primitive::<pss::Signature>(encoded, key))
}

pub(in crate::scheme) fn ml_dsa(set: ParameterSet, encoded: &[u8]) -> Option<Primitive> {
    fn of<P: MlDsaParams + 'static>(encoded: &[u8]) -> Option<Primitive>
    where
        ::ml_dsa::VerifyingKey<P>: Send + Sync,
    {
        let key = ::ml_dsa::VerifyingKey::<P>::decode(encoded.try_into().ok()?);
        Some(primitive::<::ml_dsa::Signature<P>>(encoded, key))
    }
    match set {
        ParameterSet::Set44 => of::<MlDsa44>(encoded),
        ParameterSet::Set65 => of::<MlDsa65>(encoded),
        ParameterSet::Set87 => of::<MlDsa87>(encoded),
    }
}
