//! Tracks what verified manifests list, and which payloads and manifests have not come.

use std::collections::VecDeque;

use hashbrown::HashSet;
use sigcast_core::hash::Digest;
use sigcast_core::packet::run::{Position, RunId};
use sigcast_core::{Stream, Timestamp};

use super::index::DigestIndex;
use crate::flow::verify::Stamp;

/// Room for two of the largest manifests. Past this the oldest listing goes.
const MAX_LISTED: usize = 1 << 17;
/// The most that one payload advances `position`, so that a stray copy cannot move it far.
const MAX_ADVANCE: u64 = 8;
/// A lost manifest's repairs have come before this many more payloads are listed.
const LISTINGS_TO_REPAIR: u64 = 1 << 14;
const MAX_MISSING_MANIFESTS: u16 = 1024;

/// What a verified manifest says of one digest.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    /// The signing key's position in the keyring.
    pub(super) key: u32,
    pub(super) stream_hint: u8,
    /// False for a live verifier's first manifest, which may list payloads sent before it listened.
    pub(super) is_expected: bool,
    /// The manifest's number, in the order in which manifests were verified.
    pub(super) manifest: u64,
    pub(super) stamp: Stamp,
}

/// The listings of verified manifests, numbered in the order in which they were verified.
pub(super) struct Listings {
    /// The listings from the oldest unused one on. A used listing has no digest.
    entries: VecDeque<(Option<Digest>, Listed)>,
    first: u64,
    unused: DigestIndex,
    /// Roughly the number of the listing that the arriving payloads have reached.
    position: u64,
    hints: Box<[Hint; 256]>,
}

/// What is known of one stream hint. A manifest names a stream by its hint alone.
#[derive(Clone, Copy, Default)]
struct Hint {
    /// The number of the listing after the last one used.
    expected: u64,
    /// The newest manifest from which a listing was used.
    manifest: u64,
    stream: Option<Stream>,
    /// Several streams share the hint, so an unused listing may be of a stream not received here.
    is_shared: bool,
    /// The key and the last payload's stamp in the newest manifest that has this hint.
    last_listed: Option<(u32, Stamp)>,
}

/// Manifests that a run's numbers show to be missing, and that repairs may still bring.
#[derive(Default)]
pub(super) struct MissingManifests {
    /// For each key, the run and the number of its newest manifest.
    newest: Vec<Option<(RunId, u16)>>,
    missing: HashSet<(RunId, u16)>,
    /// The stopwatch's reading and the count of listings when a manifest last went missing.
    noticed_at: (Timestamp, u64),
}

impl Default for Listings {
    fn default() -> Self {
        let (entries, unused) = Default::default();
        Self { entries, first: 0, unused, position: 0, hints: Box::new([Hint::default(); 256]) }
    }
}

impl Listings {
    pub(super) fn count(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub(super) fn ahead(&self) -> usize {
        (self.count() - self.position.max(self.count().saturating_sub(MAX_LISTED as u64))) as usize
    }

    /// The newest manifest from which a listing with this hint has been used.
    pub(super) fn manifest_in_use(&self, hint: u8) -> u64 {
        self.hints[usize::from(hint)].manifest
    }

    #[inline]
    pub(super) fn push_unused(&mut self, digest: &Digest, listed: &Listed) {
        self.detect_shared_hint(listed);
        self.unused.insert(digest, self.count());
        self.entries.push_back((Some(*digest), *listed));
    }

    /// Adds a listing that a waiting payload has used at once.
    #[inline]
    pub(super) fn push_used(&mut self, listed: &Listed, stream: &Stream) {
        self.detect_shared_hint(listed);
        self.note_use(self.count(), listed, stream);
        match self.entries.is_empty() {
            true => self.first += 1,
            false => self.entries.push_back((None, *listed)),
        }
    }

    /// The unused listing of `digest` that best follows the last one used for its stream, with its
    /// distance from there.
    #[inline]
    pub(super) fn find(&self, digest: &Digest, stream: &Stream) -> Option<(u64, u64)> {
        let expected = self.hints[usize::from(stream.hint())].expected;
        let number = self.unused.near(digest, expected)?;
        let (listed_digest, _) = &self.entries[(number - self.first) as usize];
        (listed_digest.as_ref() == Some(digest)).then(|| (number, number.abs_diff(expected)))
    }

    /// Takes out a listing that [`Self::find`] gave.
    #[inline]
    pub(super) fn take(&mut self, number: u64) -> Listed {
        let (digest, listed) = &mut self.entries[(number - self.first) as usize];
        digest.take().into_iter().for_each(|digest| self.unused.remove(&digest, number));
        *listed
    }

    #[inline]
    pub(super) fn note_use(&mut self, number: u64, listed: &Listed, stream: &Stream) {
        self.position += (number + 1).saturating_sub(self.position).min(MAX_ADVANCE);
        let hint = &mut self.hints[usize::from(listed.stream_hint)];
        (hint.expected, hint.manifest) = (number + 1, hint.manifest.max(listed.manifest));
        hint.is_shared |= hint.stream.get_or_insert(*stream) != stream;
    }

    /// Drops the oldest listings while there are too many or `is_over` holds. `note_absent` gets
    /// each dropped listing that was never used, if its stream is received here.
    pub(super) fn trim(
        &mut self,
        is_over: impl Fn(&Listed) -> bool,
        mut note_absent: impl FnMut(&Listed, &Stream),
    ) {
        while let Some((digest, listed)) = self.entries.front()
            && (digest.is_none() || self.entries.len() > MAX_LISTED || is_over(listed))
        {
            if let Some(digest) = digest {
                self.unused.remove(digest, self.first);
                self.hints[usize::from(listed.stream_hint)].report(listed, &mut note_absent);
            }
            self.entries.pop_front();
            self.first += 1;
        }
    }

    /// Gives `note_absent` the remaining unused listings as [`Self::trim`] would, each only once.
    pub(super) fn expect_no_more(&mut self, mut note_absent: impl FnMut(&Listed, &Stream)) {
        for (_, listed) in self.entries.iter_mut().filter(|(digest, _)| digest.is_some()) {
            self.hints[usize::from(listed.stream_hint)].report(listed, &mut note_absent);
            listed.is_expected = false;
        }
    }

    /// Assigns every listing to `stream`, for when no payload has come to tell the streams apart.
    pub(super) fn assume(&mut self, stream: Stream) {
        for hint in self.hints.iter_mut() {
            (hint.stream, hint.is_shared) = (Some(stream), false);
        }
    }

    /// Sequence numbers rise with time in a stream, so a fall shows that two streams share a hint.
    #[inline]
    fn detect_shared_hint(&mut self, &Listed { key, stream_hint, stamp, .. }: &Listed) {
        let hint = &mut self.hints[usize::from(stream_hint)];
        let run = |stamp: &Stamp| stamp.position.map(|position| position.run);
        let is_of_run = |(own, last): &(u32, Stamp)| (*own, run(last)) == (key, run(&stamp));
        match hint.last_listed.filter(is_of_run) {
            // A repaired manifest comes late.
            Some((_, last)) if stamp.signed_at < last.signed_at => return,
            Some((_, last)) if stamp.sequence <= last.sequence => {
                // In version 1, a fall to zero is the only sign of a restart.
                hint.is_shared |= stamp.position.is_some() || stamp.sequence > 0;
            }
            _ => {}
        }
        hint.last_listed = Some((key, stamp));
    }
}

impl Hint {
    fn report(&self, unused: &Listed, note_absent: &mut impl FnMut(&Listed, &Stream)) {
        let stream = self.stream.filter(|_| !self.is_shared && unused.is_expected);
        stream.iter().for_each(|stream| note_absent(unused, stream));
    }
}

impl MissingManifests {
    /// Notes a verified manifest. `now` is the stopwatch's reading and the count of listings.
    pub(super) fn note(&mut self, key: usize, position: Option<Position>, now: (Timestamp, u64)) {
        let Some(Position { run, block: Some(number) }) = position else { return };
        self.newest.resize(self.newest.len().max(key + 1), None);
        let skipped = match self.newest[key].filter(|(known, _)| *known == run) {
            Some((_, newest)) if (number.wrapping_sub(newest) as i16) <= 0 => {
                self.missing.remove(&(run, number));
                return;
            }
            Some((_, newest)) => number.wrapping_sub(newest) - 1,
            // A verifier that joins a run may have had payloads of the manifest before.
            None => number.min(1),
        };
        self.newest[key] = Some((run, number));
        if skipped > 0 {
            let room = MAX_MISSING_MANIFESTS.saturating_sub(self.missing.len() as u16);
            self.missing
                .extend((1..=skipped.min(room)).map(|back| (run, number.wrapping_sub(back))));
            self.noticed_at = now;
        }
    }

    /// Whether a missing manifest may still come. One missed before `given_up_before` will not.
    pub(super) fn any(&mut self, given_up_before: Timestamp, listings: u64) -> bool {
        let (reading, count) = self.noticed_at;
        if reading < given_up_before || listings - count > LISTINGS_TO_REPAIR {
            self.missing.clear();
        }
        !self.missing.is_empty()
    }
}
