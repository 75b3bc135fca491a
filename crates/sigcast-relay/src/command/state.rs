//! No command twice, across a crash or a power cut, and with no wait for the disk.
//!
//! The state file holds a lease for each key: a time that is kept some seconds ahead of every command
//! delivered, and is made durable in the background. Beside it a mark holds the exact serials. That is
//! written before each delivery but never synced, so it counts only until the machine is restarted.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use sigcast::Timestamp;
use sigcast::command::Serial;
use sigcast::key::KeyId;
use sigcast_io::{files, text, units};

use crate::state::StateFile;
use crate::version::COMMAND_STATE;

/// After a power cut, commands dated up to this long after it are refused.
const LEASE: Duration = Duration::from_secs(10);
const RENEWED_EVERY: Duration = Duration::from_secs(5);
/// The floor of a key that has used a mask twice. No command has a higher serial.
const UNSAFE: (u64, u64) = (u64::MAX, u64::MAX);

/// By key id in hexadecimal: a serial's microseconds and number.
type Floors = BTreeMap<String, (u64, u64)>;

/// The content of both files.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Record {
    version: u32,
    /// The machine's boot and a random number. A mark stands for the state that has the same.
    run: String,
    commands: Floors,
}

pub(super) struct State {
    path: PathBuf,
    /// Keys that are not trusted today keep their entry.
    exact: Record,
    mark: File,
    keys: HashMap<KeyId, Followed>,
    has_clock: bool,
    /// When the leases were last renewed, if they are kept ahead.
    renewed_at: Option<Instant>,
    renewal: Option<JoinHandle<Result<HashMap<KeyId, Timestamp>>>>,
    _lock: File,
}

#[derive(Default)]
struct Followed {
    /// Durably, whether or not the renewal in progress reaches the disk.
    covered_until: Option<Timestamp>,
    /// The newest command's time and its arrival, from which the signer's clock is estimated.
    newest: Option<(Timestamp, Instant)>,
}

impl State {
    pub(super) fn open(file: StateFile, has_clock: bool) -> Result<Self> {
        let StateFile { ref path, idle_siblings, lock } = file;
        let (boot, mark_path, mut commands) = (files::boot_id(), mark_of(path), Floors::new());
        for path in [path].into_iter().chain(&idle_siblings) {
            for (key, floor) in load(path, boot.as_deref())? {
                commands.entry(key).and_modify(|kept| *kept = floor.max(*kept)).or_insert(floor);
            }
        }
        let exact = Record {
            version: COMMAND_STATE.latest,
            run: format!("{}/{:032x}", boot.unwrap_or_default(), fastrand::u128(..)),
            commands,
        };
        exact.save(path)?;
        let mark = File::create(&mark_path)
            .with_context(|| format!("cannot write {}", mark_path.display()))?;
        let state = Self {
            path: path.into(),
            exact,
            mark,
            keys: HashMap::new(),
            has_clock,
            renewed_at: None,
            renewal: None,
            _lock: lock,
        };
        state.write_mark().map(|()| state)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the floor of a key that was not followed before.
    pub(super) fn follow(&mut self, key: KeyId) -> Option<Serial> {
        let is_new = !self.keys.contains_key(&key);
        self.keys.entry(key).or_default();
        let &(micros, number) =
            self.exact.commands.get(&hex::encode(key.as_bytes())).filter(|_| is_new)?;
        Some(Serial::new(Timestamp::from_micros(micros), number))
    }

    pub(super) fn is_unsafe(&self, key: KeyId) -> bool {
        self.exact.commands.get(&hex::encode(key.as_bytes())) == Some(&UNSAFE)
    }

    /// Stores durably that the key is unsafe, and leaves other keys' floors as they are.
    pub(super) fn distrust(&mut self, key: KeyId) -> Result<()> {
        self.finish_renewal()?;
        let id = hex::encode(key.as_bytes());
        self.exact.commands.insert(id.clone(), UNSAFE);
        let mut mark = read(&mark_of(&self.path)).unwrap_or_else(|_| self.exact.clone());
        mark.commands.insert(id.clone(), UNSAFE);
        self.write_as_mark(&mark)?;
        let mut stored = read(&self.path).with_context(|| self.path.display().to_string())?;
        stored.commands.insert(id, UNSAFE);
        stored.save(&self.path)
    }

    /// Takes leases now, and renews them before they are needed.
    pub(super) fn keep_ahead(&mut self) -> Result<()> {
        self.begin_renewal().and_then(|()| self.finish_renewal())
    }

    /// Call it before a command is delivered. Output that appears only when finished is covered by
    /// [`Self::settle`], so that a failed run can be repeated.
    pub(super) fn cover(
        &mut self,
        key: KeyId,
        serial: Serial,
        is_seen_at_once: bool,
    ) -> Result<()> {
        let (time, floor) = (
            serial.signed_at(),
            self.exact.commands.entry(hex::encode(key.as_bytes())).or_default(),
        );
        *floor = (time.as_micros(), serial.number()).max(*floor);
        let newest = &mut self.keys.entry(key).or_default().newest;
        if newest.is_none_or(|(newest, _)| newest <= time) {
            *newest = Some((time, Instant::now()));
        }
        if !is_seen_at_once {
            return Ok(());
        }
        let is_covered = |state: &Self| Some(time) <= state.keys[&key].covered_until;
        if !is_covered(self) {
            self.finish_renewal()?;
        }
        if !is_covered(self) {
            self.keep_ahead()?;
        }
        self.write_mark()
    }

    pub(super) fn renew_if_due(&mut self) -> Result<()> {
        match &self.renewal {
            Some(renewal) if renewal.is_finished() => self.finish_renewal(),
            None if self.renewed_at.is_some_and(|last| last.elapsed() >= RENEWED_EVERY) => {
                self.begin_renewal()
            }
            _ => Ok(()),
        }
    }

    /// Gives back the leases, so that a restart refuses no later command.
    pub(super) fn settle(mut self) -> Result<()> {
        self.finish_renewal()?;
        Record { run: String::new(), ..self.exact }.save(&self.path)?;
        let _ = fs::remove_file(mark_of(&self.path));
        Ok(())
    }

    fn begin_renewal(&mut self) -> Result<()> {
        self.finish_renewal()?;
        let (mut record, mut leases, path) =
            (self.exact.clone(), HashMap::new(), self.path.clone());
        for (key, followed) in &mut self.keys {
            let by_signer =
                followed.newest.map(|(time, arrival)| time.saturating_add(arrival.elapsed()));
            let Some(present) = by_signer.max(self.has_clock.then(units::now)) else { continue };
            let (until, floor) = (
                present.saturating_add(LEASE),
                record.commands.entry(hex::encode(key.as_bytes())).or_default(),
            );
            *floor = (until.as_micros(), u64::MAX).max(*floor);
            // A clock that was set back shortens the lease.
            followed.covered_until = followed.covered_until.min(Some(until));
            leases.insert(*key, until);
        }
        self.renewed_at = Some(Instant::now());
        self.renewal =
            Some(sigcast_io::os::spawn("state", move || record.save(&path).map(|()| leases))?);
        Ok(())
    }

    fn finish_renewal(&mut self) -> Result<()> {
        let Some(renewal) = self.renewal.take() else { return Ok(()) };
        let leases = renewal.join().map_err(|_| anyhow!("the state was not stored"))??;
        self.keys
            .iter_mut()
            .for_each(|(key, followed)| followed.covered_until = leases.get(key).copied());
        Ok(())
    }

    fn write_mark(&self) -> Result<()> {
        self.write_as_mark(&self.exact)
    }

    fn write_as_mark(&self, record: &Record) -> Result<()> {
        let mut text = serde_json::to_vec(record)?;
        // It is written in place, and a number with fewer digits must leave nothing behind.
        text.resize(256 + 112 * self.exact.commands.len(), b' ');
        self.mark
            .write_all_at(&text, 0)
            .with_context(|| format!("cannot write {}", mark_of(&self.path).display()))
    }
}

impl Record {
    fn save(&self, path: &Path) -> Result<()> {
        files::replace_durably(path, format!("{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

fn load(path: &Path, boot: Option<&str>) -> Result<Floors> {
    if path.symlink_metadata().is_err() {
        return Ok(Floors::new());
    }
    COMMAND_STATE.read(path)?;
    let stored = read(path).with_context(|| {
        format!(
            "{} is no usable state of a command verifier; deleting it lets commands be replayed once",
            path.display()
        )
    })?;
    let is_this_boot = boot.is_some_and(|boot| stored.run.starts_with(boot));
    let mark = read(&mark_of(path)).ok().filter(|mark| is_this_boot && mark.run == stored.run);
    Ok(mark.unwrap_or(stored).commands)
}

fn mark_of(path: &Path) -> PathBuf {
    files::with_suffix(path, ".mark")
}

fn read(path: &Path) -> Result<Record> {
    let record: Record = serde_json::from_str(&text::decode(&files::read_small(path)?)?)?;
    COMMAND_STATE.ensure_known(record.version)?;
    let is_id = |id: &String| {
        hex::decode(id).is_ok_and(|bytes| bytes.len() == 32 && hex::encode(bytes) == *id)
    };
    ensure!(record.commands.keys().all(is_id), "a key id is damaged");
    Ok(record)
}
