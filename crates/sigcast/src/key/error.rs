//! The errors of reading and using a key.

use std::borrow::Cow;
use std::fmt;

use crate::Error;

/// What is wrong with a key, or with the file that should hold one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file holds something else.
    #[error("found {found}, but a {wanted} key{} is needed", found.contrast())]
    WrongKind {
        /// What the file holds.
        found: Found,
        /// What was asked for.
        wanted: KeyKind,
    },
    /// The key, which the text describes, is of no [`Scheme`](super::Scheme).
    #[error("found {0}, but an Ed25519, P-256, RSA, ML-DSA or eFFS key is needed")]
    Unsupported(String),
    /// The file holds more than one key.
    #[error("found several keys; keep one key in a file")]
    Several,
    /// A part of the file is not in the encoding that its start shows.
    #[error("it mixes encodings, or is UTF-16 without a byte-order mark; save it as UTF-8")]
    Encoding,
    /// The key is stored in a way that another tool must convert.
    #[error("{problem}; {remedy}")]
    NeedsConversion {
        /// How the key is stored.
        problem: Cow<'static, str>,
        /// The command that converts the key.
        remedy: &'static str,
    },
    /// The key is damaged, weak or inconsistent.
    #[error("the {part} {flaw}")]
    Invalid {
        /// The key or the part of it that is at fault, such as "Ed25519 public key".
        part: &'static str,
        /// What is wrong with that part, such as "is not a curve point".
        flaw: Cow<'static, str>,
    },
    /// Decrypting the key would take more work than the limit that the text gives.
    #[error("the passphrase takes more {0}")]
    TooCostly(String),
    /// The key is sound, but cannot do what was asked. The text says why.
    #[error("{0}")]
    Unsuitable(Cow<'static, str>),
}

/// The half of a key pair that a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// The half that signs.
    Secret,
    /// The half that verifies.
    Public,
}

/// What a file holds in place of the key that was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Found {
    /// The other half of a key pair, and the name of its encoding.
    Key(KeyKind, &'static str),
    /// A [`ForwardKey`](super::ForwardKey).
    ForwardKey,
    /// A key that signs or verifies commands.
    CommandKey(KeyKind),
    /// One of a group's files.
    GroupFile,
    /// Something that another tool converts. The text names both.
    Convertible(Cow<'static, str>),
    /// Anything else, in words.
    Other(&'static str),
}

impl KeyError {
    /// Whether the message already names the command that cures the fault.
    pub fn names_remedy(&self) -> bool {
        match self {
            Self::WrongKind { found, .. } => {
                matches!(found, Found::Convertible(_) | Found::CommandKey(_) | Found::GroupFile)
            }
            other => matches!(other, Self::NeedsConversion { .. }),
        }
    }

    pub(crate) fn invalid(part: &'static str, flaw: impl Into<Cow<'static, str>>) -> Error {
        Self::Invalid { part, flaw: flaw.into() }.into()
    }

    pub(crate) fn unsuitable(why: impl Into<Cow<'static, str>>) -> Error {
        Self::Unsuitable(why.into()).into()
    }

    pub(super) fn convert(problem: impl Into<Cow<'static, str>>, remedy: &'static str) -> Error {
        Self::NeedsConversion { problem: problem.into(), remedy }.into()
    }
}

impl Found {
    /// Words that set the wanted key apart from a command or group key of the same half.
    fn contrast(&self) -> &'static str {
        if matches!(self, Self::CommandKey(_) | Self::GroupFile) {
            " from `sigcast keygen`"
        } else {
            ""
        }
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Secret { "secret" } else { "public" })
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(kind, encoding) => write!(f, "a {kind} key ({encoding})"),
            Self::ForwardKey => f.write_str(
                "a forward-secure secret key, which signs flows only and must be a regular file",
            ),
            Self::CommandKey(KeyKind::Secret) => {
                f.write_str("a secret key for `sigcast command sign`")
            }
            Self::CommandKey(_) => f.write_str("a public key for `sigcast command verify`"),
            Self::GroupFile => f.write_str("a file for `sigcast group verify` and its like"),
            Self::Convertible(text) => f.write_str(text),
            Self::Other(text) => f.write_str(text),
        }
    }
}
