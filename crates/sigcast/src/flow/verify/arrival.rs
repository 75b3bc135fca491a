//! A datagram, with what the receiver knows about how it came.

use sigcast_core::{Stream, Timestamp};

use crate::budget::Sender;

/// One datagram for a verifier.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Arrival<'a> {
    pub(crate) datagram: &'a [u8],
    pub(crate) time: Timestamp,
    pub(crate) sender: Sender,
    pub(crate) tag: u64,
    pub(crate) stream: Stream,
    or_unnamed: bool,
    /// The offset of a companion port whose stream is also accepted, or zero.
    companion: u8,
    pub(crate) further: &'a [Stream],
    pub(crate) is_line: bool,
}

impl<'a> Arrival<'a> {
    /// A datagram that came at `time`, and must have been signed for `stream`.
    #[inline]
    pub fn new(datagram: &'a [u8], stream: Stream, time: Timestamp) -> Self {
        Self {
            datagram,
            time,
            sender: (0, 0),
            tag: 0,
            stream,
            or_unnamed: false,
            companion: 0,
            further: &[],
            is_line: false,
        }
    }

    /// Accepts the unnamed stream as well, for a recording that may hold either stream.
    #[inline]
    pub fn or_unnamed(self) -> Self {
        Self { or_unnamed: true, ..self }
    }

    /// Accepts [`Stream::companion`] as well, for a recorded datagram to one of RTP's further ports.
    #[inline]
    pub fn or_companion(self, offset: u8) -> Self {
        Self { companion: offset, ..self }
    }

    /// Accepts each of `streams` as well, for a recording that holds several under their names.
    #[inline]
    pub fn or_any_of(self, streams: &'a [Stream]) -> Self {
        Self { further: streams, ..self }
    }

    /// Says that the payload of a detached flow was read as a line. A file of lines looks the same
    /// whether or not a payload ended in a line feed of its own, so both forms are looked for.
    #[inline]
    pub fn line(self) -> Self {
        Self { is_line: true, ..self }
    }

    /// Names the sender, so that one sender's junk does not use up another's signature checks.
    /// [`Senders`](crate::Senders) makes both numbers from an address. They authenticate nothing.
    #[inline]
    pub fn sender(self, host: u64, port: u16) -> Self {
        Self { sender: (host, port), ..self }
    }

    /// Sets the number by which a verifier names this datagram, whose verdict may come late.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// This arrival with another datagram, and without its further streams.
    pub(crate) fn of<'b>(&self, datagram: &'b [u8]) -> Arrival<'b> {
        Arrival { datagram, further: &[], ..*self }
    }

    /// The accepted streams other than the arrival's own.
    #[inline]
    pub(crate) fn other_streams(&self) -> impl Iterator<Item = Stream> {
        let companion = (self.companion > 0).then(|| Stream::companion(self.companion.into()));
        let others = self.or_unnamed.then(Stream::unnamed).into_iter().chain(companion.flatten());
        others.chain(self.further.iter().copied()).filter(|other| *other != self.stream)
    }

    /// The accepted streams that a packet with this hint could belong to.
    #[inline]
    pub(crate) fn streams(&self, hint: u8) -> impl Iterator<Item = Stream> {
        let accepted = [self.stream].into_iter().chain(self.other_streams());
        accepted.filter(move |stream| stream.hint() == hint)
    }
}
