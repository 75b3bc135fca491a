//! What a client asks for, and why it may not have got it.

use sha2::{Digest as _, Sha256};

use crate::hash::Digest;
use crate::{Error, random};

/// What a server's signature says about a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// That somebody showed the server this hash. Anyone may ask for that, so it vouches for no content.
    Receipt = 1,
    /// That the server issued this document.
    Document = 2,
}

/// One client's part of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Request {
    pub(super) kind: Kind,
    pub(super) sha256: Digest,
    pub(super) nonce: [u8; 32],
}

impl Request {
    /// For a receipt that the document with this hash existed.
    pub fn receipt(sha256: [u8; 32], nonce: [u8; 32]) -> Self {
        Self { kind: Kind::Receipt, sha256, nonce }
    }

    /// For a document that the service itself issues. Never make one of a client's own hash.
    pub fn document(sha256: [u8; 32], nonce: [u8; 32]) -> Self {
        Self { kind: Kind::Document, sha256, nonce }
    }

    /// The SHA-256 hash by which a request names `document`.
    pub fn hash(document: &[u8]) -> [u8; 32] {
        Sha256::digest(document).into()
    }

    /// A fresh nonce. The client draws it, so that no earlier reply can be passed off as new.
    pub fn nonce() -> Result<[u8; 32], Error> {
        random::array()
    }
}

/// Why a receipt does not prove what it was asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The line does not start as a receipt does.
    #[error("it is no sigcast receipt")]
    Unsigned,
    /// The receipt breaks the format.
    #[error("it is damaged, or of a later version")]
    Malformed,
    /// The receipt names another key.
    #[error("it was issued under another key")]
    UnknownKey,
    /// The receipt, or its delegation, is altered or forged.
    #[error("its signature does not verify")]
    BadSignature,
    /// The receipt is dated outside its delegation.
    #[error("it is dated outside the time for which its replica was delegated")]
    OutsideValidity,
    /// The proof is a receipt where a document was wanted, or the other way round.
    #[error("it is of the other kind: a receipt is no issued document")]
    OtherKind,
    /// The receipt is for another document.
    #[error("it is for another document")]
    OtherDocument,
    /// The receipt answers another request for the same document.
    #[error("it has another nonce, so it answers another request")]
    OtherNonce,
    /// A trust list revokes the key or its replica, or does not trust the key at the receipt's date.
    #[error("its key or its replica is revoked, or is not trusted at its date")]
    Revoked,
    /// A trust list does not let the key issue receipts.
    #[error("its key is not trusted for the stream \"receipts\"")]
    Forbidden,
}

impl Refusal {
    /// The reason in lower case, as reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unsigned => "unsigned",
            Self::Malformed => "malformed",
            Self::UnknownKey => "unknown_key",
            Self::BadSignature => "bad_signature",
            Self::OutsideValidity | Self::Revoked => "outside_validity",
            Self::Forbidden => "forbidden",
            Self::OtherKind => "other_kind",
            Self::OtherDocument => "other_document",
            Self::OtherNonce => "other_nonce",
        }
    }
}
