//! Why a group's file, request or packet is refused.

use crate::flow::Rejection;
use crate::key::KeyId;

/// What is wrong with something that a group's issuer, members or trustees exchange.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// The file is not of the kind that the text names.
    #[error("it is not {0}")]
    WrongFile(&'static str),
    /// The file holds what the text names more than once, as after an append.
    #[error("it holds {0} more than once; keep each in a file of its own")]
    Several(&'static str),
    /// The file is of the kind that the text names, but cannot be used.
    #[error("it is {0}, but damaged or of a later version")]
    Damaged(String),
    /// A copy of a group, or an update, is of the first group, where the second is at hand.
    #[error("it is of group {0}, and not of {1}")]
    OtherGroup(KeyId, KeyId),
    /// A request to join is for the first group, where the second is at hand.
    #[error("the request is for group {0}, and not for {1}")]
    OtherRequest(KeyId, KeyId),
    /// The trustee of this number is of the first group, where the second is at hand.
    #[error("trustee {0} is of group {1}, and not of {2}")]
    OtherTrustee(u8, KeyId, KeyId),
    /// The issuer's key does not belong to this group.
    #[error("the issuer key is not that of group {0}")]
    OtherIssuer(KeyId),
    /// Two copies of a group disagree about the epoch of this number.
    #[error("the issuer has signed two different epochs numbered {0}")]
    ConflictingEpochs(usize),
    /// A public update fails its audit.
    #[error("the issuer's public update is false")]
    FalseUpdate,
    /// A request to join fails its signature or its proof.
    #[error("the request was altered or forged")]
    ForgedRequest,
    /// The issuer's reply holds an earlier epoch than the member knows.
    #[error("the reply is older than the key; ask the issuer for it again")]
    StaleReply,
    /// The issuer's reply holds no credential for this member.
    #[error("the reply is damaged, or answers another key's request")]
    WrongReply,
    /// The member has not taken the issuer's reply yet.
    #[error("the key has not finished joining its group")]
    NotJoined,
    /// The shares are too few to open a packet.
    #[error("it takes {needed} different trustees, and has {given}")]
    TooFewShares {
        /// The group's threshold.
        needed: u8,
        /// How many different trustees gave a share.
        given: usize,
    },
    /// The trustees' keys do not add up to the group's opening key.
    #[error("the trustees' keys were not dealt from the group's own")]
    Misdealt,
    /// A ruling's packet does not verify.
    #[error("the packet is refused as {0}")]
    Unverified(Rejection),
    /// A ruling names this member, who did not sign the packet.
    #[error("the packet is not from {0}")]
    NotFrom(String),
}

/// Why an IP packet can carry no trailer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PacketError {
    /// The bytes are not one whole IP packet.
    #[error("it is no IP packet of the length that it states")]
    WrongLength,
    /// With a trailer, the packet would pass IP's limit on length.
    #[error("it is too long for IP to hold a trailer too")]
    TooLong,
    /// The header or one of its options cannot be read.
    #[error("its IP header is malformed")]
    Malformed,
    /// The packet is a fragment.
    #[error("it is a fragment; sign before fragmenting")]
    Fragment,
    /// The packet is source-routed.
    #[error("it has a routing header, whose addresses change in transit")]
    Routed,
}
