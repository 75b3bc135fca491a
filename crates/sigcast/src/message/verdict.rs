//! What becomes of a message.

use std::fmt;

use sigcast_core::{KeyId, Rejection, Timestamp};

use crate::hash::Digest;

/// What a verifier has made of a message. Act only on `Delivered`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Verdict {
    /// A trusted key has signed this message for its topic.
    Delivered(Authentic),
    /// The same, but this verifier has delivered it before. This comes only where
    /// [repeats are marked](super::VerifierOptions::marks_repeats).
    Duplicate(Authentic),
    /// The message proves nothing. One that was moved to another topic is [`Rejection::WrongStream`].
    Rejected(Rejection),
}

/// Who has signed a message, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Authentic {
    pub(super) id: Id,
    pub(super) key: KeyId,
    pub(super) signed_at: Timestamp,
    /// The root and the index name the message in the memory of repeats.
    pub(super) root: Digest,
    pub(super) index: u16,
}

/// The same for every copy of a message, and different for all others, even those of equal content.
/// It displays as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(pub(super) [u8; 32]);

impl Verdict {
    /// "delivered", "duplicate", or the reason of a rejection.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate(_) => "duplicate",
            Self::Rejected(reason) => reason.name(),
        }
    }

    /// `None` for a rejection.
    pub fn authentic(&self) -> Option<&Authentic> {
        let (Self::Delivered(authentic) | Self::Duplicate(authentic)) = self else { return None };
        Some(authentic)
    }
}

impl Authentic {
    /// The message's id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The key that has signed.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// When the message was signed, by the signer's clock.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }
}

impl Id {
    /// The whole id.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({self})")
    }
}
