//! Replay protection across a restart: for each key, the signing times that may have been delivered.
//!
//! The state file runs some seconds ahead of every payload delivered, and is made durable in the
//! background. Beside it a mark runs only milliseconds ahead. That is written before a delivery but
//! never synced, so it counts only until the machine is restarted.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::key::KeyId;
use sigcast_io::{files, text};

use super::StateFile;
use super::spans::Spans;
use crate::version::FLOW_STATE;

/// After a power cut, packets dated up to this long after it are refused. A machine takes about as
/// long to start.
const LEASE: Duration = Duration::from_secs(10);
const MARK_LEASE: Duration = Duration::from_millis(10);
/// Keys that are not trusted today keep their entry. Past this many, the longest unused goes.
const MAX_IDLE_KEYS: usize = 4096;

/// The content of both files. Keys are named by their ids in hexadecimal, and times are in microseconds.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    floors: BTreeMap<String, u64>,
    /// Times under a floor at which nothing was delivered, as where a clock was ahead for a while.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    gaps: BTreeMap<String, Vec<(u64, u64)>>,
    /// A forgery that passed a low level could raise a floor, so no other level may use them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    level: Option<usize>,
    /// The machine's boot and a random number. A mark stands for the state that has the same.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    run: String,
}

pub(crate) struct State {
    path: PathBuf,
    level: Option<usize>,
    run: String,
    /// As it was at the start.
    stored: BTreeMap<String, Spans>,
    in_use: HashMap<KeyId, Followed>,
    mark: Option<(File, usize)>,
    renewal: Option<JoinHandle<Result<()>>>,
    _lock: File,
}

struct Followed {
    delivered: Spans,
    marked: Spans,
    /// Whether or not the renewal in progress reaches the disk.
    durable: Spans,
    /// What that renewal stores.
    renewed: Spans,
}

impl State {
    pub(crate) fn open(file: StateFile, level: Option<usize>) -> Result<Self> {
        let StateFile { path, idle_siblings, lock } = file;
        let mut stored = BTreeMap::<_, Spans>::new();
        for path in [&path].into_iter().chain(&idle_siblings) {
            for (key, spans) in load(path, level)? {
                stored.entry(key).or_default().add_all(&spans);
            }
        }
        let mut ends = Vec::from_iter(stored.values().map(Spans::end));
        ends.sort_unstable();
        let oldest_kept = ends.iter().rev().nth(MAX_IDLE_KEYS).copied().flatten();
        stored.retain(|_, spans| spans.end() >= oldest_kept);

        let run = format!("{}/{:032x}", files::boot_id().unwrap_or_default(), fastrand::u128(..));
        let (in_use, mark, renewal) = Default::default();
        let state = Self { path, level, run, stored, in_use, mark, renewal, _lock: lock };
        state.record(|_| None).save(&state.path)?;
        Ok(state)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// What an earlier process may have delivered.
    pub(crate) fn before_restart(&self, key: KeyId) -> Vec<RangeInclusive<Timestamp>> {
        self.stored.get(&hex::encode(key.as_bytes())).map(Spans::ranges).unwrap_or_default()
    }

    /// Makes sure that what is stored covers a payload, before it is delivered. Output that appears
    /// only when finished is covered by [`Self::settle`], so a failed run can be repeated.
    #[inline]
    pub(crate) fn cover(
        &mut self,
        key: KeyId,
        signed_at: Timestamp,
        is_seen_at_once: bool,
    ) -> Result<()> {
        let followed = self.in_use.entry(key).or_insert_with(|| {
            let stored = self.stored.get(&hex::encode(key.as_bytes())).cloned().unwrap_or_default();
            let (marked, durable, renewed) = Default::default();
            Followed { delivered: stored, marked, durable, renewed }
        });
        followed.delivered.add(signed_at);
        if !is_seen_at_once || followed.marked.contains(signed_at) {
            return Ok(());
        }
        self.store_ahead_of(key, signed_at)
    }

    /// Gives back the leases, so that a restart refuses no later block.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.finish_renewal()?;
        Record { run: String::new(), ..self.record(|it| Some(&it.delivered)) }.save(&self.path)?;
        let _ = fs::remove_file(mark_of(&self.path));
        Ok(())
    }

    fn store_ahead_of(&mut self, key: KeyId, signed_at: Timestamp) -> Result<()> {
        let marked_until = signed_at.saturating_add(MARK_LEASE);
        let is_durable = |state: &Self| {
            [signed_at, marked_until].iter().all(|&time| state.in_use[&key].durable.contains(time))
        };
        if !is_durable(self) || self.renewal.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_renewal()?;
        }
        if !is_durable(self) {
            self.begin_renewal()?;
            self.finish_renewal()?;
        }
        let is_ahead = self.in_use[&key].durable.contains(signed_at.saturating_add(LEASE / 2));
        if !is_ahead && self.renewal.is_none() {
            self.begin_renewal()?;
        }
        if let Some(followed) = self.in_use.get_mut(&key) {
            followed.marked = followed.delivered.widened(MARK_LEASE);
        }
        self.write_mark().with_context(|| format!("cannot write {}", mark_of(&self.path).display()))
    }

    fn begin_renewal(&mut self) -> Result<()> {
        self.in_use.values_mut().for_each(|it| it.renewed = it.delivered.widened(LEASE));
        let (record, path) = (self.record(|it| Some(&it.renewed)), self.path.clone());
        self.renewal = Some(sigcast_io::os::spawn("state", move || record.save(&path))?);
        Ok(())
    }

    fn finish_renewal(&mut self) -> Result<()> {
        let Some(renewal) = self.renewal.take() else { return Ok(()) };
        renewal.join().map_err(|_| anyhow!("the state was not stored"))??;
        self.in_use.values_mut().for_each(|it| it.durable = it.renewed.clone());
        Ok(())
    }

    /// It names only the keys in use, so that it stays within a page, which a kill cannot tear.
    fn write_mark(&mut self) -> Result<()> {
        let mut record =
            Record { version: FLOW_STATE.latest, run: self.run.clone(), ..Record::default() };
        for (key, followed) in &self.in_use {
            record.insert(hex::encode(key.as_bytes()), &followed.marked);
        }
        let mut text = serde_json::to_vec(&record)?;
        let (file, len) = match &mut self.mark {
            Some(mark) => mark,
            None => self.mark.insert((File::create(mark_of(&self.path))?, 0)),
        };
        // It is written in place, and a shorter one must leave nothing behind.
        *len = text.len().max(*len);
        text.resize(*len, b' ');
        Ok(file.write_all_at(&text, 0)?)
    }

    /// With what `choose` gives for each key in use, and what was stored for all others.
    fn record(&self, choose: impl Fn(&Followed) -> Option<&Spans>) -> Record {
        let (version, level, run) = (FLOW_STATE.latest, self.level, self.run.clone());
        let mut record = Record { version, level, run, ..Record::default() };
        self.stored.iter().for_each(|(key, spans)| record.insert(key.clone(), spans));
        for (key, followed) in &self.in_use {
            choose(followed)
                .into_iter()
                .for_each(|it| record.insert(hex::encode(key.as_bytes()), it));
        }
        record
    }
}

impl Record {
    fn insert(&mut self, key: String, spans: &Spans) {
        let Some(floor) = spans.end() else { return };
        self.gaps.insert(key.clone(), spans.gaps());
        self.gaps.retain(|_, gaps| !gaps.is_empty());
        self.floors.insert(key, floor.as_micros());
    }

    fn spans(&self) -> impl Iterator<Item = (String, Spans)> {
        self.floors.iter().map(|(key, &floor)| {
            (key.clone(), Spans::under(floor, self.gaps.get(key).map_or(&[], Vec::as_slice)))
        })
    }

    fn save(&self, path: &Path) -> Result<()> {
        files::replace_durably(path, format!("{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

fn load(path: &Path, level: Option<usize>) -> Result<BTreeMap<String, Spans>> {
    if path.symlink_metadata().is_err() {
        return Ok(BTreeMap::new());
    }
    let name = path.display();
    let stored = parse(&FLOW_STATE.read(path)?).with_context(|| {
        format!("{name} is no usable state file; deleting it lets recent packets be replayed once")
    })?;
    ensure!(
        stored.level == level,
        "{name} was kept by a verifier with another --level; give each level a state file of its own"
    );
    let is_this_boot = files::boot_id().is_some_and(|boot| stored.run.starts_with(&boot));
    let mark = files::read_small(&mark_of(path)).and_then(|mark| parse(&mark)).ok();
    let mark = mark.filter(|mark| is_this_boot && mark.run == stored.run);
    Ok(stored.spans().chain(mark.iter().flat_map(Record::spans)).collect())
}

fn parse(content: &[u8]) -> Result<Record> {
    let record: Record = serde_json::from_str(&text::decode(content)?)?;
    FLOW_STATE.ensure_known(record.version)?;
    let is_id = |id: &String| {
        id.len() == 64 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    };
    ensure!(record.floors.keys().all(is_id), "a key id is damaged");
    Ok(record)
}

fn mark_of(path: &Path) -> PathBuf {
    files::with_suffix(path, ".mark")
}
