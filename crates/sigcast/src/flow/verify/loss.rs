//! Counts the sequence numbers missing between those that came.
//!
//! A signer starts from zero in each run, and within a run numbers and signing times rise together.
//! A packet that fits no known run in that way starts a new run, and counts as no loss. Version 1
//! names no run, so there the likeliest run is taken.

use std::time::Duration;

use hashlink::LruCache;
use sigcast_core::packet::run::RunId;
use sigcast_core::{KeyId, Stream, Timestamp};

use super::stamp::Stamp;

/// A stream that this limit pushes out starts afresh. Only loss across that moment is missed.
const MAX_STREAMS: usize = 16_384;
/// This many runs cover late packets from before a restart, and a standby signer.
const RECENT_RUNS: usize = 4;
/// A file keeps more runs, since its unused listings are counted long after their run.
const RUNS_OF_A_FILE: usize = 1024;

/// When a new run's numbers pass an old run's last, a packet fits both. The old run is taken to go
/// on, as a standby signer's would, only if that avoids assuming this many losses.
const REVIVAL_COST: u32 = 4096;
/// The cost for the old run's very next number, where a burst of loss in the new run can end too.
const NEXT_NUMBER_COST: u32 = 64;
/// Until the new run has gone on alone for this long, the old run's next number costs nothing: two
/// signers that start together have numbers close to each other's.
const STANDBY_SILENCE: Duration = Duration::from_secs(1);

pub(crate) struct LossCounter {
    streams: LruCache<Name, Track>,
    max_runs: usize,
    missing: u64,
}

/// The first bytes of the key's and the stream's hashes; a collision only miscounts.
type Name = (u64, u64);

struct Track {
    runs: Vec<Run>,
    /// The numbers missing in all of the stream's runs, including forgotten runs.
    missing: u64,
}

#[derive(Clone, Copy)]
struct Point {
    sequence: u32,
    signed_at: Timestamp,
}

struct Run {
    id: Option<RunId>,
    first: Point,
    last: Point,
    missing: u32,
}

impl LossCounter {
    pub(crate) fn new(is_live: bool) -> Self {
        let max_runs = if is_live { RECENT_RUNS } else { RUNS_OF_A_FILE };
        Self { streams: LruCache::new(MAX_STREAMS), max_runs, missing: 0 }
    }

    pub(crate) fn missing(&self) -> u64 {
        self.missing
    }

    pub(crate) fn missing_in(&self, key: &KeyId, stream: &Stream) -> u64 {
        self.streams.peek(&name(key, stream)).map_or(0, |track| track.missing)
    }

    /// Notes an authentic payload, once.
    #[inline]
    pub(crate) fn note(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp) {
        self.place(name(key, stream), stamp, RECENT_RUNS);
    }

    /// Notes a payload that was listed and never came, whether or not it lies in a gap.
    pub(crate) fn note_absent(&mut self, key: &KeyId, stream: &Stream, stamp: &Stamp) {
        self.place(name(key, stream), stamp, self.max_runs);
        self.streams.get_mut(&name(key, stream)).into_iter().for_each(|track| track.missing += 1);
        self.missing += 1;
    }

    /// Fits a number into one of the `searched` latest runs, or starts a run with it.
    #[inline]
    fn place(&mut self, name: Name, stamp: &Stamp, searched: usize) {
        let Stamp { sequence, signed_at, .. } = *stamp;
        let (point, id) = (Point { sequence, signed_at }, stamp.position.map(|at| at.run));
        let new_run = Run { id, first: point, last: point, missing: 0 };
        let Some(Track { runs, missing }) = self.streams.get_mut(&name) else {
            self.streams.insert(name, Track { runs: vec![new_run], missing: 0 });
            return;
        };
        let restarted_at = runs.last().map_or(signed_at, |newest| newest.first.signed_at);
        let newest_at = runs.last().map_or(signed_at, |newest| newest.last.signed_at);
        let candidates = runs.iter_mut().rev().take(searched).filter(|run| run.id == id);
        let fitting = candidates.filter_map(|run| Some((run.gap_to(point)?, run)));
        let unlikelihood = |(gap, run): &(u32, &mut Run)| {
            let would_revive = run.last.signed_at < restarted_at && signed_at >= restarted_at;
            match (would_revive, *gap) {
                (false, gap) => gap,
                (true, 0) if newest_at.saturating_since(restarted_at) < STANDBY_SILENCE => 0,
                (true, 0) => NEXT_NUMBER_COST,
                (true, gap) => gap.saturating_add(REVIVAL_COST),
            }
        };
        let Some((gap, run)) = fitting.min_by_key(unlikelihood) else {
            if runs.len() == self.max_runs {
                runs.remove(0);
            }
            return runs.push(new_run);
        };
        if sequence > run.last.sequence {
            run.last = point;
        } else if sequence < run.first.sequence {
            run.first = point;
        } else {
            run.missing -= 1;
            *missing -= 1;
            self.missing -= 1;
        }
        run.missing += gap;
        *missing += u64::from(gap);
        self.missing += u64::from(gap);
    }
}

impl Run {
    /// How many numbers would go missing if `point` joined this run; `None` if it cannot belong.
    #[inline]
    fn gap_to(&self, point: Point) -> Option<u32> {
        if self.last.precedes(point) {
            Some(point.sequence - self.last.sequence - 1)
        } else if point.precedes(self.first) {
            Some(self.first.sequence - point.sequence - 1)
        } else {
            (self.missing > 0 && self.first.precedes(point) && point.precedes(self.last))
                .then_some(0)
        }
    }
}

impl Point {
    fn precedes(self, later: Self) -> bool {
        self.sequence < later.sequence && self.signed_at <= later.signed_at
    }
}

fn name(key: &KeyId, stream: &Stream) -> Name {
    let start = |hash: &[u8]| u64::from_ne_bytes(hash.as_chunks().0[0]);
    (start(key.as_bytes()), start(stream.subject()))
}
