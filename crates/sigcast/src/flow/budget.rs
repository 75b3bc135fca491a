//! Bounds the signature checks that junk can cause. Only failed checks are charged.
//!
//! All senders share one token bucket. A sender also earns a credit with each new valid block, so
//! a flood from elsewhere cannot stop its next one. Half of the bucket is kept for senders that
//! have not failed lately, so that a new honest sender gets its first check in a flood too.

use hashlink::LruCache;

use crate::Timestamp;

/// 4,000 failures a second, about a twentieth of a core with Ed25519.
const MICROS_PER_TOKEN: i64 = 250;
const BUCKET_TOKENS: i64 = 8192;
const MAX_CREDIT: u8 = 64;
const MAX_SENDERS: usize = 4096;
const REMEMBERED_FAILURES: usize = 256;

pub(super) struct Budget {
    /// In microseconds of refill. Checks made ahead on other threads can run it into debt.
    level: i64,
    refilled_at: Timestamp,
    credit: LruCache<u64, u8>,
    failed: [Option<u64>; REMEMBERED_FAILURES],
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            level: BUCKET_TOKENS * MICROS_PER_TOKEN,
            refilled_at: Timestamp::default(),
            credit: LruCache::new(MAX_SENDERS),
            failed: [None; REMEMBERED_FAILURES],
        }
    }

    pub(super) fn allows(&mut self, sender: u64, now: Timestamp) -> bool {
        let elapsed = now.as_micros().saturating_sub(self.refilled_at.as_micros());
        self.level =
            self.level.saturating_add_unsigned(elapsed).min(BUCKET_TOKENS * MICROS_PER_TOKEN);
        self.refilled_at = now;
        let reserved =
            if *self.failure_slot(sender) == Some(sender) { BUCKET_TOKENS / 2 } else { 0 };
        self.level / MICROS_PER_TOKEN > reserved
            || self.credit.peek(&sender).is_some_and(|&c| c > 0)
    }

    pub(super) fn charge(&mut self, sender: u64) {
        match self.credit.peek_mut(&sender) {
            Some(credit @ 1..) => *credit -= 1,
            _ => {
                self.level -= MICROS_PER_TOKEN;
                *self.failure_slot(sender) = Some(sender);
            }
        }
    }

    pub(super) fn reward(&mut self, sender: u64) {
        let credit = self.credit.peek(&sender).map_or(1, |credit| MAX_CREDIT.min(credit + 1));
        self.credit.insert(sender, credit);
    }

    fn failure_slot(&mut self, sender: u64) -> &mut Option<u64> {
        &mut self.failed[sender as usize % REMEMBERED_FAILURES]
    }
}
