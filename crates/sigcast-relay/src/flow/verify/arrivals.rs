//! What the verifier keeps while it turns items into the arrivals that the library takes.

use std::net::SocketAddr;

use arrayvec::ArrayVec;
use hashlink::LruCache;
use sigcast::Timestamp;
use sigcast::flow::{Arrival, Stream};
use sigcast_io::{COMPANION_OFFSETS, Origin};

/// The most datagrams that the receiver is given at once.
const GROUP: usize = 512;
const REMEMBERED_DESTINATIONS: usize = 4096;

/// Datagrams in both their forms: as the verifier takes them, and as they came.
pub(super) struct Group<'a> {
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

impl<'a> Group<'a> {
    #[inline]
    pub(super) fn new(further_streams: &'a [Stream]) -> Self {
        Self {
            arrivals: ArrayVec::new(),
            seen: ArrayVec::new(),
            is_of_shards: false,
            further_streams,
        }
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
        let is_above_known = |offset: &u16| {
            let port = destination.port().checked_sub(*offset);
            port.is_some_and(|port| {
                self.seen.contains_key(&SocketAddr::new(destination.ip(), port))
            })
        };
        // RTCP may come before any media, on the odd port above an even one.
        let found = COMPANION_OFFSETS.into_iter().rfind(is_above_known);
        let offset = found.unwrap_or(destination.port() & 1) as u8;
        self.last.insert((destination, offset)).1
    }
}
