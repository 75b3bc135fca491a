//! Counts a group verifier's verdicts, and explains the first refusal of each kind.

use std::collections::BTreeMap;
use std::fmt::Display;

use sigcast::Timestamp;
use sigcast::flow::Rejection;
use sigcast::group::{Delivery, Verdict};

use crate::console;

#[derive(Clone, Default)]
pub struct Tally {
    pub delivered: u64,
    pub duplicate: u64,
    pub rejected: BTreeMap<&'static str, u64>,
    pub checks: u64,
    pub signed_span: Option<(Timestamp, Timestamp)>,
}

impl Tally {
    pub fn count(&mut self, verdict: Verdict, packet: impl Display) -> Option<Delivery> {
        match verdict {
            Verdict::Delivered(delivery) => {
                let time = delivery.signed_at();
                let (first, last) = self.signed_span.unwrap_or((time, time));
                (self.delivered, self.signed_span) =
                    (self.delivered + 1, Some((first.min(time), last.max(time))));
                return Some(delivery);
            }
            Verdict::Rejected(reason) => self.reject(reason.name(), packet, Self::cause(reason)),
            _ => self.duplicate += 1,
        }
        None
    }

    pub fn reject(&mut self, reason: &'static str, packet: impl Display, cause: &str) {
        let count = self.rejected.entry(reason).or_default();
        if *count == 0 {
            console::notice(format!("{packet} is refused as {reason}: {cause}"));
        }
        *count += 1;
    }

    pub fn cause(reason: Rejection) -> &'static str {
        match reason {
            Rejection::Unsigned => "it has no group's trailer",
            Rejection::UnknownKey => {
                "it names a group that is not trusted, or an epoch that `sigcast group update` has yet to bring"
            }
            Rejection::OutsideValidity => {
                "its epoch had ended: the sender is revoked, or has yet to run `sigcast group update`"
            }
            Rejection::Stale => "clock skew past --max-age, or it may be a replay",
            Rejection::Malformed => "its trailer or its IP header breaks the format",
            Rejection::Throttled => "too many checks are waiting, or have failed",
            _ => "it was altered or forged; a sender behind a NAT needs --nat",
        }
    }
}
