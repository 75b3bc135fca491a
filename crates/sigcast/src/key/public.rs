//! Public keys of every scheme, behind one type.

use std::fmt;
use std::sync::Arc;

use sigcast_core::KeyId;

use super::{Schedule, Scheme, forward};
use crate::bytes::Reader;
use crate::scheme::{Check, Verify};
use crate::{Error, Timestamp};

/// A key that verifies. Clones share their precomputed tables.
#[derive(Clone)]
pub struct PublicKey {
    scheme: Scheme,
    id: KeyId,
    pub(super) inner: Arc<dyn Verify>,
    /// For a forward-secure key, `inner` under its own type.
    pub(super) forward: Option<Arc<forward::Public>>,
}

impl PublicKey {
    /// Reads a bare key, as SPKI holds it in `subjectPublicKey`: for P-256 a SEC 1 point, and for
    /// RSA PKCS#1's `RSAPublicKey`.
    pub fn from_bytes(scheme: Scheme, bytes: &[u8]) -> Result<Self, Error> {
        match scheme {
            Scheme::Forward => forward::Public::decode(bytes).map(Self::of_forward),
            _ => Ok(Self::new(scheme, scheme.decode_public(bytes)?)),
        }
    }

    /// The bare key, as [`from_bytes`](Self::from_bytes) reads it.
    pub fn as_bytes(&self) -> &[u8] {
        self.inner.encode()
    }

    /// The key's identifier.
    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The key's scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The scheme with its parameters, for people: `ed25519`, `rsa-3072` or `effs(128,1)-3072`.
    pub fn description(&self) -> String {
        format!("{}{}", self.scheme.name(), self.inner.parameters())
    }

    /// The length of each of the key's signatures, in bytes.
    pub fn signature_len(&self) -> usize {
        self.inner.signature_len()
    }

    /// In how many steps a signature can be checked: t for eFFS, and otherwise one.
    pub fn levels(&self) -> usize {
        self.inner.levels()
    }

    /// The periods of a forward-secure key.
    pub fn schedule(&self) -> Option<Schedule> {
        self.forward.as_ref().map(|forward| forward.schedule)
    }

    /// The estimated work of a forgery, in bits, against a check of all levels.
    pub fn strength(&self) -> u32 {
        self.strength_at(usize::MAX)
    }

    /// The estimated work of a forgery, in bits, against a check of the first `level` levels.
    pub fn strength_at(&self, level: usize) -> u32 {
        if level == 0 { 0 } else { self.inner.strength(level.min(self.levels())) }
    }

    pub(super) fn new(scheme: Scheme, inner: Arc<dyn Verify>) -> Self {
        Self { scheme, id: KeyId::of(scheme.name(), inner.encode()), inner, forward: None }
    }

    /// The scheme's name and the bare key, each after its length. Other formats embed a key in this
    /// way, unless it is forward-secure.
    pub(crate) fn to_named_bytes(&self) -> Vec<u8> {
        let (name, key) = (self.scheme.name().as_bytes(), self.as_bytes());
        [&[name.len() as u8], name, &(key.len() as u16).to_be_bytes(), key].concat()
    }

    pub(crate) fn read_named_bytes<'a>(input: &mut Reader<'a>) -> Option<(Scheme, &'a [u8])> {
        let scheme =
            Scheme::named(input.short_string()?).filter(|&scheme| scheme != Scheme::Forward)?;
        Some((scheme, input.u16().and_then(|len| input.slice(len.into()))?))
    }

    /// Checks a signature without a time. A forward-secure key refuses it, as it has no period.
    #[must_use]
    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.inner.verify(message, signature)
    }

    /// Checks a signature made at `time`, from which a forward-secure key finds the period.
    #[must_use]
    pub(crate) fn verify_at(&self, time: Timestamp, message: &[u8], signature: &[u8]) -> bool {
        let mut checks = [Check::new(message, signature).at(time)];
        self.verify_all(&mut checks);
        checks[0].is_valid
    }

    pub(crate) fn verify_all(&self, checks: &mut [Check<'_>]) {
        self.verify_all_with(checks, self.levels(), &forward::Announced::new());
    }

    pub(super) fn verify_all_with(
        &self,
        checks: &mut [Check<'_>],
        levels: usize,
        announced: &forward::Announced,
    ) {
        match &self.forward {
            Some(forward) => forward.verify_dated(&self.id, announced, checks),
            None => self.inner.verify_all(checks, 0..levels),
        }
    }

    pub(super) fn of_forward(public: impl Into<Arc<forward::Public>>) -> Self {
        let public = public.into();
        Self { forward: Some(public.clone()), ..Self::new(Scheme::Forward, public) }
    }

    /// The forward-secure key that seals this key's blocks.
    pub(crate) fn sealer(&self) -> Option<&Self> {
        self.forward.as_ref()?.sealer()
    }

    /// The length of a forward-secure signature whose period's key is announced separately.
    pub(crate) fn announced_len(&self) -> Option<usize> {
        self.forward.as_ref().map(|forward| forward.first.signature_len())
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({} {})", self.description(), self.id)
    }
}
