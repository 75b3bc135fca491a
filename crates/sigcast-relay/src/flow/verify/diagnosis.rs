//! Explains the first refusal of each kind, since most come from a mistake in the set-up.

use std::time::Duration;

use sigcast::command::Header;
use sigcast::flow::{Packet, Rejection, Shard};
use sigcast::key::PublicKey;
use sigcast_io::{Pace, console, units};

use super::arrivals::Seen;
use crate::job::{Naming, Verifying};

pub(super) struct Diagnosis {
    pub(super) told: Vec<Rejection>,
    pub(super) is_wanted: bool,
    pub(super) max_age: Option<Duration>,
    has_state: bool,
    is_piped: bool,
    is_detached: bool,
}

/// A refused datagram and what was expected of it.
pub(super) struct Case<'a> {
    pub(super) seen: &'a Seen<'a>,
    pub(super) keys: &'a [PublicKey],
    pub(super) naming: Option<&'a Naming>,
}

impl Diagnosis {
    pub(super) fn new(job: &Verifying, pace: Pace, is_live: bool, is_detached: bool) -> Self {
        Self {
            told: Vec::new(),
            is_wanted: job.explains,
            max_age: job.max_age_for(is_live),
            is_piped: pace == Pace::Piped,
            has_state: job.state.is_some(),
            is_detached,
        }
    }

    pub(super) fn explain(&mut self, reason: Rejection, case: &Case<'_>) {
        if self.is_wanted && !self.told.contains(&reason) {
            self.told.push(reason);
            let among = if case.seen.is_shard { " among the manifests" } else { "" };
            let (number, cause) = (case.seen.origin.item.number, self.cause(reason, case));
            console::notice(format!("number {number}{among} is refused as {reason}: {cause}"));
        }
    }

    fn cause(&self, reason: Rejection, Case { seen, keys, naming }: &Case<'_>) -> String {
        let as_shard = Shard::parse(seen.datagram).map(|it| (it.key_hint(), it.signed_at()));
        let as_packet = |_| Packet::parse(seen.datagram).map(|it| (it.key_hint(), it.signed_at()));
        let stream = naming.map_or("this stream".into(), Naming::to_string);
        match (reason, as_shard.or_else(as_packet)) {
            (Rejection::UnknownKey, Ok((hint, _))) => {
                let ids: Vec<_> = keys.iter().take(8).map(|key| key.id().to_string()).collect();
                format!("it names a key whose id starts with {hint:02x}, but the trusted keys are {}; check --key or --trust", if ids.is_empty() { "none".into() } else { ids.join(", ") })
            }
            (Rejection::OutsideValidity, Ok((_, signed_at))) => {
                format!("it is dated {}, when its key is not trusted; check revocations, not_before, not_after and the end of a trust list", units::date(signed_at))
            }
            (Rejection::WrongStream, _) => format!("it was not signed for {stream}; give the signer's name with --stream, once for each stream of a recording"),
            (Rejection::Forbidden, _) => format!("it is authentic, but its key is not trusted for {stream}; check that key's `streams`"),
            (Rejection::Stale, Ok((_, signed_at))) => {
                let (early, late) = (signed_at.saturating_since(seen.arrived), seen.arrived.saturating_since(signed_at));
                if self.max_age.is_some_and(|max_age| early.max(late) > max_age) {
                    let (skew, side) = (units::duration(early.max(late)), if early > late { "after" } else { "before" });
                    let arrived = units::date(seen.arrived);
                    let hint = if self.is_piped { crate::stage::PIPES_ARE_LIVE } else { "" };
                    format!("it is dated {skew} {side} its arrival at {arrived}: clock skew past --max-age, or a replay{hint}")
                } else if self.max_age.is_some() && keys.iter().any(|key| key.schedule().is_some()) && early > Duration::ZERO {
                    format!("it came {} before its time, and too early for its period: clock skew past --max-skew", units::duration(early))
                } else if self.has_state {
                    "it is no newer than what was delivered before, by the --state file or the replay window".into()
                } else {
                    "it is older than the replay window reaches, so it may be a replay".into()
                }
            }
            (Rejection::Unsigned, _) if Shard::parse(seen.datagram).is_ok_and(|shard| !shard.kind().is_detached()) => "it is of a forward-secure key, and none is trusted; check --key".into(),
            (Rejection::Unsigned, Ok(_)) if seen.is_shard => "it is a signed packet, not a manifest; leave out --detached".into(),
            (Rejection::Unsigned, Ok(_)) => "it is a manifest of a detached flow; give --detached, with FROM again if that holds both streams".into(),
            (Rejection::Unsigned, _) if Header::parse(seen.datagram).is_ok() => "it is a command; `sigcast command verify` checks those".into(),
            (Rejection::Unsigned, _) if seen.is_shard => "it is no sigcast manifest".into(),
            (Rejection::Unsigned, _) => "it is no sigcast packet; if the flow is detached, name its manifests with --detached".into(),
            (Rejection::Malformed, _) => "it starts like sigcast's format, but is cut or damaged".into(),
            (Rejection::Throttled, _) => format!("so many signatures fail that not all from {} are checked", seen.origin.item.source().map_or("this input".into(), |source| source.to_string())),
            (Rejection::Unverifiable, _) if !self.is_detached => "its period's key was not announced in time; a signer can put it in each packet with --period-key inline".into(),
            (Rejection::Unverifiable, _) => format!("no manifest lists it for {stream}: it was altered, or was signed under another --stream, or its manifest is lost, late or too far from it in a file"),
            _ => "it was altered or forged".into(),
        }
    }
}
