//! Joins the pieces in which a tunnel's message has crossed.

use std::net::SocketAddr;

use hashlink::LruCache;

use super::datagram::{Datagram, Kind, Message, Piece};

const MAX_UNFINISHED: usize = 512;
const MAX_BYTES: usize = 4 << 20;

pub enum Joined<'a> {
    Whole(&'a [u8]),
    /// A datagram that completes no packet.
    Piece,
    Malformed,
}

pub struct Joiner {
    unfinished: LruCache<(SocketAddr, Message), Vec<Vec<u8>>>,
    bytes: usize,
    whole: Vec<u8>,
    /// Messages that were given up for want of a piece.
    given_up: u64,
}

impl Default for Joiner {
    fn default() -> Self {
        Self { unfinished: LruCache::new_unbounded(), bytes: 0, whole: Vec::new(), given_up: 0 }
    }
}

impl Joiner {
    /// For an observer, who has no session's keys and wants only the packets.
    pub fn add<'a>(&'a mut self, sender: SocketAddr, datagram: &'a [u8]) -> Joined<'a> {
        let piece = match Datagram::parse(datagram) {
            Some(Datagram::Version1(piece)) => piece,
            Some(Datagram::Sealed(sealed)) if sealed.piece.of.kind == Kind::Packet => sealed.piece,
            Some(_) => return Joined::Piece,
            None => return Joined::Malformed,
        };
        self.join(sender, piece).map_or(Joined::Piece, Joined::Whole)
    }

    /// The message, if this is its last missing piece.
    pub fn join<'a>(&'a mut self, sender: SocketAddr, piece: Piece<'a>) -> Option<&'a [u8]> {
        let (name, count) = ((sender, piece.of), usize::from(piece.of.pieces));
        if count == 1 {
            return Some(piece.bytes);
        }
        let mut pieces = self.unfinished.remove(&name).unwrap_or_else(|| vec![Vec::new(); count]);
        self.bytes += piece.bytes.len();
        self.bytes -=
            std::mem::replace(&mut pieces[usize::from(piece.index)], piece.bytes.into()).len();
        if pieces.iter().any(Vec::is_empty) {
            self.unfinished.insert(name, pieces);
            while (self.unfinished.len() > MAX_UNFINISHED || self.bytes > MAX_BYTES)
                && let Some((_, oldest)) = self.unfinished.remove_lru()
            {
                self.bytes -= oldest.iter().map(Vec::len).sum::<usize>();
                self.given_up += 1;
            }
            return None;
        }
        self.whole.clear();
        pieces.iter().for_each(|piece| self.whole.extend_from_slice(piece));
        self.bytes -= self.whole.len();
        Some(&self.whole)
    }

    pub(crate) fn incomplete(&self) -> u64 {
        self.given_up + self.unfinished.len() as u64
    }
}
