//! Which of a recording's destinations are RTP's further ports, where the flow had no name.

use std::net::SocketAddr;

use hashlink::LruCache;

const REMEMBERED_DESTINATIONS: usize = 4096;

pub(super) struct Companions {
    seen: LruCache<SocketAddr, ()>,
    last: Option<(SocketAddr, u8)>,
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
        let is_above_known = |offset: &u8| {
            let port = destination.port().checked_sub((*offset).into());
            port.is_some_and(|port| {
                self.seen.contains_key(&SocketAddr::new(destination.ip(), port))
            })
        };
        // RTCP may come before any media, on the odd port above an even one.
        let offset =
            [4, 2, 1].into_iter().find(is_above_known).unwrap_or(destination.port() as u8 & 1);
        self.last.insert((destination, offset)).1
    }
}
