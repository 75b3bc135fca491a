//! The verifier's side: from shards to announcements and seals that hold.

use std::time::Duration;

use super::{ANNOUNCED_AHEAD, Audit, Seal};
use crate::flow::budget::Budget;
use crate::flow::detached::{Assembly, Cargo, DECODING_COST};
use crate::flow::keyring::Keyring;
use crate::flow::{Arrival, Rejection, Shard, VerifierOptions};

pub(in crate::flow) struct NoticeReader {
    assembly: Assembly,
    /// Its own, so that junk among notices takes no checks from blocks.
    budget: Budget,
    joins_late: bool,
}

impl NoticeReader {
    pub(in crate::flow) fn new(options: &VerifierOptions) -> Self {
        Self {
            assembly: Assembly::default(),
            budget: Budget::new(options.throttle),
            joins_late: options.throttle,
        }
    }

    /// Returns whether a period's key has become known.
    pub(in crate::flow) fn read(
        &mut self,
        (keys, audit): (&Keyring, &mut Audit),
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<bool, Rejection> {
        let (time, hint, cargo) = (shard.signed_at(), shard.key_hint(), shard.cargo());
        keys.first_hinted(hint, time)?;
        let candidates = || keys.hinted(hint, time).map(|key| &keys[key]);
        // An announcement may come before its period. Old ones could otherwise push out the present one.
        let arrivals = [
            arrival.time,
            arrival.time.saturating_add(if cargo == Cargo::Seal {
                Duration::ZERO
            } else {
                ANNOUNCED_AHEAD
            }),
        ];
        if !candidates()
            .any(|trusted| arrivals.iter().any(|&arrived| trusted.is_timely(time, arrived)))
        {
            return Err(Rejection::Stale);
        }
        if !shard.is_unsalted() {
            return Err(Rejection::BadSignature);
        }
        if !self.assembly.add(shard) {
            return Ok(false);
        }
        let surcharge = if self.assembly.needs_decoding() { DECODING_COST } else { 0 };
        let payment = self.budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)?;
        let content = self.assembly.restore().unwrap_or_default();
        let seal = Seal::parse(content)
            .filter(|seal| seal.entries().next().is_some_and(|(first, _)| first == time));
        let is_new = candidates().find_map(|trusted| match (cargo, &seal) {
            (Cargo::Announcement, _) => trusted.key.learn(time, content),
            (Cargo::Seal, Some(seal)) if audit.knows(trusted.id, seal) => Some(false),
            (Cargo::Seal, Some(seal))
                if trusted.is_timely(time, arrival.time) && seal.is_signed_by(&trusted.key) =>
            {
                audit.note_seal(trusted.id, seal, self.joins_late);
                Some(true)
            }
            _ => None,
        });
        match is_new {
            Some(true) => self.budget.reward(arrival.sender, payment),
            // A repeat costs no check, but anyone can send one that needs decoding.
            Some(false) if surcharge == 0 => self.budget.refund(arrival.sender, payment),
            _ => self.budget.blame(arrival.sender, surcharge),
        }
        Ok(is_new.ok_or(Rejection::BadSignature)? && cargo == Cargo::Announcement)
    }
}
