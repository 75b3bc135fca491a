//! Reads and writes big-endian fields at the front of a slice.

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let field;
        (field, self.0) = self.0.split_first_chunk()?;
        Some(*field)
    }

    pub fn slice(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    /// Reads a length of one byte, and then that many bytes.
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        self.take().and_then(|[len]| self.slice(len.into()))
    }

    /// Reads a length of four bytes, and then that many bytes.
    pub fn long_string(&mut self) -> Option<&'a [u8]> {
        self.u32().and_then(|len| self.slice(len as usize))
    }

    #[inline]
    pub fn u56(&mut self) -> Option<u64> {
        let [a, b, c, d, e, f, g] = self.take()?;
        Some(u64::from_be_bytes([0, a, b, c, d, e, f, g]))
    }
}

/// Writes fields to a slice, which must have room for all of them.
pub struct Writer<'a>(pub &'a mut [u8]);

impl Writer<'_> {
    #[inline]
    pub fn put<const N: usize>(&mut self, field: [u8; N]) {
        let place;
        (place, self.0) = core::mem::take(&mut self.0).split_at_mut(N);
        place.copy_from_slice(&field);
    }
}

#[inline]
pub fn u56(value: u64) -> [u8; 7] {
    let [_, low @ ..] = value.to_be_bytes();
    low
}
