//! Reads and writes key files.

mod algorithm;
mod armour;
mod der;
mod form;
mod openssh;

use std::fmt;

use armour::Section;
pub(crate) use armour::{ensure_no_other_secret, pem_section};
use der::Stored;
use form::Form;
use zeroize::Zeroizing;

use super::{KeyError, KeyKind, PublicKey, Scheme, SecretKey};
use crate::Error;

impl PublicKey {
    /// Reads the content of a key file: SPKI, PKCS#1 or an X.509 certificate, as PEM or DER, or an
    /// OpenSSH Ed25519 key. A certificate only supplies its key; its issuer and dates are not checked.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let sections = armour::unwrap(file, KeyKind::Public)?;
        let (scheme, encoded) = match &sections[..] {
            [Section { form: Form::Spki, bytes }] => der::decode_public(bytes)?,
            [Section { form: Form::Pkcs1Public, bytes }] => (Scheme::RsaPss, bytes.to_vec()),
            [Section { form: Form::OpenSshPublic, bytes }] => openssh::decode_public(bytes)?,
            chain if chain.iter().all(|section| section.form == Form::Certificate) => {
                der::decode_chain(chain.iter().map(|section| &section.bytes[..]))?
            }
            _ => return Err(KeyError::Several.into()),
        };
        Self::from_bytes(scheme, &encoded)
    }

    /// The key as SPKI PEM.
    pub fn to_pem(&self) -> Result<String, Error> {
        der::public_pem(self.scheme(), self.as_bytes())
    }
}

impl SecretKey {
    /// Reads the content of a key file: PKCS#8 version 1 or 2, PKCS#1 or SEC 1, as PEM or DER, or an
    /// OpenSSH Ed25519 key. An encrypted one gives [`Error::NeedsPassphrase`].
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        Self::open(file, None)
    }

    /// Like [`parse`](Self::parse), for a key that may be encrypted.
    pub fn parse_with_passphrase(file: &[u8], passphrase: &[u8]) -> Result<Self, Error> {
        Self::open(file, Some(passphrase))
    }

    /// The key as unencrypted PKCS#8 PEM. Fails for an [external](Self::external) key.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        self.store(None)
    }

    /// The key as PKCS#8 PEM, encrypted with AES-256 under PBKDF2-HMAC-SHA256.
    pub fn to_pem_with_passphrase(&self, passphrase: &[u8]) -> Result<SecretText, Error> {
        self.store(Some(passphrase))
    }

    fn open(file: &[u8], passphrase: Option<&[u8]>) -> Result<Self, Error> {
        let sections = armour::unwrap(file, KeyKind::Secret)?;
        let [Section { form, bytes }] = &sections[..] else { return Err(KeyError::Several.into()) };
        let bare = |scheme| Stored { scheme, secret: bytes.clone(), public: None };
        let Stored { scheme, secret, public } = match form {
            Form::EncryptedPkcs8 => der::decrypt_secret(bytes, passphrase)?,
            Form::OpenSshSecret => openssh::decode_secret(bytes, passphrase)?,
            Form::Pkcs1Secret => bare(Scheme::RsaPss),
            Form::Sec1 => bare(Scheme::P256),
            _ => der::decode_secret(bytes)?,
        };
        let key = Self::new(scheme, scheme.decode_secret(&secret)?);
        let is_other = |public: Vec<u8>| {
            PublicKey::from_bytes(scheme, &public)
                .map_or(true, |public| public.id() != key.public_key().id())
        };
        if public.is_some_and(is_other) || key.check().is_err() {
            return Err(KeyError::invalid("key's public half", "does not match its secret"));
        }
        Ok(key)
    }

    fn store(&self, passphrase: Option<&[u8]>) -> Result<SecretText, Error> {
        let secret = self.inner.encode();
        let secret =
            secret.ok_or_else(|| KeyError::unsuitable("the key's secret is kept elsewhere"))?;
        der::secret_pem(self.public_key().scheme(), &secret, passphrase).map(SecretText)
    }
}

/// Text that holds a secret. It is wiped on drop, and cannot be printed by accident.
pub struct SecretText(Zeroizing<String>);

impl SecretText {
    /// The secret text.
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn of_section(label: &str, bytes: &[u8]) -> Result<Self, Error> {
        let section = pkcs8::der::pem::encode_string(label, pkcs8::LineEnding::LF, bytes);
        section.map(|section| Self(section.into())).map_err(der::damaged)
    }

    /// The text with a PEM section after it.
    pub(crate) fn with_section(self, label: &str, bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self([self.expose(), Self::of_section(label, bytes)?.expose()].concat().into()))
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretText(..)")
    }
}
