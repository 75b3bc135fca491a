//! The replay state of flows and groups: for each key, the signing times that may have been delivered.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::key::KeyId;

use super::file::{Record, StateFile};
use super::lease::{LEASE, LeaseWriter, Leased, StoredId};
use super::spans::Spans;
use super::{DefaultFile, ReplayState};
use crate::version::{FLOW_STATE, Format};

/// The mark runs this far ahead of the deliveries, so that few of them need a write.
const MARK_LEASE: Duration = Duration::from_millis(10);
/// Keys that are not trusted today keep their entry. Past this many, the longest unused goes.
const MAX_IDLE_KEYS: usize = 4096;

pub(crate) struct Floors {
    writer: LeaseWriter,
    level: Option<usize>,
    at_start: BTreeMap<StoredId, Spans>,
    in_use: HashMap<KeyId, KeySpans>,
}

#[derive(Default)]
struct KeySpans {
    delivered: Spans,
    marked: Spans,
    /// What the disk covers, whether or not the renewal in progress reaches it.
    durable: Spans,
    /// What that renewal stores.
    renewed: Spans,
}

/// Times are in microseconds.
#[derive(Default, Deserialize, Serialize)]
struct Stored {
    version: u32,
    floors: BTreeMap<StoredId, u64>,
    /// Times under a floor at which nothing was delivered, as where a clock was ahead for a while.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    gaps: BTreeMap<StoredId, Vec<(u64, u64)>>,
    /// A forgery that passed a low level could raise a floor, so no other level may use these floors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    level: Option<usize>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    run: String,
}

impl ReplayState<Floors> {
    /// Opens the file, unless one is open. `kind` starts the name of a live verifier's default file.
    pub(crate) fn open(&mut self, kind: &str, level: Option<usize>, is_live: bool) -> Result<()> {
        let kind = &level.map_or(kind.into(), |level| format!("{kind}-level{level}"));
        if self.stored.is_none()
            && let Some(file) = self.lock(DefaultFile { kind, is_live, has_clock: true })?
        {
            self.stored = Some(Floors::open(file, level)?);
        }
        Ok(())
    }

    /// The signing times of what an earlier process may have delivered.
    pub(crate) fn before_restart(&self, key: KeyId) -> Vec<RangeInclusive<Timestamp>> {
        match &self.stored {
            Some(floors) => floors.at_start.get(&key.into()).map(Spans::ranges).unwrap_or_default(),
            None => Vec::from_iter(self.stateless_since.map(|start| Timestamp::default()..=start)),
        }
    }

    /// Makes sure that the files cover a payload, before the payload is delivered. Output that appears
    /// only when finished is covered by [`Self::settle`], so a failed run can be repeated.
    #[inline]
    pub(crate) fn record_delivery(
        &mut self,
        key: KeyId,
        signed_at: Timestamp,
        is_seen_at_once: bool,
    ) -> Result<()> {
        let Some(floors) = &mut self.stored else { return Ok(()) };
        let spans = floors.in_use.entry(key).or_insert_with(|| KeySpans {
            delivered: floors.at_start.get(&key.into()).cloned().unwrap_or_default(),
            ..KeySpans::default()
        });
        spans.delivered.add(signed_at);
        if !is_seen_at_once || spans.marked.contains(signed_at) {
            return Ok(());
        }
        floors.store_ahead_of(key, signed_at)
    }

    /// Stores what was delivered, and gives back the leases. Nothing may be delivered afterwards.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let Some(floors) = self.stored.take() else { return Ok(()) };
        let delivered = Stored { run: String::new(), ..floors.record(|spans| &spans.delivered) };
        floors.writer.settle(&delivered)
    }
}

impl Floors {
    fn open(file: StateFile, level: Option<usize>) -> Result<Self> {
        let mut at_start = BTreeMap::<_, Spans>::new();
        for path in file.predecessors() {
            for (key, spans) in load(path, level)? {
                at_start.entry(key).or_default().add_all(&spans);
            }
        }
        let mut ends = Vec::from_iter(at_start.values().map(Spans::end));
        ends.sort_unstable();
        let oldest_kept = ends.iter().rev().nth(MAX_IDLE_KEYS).copied().flatten();
        at_start.retain(|_, spans| spans.end() >= oldest_kept);

        let floors =
            Self { writer: LeaseWriter::new(file), level, at_start, in_use: HashMap::new() };
        floors.record(|spans| &spans.delivered).save(floors.writer.path())?;
        Ok(floors)
    }

    fn store_ahead_of(&mut self, key: KeyId, signed_at: Timestamp) -> Result<()> {
        let marked_until = signed_at.saturating_add(MARK_LEASE);
        let is_durable = |floors: &Self| {
            [signed_at, marked_until].iter().all(|&time| floors.in_use[&key].durable.contains(time))
        };
        if !is_durable(self) || self.writer.has_renewed() {
            self.finish_renewal()?;
        }
        if !is_durable(self) {
            self.begin_renewal()?;
            self.finish_renewal()?;
        }
        let is_ahead = self.in_use[&key].durable.contains(signed_at.saturating_add(LEASE / 2));
        if !is_ahead && !self.writer.is_renewing() {
            self.begin_renewal()?;
        }
        if let Some(spans) = self.in_use.get_mut(&key) {
            spans.marked = spans.delivered.widened(MARK_LEASE);
        }
        // The mark names only the keys in use, so that it stays within a page.
        let mut mark = Stored::new(&self.writer.run, None);
        self.in_use.iter().for_each(|(&key, spans)| mark.insert(key.into(), &spans.marked));
        self.writer.write_mark(&mark)
    }

    fn begin_renewal(&mut self) -> Result<()> {
        self.in_use.values_mut().for_each(|spans| spans.renewed = spans.delivered.widened(LEASE));
        self.writer.begin_renewal(self.record(|spans| &spans.renewed))
    }

    fn finish_renewal(&mut self) -> Result<()> {
        if self.writer.finish_renewal()? {
            self.in_use.values_mut().for_each(|spans| spans.durable = spans.renewed.clone());
        }
        Ok(())
    }

    /// What `choose` gives for each key in use, and what was stored for all other keys.
    fn record(&self, choose: impl Fn(&KeySpans) -> &Spans) -> Stored {
        let mut record = Stored::new(&self.writer.run, self.level);
        self.at_start.iter().for_each(|(&key, spans)| record.insert(key, spans));
        self.in_use.iter().for_each(|(&key, spans)| record.insert(key.into(), choose(spans)));
        record
    }
}

impl Stored {
    fn new(run: &str, level: Option<usize>) -> Self {
        Self { version: FLOW_STATE.latest, level, run: run.into(), ..Self::default() }
    }

    fn insert(&mut self, key: StoredId, spans: &Spans) {
        let Some(floor) = spans.end() else { return };
        self.gaps.insert(key, spans.gaps());
        self.gaps.retain(|_, gaps| !gaps.is_empty());
        self.floors.insert(key, floor.as_micros());
    }

    fn spans(&self) -> impl Iterator<Item = (StoredId, Spans)> {
        self.floors.iter().map(|(&key, &floor)| {
            (key, Spans::under(floor, self.gaps.get(&key).map_or(&[], Vec::as_slice)))
        })
    }
}

impl Record for Stored {
    const FORMAT: Format = FLOW_STATE;
    const IF_DAMAGED: &str =
        "is no usable state file; deleting it lets recent packets be replayed once";
}

impl Leased for Stored {
    fn run(&self) -> &str {
        &self.run
    }
}

/// A valid mark overrides the leases of the keys that it names.
fn load(path: &Path, level: Option<usize>) -> Result<BTreeMap<StoredId, Spans>> {
    let Some(stored) = Stored::load(path)? else { return Ok(BTreeMap::new()) };
    ensure!(
        stored.level == level,
        "{} was kept by a verifier with another --level; give each level a state file of its own",
        path.display()
    );
    Ok(stored.spans().chain(stored.valid_mark(path).iter().flat_map(Stored::spans)).collect())
}
