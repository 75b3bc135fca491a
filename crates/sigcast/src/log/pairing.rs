//! Tells by its first lines which of a log's files a given file is, whatever it is called now.
//!
//! Nothing here is verified. A wrong guess can make a sound log fail, but no edited one pass.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Read};

use hashbrown::{HashMap, HashSet};

use super::Signatures;
use super::lines::{LineReader, short};
use super::records::{Block, Record, Records};
use crate::Timestamp;

/// The lines that are sampled from all files together, and from one at most and at least.
const ALL_SAMPLES: usize = 100_000;
const SAMPLE: std::ops::RangeInclusive<usize> = 8..=2048;
/// So many of the given files are kept as candidates for each file of the log.
const CANDIDATES: usize = 16;
/// Only so many of the log's latest files can be paired, because anyone can forge a claim of one.
const MAX_CLAIMS: usize = 20_000;

type Open<'a> = Box<dyn Fn() -> io::Result<Box<dyn Read + 'a>> + 'a>;

/// A file that holds a part of a log.
pub struct LogFile<'a> {
    open: Open<'a>,
    is_rotated: bool,
    modified: Timestamp,
}

/// What the signatures claim for one file of the log.
#[derive(Default)]
pub(super) struct Claimed {
    lines: u64,
    pub(super) last_signed_at: Timestamp,
    /// For each given file that shares lines with this one: how many, and how many in their places.
    shared: HashMap<usize, (usize, usize)>,
}

pub(super) struct Pairing {
    pub(super) claimed: BTreeMap<u64, Claimed>,
    /// The position of the given file, for each file of the log that has one.
    pub(super) pairs: HashMap<u64, usize>,
    pub(super) is_empty: Vec<bool>,
}

struct Samples {
    of_file: Vec<Vec<u64>>,
    /// How many different lines each file's sample has.
    distinct: Vec<u64>,
    files_of_line: HashMap<u64, Vec<usize>>,
    len: usize,
}

impl<'a> LogFile<'a> {
    /// The file that is still written to. `open` gives its text from the start, and is called twice.
    pub fn new<R: Read + 'a>(open: impl Fn() -> io::Result<R> + 'a) -> Self {
        let open = Box::new(move || Ok(Box::new(open()?) as Box<dyn Read + 'a>));
        Self { open, is_rotated: false, modified: Timestamp::default() }
    }

    /// Like [`Self::new`], for text in memory.
    pub fn of_bytes(text: &'a [u8]) -> Self {
        Self::new(move || Ok(text))
    }

    /// Says that this is an earlier file. If no signature is for it, it fails.
    #[must_use]
    pub fn rotated(self) -> Self {
        Self { is_rotated: true, ..self }
    }

    /// When the file was last written. This only tells apart files that begin alike.
    #[must_use]
    pub fn modified(self, modified: Timestamp) -> Self {
        Self { modified, ..self }
    }

    pub(super) fn is_rotated(&self) -> bool {
        self.is_rotated
    }

    pub(super) fn lines(&self) -> io::Result<LineReader<'a>> {
        (self.open)().map(LineReader::new)
    }
}

/// The number in the log of each of `files`, judged by their first lines. Nothing is verified.
pub fn identify(
    signatures: &mut dyn Signatures,
    files: &[LogFile<'_>],
) -> io::Result<Vec<Option<u64>>> {
    let mut numbers = vec![None; files.len()];
    for (file, given) in Pairing::of(signatures, files)?.pairs {
        numbers[given] = Some(file);
    }
    Ok(numbers)
}

impl Pairing {
    /// Pairs the files that share at least half of their first lines, the best matches first.
    pub(super) fn of(signatures: &mut dyn Signatures, files: &[LogFile<'_>]) -> io::Result<Self> {
        let samples = Samples::take(files)?;
        let claimed = samples.look_for_in(signatures, files)?;
        let (mut candidates, last) = (Vec::new(), claimed.keys().last());
        for (file, claim) in &claimed {
            for (&given, &(shared, in_place)) in &claim.shared {
                let common = claim.lines.min(samples.of_file[given].len() as u64);
                let is_possible = files[given].is_rotated || Some(file) == last;
                if is_possible
                    && 2 * shared.max(in_place) as u64 >= common.min(samples.distinct[given])
                {
                    candidates.push((samples.rank(claim, given, files), *file, given));
                }
            }
        }
        candidates.sort_unstable();
        let (mut pairs, mut is_taken) = (HashMap::new(), vec![false; files.len()]);
        for (_, file, given) in candidates {
            if !pairs.contains_key(&file) && !std::mem::replace(&mut is_taken[given], true) {
                pairs.insert(file, given);
            }
        }
        Ok(Self { claimed, pairs, is_empty: samples.of_file.iter().map(Vec::is_empty).collect() })
    }

    /// Pairs what is left in the order of time, if as many files are `wanted` as are left over. A file
    /// that was rewritten from its start is then named as that.
    pub(super) fn pair_the_rest(
        &mut self,
        files: &[LogFile<'_>],
        wanted: impl Fn(&Claimed) -> bool,
    ) {
        let unpaired = self.claimed.iter().filter(|(file, _)| !self.pairs.contains_key(*file));
        let mut open = Vec::from_iter(unpaired.filter(|it| wanted(it.1)).map(|(file, _)| *file));
        let (mut rotated, live): (Vec<_>, Vec<_>) =
            self.left_over(files).partition(|&given| files[given].is_rotated);
        rotated.retain(|&given| !self.is_empty[given]);
        rotated.sort_by_key(|&given| files[given].modified);
        if open.len() != rotated.len()
            && let Some(&live) = live.first()
            && let Some(last) = open.pop_if(|file| Some(&*file) == self.claimed.keys().last())
        {
            self.pairs.insert(last, live);
        }
        if open.len() == rotated.len() {
            self.pairs.extend(open.into_iter().zip(rotated));
        }
    }

    /// Pairs the log's last file with the live one, if neither has a match and that is not empty.
    pub(super) fn pair_the_live(&mut self, files: &[LogFile<'_>]) {
        let is_live = |&given: &usize| !files[given].is_rotated && !self.is_empty[given];
        if let Some((&last, live)) =
            self.claimed.keys().last().zip(self.left_over(files).find(is_live))
        {
            self.pairs.entry(last).or_insert(live);
        }
    }

    fn left_over(&self, files: &[LogFile<'_>]) -> impl Iterator<Item = usize> + use<> {
        let taken: HashSet<usize> = self.pairs.values().copied().collect();
        (0..files.len()).filter(move |given| !taken.contains(given))
    }
}

impl Samples {
    fn take(files: &[LogFile<'_>]) -> io::Result<Self> {
        let len = (ALL_SAMPLES / files.len().max(1)).clamp(*SAMPLE.start(), *SAMPLE.end());
        let (mut of_file, mut files_of_line) = (Vec::new(), HashMap::<u64, Vec<usize>>::new());
        for (given, file) in files.iter().enumerate() {
            let mut lines = file.lines()?;
            lines.fill(len)?;
            let sample = Vec::from_iter(lines.digests.iter().take(len).map(short));
            for &line in &sample {
                let holders = files_of_line.entry(line).or_default();
                holders.extend((holders.last() != Some(&given)).then_some(given));
            }
            of_file.push(sample);
        }
        let distinct = of_file.iter().map(|sample| HashSet::<&u64>::from_iter(sample).len() as u64);
        Ok(Self { distinct: distinct.collect(), of_file, files_of_line, len })
    }

    fn look_for_in(
        &self,
        signatures: &mut dyn Signatures,
        files: &[LogFile<'_>],
    ) -> io::Result<BTreeMap<u64, Claimed>> {
        let (mut all, mut records) = (BTreeMap::<u64, Claimed>::new(), Records::default());
        let (mut seen, mut start, mut present) = (HashSet::new(), Vec::new(), None);
        loop {
            let block = match records.next(signatures)? {
                Some(Record::Block(block)) if !block.digests.is_empty() => Some(block),
                Some(_) => continue,
                None => None,
            };
            let file = block.as_ref().map(|block| block.head.fields.file);
            if let Some(ended) =
                std::mem::replace(&mut present, file).filter(|&it| Some(it) != file)
            {
                self.score(all.entry(ended).or_default(), &seen, &start, files);
                seen.clear();
                start.clear();
                if all.len() > MAX_CLAIMS {
                    all.pop_first();
                }
            }
            let Some(Block { head, digests, .. }) = block else { return Ok(all) };
            let claim = all.entry(head.fields.file).or_default();
            (claim.lines, claim.last_signed_at) = (head.lines(), head.signed_at());
            let lines = digests.iter().map(short);
            seen.extend(lines.clone().filter(|line| self.files_of_line.contains_key(line)));
            start.extend(lines.take(self.len - start.len()));
        }
    }

    /// `seen` are the sampled lines that the claimed file has anywhere, and `start` its first lines.
    fn score(
        &self,
        claim: &mut Claimed,
        seen: &HashSet<u64>,
        start: &[u64],
        files: &[LogFile<'_>],
    ) {
        for &given in seen.iter().flat_map(|line| &self.files_of_line[line]) {
            claim.shared.entry(given).or_default().0 += 1;
        }
        for (&given, (_, in_place)) in &mut claim.shared {
            *in_place += self.of_file[given].iter().zip(start).filter(|(a, b)| a == b).count();
        }
        let mut ranked = Vec::from_iter(claim.shared.keys().copied());
        ranked.sort_by_key(|&given| self.rank(claim, given, files));
        ranked.iter().skip(CANDIDATES).for_each(|given| _ = claim.shared.remove(given));
        claim.shared.shrink_to_fit();
    }

    /// Lower is better.
    fn rank(&self, claim: &Claimed, given: usize, files: &[LogFile<'_>]) -> impl Ord + use<> {
        let ((shared, in_place), len) = (claim.shared[&given], self.of_file[given].len());
        let ends_alike = len as u64 == claim.lines.min(self.len as u64);
        let LogFile { modified, is_rotated, .. } = files[given];
        let distance = modified.as_micros().abs_diff(claim.last_signed_at.as_micros());
        (Reverse(shared + in_place + usize::from(ends_alike)), distance, is_rotated)
    }
}
