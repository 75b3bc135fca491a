//! Payloads that have come before their manifest, or that will never get one.

use std::collections::VecDeque;

use super::queue::DigestQueue;
use crate::Timestamp;
use crate::flow::Stream;
use crate::flow::budget::Sender;
use crate::hash::Digest;

/// Past any of these the oldest payload is given up.
const MAX_PAYLOADS: usize = 1 << 14;
const MAX_BYTES: usize = 12 << 20;
const MAX_LATER_ARRIVALS: u64 = 1 << 16;
const MAX_SPARE: usize = 1024;
const MAX_SPARE_BYTES: usize = 2048;

pub(super) struct WaitingRoom {
    /// In order of arrival. Released payloads keep their seat until they reach the front.
    seats: VecDeque<Seat>,
    first_seat: u64,
    /// A seat, under each stream that its payload could belong to.
    by_digest: DigestQueue<(u64, Stream)>,
    bytes: usize,
    occupied: u64,
    spare: Vec<Vec<u8>>,
}

pub(super) struct Guest {
    pub(super) tag: u64,
    pub(super) arrived: Timestamp,
    /// Counts all payloads, those that did not have to wait too.
    pub(super) number: u64,
    pub(super) digests: [Option<Digest>; 2],
    pub(super) sender: Sender,
}

struct Seat {
    guest: Guest,
    payload: Option<Vec<u8>>,
}

impl WaitingRoom {
    pub(super) fn new() -> Self {
        let (seats, by_digest) = (VecDeque::new(), DigestQueue::new());
        Self { seats, first_seat: 0, by_digest, bytes: 0, occupied: 0, spare: Vec::new() }
    }

    pub(super) fn occupied(&self) -> u64 {
        self.occupied
    }

    /// `streams` go with the guest's digests.
    pub(super) fn seat(&mut self, guest: Guest, streams: [Stream; 2], payload: &[u8]) {
        let seat = self.first_seat + self.seats.len() as u64;
        for (digest, stream) in guest.digests.iter().zip(streams) {
            digest.iter().for_each(|digest| self.by_digest.push(digest, (seat, stream)));
        }
        let mut kept = self.spare.pop().unwrap_or_default();
        payload.clone_into(&mut kept);
        self.bytes += kept.capacity();
        self.occupied += 1;
        self.seats.push_back(Seat { guest, payload: Some(kept) });
    }

    /// Hands the oldest payload with this digest to `deliver`, and returns whether there was one.
    #[inline]
    pub(super) fn release(
        &mut self,
        digest: &Digest,
        deliver: impl FnOnce(&Guest, &Stream, &[u8]),
    ) -> bool {
        while self.occupied > 0
            && let Some((seat, stream)) = self.by_digest.take(digest)
        {
            let seat = &mut self.seats[(seat - self.first_seat) as usize];
            if let Some(payload) = seat.payload.take() {
                deliver(&seat.guest, &stream, &payload);
                self.vacate(payload);
                return true;
            }
        }
        false
    }

    /// The next guest that must leave: because the room is full, or `has_waited_enough` says so.
    #[inline]
    pub(super) fn evict(
        &mut self,
        arrivals: u64,
        has_waited_enough: impl Fn(&Guest) -> bool,
    ) -> Option<Guest> {
        loop {
            let Seat { guest, payload } = self.seats.front()?;
            let is_full = self.seats.len() > MAX_PAYLOADS || self.bytes > MAX_BYTES;
            let is_passed = arrivals - guest.number > MAX_LATER_ARRIVALS;
            if payload.is_some() && !is_full && !is_passed && !has_waited_enough(guest) {
                return None;
            }
            let Seat { guest, payload } = self.seats.pop_front()?;
            self.first_seat += 1;
            guest.digests.iter().flatten().for_each(|_| self.by_digest.pop_oldest());
            if let Some(payload) = payload {
                self.vacate(payload);
                return Some(guest);
            }
        }
    }

    fn vacate(&mut self, payload: Vec<u8>) {
        self.bytes -= payload.capacity();
        self.occupied -= 1;
        if self.spare.len() < MAX_SPARE && payload.capacity() <= MAX_SPARE_BYTES {
            self.spare.push(payload);
        }
    }
}
