//! Compares the blocks that a verifier has received with the seals that list them.

use std::collections::{BTreeMap, VecDeque};

use hashlink::LinkedHashMap;
use sigcast_core::hash::Digest;
use sigcast_core::{KeyId, Timestamp};

use super::seal::{Seal, SealEntry};

/// The limits on blocks and seals hold for each key. Past them the oldest entries go.
const MAX_BLOCKS: usize = 1 << 14;
const MAX_SEALS: usize = 1024;
/// Bounds the memory of a caller that never takes the findings.
const MAX_FINDINGS: usize = 1 << 16;

/// What is known of a block or a seal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// The block came and a seal lists it, or the seal has its place in the chain.
    Sealed,
    /// The block came, but no seal for it did.
    Unsealed,
    /// The block or seal has not come, although a seal lists or follows it.
    Dropped,
    /// The block or seal is genuine, but came after one that was sent later.
    Reordered,
    /// A seal contradicts this validly signed item: the key is stolen, or the signer cheats.
    Spliced,
}

impl Standing {
    /// The standing's name in lower case, as reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sealed => "sealed",
            Self::Unsealed => "unsealed",
            Self::Dropped => "dropped",
            Self::Reordered => "reordered",
            Self::Spliced => "spliced",
        }
    }
}

/// The standing of one block or seal. A later finding about the same one replaces an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The trusted key that the finding concerns.
    pub key: KeyId,
    /// The block's [time](crate::flow::Delivery::signed_at), or that of a seal's first block.
    pub signed_at: Timestamp,
    /// What was found.
    pub standing: Standing,
    /// The seal's SHA-256, if the finding is about a seal and not a block.
    pub seal: Option<[u8; 32]>,
}

/// What seals have shown, in total over all forward-secure keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SealCounters {
    /// Payloads delivered from blocks that a seal lists.
    pub sealed_payloads: u64,
    payloads: u64,
    blocks: [u64; 5],
    seals: [u64; 5],
}

impl SealCounters {
    /// Payloads delivered from blocks that no seal lists.
    pub fn unsealed_payloads(&self) -> u64 {
        self.payloads - self.sealed_payloads
    }

    /// Blocks of this standing.
    pub fn blocks(&self, standing: Standing) -> u64 {
        self.blocks[standing as usize]
    }

    /// Seals of this standing.
    pub fn seals(&self, standing: Standing) -> u64 {
        self.seals[standing as usize]
    }
}

struct Block {
    standing: Standing,
    payloads: u64,
    /// The block's number in order of arrival, or zero if it has not come.
    arrival: u64,
}

#[derive(Default)]
struct History {
    blocks: BTreeMap<SealEntry, Block>,
    /// For each seal, the time of its first block maps to that of its last, and the seal's hash.
    spans: BTreeMap<Timestamp, (Timestamp, Digest)>,
    /// The block times of each payload whose pieces lie in several blocks, until all are sealed.
    joined: VecDeque<Box<[Timestamp]>>,
    /// Each seal's hash and its predecessor's hash, by the seal's run and number.
    links: LinkedHashMap<([u8; 16], u32), (Digest, Digest)>,
    highest: LinkedHashMap<[u8; 16], u32>,
    first_block: Option<Timestamp>,
    arrivals: u64,
}

#[derive(Default)]
struct Tally {
    counters: SealCounters,
    findings: VecDeque<Finding>,
}

#[derive(Default)]
pub(crate) struct Audit {
    histories: Vec<(KeyId, History)>,
    tally: Tally,
    /// The latest block's payloads, which are counted together so that most cost no search.
    uncounted: Option<(KeyId, Timestamp, u64)>,
}

impl Audit {
    pub(crate) fn counters(&self) -> SealCounters {
        let mut counters = self.tally.counters;
        if let Some((key, id, payloads)) = self.uncounted
            && let Some((_, history)) = self.histories.iter().find(|(own, _)| *own == key)
            && let Some(block) = arrived(&history.blocks, id).next()
        {
            counters.payloads += payloads;
            counters.sealed_payloads += if is_listed(block.standing) { payloads } else { 0 };
        }
        counters
    }

    pub(crate) fn take_findings(&mut self, is_end: bool) -> impl Iterator<Item = Finding> {
        if is_end {
            self.finish();
        }
        self.tally.findings.drain(..)
    }

    #[inline]
    pub(crate) fn note_payload(&mut self, key: &KeyId, signed_at: Timestamp) {
        match &mut self.uncounted {
            _ if self.histories.is_empty() => {}
            Some((own, id, payloads)) if *id == signed_at && own == key => *payloads += 1,
            _ => {
                self.settle();
                self.uncounted = Some((*key, signed_at, 1));
            }
        }
    }

    /// Counts a payload whose pieces are in the blocks of these times.
    pub(crate) fn note_joined(&mut self, key: &KeyId, times: &[Timestamp]) {
        if let [only] = times {
            return self.note_payload(key, *only);
        }
        if let Some((_, history)) = self.histories.iter_mut().find(|(own, _)| own == key) {
            self.tally.counters.payloads += 1;
            match are_listed(&history.blocks, times) {
                true => self.tally.counters.sealed_payloads += 1,
                false => history.joined.push_back(times.into()),
            }
            while history.joined.len() > MAX_BLOCKS && history.joined.pop_front().is_some() {}
        }
    }

    /// Notes a block whose signature has just passed.
    pub(crate) fn note_block(&mut self, key: KeyId, entry: SealEntry) {
        let (history, tally) = self.open(key);
        history.arrivals += 1;
        history.first_block.get_or_insert(entry.0);
        let is_spanned = history.span_before(entry.0).is_some_and(|(last, _)| entry.0 <= *last);
        match history.blocks.get_mut(&entry) {
            Some(block) if block.standing == Standing::Dropped => {
                tally.change(key, entry.0, block, Standing::Reordered)
            }
            Some(_) => {}
            None => {
                let mut block = tally.new_block(history.arrivals);
                if is_spanned {
                    tally.change(key, entry.0, &mut block, Standing::Spliced);
                }
                history.blocks.insert(entry, block);
            }
        }
        history.trim(key, tally);
    }

    pub(crate) fn knows(&self, key: KeyId, seal: &Seal<'_>) -> bool {
        let (hash, last) =
            (seal.hash(), seal.entries().map(|(id, _)| id).max().unwrap_or_default());
        // A seal's span is remembered for longer than its link.
        let known = |history: &History| {
            history.links.get(&(seal.link.run, seal.link.number)).is_some_and(|link| link.0 == hash)
                || history.span_before(last).is_some_and(|span| span.1 == hash)
        };
        self.histories.iter().any(|(own, history)| *own == key && known(history))
    }

    /// Notes a new, valid seal. A verifier that `joins_late` misses nothing before its first block.
    pub(crate) fn note_seal(&mut self, key: KeyId, seal: &Seal<'_>, joins_late: bool) {
        let (history, tally) = self.open(key);
        let ids = seal.entries().map(|(id, _)| id);
        let Some((first, last)) = ids.clone().min().zip(ids.max()) else { return };
        // One signer's seals never overlap, even in different runs.
        let overlaps = history.span_before(last).is_some_and(|(end, _)| *end > first);
        let standing = history.chain(seal, &mut tally.counters, joins_late, overlaps);
        tally.report(Finding { key, signed_at: first, standing, seal: Some(seal.hash()) });

        let (mut latest, mut start) = (0, first);
        for entry in seal.entries() {
            let is_early = joins_late && history.first_block.is_none_or(|joined| entry.0 < joined);
            if is_early && !history.blocks.contains_key(&entry) {
                start = start.max(entry.0.saturating_add(std::time::Duration::from_micros(1)));
                continue;
            }
            let block = history.blocks.entry(entry).or_insert_with(|| tally.new_block(0));
            let standing = match block.arrival {
                0 => Standing::Dropped,
                arrival if arrival < latest => Standing::Reordered,
                _ => Standing::Sealed,
            };
            latest = latest.max(block.arrival);
            if block.standing == Standing::Unsealed {
                tally.change(key, entry.0, block, standing);
            }
        }
        for ((id, _), block) in history.blocks.range_mut(dated(first, last)) {
            if block.standing == Standing::Unsealed {
                tally.change(key, *id, block, Standing::Spliced);
            }
        }
        history.spans.extend((start <= last).then(|| (start, (last, seal.hash()))));
        let waiting = history.joined.len();
        history.joined.retain(|times| !are_listed(&history.blocks, times));
        tally.counters.sealed_payloads += (waiting - history.joined.len()) as u64;
        history.trim(key, tally);
    }

    /// Reports the blocks that no seal has come for.
    fn finish(&mut self) {
        self.settle();
        for (key, history) in &mut self.histories {
            while history.forget_oldest(*key, &mut self.tally) {}
        }
    }

    fn open(&mut self, key: KeyId) -> (&mut History, &mut Tally) {
        self.settle();
        let at = self.histories.iter().position(|(own, _)| *own == key).unwrap_or_else(|| {
            self.histories.push((key, History::default()));
            self.histories.len() - 1
        });
        (&mut self.histories[at].1, &mut self.tally)
    }

    fn settle(&mut self) {
        self.tally.counters = self.counters();
        if let Some((key, id, payloads)) = self.uncounted.take()
            && let Some((_, history)) = self.histories.iter_mut().find(|(own, _)| *own == key)
            && let Some((_, block)) = history
                .blocks
                .range_mut(dated(id, id))
                .find(|(_, block)| block.standing != Standing::Dropped)
        {
            block.payloads += payloads;
        }
    }
}

impl History {
    /// The end and the hash of the last seal that starts no later than `time`.
    fn span_before(&self, time: Timestamp) -> Option<&(Timestamp, Digest)> {
        self.spans.range(..=time).next_back().map(|(_, span)| span)
    }

    fn chain(
        &mut self,
        seal: &Seal<'_>,
        counters: &mut SealCounters,
        joins_late: bool,
        overlaps: bool,
    ) -> Standing {
        let (run, number, hash) = (seal.link.run, seal.link.number, seal.hash());
        let neighbour = |number: Option<u32>| self.links.get(&(run, number?));
        let is_contradicted = overlaps
            || neighbour(Some(number)).is_some()
            || neighbour(number.checked_sub(1))
                .is_some_and(|(before, _)| *before != seal.link.previous)
            || neighbour(number.checked_add(1)).is_some_and(|(_, follows)| *follows != hash);
        let highest = self.highest.get(&run).copied();
        let dropped = &mut counters.seals[Standing::Dropped as usize];
        let standing = match highest {
            _ if is_contradicted => Standing::Spliced,
            Some(highest) if number <= highest => {
                *dropped = dropped.saturating_sub(1);
                Standing::Reordered
            }
            _ => {
                let unseen = if joins_late { 0 } else { number };
                *dropped += u64::from(highest.map_or(unseen, |highest| number - highest - 1));
                Standing::Sealed
            }
        };
        counters.seals[standing as usize] += 1;
        self.highest.insert(run, number.max(highest.unwrap_or(0)));
        self.links.insert((run, number), (hash, seal.link.previous));
        standing
    }

    fn trim(&mut self, key: KeyId, tally: &mut Tally) {
        while self.blocks.len() > MAX_BLOCKS && self.forget_oldest(key, tally) {}
        while self.links.len() > MAX_SEALS && self.links.pop_front().is_some() {}
        while self.highest.len() > MAX_SEALS && self.highest.pop_front().is_some() {}
    }

    /// Forgets the oldest block, and any span that starts there, or a late copy would look spliced.
    fn forget_oldest(&mut self, key: KeyId, tally: &mut Tally) -> bool {
        let Some(((signed_at, _), block)) = self.blocks.pop_first() else { return false };
        while self.spans.first_key_value().is_some_and(|(first, _)| *first <= signed_at)
            && self.spans.pop_first().is_some()
        {}
        if block.standing == Standing::Unsealed {
            tally.report(Finding { key, signed_at, standing: block.standing, seal: None });
        }
        true
    }
}

impl Tally {
    fn new_block(&mut self, arrival: u64) -> Block {
        self.counters.blocks[Standing::Unsealed as usize] += 1;
        Block { standing: Standing::Unsealed, payloads: 0, arrival }
    }

    /// Moves a block on from unsealed or dropped, where none of its payloads counted as sealed.
    fn change(&mut self, key: KeyId, signed_at: Timestamp, block: &mut Block, standing: Standing) {
        self.counters.blocks[std::mem::replace(&mut block.standing, standing) as usize] -= 1;
        self.counters.blocks[standing as usize] += 1;
        self.counters.sealed_payloads += if is_listed(standing) { block.payloads } else { 0 };
        self.report(Finding { key, signed_at, standing, seal: None });
    }

    fn report(&mut self, finding: Finding) {
        if self.findings.len() == MAX_FINDINGS {
            self.findings.pop_front();
        }
        self.findings.push_back(finding);
    }
}

fn are_listed(blocks: &BTreeMap<SealEntry, Block>, times: &[Timestamp]) -> bool {
    times.iter().all(|&time| {
        let mut came = arrived(blocks, time).peekable();
        came.peek().is_some() && came.all(|block| is_listed(block.standing))
    })
}

/// The blocks of this time that have come.
fn arrived(blocks: &BTreeMap<SealEntry, Block>, time: Timestamp) -> impl Iterator<Item = &Block> {
    let known = blocks.range(dated(time, time)).map(|(_, block)| block);
    known.filter(|block| block.standing != Standing::Dropped)
}

fn is_listed(standing: Standing) -> bool {
    matches!(standing, Standing::Sealed | Standing::Reordered)
}

fn dated(first: Timestamp, last: Timestamp) -> std::ops::RangeInclusive<SealEntry> {
    (first, [0; 32])..=(last, [0xff; 32])
}
