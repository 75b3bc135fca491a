//! Walks a log's signatures, and lets through only the blocks that are signed and in order.

use std::collections::HashMap;
use std::io;

use super::head::{Fields, Head, LineTree, Refusal};
use super::records::{Record, Records};
use super::{Fault, FaultKind, Finding, Signatures, Verifier};
use crate::Timestamp;
use crate::hash::Digest;
use crate::key::Schedule;

pub(super) type Report<'a> = &'a mut dyn FnMut(Finding) -> io::Result<()>;

/// A block whose head has passed.
pub(super) struct Listing {
    pub(super) fields: Fields,
    /// Empty if they do not hash to the signed root.
    pub(super) digests: Vec<Digest>,
}

pub(super) struct Chain<'a> {
    verifier: &'a Verifier,
    pub(super) source: &'a mut dyn Signatures,
    pub(super) records: Records,
    pub(super) report: Report<'a>,
    tree: LineTree,
    peeked: Option<Listing>,
    pub(super) first: Option<Fields>,
    pub(super) last: Option<Head>,
    /// Whether the last block is by a forward-secure key, whose promise of the next one binds.
    is_bound: bool,
    pub(super) torn_at: Option<u64>,
    /// The first thing that was wrong since the last sound block.
    trouble: Option<FaultKind>,
    /// Whether blocks may be gone just before the one that was read last, or before the end.
    pub(super) has_lost_blocks: bool,
    /// The heads from elsewhere that no block has met yet, by their links.
    awaited: HashMap<Digest, &'a Head>,
}

impl<'a> Chain<'a> {
    pub(super) fn new(
        verifier: &'a Verifier,
        source: &'a mut dyn Signatures,
        report: Report<'a>,
    ) -> Self {
        Self {
            verifier,
            source,
            records: Records::default(),
            report,
            tree: LineTree::default(),
            peeked: None,
            first: None,
            last: None,
            is_bound: false,
            torn_at: None,
            trouble: None,
            has_lost_blocks: false,
            awaited: verifier.heads.iter().map(|head| (head.link, head)).collect(),
        }
    }

    /// The file that the next block is for.
    pub(super) fn next_file(&mut self) -> io::Result<Option<u64>> {
        if self.peeked.is_none() {
            self.peeked = self.read()?;
        }
        Ok(self.peeked.as_ref().map(|listing| listing.fields.file))
    }

    /// The next block, if it is for `file`.
    pub(super) fn next_of(&mut self, file: u64) -> io::Result<Option<Listing>> {
        let is_of_file = self.next_file()? == Some(file);
        Ok(self.peeked.take_if(|_| is_of_file))
    }

    /// Reports what is wrong with the end, once all blocks are read.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        if let Some(kind) = self.trouble.or(self.last.is_none().then_some(FaultKind::NoSignatures))
        {
            self.fault(kind, None)?;
        }
        let Verifier { keys, allows_replicas, heads, .. } = self.verifier;
        let judge = |head: &Head| {
            let is_beyond = |last: &Head| {
                last.fields.log == head.fields.log && last.fields.number < head.fields.number
            };
            match head.verify(keys, *allows_replicas) {
                Err(_) => FaultKind::BadHead,
                Ok(_) if self.last.as_ref().is_none_or(is_beyond) => FaultKind::Cut,
                Ok(_) => FaultKind::Rewritten,
            }
        };
        let unmet = heads.iter().filter(|head| self.awaited.contains_key(&head.link));
        // Retention may have deleted an old head's block, but only from the chain's start.
        let is_expired = |head: &Head| {
            let precedes =
                |first: &Fields| first.log != head.fields.log || first.number > head.fields.number;
            self.verifier.is_before_since(head.signed_at())
                && self.first.as_ref().is_some_and(precedes)
        };
        let unmet = unmet.filter(|head| !is_expired(head));
        let unmet = Vec::from_iter(unmet.map(|head| (judge(head), head.signed_at())));
        for kind in [FaultKind::Cut, FaultKind::Rewritten, FaultKind::BadHead] {
            let latest = unmet.iter().filter(|(its, _)| *its == kind).map(|(_, time)| *time).max();
            if latest.is_some() {
                let from = self.last.as_ref().map(Head::signed_at);
                (self.report)(Finding::Fault(Fault { kind, from, until: latest }))?;
            }
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<Option<Listing>> {
        while let Some(record) = self.records.next(self.source)? {
            let block = match record {
                Record::Block(block) => block,
                Record::Junk => {
                    self.trouble.get_or_insert(FaultKind::Damaged);
                    continue;
                }
                Record::Torn(at) => {
                    self.torn_at = Some(at);
                    continue;
                }
            };
            let (head, last) = (block.head, self.last.as_ref());
            let schedule = match authenticate(self.verifier, &head, last) {
                Ok(schedule) => schedule,
                Err(kind) => {
                    self.trouble.get_or_insert(kind);
                    continue;
                }
            };
            let root = self.tree.root(&head.fields, head.context(), &block.seed, block.digests);
            let is_whole = root == head.root;
            let digests = if is_whole { block.digests.to_vec() } else { Vec::new() };

            let broken = break_before(&head.fields, last, self.is_bound, schedule);
            self.has_lost_blocks = broken == Some(FaultKind::Removed);
            if let Some(kind) = self.trouble.or(broken) {
                self.fault(kind, Some(head.signed_at()))?;
            }
            self.trouble = (!is_whole).then_some(FaultKind::Damaged);
            self.first.get_or_insert_with(|| head.fields.clone());
            self.is_bound = schedule.is_some();
            self.awaited.remove(&head.link);
            return Ok(Some(Listing { fields: self.last.insert(head).fields.clone(), digests }));
        }
        self.has_lost_blocks = self.trouble.is_some();
        Ok(None)
    }

    /// A fault that was over by the verifier's `since` is not reported.
    fn fault(&mut self, kind: FaultKind, until: Option<Timestamp>) -> io::Result<()> {
        let is_past = until.zip(self.verifier.since).is_some_and(|(until, since)| until <= since);
        if is_past || kind == FaultKind::LateStart && self.verifier.allows_late_start() {
            return Ok(());
        }
        let from = self.last.as_ref().map(Head::signed_at);
        (self.report)(Finding::Fault(Fault { kind, from, until }))
    }
}

/// Checks a head's signature, and that it comes after `last`. Returns its key's periods.
fn authenticate(
    verifier: &Verifier,
    head: &Head,
    last: Option<&Head>,
) -> Result<Option<Schedule>, FaultKind> {
    let schedule = match head.verify(&verifier.keys, verifier.allows_replicas) {
        Ok(key) => key.schedule(),
        // A signer with a new key goes on from the old key's blocks. That does not vouch for them.
        Err(Refusal::UnknownKey) if verifier.is_signer => None,
        Err(Refusal::UnknownKey) => return Err(FaultKind::UnknownKey(head.key())),
        Err(Refusal::Revoked) => return Err(FaultKind::Revoked),
        Err(Refusal::BadSignature) => return Err(FaultKind::Damaged),
    };
    let follows = |last: &Fields, next: &Fields| {
        (last.log, &last.name) == (next.log, &next.name)
            && last.number < next.number
            && (last.file, last.next_line()) <= (next.file, next.first_line)
    };
    let is_in_place = last.is_none_or(|last| follows(&last.fields, &head.fields));
    is_in_place.then_some(schedule).ok_or(FaultKind::Misplaced)
}

/// Whether something is missing between `last` and `next`.
///
/// A thief has only the later periods of a forward-secure key. So that key must enter a chain in its
/// first period, and sign each block by the time that a forward-secure block before it has promised.
fn break_before(
    next: &Fields,
    last: Option<&Head>,
    is_bound: bool,
    schedule: Option<Schedule>,
) -> Option<FaultKind> {
    let enters_late = schedule.is_some_and(|periods| periods.period_at(next.time) != Some(0));
    let Some(Head { fields: last, link, .. }) = last else {
        return (next.number > 0 || enters_late).then_some(FaultKind::LateStart);
    };
    if (last.number + 1, link) != (next.number, &next.previous) {
        return Some(FaultKind::Removed);
    }
    let is_overdue = is_bound && schedule.is_some() && next.time > last.due;
    (is_overdue || last.key != next.key && enters_late).then_some(FaultKind::Gap)
}
