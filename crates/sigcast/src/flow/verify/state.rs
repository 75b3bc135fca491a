//! The state that every kind of flow verifies against, which announcements and seals update.

use std::time::Duration;

use sigcast_core::shard::{Shard, ShardKind};
use sigcast_core::{Rejection, Timestamp};

use super::admission::Admission;
use super::arrival::Arrival;
use super::keyring::Keyring;
use super::options::VerifierOptions;
use crate::Error;
use crate::budget::{self, Budget, Outcome, Payment};
use crate::flow::forward::{ANNOUNCED_AHEAD, Seal, block_digest};
use crate::flow::shards::Assembly;
use crate::flow::stopwatch::Stopwatch;
use crate::trust::Keys;

pub(crate) struct VerifierState {
    pub(crate) options: VerifierOptions,
    pub(crate) keys: Keyring,
    pub(crate) budget: Budget,
    pub(crate) admission: Admission,
    /// Times how long datagrams have waited for their proof.
    pub(crate) stopwatch: Stopwatch,
    /// The shards of announcements and seals that are not whole yet.
    pub(super) notices: Assembly,
    /// Notices do not share `budget`. A junk notice that needs decoding costs seventeen checks, and
    /// would starve blocks that much sooner; and a seal that is throttled is never sent again.
    pub(super) notices_budget: Budget,
}

impl VerifierState {
    pub(crate) fn new(keys: Keys, options: &VerifierOptions) -> Result<Self, Error> {
        Ok(Self {
            options: options.clone(),
            keys: Keyring::new(keys, options)?,
            budget: Budget::new(options.throttle, budget::SHALLOW),
            admission: Admission::new(options),
            stopwatch: Stopwatch::default(),
            notices: Assembly::default(),
            notices_budget: Budget::new(options.throttle, budget::DEEP),
        })
    }

    /// Pays for the check of a manifest, on behalf of the datagram's sender.
    pub(crate) fn pay(&mut self, arrival: &Arrival<'_>) -> Result<Payment, Rejection> {
        self.budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)
    }

    /// Notes a block or manifest with a valid signature on `message`, which a seal must list.
    pub(crate) fn note_signed(&mut self, key: usize, signed_at: Timestamp, message: &[u8]) {
        self.keys.prefer(key);
        let signer = &self.keys[key];
        if signer.key.sealer().is_some() {
            self.admission.audit.note_block(signer.id, (signed_at, block_digest(message)));
        }
    }

    /// Takes a shard of an announcement or a seal. Returns whether a period's key has become known.
    pub(crate) fn read_notice(
        &mut self,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<bool, Rejection> {
        let (time, hint) = (shard.signed_at(), shard.key_hint());
        let is_seal = shard.kind() == ShardKind::Seal;
        self.keys.first_hinted(hint, time)?;
        // An announcement may come early. Old ones are refused, or they could push out the present.
        let later =
            arrival.time.saturating_add(if is_seal { Duration::ZERO } else { ANNOUNCED_AHEAD });
        let is_timely =
            |key: usize| [arrival.time, later].iter().any(|&at| self.keys[key].is_timely(time, at));
        if !self.keys.hinted(hint, time).any(is_timely) {
            return Err(Rejection::Stale);
        }
        if !shard.is_unsalted() {
            return Err(Rejection::BadSignature);
        }
        if !self.notices.add(shard) {
            return Ok(false);
        }

        let payment =
            self.notices_budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)?;
        let surcharge = self.notices.surcharge();
        let Self { keys, admission, notices, options, .. } = self;
        let (audit, content) = (&mut admission.audit, notices.restore().unwrap_or_default());
        let seal = Seal::parse(content)
            .filter(|seal| seal.entries().next().is_some_and(|(first, _)| first == time));
        let is_new = Vec::from_iter(keys.hinted(hint, time)).into_iter().find_map(|key| {
            let trusted = &mut keys[key];
            if !is_seal {
                return trusted.key.learn(time, content);
            }
            let seal = seal.as_ref()?;
            if audit.knows(trusted.id, seal) {
                return Some(false);
            }
            (trusted.is_timely(time, arrival.time) && seal.is_signed_by(&trusted.key)).then(|| {
                // A live verifier may have joined after the seal's first blocks.
                audit.note_seal(trusted.id, seal, options.throttle);
                true
            })
        });
        let outcome = match is_new {
            Some(true) => Outcome::New,
            // A repeat costs no check, but anyone can send one that needs decoding.
            Some(false) if surcharge == 0 => Outcome::Unneeded,
            _ => Outcome::Wasted { surcharge },
        };
        self.notices_budget.settle(payment, outcome);
        Ok(is_new.ok_or(Rejection::BadSignature)? && !is_seal)
    }
}
