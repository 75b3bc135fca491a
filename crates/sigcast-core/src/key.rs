//! What checking a packet needs of a public key. The schemes themselves live outside this crate.

use core::fmt;
use core::ops::Range;

use crate::{Rejection, Timestamp, hash};

/// Checks the signatures on roots. Each platform implements this with its own arithmetic.
pub trait RootVerifier: fmt::Debug + Sync {
    /// The key's identifier.
    fn id(&self) -> KeyId;

    /// The length of a signature that carries all that is needed to check it.
    fn signature_len(&self) -> usize;

    /// Checks a whole signature. A forward-secure key needs `signed_at` to find the period, and
    /// gives [`Rejection::Unverifiable`] if it lacks that period's announcement.
    fn verify_root(
        &self,
        signed_at: Timestamp,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Rejection>;
}

/// Checks a signature a few levels at a time, as eFFS allows.
pub trait LevelVerifier: RootVerifier {
    /// In how many steps a signature can be checked: t for eFFS, and otherwise one.
    fn levels(&self) -> usize;

    /// Checks some levels, counted from zero. A pass counts only if all earlier levels have passed.
    fn verify_levels(&self, message: &[u8], signature: &[u8], levels: Range<usize>) -> bool;

    /// The estimated work of a forgery, in bits, against a check of the first `level` levels.
    fn strength_at(&self, level: usize) -> u32;
}

/// A hash of a public key and its scheme. It displays as its first 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId([u8; 32]);

impl KeyId {
    /// The id of the bare `public_key` under the scheme with this name.
    pub fn of(scheme: &str, public_key: &[u8]) -> Self {
        let name = scheme.as_bytes();
        Self(hash::labelled("sigcast/1/key", &[&[name.len() as u8], name, public_key]))
    }

    /// The id whose whole hash is `bytes`.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The byte by which packets name their key.
    pub fn hint(&self) -> u8 {
        self.0[0]
    }

    /// The whole hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0.as_chunks().0[0]))
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyId({self})")
    }
}
