//! Splits packets that a capture shows joined. A recording made on the sending host, or behind
//! receive offload, holds a whole train of datagrams as one.

use sigcast::flow::{Packet, Stream};
use sigcast::key::PublicKey;

/// Where the key hint lies in a packet; the stream hint and the sequence number follow it.
const HINTS: std::ops::Range<usize> = 21..23;

/// The length of each packet but the last, if `datagram` is a train.
pub(super) fn stride(datagram: &[u8], keys: &[PublicKey], streams: [Stream; 2]) -> Option<usize> {
    let first = Packet::parse(datagram).ok()?;
    let follows = |next: Packet<'_>| {
        next.sequence().wrapping_sub(first.sequence()) <= 1
            && next.signed_at().as_micros().abs_diff(first.signed_at().as_micros()) < 10_000_000
    };
    let rest = &datagram[HINTS.end..];
    let mut starts = memchr::memmem::find_iter(rest, &datagram[HINTS]).map(|at| at + HINTS.len());
    let stride = starts.find(|&at| Packet::parse(&datagram[at..]).is_ok_and(follows))?;
    // Otherwise a payload made to look like a train could get its own packet refused.
    let head = Packet::parse(&datagram[..stride]).ok()?;
    keys.iter()
        .any(|key| streams.iter().any(|stream| head.verify(key, stream).is_ok()))
        .then_some(stride)
}
