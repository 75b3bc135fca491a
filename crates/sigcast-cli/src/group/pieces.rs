//! A tunnel's packet in one or more UDP datagrams. Pieces are not authenticated: only their whole is.

use std::net::SocketAddr;

use hashlink::LruCache;

/// The version, the piece's index, the number of pieces, and a random id.
const HEADER_LEN: usize = 7;
const VERSION: u8 = 0xe3;
/// The longest IP packet, and what cutting it evenly adds.
const MAX_PACKET: usize = 65 << 10;
const MAX_PIECES: u8 = 128;
const MAX_UNFINISHED: usize = 512;
const MAX_BYTES: usize = 4 << 20;

/// Cuts it evenly, into datagrams of at most `room` bytes.
pub fn split(packet: &[u8], room: usize, datagram: &mut Vec<u8>, mut emit: impl FnMut(&[u8])) {
    let (count, id) = (packet.len().div_ceil(room - HEADER_LEN).max(1), fastrand::u32(..));
    for (index, piece) in packet.chunks(packet.len().div_ceil(count).max(1)).enumerate() {
        datagram.clear();
        datagram.extend([VERSION, index as u8, count as u8].into_iter().chain(id.to_be_bytes()));
        datagram.extend_from_slice(piece);
        emit(datagram);
    }
}

/// Whether an IP packet seems to carry a tunnel's datagram.
pub fn is_carried_by(packet: &[u8]) -> bool {
    let transport =
        etherparse::SlicedPacket::from_ip(packet).ok().and_then(|sliced| sliced.transport);
    matches!(transport, Some(etherparse::TransportSlice::Udp(udp)) if udp.payload().starts_with(&[VERSION]))
}

pub enum Joined<'a> {
    Whole(&'a [u8]),
    Piece,
    Malformed,
}

pub struct Joiner {
    unfinished: LruCache<(SocketAddr, [u8; 5]), Vec<Vec<u8>>>,
    bytes: usize,
    whole: Vec<u8>,
    /// Packets that were given up for want of a piece.
    given_up: u64,
}

impl Joiner {
    pub fn new() -> Self {
        Self { unfinished: LruCache::new_unbounded(), bytes: 0, whole: Vec::new(), given_up: 0 }
    }

    pub fn add<'a>(&'a mut self, sender: SocketAddr, datagram: &'a [u8]) -> Joined<'a> {
        let Some((&[VERSION, index, ref name @ ..], piece @ [_, ..])) =
            datagram.split_first_chunk::<HEADER_LEN>()
        else {
            return Joined::Malformed;
        };
        let (count, name) = (name[0], (sender, *name));
        if index >= count || count > MAX_PIECES || piece.len() * usize::from(count) > MAX_PACKET {
            return Joined::Malformed;
        }
        if count == 1 {
            return Joined::Whole(piece);
        }
        let mut pieces =
            self.unfinished.remove(&name).unwrap_or_else(|| vec![Vec::new(); count.into()]);
        self.bytes += piece.len();
        self.bytes -= std::mem::replace(&mut pieces[usize::from(index)], piece.into()).len();
        if pieces.iter().any(Vec::is_empty) {
            self.unfinished.insert(name, pieces);
            while (self.unfinished.len() > MAX_UNFINISHED || self.bytes > MAX_BYTES)
                && let Some((_, oldest)) = self.unfinished.remove_lru()
            {
                self.bytes -= oldest.iter().map(Vec::len).sum::<usize>();
                self.given_up += 1;
            }
            return Joined::Piece;
        }
        self.whole.clear();
        pieces.iter().for_each(|piece| self.whole.extend_from_slice(piece));
        self.bytes -= self.whole.len();
        Joined::Whole(&self.whole)
    }

    pub fn incomplete(&self) -> u64 {
        self.given_up + self.unfinished.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_packet_is_joined_from_its_pieces_in_any_order() {
        let (mut rng, mut joiner, sender) =
            (fastrand::Rng::with_seed(1), Joiner::new(), ([127, 0, 0, 1], 1).into());
        for longest in [2000; 500].into_iter().chain([65_575; 100]) {
            let packet = Vec::from_iter((0..rng.usize(1..=longest)).map(|_| rng.u8(..)));
            let (room, mut datagrams) = (rng.usize(576 - 48..2000), Vec::new());
            split(&packet, room, &mut Vec::new(), |datagram| datagrams.push(datagram.to_vec()));
            assert!(datagrams.iter().all(|datagram| datagram.len() <= room));
            rng.shuffle(&mut datagrams);
            let last = datagrams.pop().unwrap();
            assert!(
                datagrams
                    .iter()
                    .all(|datagram| matches!(joiner.add(sender, datagram), Joined::Piece))
            );
            assert!(matches!(joiner.add(sender, &last), Joined::Whole(whole) if whole == packet));
        }
        assert_eq!((joiner.incomplete(), joiner.bytes), (0, 0));
    }
}
