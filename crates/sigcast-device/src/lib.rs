//! The verifier for microcontrollers: inline flows and commands, behind `include/sigcast_device.h`.
//!
//! The checks are those of `sigcast-core`. This crate adds arithmetic and replay memories that are
//! small enough for a device, and needs no heap.
#![cfg_attr(target_os = "none", no_std)]

mod command;
mod exports;
mod flow;
mod modulus;
mod scheme;
mod state;

use core::time::Duration;

use sigcast_core::{Rejection, Stream};

/// The header gives the meaning of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
enum Status {
    Ok = 1,
    Piece,
    Mark,
    Duplicate,
    Superseded,
    Stale,
    Unsigned,
    Malformed,
    UnknownKey,
    WrongStream,
    BadSignature,
    UnsafeKey,
    BadKey,
    BadState,
    Misuse,
}

struct Settings {
    key: &'static [u8],
    stream: Stream,
    state: Option<state::Stored>,
    max_age: Duration,
}

impl From<Rejection> for Status {
    fn from(reason: Rejection) -> Self {
        match reason {
            Rejection::Unsigned => Self::Unsigned,
            Rejection::Malformed => Self::Malformed,
            Rejection::UnknownKey => Self::UnknownKey,
            Rejection::WrongStream => Self::WrongStream,
            _ => Self::BadSignature,
        }
    }
}

/// No input leads here. A fault that does must not go on to give an answer.
#[cfg(target_os = "none")]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
