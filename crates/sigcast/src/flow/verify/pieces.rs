//! Joins authentic pieces into their payload, which is delivered whole or not at all.

use std::ops::Range;

use hashlink::LinkedHashMap;
use sigcast_core::packet::wire::{MAX_PAYLOAD, Piece};
use sigcast_core::{KeyId, Stream, Timestamp};

/// Past either bound the oldest unfinished payload is given up.
const MAX_UNFINISHED: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
/// This many payloads never expire, since a payload's rest may be in a block that is still open.
const NEVER_EXPIRED: usize = 64;
/// Only buffers that a UDP datagram could fill are kept for reuse.
const MAX_SPARE: usize = 16;
const MAX_SPARE_BYTES: usize = 128 << 10;
/// Buffers grow in these steps. A buffer moved for a few bytes leaves a gap that no other fits.
const BUFFER_STEP: usize = 512;

/// Everything that the pieces of one payload share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PayloadName {
    key: KeyId,
    stream: Stream,
    sequence: u32,
    payload_id: [u8; 8],
    count: u16,
}

impl PayloadName {
    pub(crate) fn new(key: KeyId, stream: Stream, sequence: u32, piece: &Piece) -> Self {
        Self { key, stream, sequence, payload_id: piece.payload_id, count: piece.count }
    }
}

#[derive(Default)]
pub(crate) struct Reassembly {
    unfinished: LinkedHashMap<PayloadName, Partial>,
    bytes: usize,
    given_up: u64,
    spare: Vec<Partial>,
    whole: Vec<u8>,
    times: Vec<Timestamp>,
}

/// A piece's index, its place among the bytes, and its block's time.
type Part = (u16, Range<u32>, Timestamp);

#[derive(Default)]
struct Partial {
    /// The pieces' bytes, in order of arrival.
    bytes: Vec<u8>,
    /// The pieces, in order of index.
    pieces: Vec<Part>,
    /// The time of the block of the piece that came last.
    latest: Timestamp,
}

impl Reassembly {
    /// How many payloads were given up or are still unfinished.
    pub(crate) fn incomplete(&self) -> u64 {
        self.given_up + self.unfinished.len() as u64
    }

    pub(crate) fn has_begun(&self, name: &PayloadName) -> bool {
        self.unfinished.contains_key(name)
    }

    /// Gives up the payloads that have had no piece since `time`, when a lost one would be stale.
    /// A lossy flow would otherwise keep all the room full, and slowly fragment the heap.
    pub(crate) fn expire(&mut self, time: Timestamp) {
        while self.unfinished.len() > NEVER_EXPIRED
            && self.unfinished.front().is_some_and(|(_, oldest)| oldest.latest < time)
        {
            self.give_up_oldest();
        }
    }

    /// Adds a piece. If that completes the payload, returns it with its blocks' times in order.
    pub(crate) fn add(
        &mut self,
        name: PayloadName,
        index: u16,
        time: Timestamp,
        part: &[u8],
    ) -> Option<(&[u8], &[Timestamp])> {
        let mut partial = match self.unfinished.remove(&name) {
            Some(partial) => {
                self.bytes -= partial.heap_bytes();
                partial
            }
            None => self.spare.pop().unwrap_or_default().with_room_for(name.count, part.len()),
        };
        partial.add(index, time, part);
        if partial.pieces.len() == usize::from(name.count) {
            self.whole.clear();
            for (_, range, _) in &partial.pieces {
                self.whole
                    .extend_from_slice(&partial.bytes[range.start as usize..range.end as usize]);
            }
            self.times.clear();
            self.times.extend(partial.pieces.iter().map(|(.., time)| *time));
            self.times.sort_unstable();
            self.times.dedup();
            self.recycle(partial);
            return Some((&self.whole, &self.times));
        }

        self.bytes += partial.heap_bytes();
        self.unfinished.insert(name, partial);
        while self.unfinished.len() > MAX_UNFINISHED || self.bytes > MAX_BYTES {
            self.give_up_oldest();
        }
        None
    }

    fn give_up_oldest(&mut self) {
        if let Some((_, oldest)) = self.unfinished.pop_front() {
            self.bytes -= oldest.heap_bytes();
            self.given_up += 1;
            self.recycle(oldest);
        }
    }

    fn recycle(&mut self, mut partial: Partial) {
        if self.spare.len() < MAX_SPARE && partial.heap_bytes() <= MAX_SPARE_BYTES {
            partial.bytes.clear();
            partial.pieces.clear();
            self.spare.push(partial);
        }
    }
}

impl Partial {
    /// Reserves all room at once: buffers that double and then wait for a piece fragment the heap.
    fn with_room_for(mut self, count: u16, piece_len: usize) -> Self {
        // A buffer of this size, rounded up and then doubled, is still small enough to be kept.
        let most = MAX_SPARE_BYTES / 2 - BUFFER_STEP;
        let count = usize::from(count).min(most / (piece_len + size_of::<Part>()));
        self.bytes.reserve_exact((count * piece_len).next_multiple_of(BUFFER_STEP));
        self.pieces.reserve_exact(count);
        self
    }

    /// Ignores what only a faulty signer sends: an index twice, or more than a payload can hold.
    fn add(&mut self, index: u16, time: Timestamp, part: &[u8]) {
        let (start, end) = (self.bytes.len(), self.bytes.len() + part.len());
        if let Err(at) = self.pieces.binary_search_by_key(&index, |(index, ..)| *index)
            && end <= MAX_PAYLOAD
        {
            self.latest = time;
            self.bytes.extend_from_slice(part);
            self.pieces.insert(at, (index, start as u32..end as u32, time));
        }
    }

    fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.pieces.capacity() * size_of::<Part>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lossy_flow_keeps_only_its_latest_unfinished_payloads() {
        let (mut reassembly, key) = (Reassembly::default(), KeyId::from_bytes([0; 32]));
        let name = |sequence| PayloadName {
            key,
            stream: Stream::unnamed(),
            sequence,
            payload_id: [0; 8],
            count: 2,
        };
        let second = |number: u32| Timestamp::from_micros(u64::from(number) * 1_000_000);
        for sequence in 20..1000 {
            reassembly.expire(second(sequence - 20));
            assert!(reassembly.add(name(sequence), 0, second(sequence), b"half").is_none());
        }
        assert_eq!(
            (reassembly.unfinished.len(), reassembly.incomplete()),
            (NEVER_EXPIRED + 1, 980)
        );
        reassembly.expire(second(5000));
        assert!(reassembly.add(name(999), 1, second(5020), b"rest").is_some());
    }

    #[test]
    fn a_buffer_is_reused_for_a_slightly_longer_payload() {
        let partial = Partial::default().with_room_for(9, 1334);
        let held = partial.heap_bytes();
        assert!((9 * 1334..10 * 1334).contains(&held));
        assert_eq!(partial.with_room_for(9, 1335).heap_bytes(), held);
    }

    #[test]
    fn the_longest_datagram_leaves_a_buffer_that_is_kept() {
        let datagram = vec![0; 65_507];
        for piece_len in 1000..1400 {
            let pieces = datagram.chunks(piece_len);
            let mut partial = Partial::default().with_room_for(pieces.len() as u16, piece_len);
            for (index, piece) in (0..).zip(pieces) {
                partial.add(index, Timestamp::from_micros(0), piece);
            }
            assert!(partial.heap_bytes() <= MAX_SPARE_BYTES, "pieces of {piece_len}");
        }
    }
}
