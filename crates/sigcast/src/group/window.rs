//! What a signer remembers of one flow, to choose the earlier packets that the next one covers.

use std::collections::VecDeque;
use std::time::Duration;

use super::ip::Segment;
use super::trailer::MAX_COUNT;
use crate::Timestamp;
use crate::hash::Digest;

/// How long a packet that will get no acknowledgement counts as in flight. Only those that can wait
/// together at a verifier are worth covering.
const FLIGHT: Duration = Duration::from_millis(50);
/// After a longer pause the same ports may be in another use, which a window would link to the last.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Window {
    sent: VecDeque<Sent>,
    /// The end of the TCP data so far.
    next_sequence: Option<u32>,
    restarted_at: Timestamp,
}

struct Sent {
    leaf: Digest,
    time: Timestamp,
    data_end: Option<u32>,
}

impl Window {
    pub(super) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.sent.back().is_some_and(|last| !last.time.is_within(LONGEST_PAUSE, now))
    }

    /// Keeps the last `most` packets.
    pub(super) fn fix(&mut self, most: usize) {
        self.sent.drain(..self.sent.len().saturating_sub(most));
    }

    /// Keeps the packets in flight, which is TCP's congestion window as far as it is used.
    pub(super) fn adapt(&mut self, next: Option<Segment>, now: Timestamp) {
        let data = next.filter(|segment| segment.data_len > 0);
        // After a loss the verifier lacks a leaf, and could use no window that holds it. A run of
        // retransmissions answers one such event.
        let is_resent = |(data, expected): (Segment, u32)| is_before(data.sequence, expected);
        let is_due = now.saturating_since(self.restarted_at) > FLIGHT;
        if is_due && data.zip(self.next_sequence).is_some_and(is_resent) {
            self.sent.clear();
            self.restarted_at = now;
        }
        let has_landed =
            |sent: &Sent| sent.data_end.is_none() && now.saturating_since(sent.time) > FLIGHT;
        while self.sent.front().is_some_and(has_landed) {
            self.sent.pop_front();
        }
        self.fix(MAX_COUNT - 1);
    }

    pub(super) fn acknowledge(&mut self, up_to: u32) {
        let has_arrived = |sent: &Sent| sent.data_end.is_some_and(|end| !is_before(up_to, end));
        self.sent.drain(..self.sent.iter().rposition(has_arrived).map_or(0, |at| at + 1));
    }

    pub(super) fn leaves(&self) -> impl ExactSizeIterator<Item = &Digest> {
        self.sent.iter().map(|sent| &sent.leaf)
    }

    pub(super) fn push(&mut self, leaf: Digest, segment: Option<Segment>, time: Timestamp) {
        let data = segment.filter(|segment| segment.data_len > 0);
        let data_end = data.map(|data| data.sequence.wrapping_add(data.data_len));
        if data_end.is_some_and(|end| self.next_sequence.is_none_or(|next| is_before(next, end))) {
            self.next_sequence = data_end;
        }
        self.sent.push_back(Sent { leaf, time, data_end });
    }
}

fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}
