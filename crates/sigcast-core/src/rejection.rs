//! The reasons for which a datagram is refused.

use core::fmt;

/// Why a datagram was refused. All but `BadSignature` and `Forbidden` rest on claims that anyone can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// It was altered or forged.
    BadSignature,
    /// It is no sigcast packet.
    Unsigned,
    /// It names no trusted key.
    UnknownKey,
    /// It names another stream.
    WrongStream,
    /// It is dated too far from its arrival, or before what the replay state still covers.
    Stale,
    /// It starts like a sigcast packet, but breaks the format.
    Malformed,
    /// What it needs to be verified never came.
    Unverifiable,
    /// It needed a signature check while failed checks had used up their budget.
    Throttled,
    /// It is dated outside the time for which its key is trusted.
    OutsideValidity,
    /// It is authentic, but its key is not trusted for its stream.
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
