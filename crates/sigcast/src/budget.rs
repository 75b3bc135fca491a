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

/// One check that has been paid for, and must be [settled](Budget::settle).
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct Payment {
    sender: Sender,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Credit,
    Token,
}

/// What a check that was paid for has brought.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// Something valid and new. The sender gets its payment back, and earns a credit.
    New,
    /// No check was needed after all. The sender gets its payment back.
    Unneeded,
    /// Nothing, after work worth so many checks more than was paid. The sender is blamed.
    Wasted { surcharge: i64 },
}

/// A budget without limits lets everything be checked.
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
        self.pay_leaving(0, 0, sender, now)
    }

    /// Pays before the sender's earlier checks are settled. Since those may fail, this leaves the
    /// part of the bucket that a blamed sender could not reach. It also leaves one credit, for an
    /// earlier block that can be checked only in its turn.
    pub(crate) fn pay_ahead(&mut self, sender: Sender, now: Timestamp) -> Option<Payment> {
        self.pay_leaving(1, BUCKET_TOKENS / 2, sender, now)
    }

    pub(crate) fn settle(&mut self, Payment { sender, source }: Payment, outcome: Outcome) {
        let Some(limits) = &mut self.0 else { return };
        if let Outcome::Wasted { surcharge } = outcome {
            limits.level -= surcharge * MICROS_PER_TOKEN;
            limits.failed[failure_slot(sender)] = Some(sender);
            return;
        }
        if source == Source::Token {
            limits.level += MICROS_PER_TOKEN;
        }
        let gained = u8::from(source == Source::Credit) + u8::from(matches!(outcome, Outcome::New));
        if gained > 0 {
            let credit = limits.credit.peek(&sender).copied().unwrap_or(0) + gained;
            limits.credit.insert(sender, credit.min(MAX_CREDIT));
        }
    }

    fn pay_leaving(
        &mut self,
        credits: u8,
        tokens: i64,
        sender: Sender,
        now: Timestamp,
    ) -> Option<Payment> {
        let paid = |source| Payment { sender, source };
        let Some(limits) = &mut self.0 else { return Some(paid(Source::Token)) };
        if let Some(credit) = limits.credit.peek_mut(&sender).filter(|credit| **credit > credits) {
            *credit -= 1;
            return Some(paid(Source::Credit));
        }
        limits.refill(now.as_micros());
        let reserved = match limits.failed[failure_slot(sender)] {
            Some(failed) if failed == sender => BUCKET_TOKENS / 2,
            Some((host, _)) if host == sender.0 => BUCKET_TOKENS / 4,
            // Two hosts that share a slot must not clear each other's name.
            Some(_) => BUCKET_TOKENS / 8,
            None => 0,
        };
        (limits.level / MICROS_PER_TOKEN > reserved.max(tokens)).then(|| {
            limits.level -= MICROS_PER_TOKEN;
            paid(Source::Token)
        })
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
        while let Some(payment) = budget.pay(flooder, at(100)) {
            budget.settle(payment, Outcome::Wasted { surcharge: 0 });
        }
        assert!(budget.is_short_for(flooder, at(100)));
        assert!(!budget.is_short_for(bystander, at(100)));
        assert!(!budget.is_short_for(flooder, at(101)));
        assert!(!budget.is_short_for(flooder, at(50)));
        budget.settle(Payment { sender: flooder, source: Source::Token }, Outcome::New);
        assert!(!budget.is_short_for(flooder, at(100)));
    }

    #[test]
    fn paying_ahead_leaves_the_last_credit_and_the_tokens_of_new_senders() {
        let (mut budget, now) = (Budget::new(true), Timestamp::default());
        let ahead = (0..).take_while(|&host| budget.pay_ahead((host, 1), now).is_some()).count();
        assert_eq!(ahead as i64, BUCKET_TOKENS / 2);
        let payment = budget.pay((0, 2), now).unwrap();
        budget.settle(payment, Outcome::New);
        assert!(budget.pay_ahead((0, 2), now).is_none());
        assert!(budget.pay((0, 2), now).is_some_and(|payment| payment.source == Source::Credit));
    }
}
