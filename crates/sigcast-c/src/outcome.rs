//! What became of a datagram or a receipt.

use std::ffi::c_char;

use sigcast::flow::Rejection;
use sigcast::receipt::Refusal;

/// Act only on `SIGCAST_DELIVERED`. Negative outcomes are rejections; later versions may add more.
pub type sigcast_outcome = i32;

/// Authentic, and for the first time. Zero is no outcome, so that cleared memory delivers nothing.
pub const SIGCAST_DELIVERED: sigcast_outcome = 1;
/// An authentic copy of what has been delivered.
pub const SIGCAST_DUPLICATE: sigcast_outcome = 2;
/// An authentic piece of a payload that is not whole yet.
pub const SIGCAST_PIECE: sigcast_outcome = 3;
/// It waits for its manifest or its period's key. Another verdict with its tag will follow.
pub const SIGCAST_WAITING: sigcast_outcome = 4;
/// Part of a manifest, an announcement or a seal.
pub const SIGCAST_SHARD: sigcast_outcome = 5;
/// An authentic mark of a stream's start or end. It has no payload.
pub const SIGCAST_MARK: sigcast_outcome = 6;
/// Altered or forged.
pub const SIGCAST_BAD_SIGNATURE: sigcast_outcome = -1;
pub const SIGCAST_UNSIGNED: sigcast_outcome = -2;
pub const SIGCAST_UNKNOWN_KEY: sigcast_outcome = -3;
pub const SIGCAST_WRONG_STREAM: sigcast_outcome = -4;
/// Too old, dated ahead, or under a floor.
pub const SIGCAST_STALE: sigcast_outcome = -5;
pub const SIGCAST_MALFORMED: sigcast_outcome = -6;
/// No manifest or announcement came for it.
pub const SIGCAST_UNVERIFIABLE: sigcast_outcome = -7;
/// Not checked, because too many checks were failing.
pub const SIGCAST_THROTTLED: sigcast_outcome = -8;
pub const SIGCAST_OUTSIDE_VALIDITY: sigcast_outcome = -9;
/// Authentic, but beyond its key's limits.
pub const SIGCAST_FORBIDDEN: sigcast_outcome = -10;
/// These three are authentic receipts, but for another request.
pub const SIGCAST_OTHER_KIND: sigcast_outcome = -11;
pub const SIGCAST_OTHER_DOCUMENT: sigcast_outcome = -12;
pub const SIGCAST_OTHER_NONCE: sigcast_outcome = -13;
/// An authentic command that is dated before one that has been delivered for the same target.
pub const SIGCAST_SUPERSEDED: sigcast_outcome = -14;
/// A command whose key has signed two under one mask. None of that key's is delivered any more.
pub const SIGCAST_UNSAFE_KEY: sigcast_outcome = -15;

/// The outcome as reports spell it, such as "bad_signature".
#[unsafe(no_mangle)]
pub extern "C" fn sigcast_outcome_name(outcome: sigcast_outcome) -> *const c_char {
    let name = match outcome {
        SIGCAST_DELIVERED => c"delivered",
        SIGCAST_DUPLICATE => c"duplicate",
        SIGCAST_PIECE => c"piece",
        SIGCAST_WAITING => c"waiting",
        SIGCAST_SHARD => c"shard",
        SIGCAST_MARK => c"mark",
        SIGCAST_BAD_SIGNATURE => c"bad_signature",
        SIGCAST_UNSIGNED => c"unsigned",
        SIGCAST_UNKNOWN_KEY => c"unknown_key",
        SIGCAST_WRONG_STREAM => c"wrong_stream",
        SIGCAST_STALE => c"stale",
        SIGCAST_MALFORMED => c"malformed",
        SIGCAST_UNVERIFIABLE => c"unverifiable",
        SIGCAST_THROTTLED => c"throttled",
        SIGCAST_OUTSIDE_VALIDITY => c"outside_validity",
        SIGCAST_FORBIDDEN => c"forbidden",
        SIGCAST_OTHER_KIND => c"other_kind",
        SIGCAST_OTHER_DOCUMENT => c"other_document",
        SIGCAST_OTHER_NONCE => c"other_nonce",
        SIGCAST_SUPERSEDED => c"superseded",
        SIGCAST_UNSAFE_KEY => c"unsafe_key",
        _ => c"unknown",
    };
    name.as_ptr()
}

pub(crate) fn of_rejection(reason: Rejection) -> sigcast_outcome {
    match reason {
        Rejection::BadSignature => SIGCAST_BAD_SIGNATURE,
        Rejection::Unsigned => SIGCAST_UNSIGNED,
        Rejection::UnknownKey => SIGCAST_UNKNOWN_KEY,
        Rejection::WrongStream => SIGCAST_WRONG_STREAM,
        Rejection::Stale => SIGCAST_STALE,
        Rejection::Malformed => SIGCAST_MALFORMED,
        Rejection::Throttled => SIGCAST_THROTTLED,
        Rejection::OutsideValidity => SIGCAST_OUTSIDE_VALIDITY,
        Rejection::Forbidden => SIGCAST_FORBIDDEN,
        _ => SIGCAST_UNVERIFIABLE,
    }
}

pub(crate) fn of_refusal(reason: Refusal) -> sigcast_outcome {
    match reason {
        Refusal::BadSignature => SIGCAST_BAD_SIGNATURE,
        Refusal::Unsigned => SIGCAST_UNSIGNED,
        Refusal::UnknownKey => SIGCAST_UNKNOWN_KEY,
        Refusal::Malformed => SIGCAST_MALFORMED,
        Refusal::OutsideValidity | Refusal::Revoked => SIGCAST_OUTSIDE_VALIDITY,
        Refusal::Forbidden => SIGCAST_FORBIDDEN,
        Refusal::OtherKind => SIGCAST_OTHER_KIND,
        Refusal::OtherDocument => SIGCAST_OTHER_DOCUMENT,
        Refusal::OtherNonce => SIGCAST_OTHER_NONCE,
        _ => SIGCAST_UNVERIFIABLE,
    }
}

#[test]
fn every_rejection_has_its_own_outcome_and_name() {
    for &reason in Rejection::ALL {
        // SAFETY: the names are static C strings.
        let name = unsafe { std::ffi::CStr::from_ptr(sigcast_outcome_name(of_rejection(reason))) };
        assert_eq!(name.to_str(), Ok(reason.name()));
    }
}
