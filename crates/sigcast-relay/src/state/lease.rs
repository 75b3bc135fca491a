//! Nothing is delivered twice, across a crash or a power cut. A delivery waits for the disk only
//! if it is the first, or if the lease has run out.
//!
//! The state file holds a lease: a time some seconds ahead of every delivery, which a thread makes
//! durable. Beside that file a mark says more exactly what was delivered. The mark is written before
//! each delivery but never synced, so it counts only until the machine is restarted.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use sigcast::key::KeyId;
use sigcast_io::{files, os};

use super::file::{Record, StateFile};

/// After a power cut, all that is dated up to this long after the cut is refused. A machine takes
/// about as long to start.
pub(super) const LEASE: Duration = Duration::from_secs(10);

/// The content of both the state file and its mark.
pub(super) trait Leased: Record + Send + 'static {
    /// The machine's boot and a random number. A mark stands for the state that has the same run.
    fn run(&self) -> &str;

    fn read_mark(state: &Path) -> Option<Self> {
        Self::FORMAT.parse_json(&files::read_small(&mark_of(state)).ok()?).ok()
    }

    /// The mark that stands for this state, unless the machine has been restarted since.
    fn valid_mark(&self, state: &Path) -> Option<Self> {
        let is_this_boot = files::boot_id().is_some_and(|boot| self.run().starts_with(&boot));
        Self::read_mark(state).filter(|mark| is_this_boot && mark.run() == self.run())
    }
}

/// Writes a state file and its mark.
pub(super) struct LeaseWriter {
    file: StateFile,
    /// What [`Leased::run`] gives for all that this process writes.
    pub(super) run: String,
    mark: Option<File>,
    longest_mark: usize,
    renewal: Option<JoinHandle<Result<()>>>,
}

impl LeaseWriter {
    pub(super) fn new(file: StateFile) -> Self {
        let run = format!("{}/{:032x}", files::boot_id().unwrap_or_default(), fastrand::u128(..));
        Self { file, run, mark: None, longest_mark: 0, renewal: None }
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }

    /// Overwrites the mark in place. A kill cannot tear a write that stays within a page.
    pub(super) fn write_mark(&mut self, record: &impl Leased) -> Result<()> {
        let mut text = serde_json::to_vec(record)?;
        // A shorter mark must leave nothing of a longer one behind.
        self.longest_mark = text.len().max(self.longest_mark);
        text.resize(self.longest_mark, b' ');
        let mut write = || match &self.mark {
            Some(mark) => mark.write_all_at(&text, 0),
            None => {
                self.mark.insert(File::create(mark_of(self.file.path()))?).write_all_at(&text, 0)
            }
        };
        write().with_context(|| format!("cannot write {}", mark_of(self.path()).display()))
    }

    /// Stores `record` in the background. The last renewal must have been finished.
    pub(super) fn begin_renewal(&mut self, record: impl Leased) -> Result<()> {
        debug_assert!(self.renewal.is_none());
        let path = self.path().to_owned();
        self.renewal = Some(os::spawn("state", move || record.save(&path))?);
        Ok(())
    }

    pub(super) fn is_renewing(&self) -> bool {
        self.renewal.is_some()
    }

    /// Whether a renewal can be finished without a wait.
    pub(super) fn has_renewed(&self) -> bool {
        self.renewal.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Waits until the renewal in progress is durable. Returns whether there was one.
    pub(super) fn finish_renewal(&mut self) -> Result<bool> {
        let Some(renewal) = self.renewal.take() else { return Ok(false) };
        renewal.join().map_err(|_| anyhow!("the state was not stored"))?.map(|()| true)
    }

    /// Replaces the leases with what was delivered, so that a restart refuses nothing later.
    /// `delivered` must name no run, or a mark could stand for it.
    pub(super) fn settle(mut self, delivered: &impl Leased) -> Result<()> {
        self.finish_renewal()?;
        delivered.save(self.path())?;
        let _ = fs::remove_file(mark_of(self.path()));
        Ok(())
    }
}

/// A key's whole id, which the files hold in lowercase hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct StoredId([u8; 32]);

impl From<KeyId> for StoredId {
    fn from(key: KeyId) -> Self {
        Self(*key.as_bytes())
    }
}

impl From<StoredId> for String {
    fn from(id: StoredId) -> Self {
        hex::encode(id.0)
    }
}

impl TryFrom<String> for StoredId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let id = hex::FromHex::from_hex(&text).ok().filter(|id| hex::encode(id) == text);
        id.map(Self).ok_or("a key id is damaged")
    }
}

fn mark_of(state: &Path) -> PathBuf {
    files::with_suffix(state, ".mark")
}
