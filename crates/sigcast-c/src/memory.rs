//! The caller's memory. Each `unsafe` function trusts that a pointer, unless null, has what C says it has.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::net::IpAddr;

use crate::status::{Failure, Result, SIGCAST_ERROR_SHORT, given};

/// Microseconds since 1970-01-01 UTC.
pub type sigcast_time = u64;

/// Bytes to read.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sigcast_bytes {
    pub data: *const u8,
    pub len: usize,
}

/// Room to write to. The library sets `len` to what it wrote, or to what it would need.
#[repr(C)]
pub struct sigcast_buffer {
    pub data: *mut u8,
    pub capacity: usize,
    pub len: usize,
}

impl sigcast_bytes {
    pub(crate) const NONE: Self = Self { data: std::ptr::null(), len: 0 };

    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr(), len: bytes.len() }
    }

    #[inline]
    pub(crate) fn holds(self, part: &[u8]) -> bool {
        let offset = part.as_ptr().addr().wrapping_sub(self.data.addr());
        self.len.checked_sub(offset).is_some_and(|room| part.len() <= room)
    }

    #[inline]
    pub(crate) unsafe fn read<'a>(self, what: &str) -> Result<&'a [u8]> {
        // SAFETY: the caller's promise.
        unsafe { array(self.data, self.len, what) }
    }

    pub(crate) unsafe fn read_text<'a>(self, what: &str) -> Result<&'a str> {
        // SAFETY: the caller's promise.
        utf8(unsafe { self.read(what) }?, what)
    }
}

pub(crate) fn address(bytes: &[u8]) -> Result<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .map_err(|_| Failure::invalid("an address has 4 or 16 bytes"))
}

impl sigcast_buffer {
    /// Sets `len`, and checks that so much fits.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> Result {
        self.len = len;
        if self.capacity < len {
            let why = format!("a buffer of {} bytes needs {len}", self.capacity);
            return Err(Failure(SIGCAST_ERROR_SHORT, why));
        }
        given((!self.data.is_null()).then_some(()), "a buffer's data")
    }

    #[inline]
    pub(crate) unsafe fn write(&mut self, bytes: &[u8]) -> Result {
        self.reserve(bytes.len())?;
        // SAFETY: it has that room, which need not be initialised, and `bytes` are the library's own.
        unsafe { self.data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

#[inline]
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(first, count, what)?;
    // SAFETY: it is not null, its size can be expressed, and the rest is the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

pub(crate) unsafe fn array_mut<'a, T>(
    first: *mut T,
    count: usize,
    what: &str,
) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check(first, count, what)?;
    // SAFETY: as in `array`.
    Ok(unsafe { std::slice::from_raw_parts_mut(first, count) })
}

/// Room for results, which need not be initialised. It is zeroed, so that a failure leaves no verdict.
pub(crate) unsafe fn zeroed<'a, T>(
    first: *mut T,
    count: usize,
    what: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    // SAFETY: the caller's promise.
    let places = unsafe { array_mut(first.cast(), count, what) }?;
    places.fill_with(MaybeUninit::zeroed);
    Ok(places)
}

#[inline]
fn check<T>(first: *const T, count: usize, what: &str) -> Result {
    given((!first.is_null()).then_some(()), what)?;
    // Such as a -1 from `recv`, taken for a length.
    match count > isize::MAX as usize / size_of::<T>() {
        true => Err(Failure::invalid(format!("{what} has an impossible length"))),
        false => Ok(()),
    }
}

pub(crate) unsafe fn string<'a>(text: *const c_char, what: &str) -> Result<&'a str> {
    given((!text.is_null()).then_some(()), what)?;
    // SAFETY: it is not null, and the caller's promise is that it ends in a zero.
    utf8(unsafe { CStr::from_ptr(text) }.to_bytes(), what)
}

fn utf8<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| Failure::not_utf8(what))
}
