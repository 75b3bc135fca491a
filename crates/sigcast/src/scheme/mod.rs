//! Signature schemes, one to a file, behind two traits.

pub(crate) mod ed25519;
mod edwards_table;

use crate::Error;

/// The secret half of a key. Every message starts with a label that names its purpose.
pub(crate) trait Sign: Send + Sync {
    /// Fills `signature`, which is [`Verify::signature_len`] long.
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error>;

    /// What PKCS#8 keeps in its `privateKey` field.
    fn encode(&self) -> zeroize::Zeroizing<Vec<u8>>;
}

/// The public half of a key.
pub(crate) trait Verify: Send + Sync {
    /// Refuses a signature of any length but [`Self::signature_len`].
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool;

    fn signature_len(&self) -> usize;

    /// The key's one encoding, as SPKI keeps it in `subjectPublicKey`.
    fn encode(&self) -> &[u8];
}
