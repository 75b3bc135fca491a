//! The state that every kind of flow verifies against, which announcements and seals update.

use std::time::Duration;

use sigcast_core::shard::{Layout, Shard, ShardKind};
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
        screen(&self.keys, &shard.layout, arrival.time)?;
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
        // A notice's spare shards start a set that never ends. Only a new notice vouches for the clock.
        if is_new == Some(true) {
            notices.expire(|set| screen(keys, set, arrival.time).is_err());
        }
        Ok(is_new.ok_or(Rejection::BadSignature)? && !is_seal)
    }
}

/// Whether a trusted key could have sent this notice for it to arrive `now`.
fn screen(keys: &Keyring, notice: &Layout, now: Timestamp) -> Result<(), Rejection> {
    let (time, hint) = (notice.name.id, notice.key_hint);
    keys.first_hinted(hint, time)?;
    // An announcement may come early. Old ones are refused, or they could push out the present.
    let ahead = if notice.kind == ShardKind::Seal { Duration::ZERO } else { ANNOUNCED_AHEAD };
    let arrivals = [now, now.saturating_add(ahead)];
    let is_timely = |key: usize| arrivals.iter().any(|&at| keys[key].is_timely(time, at));
    keys.hinted(hint, time).any(is_timely).then_some(()).ok_or(Rejection::Stale)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::{Outbound, Signer, SignerOptions, Stream};
    use crate::key::{ForwardKey, ForwardOptions, Scheme};

    #[test]
    fn a_live_verifier_keeps_only_the_unfinished_notices_that_can_still_end() {
        let at = |seconds: u64| Timestamp::from_micros((1_800_000_000 + seconds) * 1_000_000);
        let options = ForwardOptions::new(Scheme::Ed25519)
            .period(Duration::from_secs(1))
            .lifetime(Some(Duration::from_secs(120)));
        let mut key = ForwardKey::generate(&options, at(0), None, &|_| {}).unwrap();
        let mut signer = Signer::new(key.signing_key(), &SignerOptions::new().block(1)).unwrap();
        let mut outbound = Outbound::new(Stream::unnamed(), 1472);
        let [mut live, mut recorded] =
            [VerifierOptions::new(), VerifierOptions::recorded()].map(|options| {
                VerifierState::new([key.public_key().clone()].into(), &options).unwrap()
            });
        for now in (0..100).map(at) {
            key.advance(now).unwrap();
            (0..100).for_each(|_| signer.push(&mut outbound, b"x", now).unwrap());
            signer.poll(now);
            let read = |datagram: &[u8]| {
                let Ok(shard) = Shard::parse(datagram) else { return };
                for state in [&mut live, &mut recorded] {
                    let arrival = Arrival::new(datagram, Stream::unnamed(), now);
                    state.read_notice(&shard, &arrival).unwrap();
                }
            };
            signer.drain(read).unwrap();
        }
        // A period's notices are timely for its own second, and for the age and the skew of 10 s each.
        let counts = (live.notices.unfinished(), recorded.notices.unfinished());
        assert!((18..=22).contains(&counts.0) && counts.1 > 90, "{counts:?}");
    }
}
