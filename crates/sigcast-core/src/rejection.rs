//! The reasons for which a datagram is refused.

use core::fmt;

/// Why a datagram was refused. All but `BadSignature` and `Forbidden` rest on unverified claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// The datagram was altered or forged.
    BadSignature,
    /// The datagram is not a sigcast packet.
    Unsigned,
    /// The datagram names no trusted key.
    UnknownKey,
    /// The datagram names another stream.
    WrongStream,
    /// The datagram is dated too far from its arrival, or before what the replay state covers.
    Stale,
    /// The datagram starts like a sigcast packet, but breaks the format.
    Malformed,
    /// The manifest or announcement that the datagram needs never came.
    Unverifiable,
    /// The datagram needed a signature check after failed checks had used up the budget.
    Throttled,
    /// The datagram is dated outside the time for which its key is trusted.
    OutsideValidity,
    /// The datagram is authentic, but its key is not trusted for its stream.
    Forbidden,
}

impl Rejection {
    /// Every reason.
    pub const ALL: &'static [Self] = &[
        Self::BadSignature,
        Self::Unsigned,
        Self::UnknownKey,
        Self::WrongStream,
        Self::Stale,
        Self::Malformed,
        Self::Unverifiable,
        Self::Throttled,
        Self::OutsideValidity,
        Self::Forbidden,
    ];

    /// The reason's key in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::BadSignature => "bad_signature",
            Self::Unsigned => "unsigned",
            Self::UnknownKey => "unknown_key",
            Self::WrongStream => "wrong_stream",
            Self::Stale => "stale",
            Self::Malformed => "malformed",
            Self::Unverifiable => "unverifiable",
            Self::Throttled => "throttled",
            Self::OutsideValidity => "outside_validity",
            Self::Forbidden => "forbidden",
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl core::error::Error for Rejection {}
