//! Keys, and the forms in which they are stored.
//!
//! ```
//! use sigcast::key::{PublicKey, Scheme, SecretKey};
//!
//! let secret = SecretKey::generate(Scheme::Ed25519)?;
//! let stored = secret.public_key().to_pem()?;
//! assert_eq!(PublicKey::parse(stored.as_bytes())?.id(), secret.public_key().id());
//! # Ok::<(), sigcast::Error>(())
//! ```

mod armour;
mod der;
mod form;
mod openssh;

use std::fmt;
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::scheme::{Sign, Verify, ed25519};
use crate::{Error, hash};
use armour::Section;
use form::{Form, Kind};

/// A signature scheme. The key fixes it; a packet never chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// Ed25519 (RFC 8032), verified strictly.
    Ed25519,
}

impl Scheme {
    /// The scheme's name in lower case, as the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ed25519 => "ed25519",
        }
    }
}

/// A hash of a public key and its scheme. It displays as its first 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId([u8; 32]);

impl KeyId {
    pub(crate) fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The whole hash. Each packet carries the first byte as a hint.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[..8].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyId({self})")
    }
}

/// A key that verifies. Clones share their precomputed tables.
#[derive(Clone)]
pub struct PublicKey {
    scheme: Scheme,
    id: KeyId,
    inner: Arc<dyn Verify>,
}

impl PublicKey {
    /// Reads the content of a key file: SPKI or an X.509 certificate, as PEM or DER, or an OpenSSH
    /// public key. A certificate only supplies its key; its issuer and dates are not checked.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let sections = armour::unwrap(file, Kind::Public)?;
        let (scheme, encoded) = match &sections[..] {
            [Section { form: Form::Spki, bytes }] => der::decode_public(bytes)?,
            [Section { form: Form::OpenSshPublic, bytes }] => openssh::decode_public(bytes)?,
            chain if chain.iter().all(|section| section.form == Form::Certificate) => {
                der::decode_chain(chain.iter().map(|section| &section.bytes[..]))?
            }
            _ => return Err(several_keys()),
        };
        match scheme {
            Scheme::Ed25519 => Ok(Self::new(scheme, ed25519::Public::decode(&encoded)?)),
        }
    }

    /// The key as SPKI PEM.
    pub fn to_pem(&self) -> Result<String, Error> {
        der::public_pem(self.scheme, self.inner.encode())
    }

    /// The key's identifier.
    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The key's scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    fn new(scheme: Scheme, inner: impl Verify + 'static) -> Self {
        let name = scheme.name().as_bytes();
        let id = hash::labelled("sigcast/1/key", &[&[name.len() as u8], name, inner.encode()]);
        Self { scheme, id: KeyId(id), inner: Arc::new(inner) }
    }

    pub(crate) fn signature_len(&self) -> usize {
        self.inner.signature_len()
    }

    #[must_use]
    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.inner.verify(message, signature)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({} {})", self.scheme.name(), self.id)
    }
}

/// A key that signs. Clones share one copy of the secret, which the last to drop wipes.
#[derive(Clone)]
pub struct SecretKey {
    public: PublicKey,
    inner: Arc<dyn Sign>,
}

impl SecretKey {
    /// Makes a new key from the operating system's randomness.
    pub fn generate(scheme: Scheme) -> Result<Self, Error> {
        match scheme {
            Scheme::Ed25519 => Self::from_ed25519(ed25519::Secret::generate()?),
        }
    }

    /// Reads the content of a key file: PKCS#8 version 1 or 2, as PEM or DER, or an OpenSSH key.
    /// An encrypted one gives [`Error::NeedsPassphrase`].
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        Self::open(file, None)
    }

    /// Like [`parse`](Self::parse), for a key that may be encrypted.
    pub fn parse_with_passphrase(file: &[u8], passphrase: &[u8]) -> Result<Self, Error> {
        Self::open(file, Some(passphrase))
    }

    /// The key as unencrypted PKCS#8 PEM.
    pub fn to_pem(&self) -> Result<SecretText, Error> {
        der::secret_pem(self.public.scheme, &self.inner.encode(), None).map(SecretText)
    }

    /// The key as PKCS#8 PEM, encrypted with AES-256 under PBKDF2-HMAC-SHA256.
    pub fn to_pem_with_passphrase(&self, passphrase: &[u8]) -> Result<SecretText, Error> {
        der::secret_pem(self.public.scheme, &self.inner.encode(), Some(passphrase)).map(SecretText)
    }

    /// The key that verifies what this one signs.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn open(file: &[u8], passphrase: Option<&[u8]>) -> Result<Self, Error> {
        let stored = match &armour::unwrap(file, Kind::Secret)?[..] {
            [Section { form: Form::Pkcs8, bytes }] => der::decode_secret(bytes)?,
            [Section { form: Form::EncryptedPkcs8, bytes }] => {
                der::decrypt_secret(bytes, passphrase)?
            }
            [Section { form: Form::OpenSshSecret, bytes }] => {
                openssh::decode_secret(bytes, passphrase)?
            }
            _ => return Err(several_keys()),
        };
        let key = match stored.scheme {
            Scheme::Ed25519 => Self::from_ed25519(ed25519::Secret::decode(&stored.secret)?)?,
        };
        if stored.public.is_some_and(|public| public != key.public.inner.encode()) {
            return Err(Error::Key("the key's public half does not match its secret".into()));
        }
        Ok(key)
    }

    fn from_ed25519(secret: ed25519::Secret) -> Result<Self, Error> {
        let public = PublicKey::new(Scheme::Ed25519, secret.public()?);
        Ok(Self { public, inner: Arc::new(secret) })
    }

    pub(crate) fn sign(&self, message: &[u8], signature: &mut Vec<u8>) -> Result<(), Error> {
        signature.resize(self.public.signature_len(), 0);
        self.inner.sign(message, signature)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey({} {})", self.public.scheme.name(), self.public.id)
    }
}

/// Text that holds a secret. It is wiped on drop, and cannot be printed by accident.
pub struct SecretText(Zeroizing<String>);

impl SecretText {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretText(..)")
    }
}

/// A secret key out of its envelope, in PKCS#8's encoding for its scheme.
struct Stored {
    scheme: Scheme,
    secret: Zeroizing<Vec<u8>>,
    public: Option<Vec<u8>>,
}

fn several_keys() -> Error {
    Error::Key("found several keys; keep one key in a file".into())
}
