//! Secret keys of every scheme behind one type, including keys whose secret is kept elsewhere.

use std::fmt;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::forward::ActiveKeys;
use super::{KeySpec, PublicKey, Scheme};
use crate::scheme::{Pair, Request, Sign, Verify};
use crate::{Error, Timestamp};

/// A key that signs. Clones share one copy of the secret, which the last to drop wipes.
#[derive(Clone)]
pub struct SecretKey {
    public: PublicKey,
    pub(super) inner: Arc<dyn Sign>,
    /// For a forward-secure key, `inner` under its own type.
    forward: Option<Arc<ActiveKeys>>,
}

/// One period's key of a forward-secure key. The secret is not wiped while this value is held.
#[derive(Clone)]
pub(crate) struct Dated {
    /// The time that the signature must bear, which is never earlier than the time asked for.
    pub(crate) time: Timestamp,
    pub(crate) key: SecretKey,
    pub(crate) proof: Arc<[u8]>,
}

impl SecretKey {
    /// Makes a new key from the operating system's randomness. RSA and eFFS take about a second
    /// at their default size, and the largest eFFS key minutes.
    pub fn generate(spec: impl Into<KeySpec>) -> Result<Self, Error> {
        let spec = spec.into();
        Ok(Self::new(spec.scheme, spec.generate()?))
    }

    /// A key whose secret stays with `signer`. Each of its signatures is checked under `public`
    /// before it is used.
    pub fn external(public: PublicKey, signer: impl RootSigner + 'static) -> Self {
        let inner = Arc::new(External { public: public.inner.clone(), signer });
        Self { public, inner, forward: None }
    }

    /// The same eFFS key with tables for `window` challenge bits at a time, from 1 to 16.
    ///
    /// A row then takes k/`window` products, and the tables hold k/`window` · 2^`window` numbers, up
    /// to 256 MiB. The default is 10, or what fits 8 MiB. Verifiers see no difference.
    pub fn with_window(&self, window: usize) -> Result<Self, Error> {
        Ok(self.with_signer(self.inner.with_window(window)?))
    }

    /// The key that verifies what this one signs.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    pub(crate) fn with_signer(&self, inner: Arc<dyn Sign>) -> Self {
        Self { public: self.public.clone(), inner, forward: None }
    }

    pub(crate) fn derive(spec: KeySpec, seed: &[u8; 32]) -> Result<Self, Error> {
        Ok(Self::new(spec.scheme, spec.derive(seed)?))
    }

    pub(super) fn new(scheme: Scheme, (inner, public): Pair) -> Self {
        Self { public: PublicKey::new(scheme, public), inner, forward: None }
    }

    /// Signs a fixed message that means nothing, and verifies the result.
    pub fn check(&self) -> Result<(), Error> {
        let (message, mut signature) = (b"sigcast/1/key-check\0", Vec::new());
        self.sign(message, &mut signature)?;
        self.public.verify(message, &signature).then_some(()).ok_or(Error::Signing)
    }

    pub(super) fn of_forward(public: PublicKey, active: Arc<ActiveKeys>) -> Self {
        Self { public, inner: active.clone(), forward: Some(active) }
    }

    /// The period's key for signing at `time`. Only a forward-secure key has periods.
    pub(crate) fn at(&self, time: Timestamp) -> Result<Dated, Error> {
        let (time, inner, proof) = self.forward.as_ref().ok_or(Error::Expired)?.at(time)?;
        Ok(Dated { time, key: self.with_signer(inner), proof })
    }

    /// The time by which a signer dates blocks and waits. For a forward-secure key this ignores a
    /// brief step of the host's clock, as the key's periods do.
    #[inline]
    pub(crate) fn signing_time(&self, now: Timestamp) -> Timestamp {
        self.forward.as_ref().map_or(now, |active| active.steady_time(now))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }

    pub(crate) fn sealer(&self) -> Option<&Self> {
        self.forward.as_ref()?.sealer.as_ref()
    }

    /// Whether the key can sign at `now`. Only a forward-secure key is ever unable to.
    pub(crate) fn can_sign(&self, now: Timestamp) -> bool {
        self.forward.as_ref().is_none_or(|active| active.at(active.steady_time(now)).is_ok())
    }

    /// Signs a batch. Each signature has the key's full length, or else its announced length.
    pub(crate) fn sign_all(&self, requests: &mut [Request<'_>]) {
        self.inner.sign_all(requests);
    }

    pub(crate) fn sign(&self, message: &[u8], signature: &mut Vec<u8>) -> Result<(), Error> {
        signature.resize(self.public.signature_len(), 0);
        self.inner.sign(message, signature)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey({} {})", self.public.description(), self.public.id())
    }
}

/// Signs for a key in a hardware module or a remote service, once for each block.
///
/// ```
/// use ed25519_dalek::{Signer, SigningKey};
/// use sigcast::key::{PublicKey, RootSigner, Scheme, SecretKey};
///
/// struct Vault(SigningKey);
///
/// impl RootSigner for Vault {
///     fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
///         Ok(self.0.sign(message).to_bytes().into())
///     }
/// }
///
/// let vault = Vault(SigningKey::from_bytes(&[7; 32]));
/// let public = PublicKey::from_bytes(Scheme::Ed25519, vault.0.verifying_key().as_bytes())?;
/// SecretKey::external(public, vault).check()?;
/// # Ok::<(), sigcast::Error>(())
/// ```
pub trait RootSigner: Send + Sync {
    /// Signs a short message as the key's [`Scheme`](super::Scheme) says, including the hashing.
    ///
    /// A P-256 signature is r and then s, 32 big-endian bytes each; either s will do. ML-DSA is the
    /// pure form with an empty context. An error's text reaches the caller as [`Error::Signer`].
    fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>>;
}

struct External<S> {
    public: Arc<dyn Verify>,
    signer: S,
}

impl<S: RootSigner> Sign for External<S> {
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error> {
        // A faulty signature can give a key away, so it is wiped and never copied out.
        let made = self.signer.sign(message).map_err(|cause| Error::Signer(cause.to_string()))?;
        let mut made = Zeroizing::new(made);
        if made.len() == signature.len() {
            self.public.normalise(&mut made);
            if self.public.verify(message, &made) {
                signature.copy_from_slice(&made);
                return Ok(());
            }
        }
        Err(Error::Signer("its signature does not verify under its public key".into()))
    }
}
