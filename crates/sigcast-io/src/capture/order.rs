//! Puts a capture's frames back in their order. An IP fragment becomes an item only when its datagram
//! is whole or given up, so the frames after it wait here.

use std::collections::BTreeMap;

use crate::batch::{Batch, Kept};

/// Past this the waiting frames go on, and the fragment comes late.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Order {
    /// By frame, and then as they came. A record that is no frame follows the frame before it.
    waiting: BTreeMap<(u64, u64), Kept>,
    bytes: usize,
    arrivals: u64,
    /// The numbers of the last frame that was passed on in order, and of the last that came.
    passed: u64,
    latest: u64,
}

impl Order {
    pub(super) fn restore(&mut self, batch: &mut Batch, is_end: bool) {
        let mut in_order = 0;
        for item in batch.items.iter().take_while(|_| self.waiting.is_empty()) {
            if item.number > self.passed + 1 {
                break;
            }
            (self.passed, in_order) = (self.passed.max(item.number), in_order + 1);
        }
        self.latest = self.latest.max(self.passed);
        for origin in batch.iter().skip(in_order) {
            (self.latest, self.arrivals) = (self.latest.max(origin.item.number), self.arrivals + 1);
            let frame = if origin.item.number == 0 { self.latest } else { origin.item.number };
            let kept = Kept::default().holding(&origin, origin.body());
            self.bytes += kept.heap_bytes();
            self.waiting.insert((frame, self.arrivals), kept);
        }
        batch.items.truncate(in_order);

        while let Some(first) = self.waiting.first_entry()
            && (first.key().0 <= self.passed + 1 || self.bytes > MAX_BYTES || is_end)
        {
            let ((frame, _), kept) = first.remove_entry();
            (self.passed, self.bytes) = (self.passed.max(frame), self.bytes - kept.heap_bytes());
            batch.push_copy(&kept.origin(), kept.origin().body());
        }
    }
}
