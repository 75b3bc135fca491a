//! Counts a group verifier's verdicts, and explains the first refusal of each kind.

use std::collections::BTreeMap;
use std::fmt::Display;

use sigcast::Timestamp;
use sigcast::flow::Rejection;
use sigcast::group::{Delivery, Exposure, Trailer, Verdict};
use sigcast_io::console;

use crate::report::Report;

#[derive(Clone, Default)]
pub struct Tally {
    pub delivered: u64,
    pub duplicate: u64,
    pub rejected: BTreeMap<&'static str, u64>,
    pub checks: u64,
    pub signed_span: Option<(Timestamp, Timestamp)>,
    announced_exposures: usize,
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

    pub(crate) fn reject(&mut self, reason: &'static str, packet: impl Display, cause: &str) {
        let count = self.rejected.entry(reason).or_default();
        if *count == 0 {
            console::notice(format!("{packet} is refused as {reason}: {cause}"));
        }
        *count += 1;
    }

    /// Reports those of a verifier's exposures that are new.
    pub fn announce(&mut self, exposures: &[Exposure]) {
        for exposure in exposures.iter().skip(self.announced_exposures) {
            let t1 = Trailer::parse(exposure.packet())
                .map_or(&[][..], |trailer| &trailer.signature()[..48]);
            console::error(format!(
                "a member has signed twice with one token, as a cloned virtual machine does, which gives its key away; \
                all of group {}, epoch {}, is refused from here on; open a packet whose t1 is {} in `sigcast inspect --json`, and revoke its member",
                exposure.group(),
                exposure.epoch(),
                hex::encode(t1)
            ));
        }
        self.announced_exposures = exposures.len();
    }

    pub fn cause(reason: Rejection) -> &'static str {
        match reason {
            Rejection::Unsigned => "it has no group's trailer",
            Rejection::UnknownKey => {
                "it names a group that is not trusted, or an epoch that `sigcast group update` has yet to bring"
            }
            Rejection::OutsideValidity => {
                "its epoch had ended when it came, or is unsafe: the sender is revoked, or has yet to run `sigcast group update`"
            }
            Rejection::WrongStream => {
                "it was signed for another session, and carried over to this one"
            }
            Rejection::Stale => "clock skew past --max-age, or it may be a replay",
            Rejection::Malformed => "its trailer or its IP header breaks the format",
            Rejection::Throttled => "too many checks are waiting, or have failed",
            _ => "it was altered or forged; a sender behind a NAT needs --nat",
        }
    }
}

impl Report {
    pub(crate) fn take_in(&mut self, tally: &Tally) {
        self.rejected = tally.rejected.clone().into_iter().collect();
        (self.delivered, self.duplicate, self.signatures) =
            (tally.delivered, tally.duplicate, tally.checks);
        self.received = self.delivered
            + self.duplicate
            + self.pieces
            + self.before_restart
            + self.rejected_in_all();
        self.lost = self.incomplete;
        // BLS12-381, by the usual estimate.
        (self.signed_span, self.strength) = (tally.signed_span, 120);
    }
}
