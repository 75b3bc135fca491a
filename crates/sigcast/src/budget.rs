//! Bounds the share of a core that junk can take. Each signature check is paid for first, and is
//! refunded if it brings a new valid block.
//!
//! All senders share one bucket of time. A sender also earns a credit with each new valid block, so
//! a flood from elsewhere cannot stop its next one. The bottom of the bucket is kept for senders
//! that have not failed lately, so that a new honest one gets its first check unless the flood
//! comes from very many addresses.

use hashlink::LruCache;

use crate::Timestamp;
use crate::scheme::Cost;

/// Failed checks may take half of a core: so many nanoseconds of each microsecond.
const SHARE: i64 = 500;
/// The nanoseconds of work that a flow's bucket holds. One sender can spend half at once, which stalls
/// the verifier for less time than a socket buffer lasts.
pub(crate) const SHALLOW: i64 = 80_000_000;
/// The bucket for work of which one piece takes milliseconds.
pub(crate) const DEEP: i64 = 256_000_000;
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
    Bucket { work: i64 },
}

/// What a check that was paid for has brought.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// Something valid and new. The sender gets its payment back, and earns a credit.
    New,
    /// No check was needed after all. The sender gets its payment back.
    Unneeded,
    /// Nothing, after work worth so many [slow](Cost::SLOW) checks more than was paid. The sender is blamed.
    Wasted { surcharge: i64 },
}

/// A budget without limits lets everything be checked.
pub(crate) struct Budget(Option<Box<Limits>>);

struct Limits {
    /// In nanoseconds of work. A surcharge can take it below zero.
    level: i64,
    depth: i64,
    refilled_at: u64,
    credit: LruCache<Sender, u8>,
    /// For each host that has failed lately, the port that failed last.
    failed: [Option<Sender>; REMEMBERED_FAILURES],
}

impl Budget {
    pub(crate) fn new(throttle: bool, depth: i64) -> Self {
        Self(throttle.then(|| {
            Box::new(Limits {
                level: depth,
                depth,
                refilled_at: 0,
                credit: LruCache::new(MAX_SENDERS),
                failed: [None; REMEMBERED_FAILURES],
            })
        }))
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Pays for one check of any scheme, if the sender may have one.
    pub(crate) fn pay(&mut self, sender: Sender, now: Timestamp) -> Option<Payment> {
        self.pay_alone(Cost::SLOW, sender, now)
    }

    /// Pays for a check that shares its work with no other.
    pub(crate) fn pay_alone(
        &mut self,
        cost: Cost,
        sender: Sender,
        now: Timestamp,
    ) -> Option<Payment> {
        self.take(cost.alone, false, sender, now)
    }

    /// Pays for a check in a batch, before the sender's earlier checks are settled. Since those may
    /// fail, this leaves the part of the bucket that a blamed sender could not reach. It also leaves
    /// one credit, for an earlier block that can be checked only in its turn.
    pub(crate) fn pay_ahead(
        &mut self,
        cost: Cost,
        sender: Sender,
        now: Timestamp,
    ) -> Option<Payment> {
        self.take(cost.together, true, sender, now)
    }

    /// Takes the cost of a further check that a payment has led to.
    pub(crate) fn charge(&mut self, cost: Cost) {
        self.0.iter_mut().for_each(|limits| limits.level -= cost.alone);
    }

    pub(crate) fn settle(&mut self, Payment { sender, source }: Payment, outcome: Outcome) {
        let Some(limits) = &mut self.0 else { return };
        if let Outcome::Wasted { surcharge } = outcome {
            limits.level -= surcharge * Cost::SLOW.alone;
            limits.failed[failure_slot(sender)] = Some(sender);
            return;
        }
        if let Source::Bucket { work } = source {
            limits.level += work;
        }
        let gained = u8::from(source == Source::Credit) + u8::from(matches!(outcome, Outcome::New));
        if gained > 0 {
            let credit = limits.credit.peek(&sender).copied().unwrap_or(0) + gained;
            limits.credit.insert(sender, credit.min(MAX_CREDIT));
        }
    }

    fn take(
        &mut self,
        work: i64,
        is_ahead: bool,
        sender: Sender,
        now: Timestamp,
    ) -> Option<Payment> {
        let paid = |source| Payment { sender, source };
        let Some(limits) = &mut self.0 else { return Some(paid(Source::Bucket { work })) };
        let credit = limits.credit.peek_mut(&sender);
        if let Some(credit) = credit.filter(|credit| **credit > is_ahead.into()) {
            *credit -= 1;
            return Some(paid(Source::Credit));
        }
        limits.refill(now.as_micros());
        let reserved = match limits.failed[failure_slot(sender)] {
            failed if is_ahead || failed == Some(sender) => limits.depth / 2,
            Some((host, _)) if host == sender.0 => limits.depth / 4,
            // Two hosts that share a slot must not clear each other's name.
            Some(_) => limits.depth / 8,
            None => 0,
        };
        (limits.level - work >= reserved).then(|| {
            limits.level -= work;
            paid(Source::Bucket { work })
        })
    }
}

impl Limits {
    fn refill(&mut self, now: u64) {
        let elapsed = now.saturating_sub(self.refilled_at);
        let earned = elapsed.saturating_mul(SHARE as u64);
        self.level = self.level.saturating_add_unsigned(earned).min(self.depth);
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
    fn failed_checks_take_half_of_a_core_whatever_each_costs() {
        for work in [2_000, 40_000, 125_000] {
            let (mut budget, mut spent) = (Budget::new(true, SHALLOW), 0);
            let cost = Cost { together: work, alone: work };
            for now in (0..=1000).map(|millis| Timestamp::from_micros(1000 * millis)) {
                while let Some(payment) = budget.pay_alone(cost, (2, 1), now) {
                    budget.settle(payment, Outcome::Wasted { surcharge: 0 });
                    spent += work;
                }
            }
            assert!((500_000_000 + SHALLOW / 2 - spent).abs() < work, "{spent}");
        }
    }

    #[test]
    fn paying_ahead_leaves_the_last_credit_and_the_share_of_new_senders() {
        let (mut budget, now) = (Budget::new(true, SHALLOW), Timestamp::default());
        let mut pay_ahead = |host| budget.pay_ahead(Cost::SLOW, (host, 1), now);
        let ahead = (0..).take_while(|&host| pay_ahead(host).is_some()).count();
        assert_eq!(ahead as i64 * Cost::SLOW.together, SHALLOW / 2);
        let payment = budget.pay((0, 2), now).unwrap();
        budget.settle(payment, Outcome::New);
        assert!(budget.pay_ahead(Cost::SLOW, (0, 2), now).is_none());
        assert!(budget.pay((0, 2), now).is_some_and(|payment| payment.source == Source::Credit));
    }
}
