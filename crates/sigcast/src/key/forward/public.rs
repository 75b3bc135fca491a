//! The public half of a forward-secure key: a proof gives a period's key, which checks signatures.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use super::layers::endorsed_message;
use super::nodes::TreeId;
use super::{Depths, Schedule};
use crate::bytes::Reader;
use crate::hash::Digest;
use crate::key::{KeyError, KeyId, PublicKey};
use crate::scheme::{Check, Cost, Verify};
use crate::{Error, Timestamp};

const VERSION: u8 = 1;
/// A few periods are cached, since packets of neighbouring periods can be in flight together.
const REMEMBERED_PERIODS: usize = 4;

pub(in crate::key) struct Public {
    pub(in crate::key) schedule: Schedule,
    pub(super) id: TreeId,
    root: Digest,
    /// The key of period zero, which has the scheme, lengths and strength of every period's key.
    pub(in crate::key) first: PublicKey,
    sealer: Option<PublicKey>,
    encoded: Vec<u8>,
    /// A cache of recent valid proofs, each with its period and key. It changes no verdict.
    proven: Mutex<VecDeque<(u64, Proof, PublicKey)>>,
}

pub(super) type Proof = Arc<[u8]>;
/// The proofs that have come in announcements, by period.
pub(in crate::key) type Announced = BTreeMap<u64, Proof>;

/// The message that a period's key signs. It names the period, so that a signature cannot move to
/// another. It says whether the proof follows, so that nobody can add or strip the proof.
pub(super) fn dated_message(
    key: &KeyId,
    period: u64,
    is_announced: bool,
    message: &[u8],
) -> Vec<u8> {
    let (period, form) = ((period as u32).to_be_bytes(), [is_announced.into()]);
    [&b"sigcast/1/forward\0"[..], key.as_bytes(), &period, &form, message].concat()
}

impl Public {
    pub(super) fn new(schedule: Schedule, id: TreeId, root: Digest, first: PublicKey) -> Self {
        let encoded =
            [&[VERSION][..], &schedule.encode(), &id.0, &root, &first.to_named_bytes()].concat();
        Self { schedule, id, root, first, sealer: None, encoded, proven: Mutex::default() }
    }

    /// What a sealing key signs in its first period, to certify this key's root and schedule.
    pub(super) fn certified_message(&self) -> Vec<u8> {
        [&b"sigcast/1/forward-certificate\0"[..], &self.encoded].concat()
    }

    pub(super) fn sealed_by(mut self, sealer: PublicKey, certificate: &[u8]) -> Option<Self> {
        let holds = sealer.schedule() == Some(self.schedule)
            && sealer.verify_at(self.schedule.start_of(0), &self.certified_message(), certificate);
        self.encoded.extend([sealer.as_bytes(), certificate].concat());
        holds.then_some(Self { sealer: Some(sealer), ..self })
    }

    pub(in crate::key) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let mut input = Reader(encoded);
        let key = Some(Self::read(&mut input)?).and_then(|key| match input.0 {
            [] => Some(key),
            _ => key.sealed_by(PublicKey::of_forward(Self::read(&mut input).ok()?), input.0),
        });
        key.filter(|key| key.encoded == encoded).ok_or_else(damaged)
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Error> {
        let mut read = || {
            let [VERSION] = input.take()? else { return None };
            let (schedule, id) = (Schedule::read(input)?, TreeId(input.take()?));
            Some((schedule, id, input.take()?, PublicKey::read_named_bytes(input)?))
        };
        let (schedule, id, root, (scheme, first)) = read().ok_or_else(damaged)?;
        Ok(Self::new(schedule, id, root, PublicKey::from_bytes(scheme, first)?))
    }

    pub(in crate::key) fn sealer(&self) -> Option<&PublicKey> {
        self.sealer.as_ref()
    }

    /// Hands each group of consecutive signatures of one period to that period's key.
    pub(in crate::key) fn verify_dated(
        &self,
        own_id: &KeyId,
        announced: &Announced,
        checks: &mut [Check<'_>],
    ) {
        let own_len = self.first.signature_len();
        let period = |check: &Check<'_>| self.schedule.period_at(check.signed_at);
        let is_alike = |one: &Check<'_>, next: &Check<'_>| {
            period(one) == period(next)
                && one.signature.get(own_len..) == next.signature.get(own_len..)
        };
        for group in checks.chunk_by_mut(is_alike) {
            let Some((period, carried)) = period(&group[0]).zip(group[0].signature.get(own_len..))
            else {
                continue;
            };
            let is_announced = carried.is_empty();
            let proof =
                announced.get(&period).filter(|_| is_announced).map_or(carried, |proof| proof);
            let Some(key) = self.key_of(period, proof) else { continue };
            let dated =
                |check: &Check<'_>| dated_message(own_id, period, is_announced, check.message);
            let messages = Vec::from_iter(group.iter().map(dated));
            let own = group.iter().map(|check| &check.signature[..own_len]).zip(&messages);
            let mut own =
                Vec::from_iter(own.map(|(signature, dated)| Check::new(dated, signature)));
            key.verify_all(&mut own);
            group.iter_mut().zip(own).for_each(|(check, own)| check.is_valid = own.is_valid);
        }
    }

    /// A signature costs only what its period's key takes, if it carries no proof and that key is at hand.
    pub(in crate::key) fn cost_at(&self, time: Timestamp, signature_len: usize) -> Cost {
        let period = self.schedule.period_at(time);
        let period = period.filter(|_| signature_len == self.first.signature_len());
        let proven = self.proven.lock().unwrap_or_else(PoisonError::into_inner);
        let known = proven.iter().find(|(known, ..)| Some(*known) == period);
        known.map_or(Cost::SLOW, |(.., key)| key.inner.cost())
    }

    fn proof_len(&self) -> usize {
        let (Depths { upper, lower }, key) = (self.schedule.depths(), self.first.as_bytes().len());
        let endorsement = key + 32 * upper as usize + self.first.signature_len();
        key + 32 * lower as usize + if upper > 0 { endorsement } else { 0 }
    }

    /// The key that `proof` shows to be that of `period`.
    pub(in crate::key) fn prove(&self, period: u64, proof: &[u8]) -> Option<PublicKey> {
        let Depths { upper, lower } = self.schedule.depths();
        let mut input = Reader(Some(proof).filter(|proof| proof.len() == self.proof_len())?);
        let mut climb = |tree: &TreeId, leaf: u64, depth: u32| {
            let key = input.slice(self.first.as_bytes().len())?;
            Some((key, tree.climb(leaf, key, input.slice(32 * depth as usize)?.as_chunks().0)))
        };
        let decode = |key| PublicKey::from_bytes(self.first.scheme(), key).ok();
        if upper == 0 {
            let (key, _) = climb(&self.id, period, lower).filter(|(_, root)| *root == self.root)?;
            return decode(key);
        }
        let (epoch, periods) = (period >> lower, self.id.of_epoch(period >> lower));
        let (key, root) = climb(&periods, period % (1 << lower), lower)?;
        let (endorser, _) = climb(&self.id, epoch, upper).filter(|(_, root)| *root == self.root)?;
        let is_endorsed = decode(endorser)?.verify(&endorsed_message(&periods, &root), input.0);
        is_endorsed.then(|| decode(key))?
    }

    fn key_of(&self, period: u64, proof: &[u8]) -> Option<PublicKey> {
        let proven = || self.proven.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., key)) = proven().iter().find(|it| it.0 == period && *it.1 == *proof) {
            return Some(key.clone());
        }
        let (key, mut proven) = (self.prove(period, proof)?, proven());
        proven.truncate(REMEMBERED_PERIODS - 1);
        proven.push_front((period, proof.into(), key.clone()));
        Some(key)
    }
}

impl Verify for Public {
    /// Refuses every signature, since a signature without its time has no period.
    fn verify(&self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn signature_len(&self) -> usize {
        self.first.signature_len() + self.proof_len()
    }

    fn encode(&self) -> &[u8] {
        &self.encoded
    }

    fn strength(&self, _: usize) -> u32 {
        self.first.strength()
    }

    fn parameters(&self) -> String {
        let sealer = self.sealer.as_ref().and_then(|sealer| sealer.forward.as_ref());
        let sealer = sealer.map(|sealer| format!("+{}", sealer.first.description()));
        format!("-{}{}", self.first.description(), sealer.unwrap_or_default())
    }
}

fn damaged() -> Error {
    KeyError::invalid("forward-secure public key", "is damaged, or of a later version")
}
