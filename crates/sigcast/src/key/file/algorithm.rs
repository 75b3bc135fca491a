//! The identifiers by which PKCS#8 and SPKI name a scheme.

use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Tag, Tagged};
use pkcs8::{AlgorithmIdentifierRef, ObjectIdentifier as Oid};

use crate::Error;
use crate::key::{KeyError, Scheme};

const ED25519: Oid = Oid::new_unwrap("1.3.101.112");
const ELLIPTIC: Oid = Oid::new_unwrap("1.2.840.10045.2.1");
static P256: Oid = Oid::new_unwrap("1.2.840.10045.3.1.7");
const RSA: Oid = Oid::new_unwrap("1.2.840.113549.1.1.1");
const RSA_PSS: Oid = Oid::new_unwrap("1.2.840.113549.1.1.10");
const ML_DSA_44: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.3.17");
const ML_DSA_65: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.3.18");
const ML_DSA_87: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.3.19");
/// Below 1.2.840.113556.1.8000.2554 anyone may name an arc by a random UUID.
const EFFS: Oid =
    Oid::new_unwrap("1.2.840.113556.1.8000.2554.36565.47784.1616.18778.33342.4226805.15556272.1");
const FORWARD: Oid =
    Oid::new_unwrap("1.2.840.113556.1.8000.2554.36565.47784.1616.18778.33342.4226805.15556272.2");

const NAMES_THE_CURVE: &str =
    "`openssl ec -param_enc named_curve` converts it, with `-pubin` for a public key";

/// PSS with SHA-256, MGF1-SHA-256 and a 32-byte salt, with and without NULL after each hash (RFC 4055).
const PSS_PARAMETERS: [&[u8]; 2] = [
    b"\xa0\x0f\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\
      \xa1\x1c\x30\x1a\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x08\
      \x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\xa2\x03\x02\x01\x20",
    b"\xa0\x0d\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\
      \xa1\x1a\x30\x18\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x08\
      \x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\xa2\x03\x02\x01\x20",
];

pub(super) fn identifier(scheme: Scheme) -> AlgorithmIdentifierRef<'static> {
    let (oid, parameters) = match scheme {
        Scheme::Ed25519 => (ED25519, None),
        Scheme::P256 => (ELLIPTIC, Some((&P256).into())),
        // The plain identifier, because many libraries read no other.
        Scheme::RsaPss => (RSA, Some(AnyRef::NULL)),
        Scheme::MlDsa44 => (ML_DSA_44, None),
        Scheme::MlDsa65 => (ML_DSA_65, None),
        Scheme::MlDsa87 => (ML_DSA_87, None),
        Scheme::Effs => (EFFS, None),
        Scheme::Forward => (FORWARD, None),
    };
    AlgorithmIdentifierRef { oid, parameters }
}

pub(super) fn scheme(found: &AlgorithmIdentifierRef<'_>) -> Result<Scheme, Error> {
    if let Some(scheme) = Scheme::ALL.into_iter().find(|&scheme| identifier(scheme) == *found) {
        return Ok(scheme);
    }
    let allows_ours = found.parameters.is_none_or(|given| PSS_PARAMETERS.contains(&given.value()));
    let oid = found.oid.to_string();
    let found = match (found.oid, oid.as_str()) {
        (RSA_PSS, _) if allows_ours => return Ok(Scheme::RsaPss),
        (RSA_PSS, _) => {
            "an RSA key that is restricted to a hash other than SHA-256 or a salt of other than 32 bytes"
        }
        (ELLIPTIC, _) if found.parameters.is_some_and(|curve| curve.tag() == Tag::Sequence) => {
            let problem = "the ECDSA key has explicit parameters in place of its curve's name";
            return Err(KeyError::convert(problem, NAMES_THE_CURVE));
        }
        (ELLIPTIC, _) => "an ECDSA key that does not name the curve P-256",
        (_, "1.2.840.10040.4.1") => "a DSA key",
        (_, "1.3.101.110" | "1.3.101.111") => "an X25519 or X448 key, which cannot sign",
        _ if oid.starts_with("1.3.6.1.4.1.2.267.") => {
            "a key of Dilithium, or of a draft of ML-DSA, which signs differently"
        }
        (_, "1.3.101.113") => "an Ed448 key",
        (known, _) if Scheme::ALL.iter().any(|&scheme| identifier(scheme).oid == known) => {
            "a key whose algorithm has the wrong parameters"
        }
        _ => &format!("a key of algorithm {oid}"),
    };
    Err(KeyError::Unsupported(found.into()).into())
}
