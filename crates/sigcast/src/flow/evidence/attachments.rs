//! What evidence carries for a forward-secure key: its periods' keys, and seals.

use std::collections::BTreeMap;

use sigcast_core::bytes::Reader;
use sigcast_core::shard::{Shard, ShardKind};
use sigcast_core::{Rejection, Timestamp};

use crate::flow::forward::{Seal, SealEntry};
use crate::flow::shards::Assembly;
use crate::key::{PublicKey, VerifyingKey};

#[derive(Clone, Debug, Default)]
pub(super) struct Attachments {
    /// The proofs of periods' keys, by the start of their period.
    proofs: BTreeMap<Timestamp, Vec<u8>>,
    pub(super) seals: Vec<Vec<u8>>,
}

impl Attachments {
    pub(super) fn is_empty(&self) -> bool {
        self.proofs.is_empty() && self.seals.is_empty()
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Option<Self> {
        let record = |input: &mut Reader<'_>| input.long_string().map(Vec::from);
        let proofs =
            (0..input.u16()?).map(|_| Some((Timestamp::from_micros(input.u64()?), record(input)?)));
        let proofs: Vec<_> = proofs.collect::<Option<_>>()?;
        if !proofs.is_sorted_by(|one, next| one.0 < next.0) {
            return None;
        }
        let seals = (0..input.u16()?).map(|_| record(input)).collect::<Option<_>>()?;
        Some(Self { proofs: proofs.into_iter().collect(), seals }).filter(|read| !read.is_empty())
    }

    pub(super) fn write(&self, file: &mut Vec<u8>) {
        let record = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        file.extend((self.proofs.len() as u16).to_be_bytes());
        for (start, proof) in &self.proofs {
            file.extend(start.as_micros().to_be_bytes());
            file.extend(record(proof));
        }
        file.extend((self.seals.len() as u16).to_be_bytes());
        self.seals.iter().for_each(|seal| file.extend(record(seal)));
    }

    /// A verifying key that knows the attached periods' keys, and no others.
    pub(super) fn verifying_key(&self, key: &PublicKey) -> Result<VerifyingKey, Rejection> {
        let mut key = VerifyingKey::new(key.clone());
        for (start, proof) in &self.proofs {
            key.learn(*start, proof).ok_or(Rejection::BadSignature)?;
        }
        Ok(key)
    }

    /// Whether all `blocks` are sealed. Each seal must be valid, list one of the blocks, and follow
    /// the seal before it, so that a receipt for the last seal dates them all.
    pub(super) fn check(&self, key: &PublicKey, blocks: &[SealEntry]) -> Result<bool, Rejection> {
        let holds = |seal: &Vec<u8>| {
            Seal::parse(seal).is_some_and(|seal| lists_any(&seal, blocks) && seal.is_signed_by(key))
        };
        let is_sound = self.seals.iter().all(holds) && self.is_chain();
        is_sound.then(|| self.lists_all(blocks)).ok_or(Rejection::BadSignature)
    }

    fn is_chain(&self) -> bool {
        let seals = || self.seals.iter().filter_map(|seal| Seal::parse(seal));
        seals().zip(seals().skip(1)).all(|(before, seal)| seal.follows(&before))
    }

    pub(super) fn lists_all(&self, blocks: &[SealEntry]) -> bool {
        let seals = || self.seals.iter().filter_map(|seal| Seal::parse(seal));
        blocks.iter().all(|block| seals().any(|seal| lists_any(&seal, &[*block])))
    }

    /// Keeps what `shard` completes, if that is a seal of one of `blocks` or the key of a period
    /// near `time`. Returns whether `key` has learned a new period's key.
    pub(super) fn offer(
        &mut self,
        assembly: &mut Assembly,
        shard: &Shard<'_>,
        key: &mut VerifyingKey,
        time: Option<Timestamp>,
        blocks: &[SealEntry],
    ) -> bool {
        let start = shard.signed_at();
        let Some(content) = assembly.add(shard).then(|| assembly.restore()).flatten() else {
            return false;
        };
        let reach = key.schedule().map(|schedule| 2 * schedule.period());
        let is_near = reach.zip(time).is_some_and(|(reach, time)| start.is_within(reach, time));
        if shard.kind() == ShardKind::Announcement {
            return is_near
                && key.learn(start, content).is_some()
                && self.proofs.insert(start, content.into()).is_none();
        }
        let is_needed = |seal: &Seal<'_>| {
            blocks.iter().any(|block| lists_any(seal, &[*block]) && !self.lists_all(&[*block]))
        };
        if Seal::parse(content).is_some_and(|seal| is_needed(&seal) && seal.is_signed_by(key)) {
            self.seals.push(content.into());
        }
        false
    }

    /// Drops the keys of periods that hold none of `blocks`, and the seals if they form no chain.
    pub(super) fn trimmed_to(mut self, key: &PublicKey, blocks: &[SealEntry]) -> Self {
        let period = |time| key.schedule().and_then(|schedule| schedule.period_at(time));
        self.proofs.retain(|start, _| blocks.iter().any(|(id, _)| period(*id) == period(*start)));
        self.seals.sort_by_key(|seal| Seal::parse(seal).and_then(|seal| seal.entries().next()));
        if !self.is_chain() {
            self.seals.clear();
        }
        self
    }
}

fn lists_any(seal: &Seal<'_>, blocks: &[SealEntry]) -> bool {
    seal.entries().any(|entry| blocks.contains(&entry))
}
