//! A datagram, with what the receiver knows about how it came.

use super::Stream;
use crate::Timestamp;

/// One datagram for a [`Verifier`](super::Verifier).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Arrival<'a> {
    pub(super) datagram: &'a [u8],
    pub(super) time: Timestamp,
    pub(super) sender: u64,
    stream: Stream,
    or_unnamed: bool,
}

impl<'a> Arrival<'a> {
    /// A datagram that came at `time`, and must have been signed for `stream`.
    #[inline]
    pub fn new(datagram: &'a [u8], stream: Stream, time: Timestamp) -> Self {
        Self { datagram, time, sender: 0, stream, or_unnamed: false }
    }

    /// Accepts the unnamed stream as well, as a recording needs that may hold either.
    #[inline]
    pub fn or_unnamed(self) -> Self {
        Self { or_unnamed: true, ..self }
    }

    /// Tells senders apart, by a hash of the source address for instance, so that junk from one
    /// does not use up the signature checks of another. It plays no part in what is authentic.
    #[inline]
    pub fn sender(self, sender: u64) -> Self {
        Self { sender, ..self }
    }

    /// The accepted streams that a packet with this hint could belong to.
    #[inline]
    pub(super) fn streams(&self, hint: u8) -> impl Iterator<Item = Stream> {
        let unnamed = self.or_unnamed.then(Stream::unnamed).filter(|other| *other != self.stream);
        [self.stream].into_iter().chain(unnamed).filter(move |stream| stream.hint() == hint)
    }
}
