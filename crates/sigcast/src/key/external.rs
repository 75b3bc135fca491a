//! Keys whose secret the library never sees.

use std::sync::Arc;

use zeroize::Zeroizing;

use crate::Error;
use crate::scheme::{Sign, Verify};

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

pub(super) struct External<S> {
    pub(super) public: Arc<dyn Verify>,
    pub(super) signer: S,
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

    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        None
    }
}
