//! Errors of the caller or its machine. A packet that fails is a `flow::Rejection` instead.

/// Why a key could not be used or a payload could not be signed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not the key that was asked for. The text says what they are instead.
    #[error("{0}")]
    Key(String),
    /// The secret key is encrypted.
    #[error("the key is under a passphrase")]
    NeedsPassphrase,
    /// The passphrase does not decrypt the secret key.
    #[error("the passphrase is wrong")]
    WrongPassphrase,
    /// An option is out of range. The text names it and gives the range.
    #[error("{0}")]
    Option(String),
    /// A command schema is wrong. The text says where and how.
    #[error("{0}")]
    Schema(String),
    /// A command does not fit its schema. The text names the field and what that allows.
    #[error("{0}")]
    Command(String),
    /// An IP packet can carry no group's trailer. The text says why.
    #[error("{0}")]
    Packet(&'static str),
    /// An update of a group leaves this member out.
    #[error("the member has been revoked")]
    Revoked,
    /// The share that names this trustee fails its proof.
    #[error(
        "the share in the name of trustee {0} is wrong, or was made for another packet or case"
    )]
    BadShare(u8),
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
