//! Reads a record's headers. The client's own reader panics at a name that is not UTF-8.
#![allow(unsafe_code, reason = "it calls librdkafka")]

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;

use crate::broker::message::Header;

/// A header whose name is not UTF-8 is left out. No proof can cover it.
pub(super) fn of<'a>(record: &'a BorrowedMessage<'_>) -> Vec<Header<'a>> {
    let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
    // SAFETY: the record is alive, and it owns the list.
    if unsafe { rd_kafka_message_headers(record.ptr(), &mut list) } as i32 != 0 {
        return headers;
    }
    for at in 0.. {
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list lives as long as the record. Past its end the call fails. Otherwise it gives a
        // C string, and either null or `len` bytes, all of which the list owns.
        let (name, value) = unsafe {
            if rd_kafka_header_get_all(list, at, &mut name, &mut value, &mut len) as i32 != 0 {
                break;
            }
            let value =
                (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast::<u8>(), len));
            (CStr::from_ptr(name), value)
        };
        headers.extend(name.to_str().map(|name| (name, value)));
    }
    headers
}
