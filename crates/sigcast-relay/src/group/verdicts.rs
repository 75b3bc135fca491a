//! Counts a group verifier's verdicts, and explains the first refusal of each kind.

use std::fmt::Display;

use sigcast::flow::Rejection;
use sigcast::group::{Delivery, Exposure, Trailer, Verdict};
use sigcast_io::console;

use crate::report::Tally;

/// The strength of BLS12-381 in bits, by the usual estimate.
pub(super) const STRENGTH: u32 = 120;

impl Tally {
    /// Returns the packet, if the verdict delivers it. `packet` is what a message calls it.
    pub(super) fn count(&mut self, verdict: Verdict, packet: impl Display) -> Option<Delivery> {
        match verdict {
            Verdict::Delivered(delivery) => {
                self.deliver(delivery.signed_at);
                return Some(delivery);
            }
            Verdict::Rejected(reason) => self.refuse(reason.name(), packet, cause_of(reason)),
            _ => self.duplicate += 1,
        }
        None
    }

    pub(super) fn refuse(&mut self, reason: &'static str, packet: impl Display, cause: &str) {
        if self.reject(reason) {
            console::notice(format!("{packet} is refused as {reason}: {cause}"));
        }
    }
}

/// Reports a verifier's exposures, past the number that are `announced` already.
pub(super) fn announce(exposures: &[Exposure], announced: &mut usize) {
    for exposure in exposures.iter().skip(std::mem::replace(announced, exposures.len())) {
        let t1 =
            Trailer::parse(&exposure.packet).map_or(&[][..], |trailer| &trailer.signature[..48]);
        console::error(format!(
            "a member has signed twice with one token, as a cloned virtual machine does, which gives its key away; \
            all of group {}, epoch {}, is refused from here on; open a packet whose t1 is {} in `sigcast inspect --json`, and revoke its member",
            exposure.group,
            exposure.epoch,
            hex::encode(t1)
        ));
    }
}

pub fn cause_of(reason: Rejection) -> &'static str {
    match reason {
        Rejection::Unsigned => "it has no group's trailer",
        Rejection::UnknownKey => {
            "it names a group that is not trusted, or an epoch that `sigcast group update` has yet to bring"
        }
        Rejection::OutsideValidity => {
            "its epoch had ended when it came, or is unsafe: the sender is revoked, or has yet to run `sigcast group update`"
        }
        Rejection::WrongStream => "it was signed for another session, and carried over to this one",
        Rejection::Stale => "clock skew past --max-age, or it may be a replay",
        Rejection::Malformed => "its trailer or its IP header breaks the format",
        Rejection::Throttled => "too many checks are waiting, or have failed",
        _ => "it was altered or forged; a sender behind a NAT needs --nat",
    }
}
