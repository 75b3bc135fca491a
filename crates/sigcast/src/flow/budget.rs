//! Bounds the signature checks that junk can cause. Each is paid for first, and refunded if it
//! brings a new valid block.
//!
//! All senders share one token bucket. A sender also earns a credit with each new valid block, so
//! a flood from elsewhere cannot stop its next one. The bottom of the bucket is kept for senders
//! that have not failed lately, so that a new honest one gets its first check unless the flood
//! comes from very many addresses.

use hashlink::LruCache;

use crate::Timestamp;

/// 4,000 failures a second, about a tenth of a core with Ed25519 and a third with the slowest scheme.
const MICROS_PER_TOKEN: i64 = 250;
/// One sender can spend half at once, which stalls the verifier for less than a socket buffer lasts.
const BUCKET_TOKENS: i64 = 2048;
/// A little above the half at which one sender's flood holds the bucket.
const FLOODED_BELOW_TOKENS: i64 = BUCKET_TOKENS * 5 / 8;
const MAX_CREDIT: u8 = 64;
const MAX_SENDERS: usize = 4096;
const REMEMBERED_FAILURES: usize = 256;
/// Arrival times may be out of order by this much. More is taken for a step of the clock.
const CLOCK_STEP_MICROS: u64 = 10_000_000;

/// A hash of a host's address, and a port.
pub(crate) type Sender = (u64, u16);

/// How a check was paid for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payment {
    Free,
    Credit,
    Token,
}

/// `None` inside checks everything.
pub(crate) struct Budget(Option<Box<Limits>>);

struct Limits {
    /// In microseconds of refill. A surcharge can take it below zero.
    level: i64,
    refilled_at: u64,
    credit: LruCache<Sender, u8>,
    /// For each host that has failed lately, the port that failed last.
    failed: [Option<Sender>; REMEMBERED_FAILURES],
}

impl Budget {
    pub(crate) fn new(throttle: bool) -> Self {
        Self(throttle.then(|| {
            Box::new(Limits {
                level: BUCKET_TOKENS * MICROS_PER_TOKEN,
                refilled_at: 0,
                credit: LruCache::new(MAX_SENDERS),
                failed: [None; REMEMBERED_FAILURES],
            })
        }))
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a flood is draining the bucket, and this sender may be part of it and has no credit.
    pub(crate) fn is_short_for(&self, sender: Sender, now: Timestamp) -> bool {
        self.0.as_ref().is_some_and(|limits| {
            // Only a token's payment refills the bucket, and after a flood there may be none.
            let idle = now.as_micros().abs_diff(limits.refilled_at);
            limits.level.saturating_add_unsigned(idle) / MICROS_PER_TOKEN < FLOODED_BELOW_TOKENS
                && limits.failed[failure_slot(sender)].is_some()
                && limits.credit.peek(&sender).is_none_or(|credit| *credit == 0)
        })
    }

    /// Pays for one check, if the sender may have one.
    pub(crate) fn pay(&mut self, sender: Sender, now: Timestamp) -> Option<Payment> {
        let Some(limits) = &mut self.0 else { return Some(Payment::Free) };
        if let Some(credit @ 1..) = limits.credit.peek_mut(&sender) {
            *credit -= 1;
            return Some(Payment::Credit);
        }
        limits.refill(now.as_micros());
        let reserved = match limits.failed[failure_slot(sender)] {
            Some(failed) if failed == sender => BUCKET_TOKENS / 2,
            Some((host, _)) if host == sender.0 => BUCKET_TOKENS / 4,
            // Two hosts that share a slot must not clear each other's name.
            Some(_) => BUCKET_TOKENS / 8,
            None => 0,
        };
        (limits.level / MICROS_PER_TOKEN > reserved).then(|| {
            limits.level -= MICROS_PER_TOKEN;
            Payment::Token
        })
    }

    /// The check brought a new valid block.
    pub(crate) fn reward(&mut self, sender: Sender, payment: Payment) {
        let Some(limits) = &mut self.0 else { return };
        let credit = limits.credit.peek(&sender).copied().unwrap_or(0)
            + 1
            + u8::from(payment == Payment::Credit);
        limits.credit.insert(sender, credit.min(MAX_CREDIT));
        if payment == Payment::Token {
            limits.level += MICROS_PER_TOKEN;
        }
    }

    /// No check was needed after all.
    pub(crate) fn refund(&mut self, sender: Sender, payment: Payment) {
        let Some(limits) = &mut self.0 else { return };
        match (payment, limits.credit.peek_mut(&sender)) {
            (Payment::Credit, Some(credit)) => *credit += 1,
            (Payment::Token, _) => limits.level += MICROS_PER_TOKEN,
            _ => {}
        }
    }

    /// The check failed, after work worth `surcharge` checks more than was paid.
    pub(crate) fn blame(&mut self, sender: Sender, surcharge: i64) {
        if let Some(limits) = &mut self.0 {
            limits.level -= surcharge * MICROS_PER_TOKEN;
            limits.failed[failure_slot(sender)] = Some(sender);
        }
    }
}

impl Limits {
    fn refill(&mut self, now: u64) {
        let elapsed = now.saturating_sub(self.refilled_at);
        self.level =
            self.level.saturating_add_unsigned(elapsed).min(BUCKET_TOKENS * MICROS_PER_TOKEN);
        if elapsed > 0 || self.refilled_at - now > CLOCK_STEP_MICROS {
            self.refilled_at = now;
        }
    }
}

fn failure_slot((host, _): Sender) -> usize {
    host as usize % REMEMBERED_FAILURES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_short_only_for_a_flooder_and_while_it_floods() {
        let (flooder, bystander) = ((2, 1), (3, 1));
        let at = |seconds: u64| Timestamp::from_micros(seconds * 1_000_000);
        let mut budget = Budget::new(true);
        while budget.pay(flooder, at(100)).is_some() {
            budget.blame(flooder, 0);
        }
        assert!(budget.is_short_for(flooder, at(100)));
        assert!(!budget.is_short_for(bystander, at(100)));
        assert!(!budget.is_short_for(flooder, at(101)));
        assert!(!budget.is_short_for(flooder, at(50)));
        budget.reward(flooder, Payment::Token);
        assert!(!budget.is_short_for(flooder, at(100)));
    }
}
