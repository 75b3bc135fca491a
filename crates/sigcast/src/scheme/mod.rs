//! Signature schemes, each behind two traits.

pub(crate) mod ed25519;
mod edwards_table;
pub(crate) mod effs;
pub(crate) mod ml_dsa;
pub(crate) mod p256;
pub(crate) mod rsa;

use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::{Error, OptionError};

/// Both halves of a key.
pub(crate) type Pair = (Arc<dyn Sign>, Arc<dyn Verify>);

/// The secret half of a key. Every message starts with a label that names its purpose.
pub(crate) trait Sign: Send + Sync {
    /// Fills `signature`, which is [`Verify::signature_len`] long.
    fn sign(&self, message: &[u8], signature: &mut [u8]) -> Result<(), Error>;

    /// What PKCS#8 keeps in its `privateKey` field, if the secret is at hand.
    fn encode(&self) -> Option<Zeroizing<Vec<u8>>>;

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

    /// Checks some levels, counted from zero. It means nothing unless all before them have passed.
    fn verify_levels(&self, message: &[u8], signature: &[u8], _levels: Range<usize>) -> bool {
        self.verify(message, signature)
    }

    /// What is chosen beside the scheme, to be shown after its name.
    fn parameters(&self) -> String {
        String::new()
    }

    /// Where the standard allows a signature two forms, picks the one that verifies here.
    fn normalise(&self, _signature: &mut [u8]) {}
}

/// From NIST SP 800-57, part 1, table 2.
pub(crate) fn factoring_strength(bits: usize) -> u32 {
    match bits {
        ..3072 => 112,
        3072..7680 => 128,
        _ => 192,
    }
}
