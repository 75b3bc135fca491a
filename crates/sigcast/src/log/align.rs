//! Lines up one file with the digests that were signed for it, in bounded memory.
//!
//! While the two agree they are only compared. After a difference, a window of each is diffed. If
//! the windows have little in common, the rest of the signatures are searched for the file's lines.
//! Whatever is guessed here, a line counts as verified only if its whole digest is the signed one.

use std::collections::VecDeque;
use std::io;

use gix_imara_diff::{Algorithm, Diff, Token};
use hashbrown::{HashMap, HashSet};

use super::Verdict;
use super::chain::{Chain, Listing};
use super::ledger::Ledger;
use super::lines::{LineReader, short};
use super::records::Record;
use crate::Timestamp;
use crate::hash::Digest;

const WINDOW: usize = 1 << 15;
const HALF: usize = WINDOW / 2;
/// The most lines that are remembered from a search that found nothing.
const LANDMARKS: usize = 1 << 17;

pub(super) struct Aligner<'a, 'b> {
    chain: &'a mut Chain<'b>,
    ledger: &'a mut Ledger,
    file: u64,
    lines: LineReader<'a>,
    signed: VecDeque<Digest>,
    /// The blocks that `signed` comes from.
    parts: VecDeque<Part>,
    /// The signed number of the next line to be taken, and of the line after the last one read.
    next_line: u64,
    end_line: u64,
    /// An even sample of the signed lines ahead. It spares a search that would find nothing.
    landmarks: Option<HashSet<u64>>,
}

struct Part {
    first_line: u64,
    count: usize,
    time: Timestamp,
    is_late: bool,
}

/// A signed line and a line of the file that are equal, by their places in the windows.
#[derive(Clone, Copy)]
struct Pair {
    signed: usize,
    found: usize,
    /// Whether the line is in each window only once, or directly follows such a pair.
    is_sure: bool,
}

struct Comparison {
    pairs: Vec<Pair>,
    /// The file's lines that the signed window lacks.
    foreign: HashSet<u64>,
    is_out_of_step: bool,
}

impl<'a, 'b> Aligner<'a, 'b> {
    pub(super) fn new(
        chain: &'a mut Chain<'b>,
        ledger: &'a mut Ledger,
        file: u64,
        lines: LineReader<'a>,
    ) -> Self {
        let (signed, parts, landmarks) = Default::default();
        Self { chain, ledger, file, lines, signed, parts, next_line: 1, end_line: 1, landmarks }
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        loop {
            self.fill(1)?;
            match self.signed.iter().zip(&self.lines.digests).take_while(|(a, b)| a == b).count() {
                0 if self.signed.is_empty() => break,
                0 if self.lines.digests.is_empty() => self.miss(self.signed.len())?,
                0 => self.realign()?,
                same => self.agree(same)?,
            }
        }
        self.ledger.lose(self.end_line - self.next_line);
        let rest = match self.chain.next_file()? {
            _ if self.chain.has_lost_blocks => Verdict::Unverifiable,
            Some(_) => Verdict::Inserted,
            None => Verdict::NotYetSigned,
        };
        self.ledger.end_file(&mut self.lines, rest)
    }

    fn fill(&mut self, least: usize) -> io::Result<()> {
        while self.signed.len() < least
            && let Some(Listing { fields, digests }) = self.chain.next_of(self.file)?
        {
            let (first_line, time, is_late) = (fields.first_line, fields.time, fields.is_late);
            let part = Part { first_line, count: digests.len(), time, is_late };
            self.parts.extend((part.count > 0).then_some(part));
            self.signed.extend(&digests);
            self.end_line = fields.next_line();
        }
        self.lines.fill(least)
    }

    /// Takes at least one line from either side.
    fn realign(&mut self) -> io::Result<()> {
        self.fill(WINDOW)?;
        // Among repeated lines, a longer window would pass for a deletion.
        let (signed, size) = (self.signed.len(), self.signed.len().max(WINDOW));
        self.lines.fill(size)?;
        let found = self.lines.digests.len().min(size);
        let (more_signed, more_found) = (signed == size, found == size);
        let Comparison { pairs, foreign, is_out_of_step } =
            Comparison::of(self.signed.iter(), self.lines.digests.iter().take(found));
        let until_sure = |is_early: &dyn Fn(&Pair) -> bool| {
            let last = pairs.iter().rposition(|pair| pair.is_sure && is_early(pair));
            &pairs[..last.map_or(0, |last| last + 1)]
        };
        if is_out_of_step
            && more_signed
            && let Some(distance) = self.search(&foreign, more_found)?
        {
            // Half a window stays before the find, for the lines that precede it in the file.
            let cut = signed + distance - HALF;
            match until_sure(&|pair| pair.signed < cut) {
                [] => self.miss(cut),
                sure => self.take(sure).map(drop),
            }
        } else if is_out_of_step && more_found {
            let sure = until_sure(&|pair| pair.found < HALF);
            self.add(if sure.is_empty() { HALF } else { 0 });
            self.take(sure).map(drop)
        } else if more_signed || more_found {
            // Near a window's end the diff lacks what follows, so that part is diffed again.
            let early = pairs.iter().take_while(|pair| pair.signed.max(pair.found) < HALF).count();
            match pairs.get(..early.max(1)) {
                Some(early) => self.take(early).map(drop),
                None => self.miss(signed.min(HALF)),
            }
        } else {
            let taken = self.take(&pairs)?;
            self.miss(signed - taken)
        }
    }

    /// How many signed lines lie between the window and the first that is among `wanted`.
    fn search(&mut self, wanted: &HashSet<u64>, is_window_full: bool) -> io::Result<Option<usize>> {
        if is_window_full && self.landmarks.as_ref().is_some_and(|known| known.is_disjoint(wanted))
        {
            return Ok(None);
        }
        let (mut records, mut distance) = (self.chain.records.fork(), 0);
        let (mut landmarks, mut mask) = (HashSet::new(), 0);
        while let Some(record) = records.next(self.chain.source)? {
            let Record::Block(block) = record else { continue };
            if block.head.file() != self.file {
                break;
            }
            if let Some(at) = block.digests.iter().position(|line| wanted.contains(&short(line))) {
                return Ok(Some(distance + at));
            }
            distance += block.digests.len();
            landmarks.extend(block.digests.iter().map(short).filter(|line| line & mask == 0));
            while landmarks.len() > LANDMARKS {
                mask = mask << 1 | 1;
                landmarks.retain(|line| line & mask == 0);
            }
        }
        self.landmarks = Some(landmarks);
        Ok(None)
    }

    /// Takes both sides up to and including the last of `pairs`, and returns how many signed lines that is.
    fn take(&mut self, pairs: &[Pair]) -> io::Result<usize> {
        let (mut signed, mut found) = (0, 0);
        for run in pairs.chunk_by(|one, next| one.precedes(next)) {
            self.miss(run[0].signed - signed)?;
            self.add(run[0].found - found);
            self.agree(run.len())?;
            (signed, found) = (run[0].signed + run.len(), run[0].found + run.len());
        }
        Ok(signed)
    }

    /// The only way for lines to pass. The caller has found the next `count` to be equal.
    fn agree(&mut self, mut count: usize) -> io::Result<()> {
        if !self.signed.drain(..count).eq(self.lines.digests.drain(..count)) {
            return Err(io::Error::other("lines that differ were paired"));
        }
        while let Some((taken, time, is_late)) = self.take_from_part(count) {
            self.ledger.agree(taken as u64, time, is_late)?;
            count -= taken;
        }
        Ok(())
    }

    fn miss(&mut self, mut count: usize) -> io::Result<()> {
        while let Some((taken, ..)) = self.take_from_part(count) {
            self.ledger.miss(self.signed.drain(..taken))?;
            count -= taken;
            self.fill(1)?;
        }
        Ok(())
    }

    fn add(&mut self, count: usize) {
        self.ledger.add(self.lines.digests.drain(..count));
    }

    /// Takes up to `most` lines off the first part. Lines that were skipped before it are lost.
    fn take_from_part(&mut self, most: usize) -> Option<(usize, Timestamp, bool)> {
        let part = self.parts.front_mut().filter(|_| most > 0)?;
        let (count, time, is_late) = (most.min(part.count), part.time, part.is_late);
        self.ledger.lose(part.first_line - self.next_line);
        (part.first_line, part.count) = (part.first_line + count as u64, part.count - count);
        self.next_line = part.first_line;
        if part.count == 0 {
            self.parts.pop_front();
        }
        Some((count, time, is_late))
    }
}

impl Pair {
    fn precedes(&self, next: &Self) -> bool {
        (self.signed + 1, self.found + 1) == (next.signed, next.found)
    }
}

impl Comparison {
    fn of<'a>(
        signed: impl Iterator<Item = &'a Digest>,
        found: impl Iterator<Item = &'a Digest>,
    ) -> Self {
        // For each different line: its digest, and how often each side has it.
        let (mut tokens, mut lines) = (HashMap::new(), Vec::<(&Digest, [u32; 2])>::new());
        let mut intern = |side: usize, digest| {
            let token = *tokens.entry(digest).or_insert_with(|| {
                lines.push((digest, [0; 2]));
                lines.len() - 1
            });
            lines[token].1[side] += 1;
            Token(token as u32)
        };
        let signed = Vec::from_iter(signed.map(|digest| intern(0, digest)));
        let found = Vec::from_iter(found.map(|digest| intern(1, digest)));
        let mut diff = Diff::default();
        diff.compute_with(Algorithm::Myers, &signed, &found, lines.len() as u32);

        let kept_signed = (0..signed.len()).filter(|&at| !diff.is_removed(at as u32));
        let kept_found = (0..found.len()).filter(|&at| !diff.is_added(at as u32));
        let (mut pairs, mut anchors) = (Vec::<Pair>::new(), 0);
        for (at, other) in kept_signed.zip(kept_found) {
            let is_unique = lines[signed[at].0 as usize].1 == [1, 1];
            let mut pair = Pair { signed: at, found: other, is_sure: is_unique };
            pair.is_sure |= pairs.last().is_some_and(|last| last.is_sure && last.precedes(&pair));
            anchors += usize::from(is_unique);
            pairs.push(pair);
        }
        let absent_from = |side: usize| lines.iter().filter(move |(_, counts)| counts[side] == 0);
        let foreign = HashSet::from_iter(absent_from(0).map(|(digest, _)| short(digest)));
        let is_out_of_step = anchors < foreign.len().min(absent_from(1).count());
        Self { pairs, foreign, is_out_of_step }
    }
}
