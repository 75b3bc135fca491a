//! A command's fields.

use std::ffi::c_char;
use std::net::IpAddr;

use sigcast::command::Value;

use crate::memory::{address, sigcast_bytes};
use crate::status::{Failure, Result};

/// An optional field that is left out.
pub const SIGCAST_ABSENT: u32 = 0;
/// In `integer`, as 0 or 1.
pub const SIGCAST_BOOLEAN: u32 = 1;
pub const SIGCAST_INTEGER: u32 = 2;
/// UTF-8 in `bytes`. A signer also takes an address as text.
pub const SIGCAST_TEXT: u32 = 3;
pub const SIGCAST_BYTES: u32 = 4;
/// 4 or 16 `bytes`, in network order.
pub const SIGCAST_ADDRESS: u32 = 5;

/// No command's datagram is longer.
#[allow(dead_code, reason = "it is for the header")]
pub const SIGCAST_MAX_COMMAND: usize = 1452;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct sigcast_value {
    /// One of `SIGCAST_ABSENT` to `SIGCAST_ADDRESS`.
    pub kind: u32,
    pub integer: i64,
    pub bytes: sigcast_bytes,
}

#[repr(C)]
pub struct sigcast_field {
    pub name: *const c_char,
    pub value: sigcast_value,
}

/// Fields in any order. Constants and optional fields may be left out.
#[repr(C)]
pub struct sigcast_command {
    pub fields: *const sigcast_field,
    pub field_count: usize,
}

impl sigcast_value {
    pub(super) unsafe fn read<'a>(self) -> Result<Value<'a>> {
        // SAFETY: the caller's promise, for the kinds that have bytes.
        let bytes = || unsafe { self.bytes.read("a value's data") };
        Ok(match (self.kind, self.integer) {
            (SIGCAST_ABSENT, _) => Value::Absent,
            (SIGCAST_BOOLEAN, truth) => Value::Boolean(truth != 0),
            (SIGCAST_INTEGER, number) => Value::Integer(number),
            // SAFETY: as above.
            (SIGCAST_TEXT, _) => Value::Text(unsafe { self.bytes.read_text("a value's text") }?),
            (SIGCAST_BYTES, _) => Value::Bytes(bytes()?),
            (SIGCAST_ADDRESS, _) => Value::Address(address(bytes()?)?),
            (other, _) => return Err(Failure::invalid(format!("no value is of kind {other}"))),
        })
    }

    /// `keep` gives bytes a place that outlasts `value`.
    pub(super) fn of(value: Value<'_>, mut keep: impl FnMut(&[u8]) -> sigcast_bytes) -> Self {
        let (kind, integer, bytes) = match value {
            Value::Boolean(truth) => (SIGCAST_BOOLEAN, truth.into(), sigcast_bytes::NONE),
            Value::Integer(number) => (SIGCAST_INTEGER, number, sigcast_bytes::NONE),
            Value::Text(text) => (SIGCAST_TEXT, 0, keep(text.as_bytes())),
            Value::Bytes(bytes) => (SIGCAST_BYTES, 0, keep(bytes)),
            Value::Address(IpAddr::V4(address)) => (SIGCAST_ADDRESS, 0, keep(&address.octets())),
            Value::Address(IpAddr::V6(address)) => (SIGCAST_ADDRESS, 0, keep(&address.octets())),
            _ => (SIGCAST_ABSENT, 0, sigcast_bytes::NONE),
        };
        Self { kind, integer, bytes }
    }
}
