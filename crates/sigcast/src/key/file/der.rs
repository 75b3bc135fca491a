//! PKCS#8, SPKI and X.509: the envelopes that name a key's scheme.

use pkcs8::der::asn1::{AnyRef, BitStringRef, OctetStringRef};
use pkcs8::der::{Decode, Encode, EncodePem};
use pkcs8::pkcs5::pbes2::{self, Kdf};
use pkcs8::{
    EncryptedPrivateKeyInfoRef, LineEnding, PrivateKeyInfoRef, SecretDocument,
    SubjectPublicKeyInfoRef,
};
use x509_cert::Certificate;
use zeroize::Zeroizing;

use super::algorithm::{identifier, scheme};
use super::form::{self, Form};
use crate::key::{Found, KeyError, Scheme};
use crate::scheme::rsa;
use crate::{Error, random};

/// PBKDF2 and not scrypt, because OpenSSL refuses scrypt with enough memory to be the better one.
const PBKDF2_ITERATIONS: u32 = 600_000;
/// A file past these limits is refused, since opening it would take minutes or all memory.
const MAX_PBKDF2_ITERATIONS: u32 = 50_000_000;
const MAX_SCRYPT_BLOCKS: u64 = 1 << 23;

pub(super) const REENCRYPT: &str = "`openssl pkcs8 -topk8 -v2 aes256` converts it";

/// A secret key out of its envelope, in PKCS#8's encoding for its scheme.
pub(super) struct Stored {
    pub(super) scheme: Scheme,
    pub(super) secret: Zeroizing<Vec<u8>>,
    pub(super) public: Option<Vec<u8>>,
}

/// What `file` holds, if it is DER.
pub(super) fn form_of(file: &[u8]) -> Option<Form> {
    [
        (Form::Pkcs8, PrivateKeyInfoRef::from_der(file).is_ok() || ring_halves(file).is_some()),
        (Form::EncryptedPkcs8, EncryptedPrivateKeyInfoRef::from_der(file).is_ok()),
        (Form::Spki, SubjectPublicKeyInfoRef::from_der(file).is_ok()),
        (Form::Certificate, Certificate::from_der(file).is_ok()),
        (Form::Pkcs1Secret, rsa::integers::<9>(file).is_some()),
        (Form::Pkcs1Public, rsa::integers::<2>(file).is_some()),
        (Form::Sec1, is_sec1(file)),
    ]
    .into_iter()
    .find_map(|(form, fits)| fits.then_some(form))
}

/// A SEC 1 key starts with its version, 1, and then the secret number.
fn is_sec1(file: &[u8]) -> bool {
    AnyRef::from_der(file).is_ok_and(|key| key.value().starts_with(&[0x02, 1, 1, 0x04]))
}

/// What `file` holds, if it is DER of a kind that has to be converted.
pub(super) fn foreign(file: &[u8]) -> Option<Found> {
    const PKCS7: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07";
    // Some tools leave the outer length open, as only BER may.
    let (&[0x30, len], rest) = file.split_first_chunk()? else { return None };
    match rest.get(if len > 0x80 { usize::from(len & 0x7f) } else { 0 }..)? {
        [0x02, 1, 3, 0x30, ..] => Some(form::PKCS12),
        content if content.starts_with(PKCS7) => Some(form::convertible(
            "a PKCS#7 bundle, which `openssl pkcs7 -inform der -print_certs` converts",
        )),
        _ => None,
    }
}

/// The secret and the public half of an Ed25519 key as ring 0.16 wrote it, with one tag too many.
fn ring_halves(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = der.strip_prefix(b"\x30\x53\x02\x01\x01\x30\x05\x06\x03\x2b\x65\x70\x04\x22")?;
    let (secret, rest) = rest.split_at_checked(34)?;
    Some((secret, rest.strip_prefix(b"\xa1\x23\x03\x21\x00")?))
}

pub(super) fn decode_secret(der: &[u8]) -> Result<Stored, Error> {
    if let Some((secret, public)) = ring_halves(der) {
        let (secret, public) = (secret.to_vec().into(), Some(public.into()));
        return Ok(Stored { scheme: Scheme::Ed25519, secret, public });
    }
    let info = PrivateKeyInfoRef::from_der(der).map_err(damaged)?;
    Ok(Stored {
        scheme: scheme(&info.algorithm)?,
        secret: Zeroizing::new(info.private_key.as_bytes().to_vec()),
        public: info.public_key.map(|bits| bits.raw_bytes().to_vec()),
    })
}

pub(super) fn decrypt_secret(der: &[u8], passphrase: Option<&[u8]>) -> Result<Stored, Error> {
    let problem = "the key is damaged, or encrypted by a method other than PBES2";
    let unreadable = || KeyError::convert(problem, REENCRYPT);
    let info = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| unreadable())?;
    let is_bounded = match &info.encryption_algorithm.pbes2().ok_or_else(unreadable)?.kdf {
        Kdf::Pbkdf2(kdf) => kdf.iteration_count <= MAX_PBKDF2_ITERATIONS,
        // The `pkcs8` crate panics on these parameters.
        Kdf::Scrypt(kdf) if !kdf.cost_parameter.is_power_of_two() || kdf.cost_parameter < 2 => {
            return Err(unreadable());
        }
        Kdf::Scrypt(kdf) if kdf.block_size == 0 || kdf.parallelization == 0 => {
            return Err(unreadable());
        }
        Kdf::Scrypt(kdf) => {
            let blocks = u128::from(kdf.cost_parameter)
                * u128::from(kdf.block_size)
                * u128::from(kdf.parallelization);
            blocks <= MAX_SCRYPT_BLOCKS.into()
        }
        _ => return Err(unreadable()),
    };
    if !is_bounded {
        let limit = "work than the limit: 50 million rounds, or 1 GiB";
        return Err(KeyError::TooCostly(limit.into()).into());
    }
    let passphrase = passphrase.ok_or(Error::NeedsPassphrase)?;
    let document = info.decrypt(passphrase).map_err(|_| Error::WrongPassphrase)?;
    decode_secret(document.as_bytes())
}

pub(super) fn decode_public(der: &[u8]) -> Result<(Scheme, Vec<u8>), Error> {
    let info = SubjectPublicKeyInfoRef::from_der(der).map_err(damaged)?;
    let key = info.subject_public_key.as_bytes().ok_or_else(|| damaged("stray bits"))?;
    Ok((scheme(&info.algorithm)?, key.to_vec()))
}

/// The first certificate's key, if each later certificate is the issuer of the one before. Nothing
/// else in the chain is checked: the user trusts the file.
pub(super) fn decode_chain<'a>(
    chain: impl Iterator<Item = &'a [u8]>,
) -> Result<(Scheme, Vec<u8>), Error> {
    let chain = chain.map(Certificate::from_der).collect::<Result<Vec<_>, _>>().map_err(damaged)?;
    let issues = |pair: &[Certificate]| {
        let [issued, issuer] = [&pair[0], &pair[1]].map(Certificate::tbs_certificate);
        issued.issuer() == issuer.subject() && issued.issuer() != issued.subject()
    };
    let first = chain.first().filter(|_| chain.windows(2).all(issues)).ok_or(KeyError::Several)?;
    decode_public(&first.tbs_certificate().subject_public_key_info().to_der().map_err(damaged)?)
}

/// Writes PKCS#8 version 1, without the public half, since OpenSSL 3.0 reads no other.
pub(super) fn secret_pem(
    scheme: Scheme,
    secret: &[u8],
    passphrase: Option<&[u8]>,
) -> Result<Zeroizing<String>, Error> {
    let info =
        PrivateKeyInfoRef::new(identifier(scheme), OctetStringRef::new(secret).map_err(damaged)?);
    let (label, document) = match passphrase {
        None => ("PRIVATE KEY", SecretDocument::try_from(info)),
        Some(passphrase) => {
            let (salt, iv) = (random::array::<16>()?, random::array()?);
            let method =
                pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(PBKDF2_ITERATIONS, &salt, iv);
            let method = method.map_err(damaged)?;
            ("ENCRYPTED PRIVATE KEY", info.encrypt_with_params(method, passphrase))
        }
    };
    document.map_err(damaged)?.to_pem(label, LineEnding::LF).map_err(damaged)
}

pub(super) fn public_pem(scheme: Scheme, public: &[u8]) -> Result<String, Error> {
    let subject_public_key = BitStringRef::from_bytes(public).map_err(damaged)?;
    let info = SubjectPublicKeyInfoRef { algorithm: identifier(scheme), subject_public_key };
    info.to_pem(LineEnding::LF).map_err(damaged)
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    KeyError::invalid("key", format!("is damaged ({cause})"))
}
