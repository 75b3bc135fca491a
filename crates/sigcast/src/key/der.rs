//! PKCS#8 and SPKI: the envelopes that name a key's scheme.

use pkcs8::der::asn1::{BitStringRef, OctetStringRef};
use pkcs8::der::{Decode, EncodePem};
use pkcs8::{
    AlgorithmIdentifierRef, LineEnding, ObjectIdentifier, PrivateKeyInfoRef, SecretDocument,
    SubjectPublicKeyInfoRef,
};
use zeroize::Zeroizing;

use super::Scheme;
use crate::Error;

const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

pub(super) struct StoredSecret<'a> {
    pub(super) scheme: Scheme,
    pub(super) secret: &'a [u8],
    pub(super) public: Option<&'a [u8]>,
}

pub(super) fn is_secret(der: &[u8]) -> bool {
    PrivateKeyInfoRef::from_der(der).is_ok()
}

pub(super) fn is_public(der: &[u8]) -> bool {
    SubjectPublicKeyInfoRef::from_der(der).is_ok()
}

pub(super) fn decode_secret(der: &[u8]) -> Result<StoredSecret<'_>, Error> {
    let info = PrivateKeyInfoRef::from_der(der).map_err(damaged)?;
    Ok(StoredSecret {
        scheme: scheme(&info.algorithm)?,
        secret: info.private_key.as_bytes(),
        public: info.public_key.map(|bits| bits.raw_bytes()),
    })
}

pub(super) fn decode_public(der: &[u8]) -> Result<(Scheme, Vec<u8>), Error> {
    let info = SubjectPublicKeyInfoRef::from_der(der).map_err(damaged)?;
    let key = info.subject_public_key.as_bytes().ok_or_else(|| damaged("stray bits"))?;
    Ok((scheme(&info.algorithm)?, key.to_vec()))
}

/// Version 1, without the public half: OpenSSL before 3.5 reads no other.
pub(super) fn secret_pem(scheme: Scheme, secret: &[u8]) -> Result<Zeroizing<String>, Error> {
    let secret = OctetStringRef::new(secret).map_err(damaged)?;
    let info = PrivateKeyInfoRef::new(algorithm(scheme), secret);
    let document = SecretDocument::try_from(info).map_err(damaged)?;
    document.to_pem("PRIVATE KEY", LineEnding::LF).map_err(damaged)
}

pub(super) fn public_pem(scheme: Scheme, public: &[u8]) -> Result<String, Error> {
    let subject_public_key = BitStringRef::from_bytes(public).map_err(damaged)?;
    let info = SubjectPublicKeyInfoRef { algorithm: algorithm(scheme), subject_public_key };
    info.to_pem(LineEnding::LF).map_err(damaged)
}

fn algorithm(scheme: Scheme) -> AlgorithmIdentifierRef<'static> {
    match scheme {
        Scheme::Ed25519 => AlgorithmIdentifierRef { oid: ED25519, parameters: None },
    }
}

fn scheme(algorithm: &AlgorithmIdentifierRef<'_>) -> Result<Scheme, Error> {
    if algorithm.oid == ED25519 {
        return Ok(Scheme::Ed25519);
    }
    let oid = algorithm.oid.to_string();
    let found = match oid.as_str() {
        "1.2.840.113549.1.1.1" | "1.2.840.113549.1.1.10" => "an RSA key".into(),
        "1.2.840.10045.2.1" => "an ECDSA key".into(),
        "1.3.101.110" => "an X25519 key, which cannot sign".into(),
        "1.3.101.113" => "an Ed448 key".into(),
        _ => format!("a key of algorithm {oid}"),
    };
    Err(Error::Key(format!("found {found}, but an Ed25519 key is needed")))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Key(format!("the key is damaged ({cause})"))
}
