//! Turns items into the arrivals that the library takes.

use std::net::SocketAddr;
use std::time::Duration;

use arrayvec::ArrayVec;
use hashlink::LruCache;
use sigcast::Timestamp;
use sigcast::flow::{Arrival, Packet, Rejection, Shard, Stream};
use sigcast::key::PublicKey;
use sigcast_io::{COMPANION_OFFSETS, Origin};

/// The most datagrams that the receiver is given at once.
const GROUP: usize = 512;
const REMEMBERED_DESTINATIONS: usize = 4096;
/// Each costs a signature check, and only a payload made to look like a train needs a second.
const MAX_STRIDES_TRIED: usize = 64;
const LONGEST_TRAIN: Duration = Duration::from_secs(10);

/// Datagrams in both their forms: as the verifier takes them, and as they came.
pub(super) struct ArrivalBatch<'a> {
    pub(super) arrivals: ArrayVec<Arrival<'a>, GROUP>,
    pub(super) seen: ArrayVec<Seen<'a>, GROUP>,
    pub(super) is_of_shards: bool,
    pub(super) further_streams: &'a [Stream],
}

/// A datagram as it came, kept until its verdict.
#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    pub(super) origin: Origin<'a>,
    /// Part of the origin's body, if that is a train.
    pub(super) datagram: &'a [u8],
    pub(super) arrived: Timestamp,
    pub(super) is_shard: bool,
}

/// Finds which of a recording's destinations are RTP's further ports, where the flow had no name.
pub(super) struct Companions {
    seen: LruCache<SocketAddr, ()>,
    last: Option<(SocketAddr, u8)>,
}

impl<'a> ArrivalBatch<'a> {
    #[inline]
    pub(super) fn new(further_streams: &'a [Stream]) -> Self {
        let (arrivals, seen) = (ArrayVec::new(), ArrayVec::new());
        Self { arrivals, seen, is_of_shards: false, further_streams }
    }
}

impl Companions {
    pub(super) fn new() -> Self {
        Self { seen: LruCache::new(REMEMBERED_DESTINATIONS), last: None }
    }

    /// How far `destination` lies above a media port, or zero.
    #[inline]
    pub(super) fn offset_of(&mut self, destination: SocketAddr) -> u8 {
        if let Some((_, offset)) = self.last.filter(|(last, _)| *last == destination) {
            return offset;
        }
        self.seen.insert(destination, ());
        let is_known = |port| self.seen.contains_key(&SocketAddr::new(destination.ip(), port));
        let is_above_known =
            |&offset: &u16| destination.port().checked_sub(offset).is_some_and(is_known);
        // RTCP may come before any media, on the odd port above an even one.
        let found = COMPANION_OFFSETS.into_iter().rfind(is_above_known);
        let offset = found.unwrap_or(destination.port() & 1) as u8;
        self.last.insert((destination, offset)).1
    }
}

/// The datagram itself, or each packet if it is a train that one of `keys` signed. A recording made on the
/// sending host, or behind receive offload, holds a whole train of datagrams as one.
#[inline]
pub fn datagrams_in<'a>(
    origin: &Origin<'a>,
    keys: &[PublicKey],
    stream: Stream,
    further: &[Stream],
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let body = origin.body();
    let stride = origin.may_be_train().then(|| stride(body, keys, stream, further)).flatten();
    body.chunks(stride.unwrap_or(usize::MAX)).chain(body.is_empty().then_some(body))
}

/// The length of each datagram but the last. A forward-secure key's notices may be among the packets.
fn stride(train: &[u8], keys: &[PublicKey], stream: Stream, further: &[Stream]) -> Option<usize> {
    if let Ok((_, len)) = Shard::parse_first(train) {
        let is_signed = |next| Shard::parse(next).is_ok() || Packet::parse(next).is_ok();
        return train.chunks(len).all(is_signed).then_some(len);
    }
    let first = Packet::parse(train).ok()?;
    let divides = |&stride: &usize| {
        let is_near =
            |next: Packet<'_>| next.signed_at().is_within(LONGEST_TRAIN, first.signed_at());
        let follows = |next| Shard::parse(next).is_ok() || Packet::parse(next).is_ok_and(is_near);
        train[stride..].chunks(stride).all(follows)
    };
    let unnamed = Stream::unnamed();
    let is_signed = |head: Packet<'_>| {
        // Without its announcement a packet cannot be checked here, and its parts are checked later.
        let holds =
            |key, stream| matches!(head.verify(key, stream), Ok(_) | Err(Rejection::Unverifiable));
        let streams = || [&stream, &unnamed].into_iter().chain(further);
        keys.iter().any(|key| streams().any(|stream| holds(key, stream)))
    };
    let shortest = |strides: &mut dyn Iterator<Item = usize>| {
        let mut even = strides.filter(divides).take(MAX_STRIDES_TRIED);
        even.find(|&at| Packet::parse(&train[..at]).is_ok_and(is_signed))
    };
    let before_packet = shortest(&mut first.possible_successors());
    let searched = &train[..before_packet.unwrap_or(train.len())];
    shortest(&mut Shard::possible_starts(searched)).or(before_packet)
}
