//! A command's bytes: its header, its signature and its body.

use arrayvec::ArrayVec;

use super::layout::TIME_TABLE;
use super::schema::{Code, Codes, Field, Value};
use crate::bytes::{Reader, Writer, u56};
use crate::{Rejection, Timestamp};

const MAGIC: [u8; 3] = *b"\xe2SC";
const HEADER_LEN: usize = 38;
/// What IPv6 leaves of an MTU of 1500.
pub const MAX_COMMAND: usize = 1452;
/// A mask is for one window of the clock, which is 17 minutes long.
pub const WINDOW_MICROS: u64 = 1000 * (TIME_TABLE as u64).pow(2);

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
    /// The first bytes of the key's id.
    pub key_hint: [u8; 4],
    /// The stream's [hint](crate::Stream::hint).
    pub stream_hint: u8,
    /// The command's time in whole milliseconds, and its mask's number, which fits 56 bits.
    pub serial: Serial,
    /// The public value of the one-time mask. No two commands have the same.
    pub mask: [u8; 16],
}

/// A datagram with a well-formed header. Only its key tells where the signature ends.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub header: Header,
    rest: &'a [u8],
}

/// A command that is being written.
#[derive(Debug, Default)]
pub struct Datagram {
    bytes: ArrayVec<u8, MAX_COMMAND>,
    body_start: usize,
}

impl Header {
    /// Needs no key.
    pub fn parse(datagram: &[u8]) -> Result<Self, Rejection> {
        Claim::parse(datagram).map(|claim| claim.header)
    }

    pub(super) fn window(&self) -> u64 {
        self.serial.signed_at.as_micros() / WINDOW_MICROS
    }

    pub(super) fn millis_in_window(&self) -> u32 {
        (self.serial.signed_at.as_micros() % WINDOW_MICROS / 1000) as u32
    }
}

impl<'a> Claim<'a> {
    #[inline]
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Rejection> {
        let mut input = Reader(datagram.strip_prefix(&MAGIC).ok_or(Rejection::Unsigned)?);
        let mut read = || {
            let (key_hint, [stream_hint]) = (input.take()?, input.take()?);
            let signed_at = Timestamp::from_micros(input.u56()?.checked_mul(1000)?);
            let serial = Serial { signed_at, number: input.u56()? };
            let header = Header { key_hint, stream_hint, serial, mask: input.take()? };
            Some(Self { header, rest: input.0 })
        };
        read().filter(|_| datagram.len() <= MAX_COMMAND).ok_or(Rejection::Malformed)
    }

    /// The signature and the body.
    pub(super) fn split(&self, signature_len: usize) -> Option<(&'a [u8], &'a [u8])> {
        self.rest.split_at_checked(signature_len)
    }
}

impl Datagram {
    /// Starts a command of a key with this modulus, which leaves room for the header and the signature.
    #[inline]
    pub fn begin(&mut self, key: &super::Key) {
        self.body_start = HEADER_LEN + key.modulus().len();
        self.bytes.clear();
        self.bytes.extend(core::iter::repeat_n(0, self.body_start));
    }

    /// Appends the next field to the body. `None` if the command grows too long.
    #[inline]
    pub fn push(&mut self, field: &Field, code: Code<'_>) -> Option<()> {
        let mut put = |bytes: &[u8]| self.bytes.try_extend_from_slice(bytes).ok();
        if field.is_optional {
            put(&[u8::from(code != Code::Absent)])?;
        }
        match code {
            Code::Absent => Some(()),
            Code::Number(number) => put(&number.to_be_bytes()[16 - field.width()..]),
            Code::Content(content) => {
                put(&(content.len() as u16).to_be_bytes()).and_then(|()| put(content))
            }
        }
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_start..]
    }

    /// Writes the header, and returns the place of the signature.
    #[inline]
    pub fn finish(&mut self, header: &Header) -> &mut [u8] {
        let mut out = Writer(&mut self.bytes[..self.body_start]);
        out.put(MAGIC);
        out.put(header.key_hint);
        out.put([header.stream_hint]);
        out.put(u56(header.serial.signed_at.as_micros() / 1000));
        out.put(u56(header.serial.number));
        out.put(header.mask);
        out.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[inline]
pub(super) fn read_body<'a>(fields: &[Field], body: &'a [u8]) -> Option<Codes<'a>> {
    let (mut input, mut codes) = (Reader(body), Codes::new());
    for field in fields {
        let presence = if field.is_optional { input.take()? } else { [1] };
        let code = match (presence, field.last()) {
            ([0], _) => Code::Absent,
            ([1], Some(_)) => {
                let bytes = input.slice(field.width())?;
                Code::Number(bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)))
            }
            ([1], None) => Code::Content(input.u16().and_then(|len| input.slice(len.into()))?),
            _ => return None,
        };
        // The code must stand for a value. Which listed value that is does not matter here.
        field.value(code, |_| Some(Value::Absent))?;
        codes.push(code);
    }
    input.0.is_empty().then_some(codes)
}
