//! The signature schemes. Each implements `Sign` for its secret half and `Verify` for its public.

pub(crate) mod ed25519;
pub(crate) mod effs;
pub(crate) mod ml_dsa;
pub(crate) mod p256;
mod primitives;
pub(crate) mod rsa;

use std::ops::Range;
use std::sync::Arc;

use sigcast_core::Timestamp;
use zeroize::Zeroizing;

use crate::{Error, OptionError};

/// Callers hand a scheme up to this many signatures at once, and never wait to fill a batch.
pub(crate) const LANES: usize = 64;

/// The nanoseconds that a failed check of a full-sized packet takes at most, for the flood budget.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Cost {
    /// In a full batch. Batches are full whenever a verifier is short of time.
    pub(crate) together: i64,
    pub(crate) alone: i64,
}

impl Cost {
    /// Covers the slowest of the usual schemes.
    pub(crate) const SLOW: Self = Self { together: 125_000, alone: 125_000 };
}

/// One signature to make, among others under the same key.
///
/// Its message must never be signed again. If a fault struck one of two Ed25519 signatures of the same
/// message, the pair would give the key away. A block's message holds a fresh salt.
pub(crate) struct Request<'a> {
    pub(crate) message: &'a [u8],
    pub(crate) signature: &'a mut [u8],
    /// The outcome is a failure until a scheme sets it.
    pub(crate) outcome: Result<(), Error>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(message: &'a [u8], signature: &'a mut [u8]) -> Self {
        Self { message, signature, outcome: Err(Error::Signing) }
    }

    fn sign_with(&mut self, key: &(impl Sign + ?Sized)) {
        self.outcome = key.sign(self.message, self.signature);
    }
}

/// One signature to check, among others under the same key.
pub(crate) struct Check<'a> {
    pub(crate) message: &'a [u8],
    pub(crate) signature: &'a [u8],
    /// Only a forward-secure key reads the time, to find the period.
    pub(crate) signed_at: Timestamp,
    /// The verdict is false until a scheme sets it.
    pub(crate) is_valid: bool,
}

impl<'a> Check<'a> {
    pub(crate) fn new(message: &'a [u8], signature: &'a [u8]) -> Self {
        Self { message, signature, signed_at: Timestamp::default(), is_valid: false }
    }

    pub(crate) fn at(self, signed_at: Timestamp) -> Self {
        Self { signed_at, ..self }
    }
}

/// Both halves of a key.
pub(crate) type Pair = (Arc<dyn Sign>, Arc<dyn Verify>);

/// The secret half of a key. Every message starts with a label that names its purpose.
pub(crate) trait Sign: Send + Sync {
    /// Fills `signature`, which is [`Verify::signature_len`] long.
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error>;

    /// Sets each request's outcome. A scheme that gains from a batch replaces this loop.
    fn sign_all(&self, requests: &mut [Request<'_>]) {
        requests.iter_mut().for_each(|request| request.sign_with(self));
    }

    /// What PKCS#8 keeps in its `privateKey` field, if the secret is at hand.
    fn encode(&self) -> Option<Zeroizing<Vec<u8>>> {
        None
    }

    /// The same key with another amount of precomputation.
    fn with_window(&self, _window: usize) -> Result<Arc<dyn Sign>, Error> {
        Err(OptionError::Inapplicable("only an eFFS key in a file has a window to choose").into())
    }
}

/// The public half of a key.
pub(crate) trait Verify: Send + Sync {
    /// Refuses a signature of any length but [`Self::signature_len`].
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool;

    fn signature_len(&self) -> usize;

    /// The key's one encoding, as SPKI keeps it in `subjectPublicKey`.
    fn encode(&self) -> &[u8];

    /// The work of a forgery in bits, when this many levels are checked.
    fn strength(&self, level: usize) -> u32;

    fn levels(&self) -> usize {
        1
    }

    /// Checks some levels, counted from zero. A pass counts only if all earlier levels have passed.
    fn verify_levels(&self, message: &[u8], signature: &[u8], _levels: Range<usize>) -> bool {
        self.verify(message, signature)
    }

    /// Gives each check its own verdict. A scheme that gains from a batch replaces this loop.
    fn verify_all(&self, checks: &mut [Check<'_>], levels: Range<usize>) {
        for check in checks {
            check.is_valid = self.verify_levels(check.message, check.signature, levels.clone());
        }
    }

    fn cost(&self) -> Cost {
        Cost::SLOW
    }

    /// The key's parameters as text, to be shown after the scheme's name.
    fn parameters(&self) -> String {
        String::new()
    }

    /// Where the standard allows a signature two forms, picks the one that verifies here.
    fn normalise(&self, _signature: &mut [u8]) {}
}

/// The strength in bits of a modulus of this length, from NIST SP 800-57, part 1, table 2.
pub(crate) fn factoring_strength(bits: usize) -> u32 {
    match bits {
        ..3072 => 112,
        3072..7680 => 128,
        _ => 192,
    }
}
