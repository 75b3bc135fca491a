//! Errors of the caller or its machine. A packet that fails is a `flow::Rejection` instead.

use std::borrow::Cow;
use std::time::Duration;

#[cfg(feature = "command")]
use crate::command::{CommandError, SchemaError};
#[cfg(feature = "group")]
use crate::group::{GroupError, PacketError};
use crate::key::{KeyError, KeyId};

/// Why a key could not be used or a payload could not be signed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    // A file, or whoever wrote it, is at fault.
    /// The bytes are not the key that was asked for, or the key cannot do what was asked.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The secret key is encrypted.
    #[error("the key is under a passphrase")]
    NeedsPassphrase,
    /// The passphrase does not decrypt the secret key.
    #[error("the passphrase is wrong")]
    WrongPassphrase,
    /// A trust list cannot be trusted, or cannot be signed.
    #[cfg(feature = "key-files")]
    #[error(transparent)]
    List(#[from] crate::trust::ListError),
    /// A command schema is wrong.
    #[cfg(feature = "command")]
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// A group's file, request or ruling is wrong.
    #[cfg(feature = "group")]
    #[error(transparent)]
    Group(#[from] GroupError),
    /// An update of a group leaves this member out.
    #[error("the member has been revoked")]
    Revoked,
    /// The share that names this trustee fails its proof.
    #[error(
        "the share in the name of trustee {0} is wrong, or was made for another packet or case"
    )]
    BadShare(u8),

    // The caller is at fault.
    /// An option is out of range, or does not suit the key.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// A command does not fit its schema.
    #[cfg(feature = "command")]
    #[error(transparent)]
    Command(#[from] CommandError),
    /// An IP packet can carry no group's trailer.
    #[cfg(feature = "group")]
    #[error(transparent)]
    Packet(#[from] PacketError),
    /// A payload is longer than [`MAX_PAYLOAD`](crate::flow::MAX_PAYLOAD).
    #[error("a payload is longer than the limit of 1 MiB")]
    PayloadTooLong,
    /// The size allowed for a signed packet leaves no useful room beside the signature.
    #[error("a signed packet needs at least {0} bytes")]
    NoRoom(usize),
    /// Closed blocks have piled up because the caller does not take them from the signer.
    #[error("too many closed blocks are waiting to be taken from the signer")]
    Backlog,
    /// Too many requests are waiting for the signer.
    #[error("too many requests are waiting")]
    Busy,
    /// The time lies outside that for which the key may sign.
    #[error("the key is not valid at this time")]
    Expired,

    // The machine is at fault.
    /// The operating system gave no random bytes.
    #[error("the operating system's random number generator failed")]
    Randomness,
    /// The signature scheme failed, or its result failed the check before release.
    #[error(
        "the key failed to sign; if this machine's memory or processor is faulty, stop using it"
    )]
    Signing,
    /// A [`RootSigner`](crate::key::RootSigner) failed. The text says how.
    #[error("the key did not sign: {0}")]
    Signer(String),
}

/// What is wrong with an option or an argument.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OptionError {
    /// A value lies outside its range.
    #[error("{option} {range}")]
    OutOfRange {
        /// The option in words, such as "a period".
        option: &'static str,
        /// What the option allows, such as "is from 10 ms to a year".
        range: Cow<'static, str>,
    },
    /// The option has no meaning for this kind of key. The text says why.
    #[error("{0}")]
    Inapplicable(&'static str),
    /// No scheme has this name.
    #[error("there is no scheme {:.40?}; there are {}", .0, crate::key::Scheme::names())]
    UnknownScheme(String),
    /// A verifier was given no key.
    #[error("a verifier needs at least one key")]
    NoKeys,
    /// A signature of this many bytes does not fit inline.
    #[error(
        "a signature of {0} bytes is longer than a packet can carry; only the detached mode can"
    )]
    NeedsDetached(usize),
    /// Checking so few levels of a signature is weaker than the verifier accepts.
    #[error("level {level} of key {key} has a strength of {strength} bits, not {least}")]
    TooWeak {
        /// The key.
        key: KeyId,
        /// How many levels would be checked.
        level: usize,
        /// The strength of that check, in bits.
        strength: u32,
        /// The least strength that was asked for.
        least: u32,
    },
    /// A verifier would accept a period's packets for longer than that period's key is safe.
    #[error(
        "a period, a second's announcing, the maximum age and twice the clock skew come to {window:?}, but the key's signer trusts \
         each period's key for only {safe_time:?}"
    )]
    OutlastsKey {
        /// For how long the verifier would accept them.
        window: Duration,
        /// The key's [safe time](crate::key::Schedule::safe_time).
        safe_time: Duration,
    },
    /// The clock is this far past a forward-secure key's period, which is more than was allowed.
    #[error(
        "the clock is {} s past the key's period; if that is right, allow a larger max_jump",
        .0.as_secs()
    )]
    ClockJump(Duration),
    /// A limit on a command key does not fit the key's schema.
    #[cfg(feature = "command")]
    #[error(transparent)]
    Limit(CommandError),
}

impl Error {
    pub(crate) fn out_of_range(option: &'static str, range: impl Into<Cow<'static, str>>) -> Self {
        OptionError::OutOfRange { option, range: range.into() }.into()
    }
}
