//! Holds the blocks that came against the seals that came.

use std::collections::{BTreeMap, VecDeque};

use hashlink::LinkedHashMap;
use sigcast_core::hash::Digest;
use sigcast_core::{KeyId, Timestamp};

use super::seal::{Seal, SealEntry};

/// For each key. The oldest go first.
const MAX_BLOCKS: usize = 1 << 14;
const MAX_SEALS: usize = 1024;
/// For a caller that does not take them.
const MAX_FINDINGS: usize = 1 << 16;

/// What is known of a block or a seal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// A block that came and that a seal lists; or a seal in its place in the chain.
    Sealed,
    /// A block that came, and for which no seal did.
    Unsealed,
    /// A seal lists this block, or follows this seal, and it has not come.
    Dropped,
    /// It is genuine, but came after one that was sent later.
    Reordered,
    /// It is validly signed, and a seal contradicts it. Someone else has the key, or the signer cheats.
    Spliced,
}

impl Standing {
    /// In lower case, as reports spell it.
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

/// News of one block or seal. A later finding about it replaces an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    key: KeyId,
    signed_at: Timestamp,
    standing: Standing,
    seal: Option<Digest>,
}

impl Finding {
    /// The trusted key that it concerns.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// The block's [time](crate::flow::Delivery::signed_at), or that of a seal's first block.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }

    /// What was found.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// The seal's SHA-256, if this is about a seal and not a block.
    pub fn seal(&self) -> Option<[u8; 32]> {
        self.seal
    }
}

/// Totals under all forward-secure keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SealCounters {
    sealed_payloads: u64,
    payloads: u64,
    blocks: [u64; 5],
    seals: [u64; 5],
}

impl SealCounters {
    /// Payloads delivered from blocks that a seal lists.
    pub fn sealed_payloads(&self) -> u64 {
        self.sealed_payloads
    }

    /// Payloads delivered from the other blocks.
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
    /// Counts the blocks as they come.
    arrival: u64,
}

#[derive(Default)]
struct Book {
    blocks: BTreeMap<SealEntry, Block>,
    /// From each seal's first block to its last, with its hash.
    spans: BTreeMap<Timestamp, (Timestamp, Digest)>,
    /// The blocks of each payload that lies in several, until all are sealed.
    joined: VecDeque<Box<[Timestamp]>>,
    /// By run and number: a seal's hash, and the one that it follows.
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
    books: Vec<(KeyId, Book)>,
    tally: Tally,
    /// Payloads of one block, not yet booked, so that most cost no search.
    run: Option<(KeyId, Timestamp, u64)>,
}

impl Audit {
    pub(crate) fn counters(&self) -> SealCounters {
        let mut counters = self.tally.counters;
        if let Some((key, id, payloads)) = self.run
            && let Some((_, book)) = self.books.iter().find(|(own, _)| *own == key)
            && let Some((_, block)) = book
                .blocks
                .range(dated(id, id))
                .find(|(_, block)| block.standing != Standing::Dropped)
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
        match &mut self.run {
            _ if self.books.is_empty() => {}
            Some((own, id, payloads)) if *id == signed_at && own == key => *payloads += 1,
            _ => {
                self.settle();
                self.run = Some((*key, signed_at, 1));
            }
        }
    }

    /// For a payload whose pieces are in the blocks of these times.
    pub(crate) fn note_joined(&mut self, key: &KeyId, times: &[Timestamp]) {
        if let [only] = times {
            return self.note_payload(key, *only);
        }
        if let Some((_, book)) = self.books.iter_mut().find(|(own, _)| own == key) {
            self.tally.counters.payloads += 1;
            match are_listed(&book.blocks, times) {
                true => self.tally.counters.sealed_payloads += 1,
                false => book.joined.push_back(times.into()),
            }
            while book.joined.len() > MAX_BLOCKS && book.joined.pop_front().is_some() {}
        }
    }

    /// For a block whose signature has just passed.
    pub(crate) fn note_block(&mut self, key: KeyId, entry: SealEntry) {
        let (book, tally) = self.open(key);
        book.arrivals += 1;
        book.first_block.get_or_insert(entry.0);
        let is_spanned =
            book.spans.range(..=entry.0).next_back().is_some_and(|(_, (last, _))| entry.0 <= *last);
        match book.blocks.get_mut(&entry) {
            Some(block) if block.standing == Standing::Dropped => {
                tally.change((key, entry.0), block, Standing::Reordered)
            }
            Some(_) => {}
            None => {
                let mut block = tally.new_block(book.arrivals);
                if is_spanned {
                    tally.change((key, entry.0), &mut block, Standing::Spliced);
                }
                book.blocks.insert(entry, block);
            }
        }
        book.trim(key, tally);
    }

    pub(crate) fn knows(&self, key: KeyId, seal: &Seal<'_>) -> bool {
        let (hash, last) =
            (seal.hash(), seal.entries().map(|(id, _)| id).max().unwrap_or_default());
        // A span outlasts its link.
        let known = |book: &Book| {
            book.links.get(&(seal.link.run, seal.link.number)).is_some_and(|link| link.0 == hash)
                || book.spans.range(..=last).next_back().is_some_and(|(_, span)| span.1 == hash)
        };
        self.books.iter().any(|(own, book)| *own == key && known(book))
    }

    /// For a new seal whose signature has passed. One who `joins_late` has missed nothing before its first block.
    pub(crate) fn note_seal(&mut self, key: KeyId, seal: &Seal<'_>, joins_late: bool) {
        let (book, tally) = self.open(key);
        let ids = seal.entries().map(|(id, _)| id);
        let Some((first, last)) = ids.clone().min().zip(ids.max()) else { return };
        // One signer's seals never overlap, even in different runs.
        let overlaps =
            book.spans.range(..=last).next_back().is_some_and(|(_, (end, _))| *end > first);
        let standing = book.chain(seal, &mut tally.counters, (joins_late, overlaps));
        tally.tell(Finding { key, signed_at: first, standing, seal: Some(seal.hash()) });

        let (mut latest, mut start) = (0, first);
        for entry in seal.entries() {
            if joins_late
                && book.first_block.is_none_or(|joined| entry.0 < joined)
                && !book.blocks.contains_key(&entry)
            {
                start = start.max(entry.0.saturating_add(std::time::Duration::from_micros(1)));
                continue;
            }
            let block = book.blocks.entry(entry).or_insert_with(|| tally.new_block(0));
            let standing = match block.arrival {
                0 => Standing::Dropped,
                arrival if arrival < latest => Standing::Reordered,
                _ => Standing::Sealed,
            };
            latest = latest.max(block.arrival);
            if block.standing == Standing::Unsealed {
                tally.change((key, entry.0), block, standing);
            }
        }
        for ((id, _), block) in book
            .blocks
            .range_mut(dated(first, last))
            .filter(|(_, block)| block.standing == Standing::Unsealed)
        {
            tally.change((key, *id), block, Standing::Spliced);
        }
        book.spans.extend((start <= last).then(|| (start, (last, seal.hash()))));
        let waiting = book.joined.len();
        book.joined.retain(|times| !are_listed(&book.blocks, times));
        tally.counters.sealed_payloads += (waiting - book.joined.len()) as u64;
        book.trim(key, tally);
    }

    /// Reports the blocks that no seal has come for.
    fn finish(&mut self) {
        self.settle();
        for (key, book) in &mut self.books {
            while book.forget_oldest(*key, &mut self.tally) {}
        }
    }

    fn open(&mut self, key: KeyId) -> (&mut Book, &mut Tally) {
        self.settle();
        let at = self.books.iter().position(|(own, _)| *own == key).unwrap_or_else(|| {
            self.books.push((key, Book::default()));
            self.books.len() - 1
        });
        (&mut self.books[at].1, &mut self.tally)
    }

    fn settle(&mut self) {
        self.tally.counters = self.counters();
        if let Some((key, id, payloads)) = self.run.take()
            && let Some((_, book)) = self.books.iter_mut().find(|(own, _)| *own == key)
            && let Some((_, block)) = book
                .blocks
                .range_mut(dated(id, id))
                .find(|(_, block)| block.standing != Standing::Dropped)
        {
            block.payloads += payloads;
        }
    }
}

impl Book {
    fn chain(
        &mut self,
        seal: &Seal<'_>,
        counters: &mut SealCounters,
        (joins_late, overlaps): (bool, bool),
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
                *dropped +=
                    u64::from(highest.map_or(if joins_late { 0 } else { number }, |highest| {
                        number - highest - 1
                    }));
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

    /// A span goes with its first block, or a late copy of that would look spliced.
    fn forget_oldest(&mut self, key: KeyId, tally: &mut Tally) -> bool {
        let Some(((signed_at, _), block)) = self.blocks.pop_first() else { return false };
        while self.spans.first_key_value().is_some_and(|(first, _)| *first <= signed_at)
            && self.spans.pop_first().is_some()
        {}
        if block.standing == Standing::Unsealed {
            tally.tell(Finding { key, signed_at, standing: block.standing, seal: None });
        }
        true
    }
}

impl Tally {
    fn new_block(&mut self, arrival: u64) -> Block {
        self.counters.blocks[Standing::Unsealed as usize] += 1;
        Block { standing: Standing::Unsealed, payloads: 0, arrival }
    }

    /// From unsealed or dropped, which no payload has been counted as sealed under.
    fn change(
        &mut self,
        (key, signed_at): (KeyId, Timestamp),
        block: &mut Block,
        standing: Standing,
    ) {
        self.counters.blocks[std::mem::replace(&mut block.standing, standing) as usize] -= 1;
        self.counters.blocks[standing as usize] += 1;
        self.counters.sealed_payloads += if is_listed(standing) { block.payloads } else { 0 };
        self.tell(Finding { key, signed_at, standing, seal: None });
    }

    fn tell(&mut self, finding: Finding) {
        if self.findings.len() == MAX_FINDINGS {
            self.findings.pop_front();
        }
        self.findings.push_back(finding);
    }
}

fn are_listed(blocks: &BTreeMap<SealEntry, Block>, times: &[Timestamp]) -> bool {
    times.iter().all(|&time| {
        let mut came = blocks
            .range(dated(time, time))
            .filter(|(_, block)| block.standing != Standing::Dropped)
            .peekable();
        came.peek().is_some() && came.all(|(_, block)| is_listed(block.standing))
    })
}

fn is_listed(standing: Standing) -> bool {
    matches!(standing, Standing::Sealed | Standing::Reordered)
}

fn dated(first: Timestamp, last: Timestamp) -> std::ops::RangeInclusive<SealEntry> {
    (first, [0; 32])..=(last, [0xff; 32])
}
