//! Fixed-width fields off the front of a slice, and onto it.

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let field;
        (field, self.0) = self.0.split_first_chunk()?;
        Some(*field)
    }

    pub(crate) fn slice(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    /// Bytes behind their length, which has one byte.
    pub(crate) fn short_string(&mut self) -> Option<&'a [u8]> {
        self.take().and_then(|[len]| self.slice(len.into()))
    }

    #[inline]
    pub(crate) fn u56(&mut self) -> Option<u64> {
        let [a, b, c, d, e, f, g] = self.take()?;
        Some(u64::from_be_bytes([0, a, b, c, d, e, f, g]))
    }
}

/// The slice must have room for all that is put.
pub(crate) struct Writer<'a>(pub(crate) &'a mut [u8]);

impl Writer<'_> {
    #[inline]
    pub(crate) fn put<const N: usize>(&mut self, field: [u8; N]) {
        let place;
        (place, self.0) = std::mem::take(&mut self.0).split_at_mut(N);
        place.copy_from_slice(&field);
    }
}

#[inline]
pub(crate) fn u56(value: u64) -> [u8; 7] {
    let [_, low @ ..] = value.to_be_bytes();
    low
}
