//! Detects altered shards, so that the right counter has them. No delivery depends on this.
//!
//! One shard proves nothing, and an altered shard looks like the remnant of a lost manifest. It
//! stands out by sharing a time or a salt with a verified manifest that it is no part of. Even then
//! its verdict waits a moment, since two signers may sign in the same microsecond.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Timestamp;
use crate::hash::Digest;
use sigcast_core::packet::wire::BlockName;

/// Past either limit the oldest entry goes. An uncontradicted suspect then counts as a shard.
const MAX_VERIFIED: usize = 64;
const MAX_SUSPECTS: usize = 256;
/// A suspect is kept for longer than repairs take to follow their shards.
const KEPT_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct AlteredShards {
    verified: VecDeque<(BlockName, Digest)>,
    suspects: VecDeque<Suspect>,
    altered: u64,
}

/// Shards of one name and root whose manifest is not verified. Repairs have no root here.
struct Suspect {
    name: BlockName,
    root: Option<Digest>,
    count: u64,
    since: Timestamp,
    is_contradicted: bool,
}

impl AlteredShards {
    /// Notes a datagram that is counted as a shard. `now` is on a clock that only runs forwards.
    pub(super) fn note(&mut self, name: BlockName, root: Option<Digest>, now: Timestamp) {
        let mut suspect = Suspect { name, root, count: 1, since: now, is_contradicted: false };
        if self.verified.iter().rev().any(|manifest| suspect.is_part_of(manifest)) {
            return;
        }
        let is_same = |known: &&mut Suspect| (known.name, known.root) == (name, root);
        if let Some(known) = self.suspects.iter_mut().rev().find(is_same) {
            known.count += 1;
            return;
        }
        suspect.is_contradicted = self.verified.iter().any(|(other, _)| suspect.resembles(other));
        if self.suspects.len() == MAX_SUSPECTS {
            self.give_up_oldest();
        }
        self.suspects.push_back(suspect);
    }

    pub(super) fn note_verified(&mut self, name: BlockName, root: Digest) {
        self.suspects.retain_mut(|suspect| {
            suspect.is_contradicted |= suspect.resembles(&name);
            !suspect.is_part_of(&(name, root))
        });
        if self.verified.len() == MAX_VERIFIED {
            self.verified.pop_front();
        }
        self.verified.push_back((name, root));
    }

    /// Takes the count of altered shards among the suspects due by `now`. With `None`, all are due.
    #[inline]
    pub(super) fn take_altered(&mut self, now: Option<Timestamp>) -> u64 {
        let is_due = |suspect: &Suspect| {
            now.is_none_or(|now| now.saturating_since(suspect.since) > KEPT_FOR)
        };
        while self.suspects.front().is_some_and(is_due) {
            self.give_up_oldest();
        }
        std::mem::take(&mut self.altered)
    }

    fn give_up_oldest(&mut self) {
        let contradicted = self.suspects.pop_front().filter(|suspect| suspect.is_contradicted);
        self.altered += contradicted.map_or(0, |suspect| suspect.count);
    }
}

impl Suspect {
    fn is_part_of(&self, (name, root): &(BlockName, Digest)) -> bool {
        self.name == *name && self.root.is_none_or(|own| own == *root)
    }

    fn resembles(&self, name: &BlockName) -> bool {
        self.name.id == name.id || self.name.salt == name.salt
    }
}
