//! Splits packets that a recording shows joined. A recording made on the sending host, or behind
//! receive offload, holds a whole train of datagrams as one.

use sigcast::flow::{Packet, Rejection, Stream};
use sigcast::key::PublicKey;
use sigcast_io::Origin;

/// Each costs a signature check, and only a payload made to look like a train needs a second.
const MAX_STRIDES_TRIED: usize = 64;

/// The datagram itself, or each packet if it is a train that one of `keys` signed.
#[inline]
pub fn datagrams_in<'a>(
    origin: &Origin<'a>,
    keys: &[PublicKey],
    stream: Stream,
    further_streams: &[Stream],
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let body = origin.body();
    let stride =
        origin.may_be_train().then(|| stride(body, keys, stream, further_streams)).flatten();
    body.chunks(stride.unwrap_or(usize::MAX)).chain(body.is_empty().then_some(body))
}

/// The length of each packet but the last.
fn stride(
    datagram: &[u8],
    keys: &[PublicKey],
    stream: Stream,
    further: &[Stream],
) -> Option<usize> {
    let first = Packet::parse(datagram).ok()?;
    let follows = |next: &[u8]| {
        Packet::parse(next).is_ok_and(|next| {
            next.signed_at().as_micros().abs_diff(first.signed_at().as_micros()) < 10_000_000
        })
    };
    let unnamed = Stream::unnamed();
    let is_signed = |head: Packet<'_>| {
        // Without its announcement a packet cannot be checked here, and its parts are checked later.
        let holds =
            |key, stream| matches!(head.verify(key, stream), Ok(_) | Err(Rejection::Unverifiable));
        keys.iter().any(|key| {
            [&stream, &unnamed].into_iter().chain(further).any(|stream| holds(key, stream))
        })
    };
    first
        .possible_successors()
        .filter(|&stride| datagram[stride..].chunks(stride).all(follows))
        .take(MAX_STRIDES_TRIED)
        .find(|&stride| Packet::parse(&datagram[..stride]).is_ok_and(is_signed))
}
