//! From shards and repairs to manifests that are authentic and new, within the flood budget.

use super::mender::Mender;
use super::strays::Strays;
use super::{Assembly, Cargo, DECODING_COST, Manifest, Shard};
use crate::Timestamp;
use crate::flow::budget::Budget;
use crate::flow::keyring::Keyring;
use crate::flow::replay::Novelty;
use crate::flow::{Arrival, Rejection, VerifierOptions};
use crate::hash::Digest;

/// A passed check. Only this module makes one, and only one for each manifest.
pub(super) struct Verified {
    key: usize,
    bytes: Vec<u8>,
}

pub(super) struct Intake {
    options: VerifierOptions,
    budget: Budget,
    assembly: Assembly,
    mender: Mender,
    strays: Strays,
    signature_checks: u64,
}

impl Verified {
    /// A position among the verifier's keys.
    pub(super) fn key(&self) -> usize {
        self.key
    }

    pub(super) fn manifest(&self) -> Option<Manifest<'_>> {
        Manifest::parse(&self.bytes)
    }
}

impl Intake {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        Self {
            options: options.clone(),
            budget: Budget::new(options.throttle),
            assembly: Assembly::default(),
            mender: Mender::default(),
            strays: Strays::default(),
            signature_checks: 0,
        }
    }

    pub(super) fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    /// How many shards have turned out to be altered since the last call. `reading` is `None` at the end.
    pub(super) fn take_altered(&mut self, reading: Option<Timestamp>) -> u64 {
        self.strays.take_altered(reading)
    }

    /// The manifests that a shard or a repair completes. `reading` is the verifier's stopwatch's.
    pub(super) fn take(
        &mut self,
        keys: &mut Keyring,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
        reading: Timestamp,
    ) -> Result<Vec<Verified>, Rejection> {
        self.screen(keys, shard, arrival)?;
        // A repair's root is that of its own set, which no manifest can confirm.
        let root = (shard.cargo() == Cargo::Manifest).then(|| shard.root());
        let verified = match root {
            Some(root) => Vec::from_iter(self.take_shard(keys, (shard, root), arrival, reading)?),
            None => self.take_repair(keys, shard, arrival, reading)?,
        };
        self.strays.note(shard.layout.name, root, reading);
        Ok(verified)
    }

    fn take_repair(
        &mut self,
        keys: &mut Keyring,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
        reading: Timestamp,
    ) -> Result<Vec<Verified>, Rejection> {
        let Some(root) = self.mender.add(shard, reading)? else { return Ok(Vec::new()) };
        let payment = self.budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)?;
        let mut verified = Vec::new();
        for datagram in self.mender.mend(shard, &root) {
            let restored = Shard::parse(&datagram).ok().filter(|it| it.cargo() == Cargo::Manifest);
            let taken = restored.map(|it| {
                self.screen(keys, &it, arrival)?;
                self.take_shard(keys, (&it, it.root()), &arrival.of(&datagram), reading)
            });
            verified.extend(taken.and_then(Result::ok).flatten());
        }
        match verified.is_empty() {
            true => self.budget.blame(arrival.sender, DECODING_COST),
            false => self.budget.refund(arrival.sender, payment),
        }
        Ok(verified)
    }

    fn screen(
        &self,
        keys: &Keyring,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<(), Rejection> {
        keys.first_hinted(shard.key_hint(), shard.signed_at())?;
        self.options.is_fresh(shard.signed_at(), arrival.time).then_some(()).ok_or(Rejection::Stale)
    }

    fn take_shard(
        &mut self,
        keys: &mut Keyring,
        (shard, root): (&Shard<'_>, Digest),
        arrival: &Arrival<'_>,
        reading: Timestamp,
    ) -> Result<Option<Verified>, Rejection> {
        let (name, hint) = (shard.layout.name, shard.key_hint());
        let hinted = |novelty| {
            let keys = &*keys;
            keys.hinted(hint, name.id)
                .filter(move |&key| keys[key].replay.check(&name, 0) == novelty)
        };
        // Two keys may share the hint, and these be spare shards of the other's manifest.
        let was_accepted = hinted(Novelty::Seen).next().is_some();
        let refuse = |reason| if was_accepted { Ok(None) } else { Err(reason) };
        let may_be_new = hinted(Novelty::New).next().is_some();
        // An accepted manifest may have come in a copy that was padded or cut otherwise, which no repair covers.
        if may_be_new || was_accepted {
            self.mender.keep(&root, shard, arrival.datagram, reading);
        }
        if !may_be_new {
            return refuse(Rejection::Stale);
        }
        if !self.assembly.add_under(root, shard) {
            return Ok(None);
        }

        let Some(payment) = self.budget.pay(arrival.sender, arrival.time) else {
            return refuse(Rejection::Throttled);
        };
        let surcharge = if self.assembly.needs_decoding() { DECODING_COST } else { 0 };
        let bytes = self.assembly.restore().unwrap_or_default();
        let manifest = Manifest::parse(bytes).filter(|manifest| manifest.name == name);
        let signer = manifest.ok_or(Rejection::Malformed).and_then(|manifest| {
            let mut tried = hinted(Novelty::New).inspect(|_| self.signature_checks += 1);
            tried.find(|&key| manifest.is_signed_by(&keys[key].key)).ok_or(Rejection::BadSignature)
        });
        let key = match signer {
            Ok(key) => key,
            Err(reason) => {
                self.budget.blame(arrival.sender, surcharge);
                return refuse(reason);
            }
        };
        self.budget.reward(arrival.sender, payment);
        if !keys[key].is_timely(name.id, arrival.time) {
            return Err(Rejection::Stale);
        }
        // From here on it can never add its digests again.
        keys[key].replay.mark(&name, 0);
        self.strays.note_verified(name, root);
        let verified = Verified { key, bytes: bytes.into() };
        self.assembly.expire(self.options.stale_before(name.id));
        Ok(Some(verified))
    }
}
