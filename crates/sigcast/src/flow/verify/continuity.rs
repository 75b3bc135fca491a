//! Checks that a recording has every payload of each run, once and in order, up to an end mark.

use std::ops::Range;

use hashbrown::HashMap;
use sigcast_core::packet::run::{Mark, RunId};
use sigcast_core::{KeyId, Stream};

use super::stamp::Stamp;

/// Gaps and flaws beyond these limits are only counted.
const MAX_GAPS: usize = 256;
const MAX_FLAWS: usize = 16;

/// Whether a recording is whole, as far as is known once all of it has been verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Continuity {
    /// Payloads that were signed, and are not there.
    pub missing: u64,
    /// Places where the order is broken.
    pub misplaced: u64,
    /// Runs of a stream that have no end mark.
    pub unfinished: u64,
    /// The most runs that one stream has. Nothing signed ties one run to another.
    pub runs: u64,
    /// The first sixteen flaws.
    pub flaws: Vec<(Stream, Flaw)>,
}

/// One way in which a stream's recording is not whole. Sequence numbers name the payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// Consecutive payloads are missing.
    Missing {
        /// The first missing payload.
        first: u32,
        /// How many payloads are missing.
        count: u64,
    },
    /// A payload comes after one that was signed later.
    OutOfOrder {
        /// The payload that was signed earlier.
        sequence: u32,
        /// The payload that was signed later, and came first.
        after: u32,
    },
    /// A payload of a detached flow comes far ahead of the other payloads of its manifest.
    Early(u32),
    /// A run goes on with this payload after another run has broken into it.
    Interleaved(u32),
    /// A payload of a detached flow is there more often than it was signed.
    Surplus,
    /// A run has no end mark after this payload. The file is still being written, or has been cut.
    Unfinished(u32),
}

impl Continuity {
    /// Whether nothing is missing or out of place, and every run is finished.
    pub fn is_whole(&self) -> bool {
        self.missing + self.misplaced + self.unfinished == 0
    }

    fn add(&mut self, stream: &Stream, flaw: Flaw) {
        match flaw {
            Flaw::Missing { count, .. } => self.missing += count,
            Flaw::Unfinished(_) => self.unfinished += 1,
            _ => self.misplaced += 1,
        }
        if self.flaws.len() < MAX_FLAWS {
            self.flaws.push((*stream, flaw));
        }
    }
}

/// Follows every authentic packet. Its memory grows with the number of streams and runs.
#[derive(Default)]
pub(crate) struct ContinuityCheck {
    positions: HashMap<Stream, usize>,
    /// One track for each stream, in order of appearance.
    tracks: Vec<Track>,
    last_track: usize,
    blocks: HashMap<(KeyId, RunId), Blocks>,
    /// The flaws that no later packet can mend.
    found: Continuity,
}

struct Track {
    stream: Stream,
    positions: HashMap<(KeyId, RunId), usize>,
    runs: Vec<Run>,
    /// The run of the latest payload.
    current: Option<usize>,
    /// False if only marks came, as a shared manifest also has the marks of other streams.
    is_received: bool,
    /// Listings that no payload has used: the first one's sequence number, and how many.
    absent: Option<(u32, u64)>,
}

/// One stream's part of a run. Sequence numbers are widened here, so that they do not wrap.
struct Run {
    key: KeyId,
    id: Option<RunId>,
    /// The sequence numbers from the least that came to just after the greatest.
    span: Option<Range<i64>>,
    previous: i64,
    count: u64,
    gaps: Vec<Range<i64>>,
    start_mark: Option<u32>,
    end_mark: Option<u32>,
}

/// A run's blocks in all streams. If no packet is missing, the run's end is each stream's end.
struct Blocks {
    numbers: Range<i64>,
    /// How many blocks' first packets came. `expected` counts all packets of those blocks.
    begun: u64,
    expected: u64,
    packets: u64,
    has_start: bool,
    end: Option<i64>,
}

impl ContinuityCheck {
    /// Takes each authentic payload, piece and mark, once.
    pub(crate) fn note_packet(&mut self, key: &KeyId, stamp: &Stamp, mark: Option<Mark>) {
        let Some((run, number)) = stamp.position.and_then(|at| Some((at.run, at.block?))) else {
            return;
        };
        let blocks = self.blocks.entry((*key, run)).or_insert_with(|| Blocks::at(number.into()));
        let newest = blocks.numbers.end - 1;
        let number = newest + i64::from(number.wrapping_sub(newest as u16) as i16);
        blocks.numbers = blocks.numbers.start.min(number)..blocks.numbers.end.max(number + 1);
        blocks.packets += 1;
        if stamp.index == 0 {
            blocks.begun += 1;
            blocks.expected += u64::from(stamp.count);
        }
        blocks.has_start |= mark == Some(Mark::Start);
        blocks.end = blocks.end.max(stamp.is_last.then_some(number));
    }

    pub(crate) fn note_payload(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp) {
        let at = self.track_of(stream);
        let (track, sequence) = (&mut self.tracks[at], stamp.sequence);
        let at = track.run_of(key, stamp);
        track.is_received = true;
        let (run, was_current) = (&mut track.runs[at], track.current.replace(at) == Some(at));
        let after = run.previous as u32;
        if !was_current && run.count > 0 {
            self.found.add(stream, Flaw::Interleaved(sequence));
        }
        if !run.add(sequence) {
            self.found.add(stream, Flaw::OutOfOrder { sequence, after });
        }
        if stamp.is_last {
            run.note_mark(Mark::End, sequence.wrapping_add(1));
        }
    }

    /// Notes a mark. A detached flow's marks come with its manifests, and not among its payloads.
    pub(crate) fn note_mark(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp, mark: Mark) {
        let at = self.track_of(stream);
        let track = &mut self.tracks[at];
        let at = track.run_of(key, stamp);
        track.runs[at].note_mark(mark, stamp.sequence);
    }

    /// Notes that a stream is received here, so it must be whole even if only its marks are left.
    pub(crate) fn note_received(&mut self, stream: &Stream) {
        let at = self.track_of(stream);
        self.tracks[at].is_received = true;
    }

    pub(crate) fn note_absent(&mut self, stream: &Stream, sequence: u32) {
        let at = self.track_of(stream);
        self.tracks[at].absent.get_or_insert((sequence, 0)).1 += 1;
    }

    pub(crate) fn note_flaw(&mut self, stream: &Stream, flaw: Flaw) {
        self.found.add(stream, flaw);
    }

    pub(crate) fn outcome(&self) -> Continuity {
        let mut found = self.found.clone();
        let is_any_received = self.tracks.iter().any(|track| track.is_received);
        for track in self.tracks.iter().filter(|track| track.is_received || !is_any_received) {
            let before = found.missing;
            for run in &track.runs {
                let blocks = run.id.and_then(|id| self.blocks.get(&(run.key, id)));
                run.judge(&track.stream, blocks.is_some_and(Blocks::are_whole), &mut found);
            }
            // Most absent payloads were counted as gaps. No payload or mark bounds the others.
            if let Some((first, count)) = track.absent.filter(|_| found.missing == before) {
                found.add(&track.stream, Flaw::Missing { first, count });
            }
            found.missing = found.missing.max(before + track.absent.map_or(0, |(_, count)| count));
            found.runs = found.runs.max(track.runs.len() as u64);
        }
        found
    }

    fn track_of(&mut self, stream: &Stream) -> usize {
        if self.tracks.get(self.last_track).is_none_or(|last| last.stream != *stream) {
            self.last_track = *self.positions.entry(*stream).or_insert_with(|| {
                self.tracks.push(Track {
                    stream: *stream,
                    positions: HashMap::new(),
                    runs: Vec::new(),
                    current: None,
                    is_received: false,
                    absent: None,
                });
                self.tracks.len() - 1
            });
        }
        self.last_track
    }
}

impl Track {
    /// Finds or starts a stamp's run. Version 1 names none, so a run begins at each number zero.
    fn run_of(&mut self, key: &KeyId, stamp: &Stamp) -> usize {
        let id = stamp.position.map(|position| position.run);
        let goes_on = |&at: &usize| {
            (self.runs[at].id, &self.runs[at].key) == (id, key)
                && (id.is_some() || stamp.sequence > 0)
        };
        let known = || self.positions.get(&(*key, id?)).copied();
        self.current.filter(goes_on).or_else(known).unwrap_or_else(|| {
            self.positions.extend(id.map(|id| ((*key, id), self.runs.len())));
            self.runs.push(Run::new(*key, id));
            self.runs.len() - 1
        })
    }
}

impl Run {
    fn new(key: KeyId, id: Option<RunId>) -> Self {
        let (span, start_mark, end_mark) = (None, None, None);
        Self { key, id, span, previous: 0, count: 0, gaps: Vec::new(), start_mark, end_mark }
    }

    /// Adds a payload, and returns whether it comes in order.
    fn add(&mut self, sequence: u32) -> bool {
        self.count += 1;
        let Some(span) = self.span.clone() else {
            self.previous = sequence.into();
            self.span = Some(self.previous..self.previous + 1);
            return true;
        };
        let number = widened(sequence, self.previous);
        if number > span.end {
            self.open_gap(span.end..number);
        } else if number < span.start {
            self.open_gap(number + 1..span.start);
        } else if number < span.end
            && let Some(at) = self.gaps.iter().position(|gap| gap.contains(&number))
        {
            let gap = self.gaps.remove(at);
            self.open_gap(gap.start..number);
            self.open_gap(number + 1..gap.end);
        }
        self.span = Some(span.start.min(number)..span.end.max(number + 1));
        std::mem::replace(&mut self.previous, number) < number
    }

    fn open_gap(&mut self, gap: Range<i64>) {
        if !gap.is_empty() && self.gaps.len() < MAX_GAPS {
            self.gaps.push(gap);
        }
    }

    /// Keeps the earliest start mark and the latest end mark.
    fn note_mark(&mut self, mark: Mark, sequence: u32) {
        let is_before = |other: u32| (sequence.wrapping_sub(other) as i32) < 0;
        match mark {
            Mark::Start if self.start_mark.is_none_or(is_before) => {
                self.start_mark = Some(sequence)
            }
            Mark::End if !self.end_mark.is_some_and(is_before) => self.end_mark = Some(sequence),
            _ => {}
        }
    }

    fn judge(&self, stream: &Stream, are_blocks_whole: bool, found: &mut Continuity) {
        let at_mark = || self.start_mark.or(self.end_mark).map_or(0, i64::from);
        let span = self.span.clone().unwrap_or_else(|| at_mark()..at_mark());
        let start = self.start_mark.map(|mark| widened(mark, span.start));
        let start = start.filter(|&start| start <= span.start).unwrap_or(0);
        let end = self.end_mark.map(|mark| widened(mark, span.end)).filter(|&end| end >= span.end);

        let before = found.missing;
        let gaps = std::iter::once(start..span.start).chain(self.gaps.iter().cloned());
        for gap in gaps.chain(end.map(|end| span.end..end)).filter(|gap| !gap.is_empty()) {
            let count = gap.end.abs_diff(gap.start);
            found.add(stream, Flaw::Missing { first: gap.start as u32, count });
        }
        let signed = end.unwrap_or(span.end).abs_diff(start.min(span.start));
        found.missing = found.missing.max(before + signed.saturating_sub(self.count));
        if end.is_none() && !are_blocks_whole {
            found.add(stream, Flaw::Unfinished((span.end - 1) as u32));
        }
    }
}

impl Blocks {
    fn at(number: i64) -> Self {
        let numbers = number..number + 1;
        Self { numbers, begun: 0, expected: 0, packets: 0, has_start: false, end: None }
    }

    fn are_whole(&self) -> bool {
        (self.numbers.start == 0 || self.has_start)
            && self.end == Some(self.numbers.end - 1)
            && self.begun == self.numbers.end.abs_diff(self.numbers.start)
            && self.packets == self.expected
    }
}

/// The number nearest to `near` whose low 32 bits are `sequence`.
fn widened(sequence: u32, near: i64) -> i64 {
    near + i64::from(sequence.wrapping_sub(near as u32) as i32)
}
