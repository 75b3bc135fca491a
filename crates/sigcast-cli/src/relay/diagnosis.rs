//! Explains the first refusal of each kind, since most come from a mistake in the set-up.

use sigcast::Timestamp;
use sigcast::flow::{Packet, Rejection};
use sigcast::key::PublicKey;

use super::naming::Naming;
use crate::endpoint::Item;
use crate::{console, units};

#[derive(Default)]
pub(super) struct Diagnosis {
    told: Vec<Rejection>,
}

/// A refused datagram and what was expected of it.
pub(super) struct Case<'a> {
    pub(super) item: &'a Item,
    pub(super) datagram: &'a [u8],
    pub(super) arrived: Timestamp,
    pub(super) keys: &'a [PublicKey],
    pub(super) naming: &'a Naming,
}

impl Diagnosis {
    /// One that explains nothing.
    pub(super) fn silent() -> Self {
        Self { told: Rejection::ALL.to_vec() }
    }

    pub(super) fn explain(&mut self, reason: Rejection, case: &Case<'_>) {
        if !self.told.contains(&reason) {
            self.told.push(reason);
            console::notice(format!(
                "first {reason} at number {}: {}",
                case.item.number,
                case.cause(reason)
            ));
        }
    }
}

impl Case<'_> {
    fn cause(&self, reason: Rejection) -> String {
        match (reason, Packet::parse(self.datagram)) {
            (Rejection::UnknownKey, Ok(packet)) => {
                let ids: Vec<_> =
                    self.keys.iter().take(8).map(|key| key.id().to_string()).collect();
                let (hint, ids) = (packet.key_hint(), ids.join(", "));
                format!(
                    "it names a key whose id starts with {hint:02x}, but the trusted keys are {ids}; check --key"
                )
            }
            (Rejection::WrongStream, _) => {
                format!(
                    "it was not signed for {}; give the signer's name with --stream",
                    self.naming
                )
            }
            (Rejection::Stale, Ok(packet)) => {
                let (signed, arrived) = (packet.signed_at(), self.arrived);
                let (skew, side) = match signed > arrived {
                    true => (signed.saturating_since(arrived), "after"),
                    false => (arrived.saturating_since(signed), "before"),
                };
                format!(
                    "it is dated {} {side} its arrival at {}: clock skew past --max-age, or a replay",
                    units::duration(skew),
                    units::date(arrived)
                )
            }
            (Rejection::Unsigned, _) => "it is no sigcast packet".into(),
            (Rejection::Malformed, _) => {
                "it starts like a sigcast packet, but is cut or damaged".into()
            }
            (Rejection::Throttled, _) => format!(
                "so many signatures fail that not all from {} are checked",
                self.item.source
            ),
            (Rejection::Unverifiable, _) => "no manifest lists it".into(),
            _ => "it was altered or forged".into(),
        }
    }
}
