//! A signed command's header, as `docs/formats/commands.md` specifies it.

use arrayvec::ArrayVec;

use super::layout::WINDOW_BITS;
use crate::Timestamp;
use crate::bytes::{Reader, Writer, u56};
use crate::flow::Rejection;

const MAGIC: [u8; 3] = *b"\xe2SC";
pub(super) const HEADER_LEN: usize = 38;
/// What IPv6 leaves of an MTU of 1500.
pub(super) const MAX_COMMAND: usize = 1452;

pub(super) type Datagram = ArrayVec<u8, MAX_COMMAND>;

/// A command's place in the order of its key's commands: by signing time, and then by its mask's number.
///
/// Both come from the signer's clock, so serials rise across restarts, and from a signer to its standby.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial {
    signed_at: Timestamp,
    number: u64,
}

impl Serial {
    /// From its parts, as a verifier has stored them.
    pub fn new(signed_at: Timestamp, number: u64) -> Self {
        Self { signed_at, number }
    }

    /// When the command was signed, in whole milliseconds.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }

    /// When its mask was made, in microseconds since 1970.
    pub fn number(&self) -> u64 {
        self.number
    }
}

/// What a datagram claims to be. Nothing here is verified.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub(super) key_hint: [u8; 4],
    pub(super) stream_hint: u8,
    pub(super) millis: u64,
    pub(super) number: u64,
    pub(super) mask: [u8; 16],
}

impl Header {
    /// Needs no key.
    pub fn parse(datagram: &[u8]) -> Result<Self, Rejection> {
        let mut input = Reader(datagram.strip_prefix(&MAGIC).ok_or(Rejection::Unsigned)?);
        let mut read = || {
            let (key_hint, [stream_hint]) = (input.take()?, input.take()?);
            Some(Self {
                key_hint,
                stream_hint,
                millis: input.u56()?,
                number: input.u56()?,
                mask: input.take()?,
            })
        };
        read()
            .filter(|header| {
                datagram.len() <= MAX_COMMAND && header.millis.checked_mul(1000).is_some()
            })
            .ok_or(Rejection::Malformed)
    }

    /// The first bytes of its key's id.
    pub fn key_hint(&self) -> [u8; 4] {
        self.key_hint
    }

    /// Its stream's [hint](crate::flow::Stream::hint).
    pub fn stream_hint(&self) -> u8 {
        self.stream_hint
    }

    /// Its time and its mask's number.
    pub fn serial(&self) -> Serial {
        Serial::new(Timestamp::from_micros(self.millis * 1000), self.number)
    }

    /// The public value of its one-time mask. No two commands have the same.
    pub fn mask(&self) -> [u8; 16] {
        self.mask
    }

    pub(super) fn window(&self) -> u64 {
        self.millis >> WINDOW_BITS
    }

    pub(super) fn write(&self, place: &mut [u8]) {
        let mut out = Writer(place);
        out.put(MAGIC);
        out.put(self.key_hint);
        out.put([self.stream_hint]);
        out.put(u56(self.millis));
        out.put(u56(self.number));
        out.put(self.mask);
    }
}
