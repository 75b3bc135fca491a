//! A public key as one verifier holds it: with the periods that were announced to that verifier.

use std::ops::{Deref, Range};

use sigcast_core::{KeyId, LevelVerifier, Rejection, RootVerifier, Timestamp};

use super::PublicKey;
use super::forward::Announced;
use crate::scheme::{Check, Cost};

/// This many of the newest announced periods are always kept, so that replaying older announcements
/// cannot push out a live flow's present period.
const NEWEST_PERIODS: usize = 256;
/// This many older periods are kept too, for a file where an earlier recording follows a later one.
const OLDER_PERIODS: usize = 256;

#[derive(Debug)]
pub(crate) struct VerifyingKey {
    key: PublicKey,
    checked_levels: usize,
    announced: Announced,
}

impl VerifyingKey {
    pub(crate) fn new(key: PublicKey) -> Self {
        Self { checked_levels: key.levels(), key, announced: Announced::new() }
    }

    /// Checks only the first `level` levels of each signature, and one at least.
    pub(crate) fn weakened_to(self, level: usize) -> Self {
        Self { checked_levels: level.clamp(1, self.key.levels()), ..self }
    }

    /// Adds the proof of the period at `start`. For a valid proof, returns whether it is new.
    pub(crate) fn learn(&mut self, start: Timestamp, proof: &[u8]) -> Option<bool> {
        let forward = self.key.forward.as_ref()?;
        let period = forward.schedule.period_at(start)?;
        if forward.schedule.start_of(period) != start {
            return None;
        }
        if self.announced.get(&period).is_some_and(|known| **known == *proof) {
            return Some(false);
        }
        forward.prove(period, proof)?;
        let is_new = self.announced.insert(period, proof.into()).is_none();
        if self.announced.len() > NEWEST_PERIODS + OLDER_PERIODS {
            // In a flow that moves forward, the furthest period is the oldest.
            let older = self.announced.keys().take(OLDER_PERIODS + 1);
            let furthest = *older.max_by_key(|other| other.abs_diff(period))?;
            self.announced.remove(&furthest);
        }
        Some(is_new)
    }

    /// Whether a signature of this time and length cannot be checked before an announcement comes.
    pub(crate) fn awaits_announcement(&self, time: Timestamp, signature_len: usize) -> bool {
        let period = self.key.schedule().and_then(|schedule| schedule.period_at(time));
        period.is_some_and(|period| !self.announced.contains_key(&period))
            && self.key.announced_len() == Some(signature_len)
    }

    /// What checking a signature of this time and length costs.
    pub(crate) fn cost(&self, time: Timestamp, signature_len: usize) -> Cost {
        match &self.key.forward {
            Some(forward) => forward.cost_at(time, signature_len),
            None => self.key.inner.cost(),
        }
    }

    pub(crate) fn verify_all(&self, checks: &mut [Check<'_>]) {
        self.key.verify_all_with(checks, self.checked_levels, &self.announced);
    }
}

impl Deref for VerifyingKey {
    type Target = PublicKey;

    fn deref(&self) -> &PublicKey {
        &self.key
    }
}

impl RootVerifier for VerifyingKey {
    fn id(&self) -> KeyId {
        self.key.id()
    }

    fn signature_len(&self) -> usize {
        self.key.signature_len()
    }

    fn verify_root(
        &self,
        signed_at: Timestamp,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Rejection> {
        if self.awaits_announcement(signed_at, signature.len()) {
            return Err(Rejection::Unverifiable);
        }
        let mut checks = [Check::new(message, signature).at(signed_at)];
        self.verify_all(&mut checks);
        checks[0].is_valid.then_some(()).ok_or(Rejection::BadSignature)
    }
}

impl RootVerifier for PublicKey {
    fn id(&self) -> KeyId {
        self.id()
    }

    fn signature_len(&self) -> usize {
        self.signature_len()
    }

    fn verify_root(
        &self,
        signed_at: Timestamp,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Rejection> {
        VerifyingKey::new(self.clone()).verify_root(signed_at, message, signature)
    }
}

impl LevelVerifier for PublicKey {
    fn levels(&self) -> usize {
        self.levels()
    }

    fn verify_levels(&self, message: &[u8], signature: &[u8], levels: Range<usize>) -> bool {
        !levels.is_empty() && self.inner.verify_levels(message, signature, levels)
    }

    fn strength_at(&self, level: usize) -> u32 {
        self.strength_at(level)
    }
}
