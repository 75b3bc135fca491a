//! The verifier: from a signature's proof to the period's key, and from that to the signature.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Schedule;
use super::layers::endorsed_message;
use super::nodes::TreeId;
use crate::bytes::Reader;
use crate::hash::Digest;
use crate::key::{KeyError, KeyId, PublicKey};
use crate::scheme::Verify;
use crate::{Error, Timestamp};

const VERSION: u8 = 1;
/// Packets of neighbouring periods can be in flight together.
const REMEMBERED_PERIODS: usize = 4;

/// So many of the newest announced periods are always kept, so that no replay of older
/// announcements pushes out a live flow's present one.
const NEWEST_PERIODS: usize = 256;
/// So many older ones are kept too, for a file in which an earlier recording follows a later one.
const OLDER_PERIODS: usize = 256;

pub(in crate::key) struct Public {
    pub(in crate::key) schedule: Schedule,
    pub(super) id: TreeId,
    root: Digest,
    /// The key of period zero, which stands for the scheme, lengths and strength of all.
    pub(in crate::key) first: PublicKey,
    sealer: Option<PublicKey>,
    encoded: Vec<u8>,
    /// Proofs that have passed, by period, each with its key.
    proven: Mutex<VecDeque<(u64, Proof, PublicKey)>>,
    /// Proofs that came in announcements. Only a verifier's own copy of a key has any.
    announced: Mutex<BTreeMap<u64, Proof>>,
}

pub(super) type Proof = Arc<[u8]>;

/// What a period's key signs. It names the period, so that a signature cannot be moved to another,
/// and whether the proof follows, so that nobody can add or strip that.
pub(super) fn dated_message(
    key: &KeyId,
    (period, is_announced): (u64, bool),
    message: &[u8],
) -> Vec<u8> {
    [
        &b"sigcast/1/forward\0"[..],
        key.as_bytes(),
        &(period as u32).to_be_bytes(),
        &[is_announced.into()],
        message,
    ]
    .concat()
}

impl Public {
    pub(super) fn new(schedule: Schedule, (id, root): (TreeId, Digest), first: PublicKey) -> Self {
        let encoded =
            [&[VERSION][..], &schedule.encode(), &id.0, &root, &first.to_named_bytes()].concat();
        Self {
            schedule,
            id,
            root,
            first,
            sealer: None,
            encoded,
            proven: Mutex::default(),
            announced: Mutex::default(),
        }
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
            Some((
                Schedule::read(input)?,
                (TreeId(input.take()?), input.take()?),
                PublicKey::read_named_bytes(input)?,
            ))
        };
        let (schedule, tree, (scheme, first)) = read().ok_or_else(damaged)?;
        Ok(Self::new(schedule, tree, PublicKey::from_bytes(scheme, first)?))
    }

    pub(in crate::key) fn unannounced(&self) -> Self {
        let alone = Self::new(self.schedule, (self.id, self.root), self.first.clone());
        Self { sealer: self.sealer.clone(), encoded: self.encoded.clone(), ..alone }
    }

    pub(in crate::key) fn sealer(&self) -> Option<&PublicKey> {
        self.sealer.as_ref()
    }

    pub(in crate::key) fn learn(&self, start: Timestamp, proof: &[u8]) -> Option<bool> {
        let period = self
            .schedule
            .period_at(start)
            .filter(|&period| self.schedule.start_of(period) == start)?;
        if lock(&self.announced).get(&period).is_some_and(|known| **known == *proof) {
            return Some(false);
        }
        self.prove(period, proof)?;
        let mut announced = lock(&self.announced);
        let is_new = announced.insert(period, proof.into()).is_none();
        if announced.len() > NEWEST_PERIODS + OLDER_PERIODS {
            // In a flow that moves forward, the furthest is the oldest.
            let older = announced.keys().take(OLDER_PERIODS + 1);
            let furthest = *older.max_by_key(|other| other.abs_diff(period))?;
            announced.remove(&furthest);
        }
        Some(is_new)
    }

    pub(in crate::key) fn lacks(&self, time: Timestamp) -> bool {
        self.schedule
            .period_at(time)
            .is_some_and(|period| !lock(&self.announced).contains_key(&period))
    }

    pub(in crate::key) fn verify_dated(
        &self,
        (own_id, time): (&KeyId, Timestamp),
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let check = || {
            let ((own, proof), period) = (
                signature.split_at_checked(self.first.signature_len())?,
                self.schedule.period_at(time)?,
            );
            let announced = if proof.is_empty() {
                Some(lock(&self.announced).get(&period)?.clone())
            } else {
                None
            };
            let key = self.key_of(period, announced.as_deref().unwrap_or(proof))?;
            Some(key.verify(&dated_message(own_id, (period, proof.is_empty()), message), own))
        };
        check() == Some(true)
    }

    fn proof_len(&self) -> usize {
        let ((upper, lower), key) = (self.schedule.depths(), self.first.as_bytes().len());
        let endorsement = key + 32 * upper as usize + self.first.signature_len();
        key + 32 * lower as usize + if upper > 0 { endorsement } else { 0 }
    }

    /// The key that `proof` shows to be that of `period`.
    pub(super) fn prove(&self, period: u64, proof: &[u8]) -> Option<PublicKey> {
        let ((upper, lower), mut input) = (
            self.schedule.depths(),
            Reader(Some(proof).filter(|proof| proof.len() == self.proof_len())?),
        );
        let mut climb = |tree: &TreeId, leaf: u64, depth: u32| {
            let key = input.slice(self.first.as_bytes().len())?;
            Some((key, tree.climb(leaf, key, input.slice(32 * depth as usize)?.as_chunks().0)))
        };
        let decode = |key| PublicKey::from_bytes(self.first.scheme(), key).ok();
        if upper == 0 {
            return climb(&self.id, period, lower)
                .filter(|(_, root)| *root == self.root)
                .and_then(|(key, _)| decode(key));
        }
        let (epoch, periods) = (period >> lower, self.id.of_epoch(period >> lower));
        let (key, root) = climb(&periods, period % (1 << lower), lower)?;
        let (endorser, _) = climb(&self.id, epoch, upper).filter(|(_, root)| *root == self.root)?;
        decode(endorser)?
            .verify(&endorsed_message(&periods, &root), input.0)
            .then(|| decode(key))?
    }

    fn key_of(&self, period: u64, proof: &[u8]) -> Option<PublicKey> {
        let proven = || lock(&self.proven);
        let known = proven()
            .iter()
            .find(|known| known.0 == period && *known.1 == *proof)
            .map(|known| known.2.clone());
        known.or_else(|| {
            let (key, mut proven) = (self.prove(period, proof)?, proven());
            proven.truncate(REMEMBERED_PERIODS - 1);
            proven.push_front((period, proof.into(), key.clone()));
            Some(key)
        })
    }
}

impl Verify for Public {
    /// A signature means nothing without its time.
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
        format!(
            "-{}{}",
            self.first.description(),
            sealer.map_or(String::new(), |sealer| format!("+{}", sealer.first.description()))
        )
    }
}

fn damaged() -> Error {
    KeyError::invalid("forward-secure public key", "is damaged, or of a later version")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
