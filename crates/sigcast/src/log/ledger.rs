//! Records how each file lines up with its signatures, and then turns that into verdicts.
//!
//! Whether a line is missing or moved shows only once all files are read. Until then the record waits
//! in a temporary file, because a badly edited log has millions of differences.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::mem;

use hashbrown::HashMap;
use tempfile::SpooledTempFile;

use super::chain::Report;
use super::lines::{LineReader, short};
use super::{Finding, Lines, Verdict};
use crate::Timestamp;
use crate::hash::Digest;

/// So many unexpected lines can be recognised as moved. Further ones count as inserted or changed.
const MAX_MOVED: usize = 200_000;
const IN_MEMORY: usize = 2 << 20;

/// The kinds of step in the record. Each is followed by its numbers.
const FILE: u64 = 0;
const AGREEMENT: u64 = 1;
const DIFFERENCE: u64 = 2;

pub(super) struct Ledger {
    steps: BufWriter<SpooledTempFile>,
    /// The short digests of all signed lines that were not in their places, in order.
    missed: BufWriter<SpooledTempFile>,
    /// The same for the first of the files' lines that were not expected.
    added: Vec<u64>,
    open: Difference,
    /// Times are recorded as changes from this one, which are mostly zero.
    time: u64,
}

/// What lies between two agreements.
#[derive(Default)]
struct Difference {
    missed: u64,
    added: u64,
    /// Signed lines whose digests are gone, and how many of the missed ones come before them.
    lost: u64,
    lost_after: u64,
}

struct Replay<'a> {
    missed: BufReader<SpooledTempFile>,
    added: std::vec::IntoIter<u64>,
    /// For each line that has moved, how many missed and how many added copies are still to come.
    moves: HashMap<u64, [u32; 2]>,
    /// The place of the next line, in the file and in the signatures.
    next: Lines,
    next_signed: u64,
    unreported: Option<Lines>,
    report: Report<'a>,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let [steps, missed] = [(); 2].map(|()| BufWriter::new(SpooledTempFile::new(IN_MEMORY)));
        Self { steps, missed, added: Vec::new(), open: Difference::default(), time: 0 }
    }

    pub(super) fn begin_file(&mut self, given: usize, file: Option<u64>) -> io::Result<()> {
        self.write(&[FILE, given as u64, file.map_or(0, |file| file + 1)])
    }

    /// Reads the rest of the file, whose lines have the verdict `rest` unless they replace others.
    pub(super) fn end_file(&mut self, lines: &mut LineReader<'_>, rest: Verdict) -> io::Result<()> {
        while lines.fill(1).map(|()| !lines.digests.is_empty())? {
            self.add(lines.digests.drain(..));
        }
        self.close_difference(rest)
    }

    pub(super) fn agree(&mut self, count: u64, time: Timestamp, is_late: bool) -> io::Result<()> {
        self.close_difference(Verdict::Inserted)?;
        let change = time.as_micros() ^ mem::replace(&mut self.time, time.as_micros());
        self.write(&[AGREEMENT, count, change, is_late.into()])
    }

    pub(super) fn miss(
        &mut self,
        digests: impl ExactSizeIterator<Item = Digest>,
    ) -> io::Result<()> {
        self.open.missed += digests.len() as u64;
        digests
            .into_iter()
            .try_for_each(|digest| self.missed.write_all(&short(&digest).to_le_bytes()))
    }

    pub(super) fn add(&mut self, digests: impl ExactSizeIterator<Item = Digest>) {
        self.open.added += digests.len() as u64;
        self.added.extend(digests.take(MAX_MOVED - self.added.len()).map(|digest| short(&digest)));
    }

    pub(super) fn lose(&mut self, count: u64) {
        if self.open.lost == 0 {
            self.open.lost_after = self.open.missed;
        }
        self.open.lost += count;
    }

    /// Reports a verdict for every line, in the order of the record.
    pub(super) fn replay(self, report: Report<'_>) -> io::Result<()> {
        let (mut steps, mut missed) = (reread(self.steps)?, reread(self.missed)?);
        let mut copies = HashMap::<u64, [u32; 2]>::new();
        self.added.iter().for_each(|&line| copies.entry(line).or_default()[1] += 1);
        while !copies.is_empty() && !missed.fill_buf()?.is_empty() {
            if let Some([moved, added]) = copies.get_mut(&read_short(&mut missed)?) {
                *moved = (*moved + 1).min(*added);
            }
        }
        copies.values_mut().for_each(|[moved, added]| *added = *moved);
        missed.rewind()?;

        let (verdict, file, signed_line, signed_at) = (Verdict::Inserted, None, None, None);
        let next = Lines { given: 0, line: 1, count: 0, verdict, file, signed_line, signed_at };
        let (added, moves, mut time) = (self.added.into_iter(), copies, 0);
        let mut replay =
            Replay { missed, added, moves, next, next_signed: 1, unreported: None, report };
        while !steps.fill_buf()?.is_empty() {
            match read_numbers(&mut steps)? {
                [FILE] => {
                    let [given, file] = read_numbers(&mut steps)?;
                    replay.next =
                        Lines { given: given as usize, file: file.checked_sub(1), ..next };
                    replay.next_signed = 1;
                }
                [AGREEMENT] => {
                    let [count, change, is_late] = read_numbers(&mut steps)?;
                    time ^= change;
                    let verdict = if is_late == 1 { Verdict::Late } else { Verdict::Verified };
                    replay.emit(verdict, count, Some(Timestamp::from_micros(time)))?;
                }
                _ => {
                    let [missed, added, lost, lost_after, rest] = read_numbers(&mut steps)?;
                    let difference = Difference { missed, added, lost, lost_after };
                    replay.explain(difference, Verdict::ALL[rest as usize % Verdict::ALL.len()])?;
                }
            }
        }
        replay.unreported.map_or(Ok(()), |lines| (replay.report)(Finding::Lines(lines)))
    }

    fn close_difference(&mut self, rest: Verdict) -> io::Result<()> {
        match mem::take(&mut self.open) {
            Difference { missed: 0, added: 0, lost: 0, .. } => Ok(()),
            Difference { missed, added, lost, lost_after } => {
                self.write(&[DIFFERENCE, missed, added, lost, lost_after, rest as u64])
            }
        }
    }

    fn write(&mut self, numbers: &[u64]) -> io::Result<()> {
        numbers
            .iter()
            .try_for_each(|&number| leb128::write::unsigned(&mut self.steps, number).map(drop))
    }
}

impl Replay<'_> {
    /// Moved lines aside, an added line that has a signed one opposite it is a changed one.
    fn explain(&mut self, difference: Difference, rest: Verdict) -> io::Result<()> {
        let Difference { missed, mut added, lost, lost_after } = difference;
        self.replace_missed(lost_after.min(missed), &mut added)?;
        let opposite = lost.min(added);
        self.added.by_ref().take(opposite as usize).for_each(drop);
        self.emit(Verdict::Unverifiable, opposite, None)?;
        (added, self.next_signed) = (added - opposite, self.next_signed + opposite);
        self.emit(Verdict::Missing, lost - opposite, None)?;
        self.replace_missed(missed.saturating_sub(lost_after), &mut added)?;
        while self.take_added(&mut added)? {
            self.emit(rest, 1, None)?;
        }
        Ok(())
    }

    fn replace_missed(&mut self, count: u64, added: &mut u64) -> io::Result<()> {
        for _ in 0..count {
            let line = read_short(&mut self.missed)?;
            if self.has_moved(line, 0) {
                self.next_signed += 1;
                continue;
            }
            let verdict = if self.take_added(added)? { Verdict::Changed } else { Verdict::Missing };
            self.emit(verdict, 1, None)?;
        }
        Ok(())
    }

    /// Reports moved lines up to the next other one of the `left` added lines, and says if there is one.
    fn take_added(&mut self, left: &mut u64) -> io::Result<bool> {
        while *left > 0 {
            *left -= 1;
            if !self.added.next().is_some_and(|line| self.has_moved(line, 1)) {
                return Ok(true);
            }
            self.emit(Verdict::Moved, 1, None)?;
        }
        Ok(false)
    }

    fn has_moved(&mut self, line: u64, side: usize) -> bool {
        let left = self.moves.get_mut(&line).map(|sides| &mut sides[side]);
        left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    fn emit(
        &mut self,
        verdict: Verdict,
        count: u64,
        signed_at: Option<Timestamp>,
    ) -> io::Result<()> {
        use Verdict::{Changed, Late, Missing, Verified};
        let was_signed = matches!(verdict, Verified | Late | Changed | Missing);
        let signed_line = was_signed.then_some(self.next_signed);
        let lines = Lines { count, verdict, signed_line, signed_at, ..self.next };
        self.next.line += if verdict == Missing { 0 } else { count };
        self.next_signed += if was_signed { count } else { 0 };
        if count == 0 || self.unreported.as_mut().is_some_and(|earlier| earlier.absorb(&lines)) {
            return Ok(());
        }
        self.unreported.replace(lines).map_or(Ok(()), |lines| (self.report)(Finding::Lines(lines)))
    }
}

fn reread(spool: BufWriter<SpooledTempFile>) -> io::Result<BufReader<SpooledTempFile>> {
    let mut spool = spool.into_inner()?;
    spool.rewind().map(|()| BufReader::new(spool))
}

fn read_short(spool: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    spool.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

fn read_numbers<const N: usize>(spool: &mut impl Read) -> io::Result<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = leb128::read::unsigned(spool).map_err(io::Error::other)?;
    }
    Ok(numbers)
}
