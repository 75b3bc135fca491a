//! Turns shards and repairs into manifests that are authentic and new, within the flood budget.

use sigcast_core::hash::Digest;
use sigcast_core::manifest::Manifest;
use sigcast_core::shard::{Shard, ShardKind};
use sigcast_core::{Rejection, Timestamp};

use super::altered::AlteredShards;
use super::repair_decoder::RepairDecoder;
use crate::budget::Outcome;
use crate::flow::shards::{Assembly, DECODING_COST};
use crate::flow::verify::{Arrival, Novelty, VerifierState};

/// A manifest that has passed its checks. Only this module makes one, once for each manifest.
pub(super) struct Verified {
    key: usize,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct ManifestChecker {
    assembly: Assembly,
    decoder: RepairDecoder,
    altered: AlteredShards,
}

impl Verified {
    /// The signing key's position in the keyring.
    pub(super) fn key(&self) -> usize {
        self.key
    }

    pub(super) fn manifest(&self) -> Option<Manifest<'_>> {
        Manifest::parse(&self.bytes)
    }
}

impl ManifestChecker {
    /// How many shards have proved altered since the last call. `reading` is `None` at the end.
    pub(super) fn take_altered(&mut self, reading: Option<Timestamp>) -> u64 {
        self.altered.take_altered(reading)
    }

    /// Takes a shard or a repair, and returns the manifests that it completes.
    pub(super) fn take(
        &mut self,
        state: &mut VerifierState,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<Vec<Verified>, Rejection> {
        screen(state, shard, arrival.time)?;
        // A repair's root is that of its own set, which no manifest can confirm.
        let root = (shard.kind() == ShardKind::Manifest).then(|| shard.root());
        let verified = match root {
            Some(root) => Vec::from_iter(self.take_shard(state, shard, root, arrival)?),
            None => self.take_repair(state, shard, arrival)?,
        };
        self.altered.note(shard.layout.name, root, state.stopwatch.reading());
        Ok(verified)
    }

    fn take_repair(
        &mut self,
        state: &mut VerifierState,
        shard: &Shard<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<Vec<Verified>, Rejection> {
        let Some(root) = self.decoder.add(shard, state.stopwatch.reading())? else {
            return Ok(Vec::new());
        };
        let payment = state.pay(arrival)?;
        let mut verified = Vec::new();
        for datagram in self.decoder.restore(shard, &root) {
            let restored =
                Shard::parse(&datagram).ok().filter(|it| it.kind() == ShardKind::Manifest);
            let taken = restored.map(|it| {
                screen(state, &it, arrival.time)?;
                self.take_shard(state, &it, it.root(), &arrival.of(&datagram))
            });
            verified.extend(taken.and_then(Result::ok).flatten());
        }
        let wasted = Outcome::Wasted { surcharge: DECODING_COST };
        state.budget.settle(payment, if verified.is_empty() { wasted } else { Outcome::Unneeded });
        Ok(verified)
    }

    fn take_shard(
        &mut self,
        state: &mut VerifierState,
        shard: &Shard<'_>,
        root: Digest,
        arrival: &Arrival<'_>,
    ) -> Result<Option<Verified>, Rejection> {
        let (name, hint) = (shard.layout.name, shard.key_hint());
        let keys = &state.keys;
        let hinted = |novelty| {
            keys.hinted(hint, name.id)
                .filter(move |&key| keys[key].replay.check(&name, 0) == novelty)
        };
        // Two keys may share the hint, and this may be a spare shard of the other key's manifest.
        let was_accepted = hinted(Novelty::Seen).next().is_some();
        let refuse = |reason| if was_accepted { Ok(None) } else { Err(reason) };
        let may_be_new = hinted(Novelty::New).next().is_some();
        // An accepted manifest may have come padded or cut differently, which no repair covers.
        if may_be_new || was_accepted {
            self.decoder.keep(&root, shard, arrival.datagram, state.stopwatch.reading());
        }
        if !may_be_new {
            return refuse(Rejection::Stale);
        }
        if !self.assembly.add_under(root, shard) {
            return Ok(None);
        }

        let Some(payment) = state.budget.pay(arrival.sender, arrival.time) else {
            return refuse(Rejection::Throttled);
        };
        let wasted = Outcome::Wasted { surcharge: self.assembly.surcharge() };
        let bytes = self.assembly.restore().unwrap_or_default();
        let manifest = Manifest::parse(bytes).filter(|manifest| manifest.name == name);
        let signer = manifest.ok_or(Rejection::Malformed).and_then(|manifest| {
            let signer = hinted(Novelty::New).find(|&key| {
                state.admission.counters.signature_checks += 1;
                manifest.is_signed_by(&state.keys[key].key)
            });
            signer.ok_or(Rejection::BadSignature)
        });
        state.budget.settle(payment, if signer.is_ok() { Outcome::New } else { wasted });
        let key = match signer {
            Ok(key) => key,
            Err(reason) => return refuse(reason),
        };
        if !state.keys[key].is_timely(name.id, arrival.time) {
            return Err(Rejection::Stale);
        }
        // From here on the manifest can never add its digests again.
        state.keys[key].replay.mark(&name, 0);
        self.altered.note_verified(name, root);
        let verified = Verified { key, bytes: bytes.into() };
        self.assembly.expire(|set| set.name.id < state.options.stale_before(name.id));
        Ok(Some(verified))
    }
}

/// Makes the checks of a shard that need no budget: its key hint and its age.
fn screen(state: &VerifierState, shard: &Shard<'_>, now: Timestamp) -> Result<(), Rejection> {
    state.keys.first_hinted(shard.key_hint(), shard.signed_at())?;
    state.options.is_fresh(shard.signed_at(), now).then_some(()).ok_or(Rejection::Stale)
}
