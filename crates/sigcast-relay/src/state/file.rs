//! A JSON file of state that one process holds. After a crash it has its old content or the new.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sigcast_io::files;

use crate::version::Format;

/// As many verifiers as this can run at once with the same inputs and outputs.
const SLOTS: usize = 1024;

/// The content of one kind of state file.
pub(crate) trait Record: Serialize + DeserializeOwned {
    const FORMAT: Format;
    /// What the user is told of a damaged file, after its name.
    const IF_DAMAGED: &str;

    /// `None` if there is no such file. A damaged file or a broken link is an error, and no fresh start.
    fn load(path: &Path) -> Result<Option<Self>> {
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let record = Self::FORMAT.parse_json(&Self::FORMAT.read(path)?);
        record.map(Some).with_context(|| format!("{} {}", path.display(), Self::IF_DAMAGED))
    }

    /// Returns once the record would outlast a power cut.
    fn save(&self, path: &Path) -> Result<()> {
        files::replace_durably(path, format!("{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

/// A state file's place, and the lock that keeps other processes from the file.
pub(crate) struct StateFile {
    path: PathBuf,
    /// The files of earlier verifiers with the same inputs and outputs, which ran beside each other.
    /// Any of those verifiers may have been this one.
    idle_siblings: Vec<PathBuf>,
    _lock: File,
}

impl StateFile {
    /// `user` is what the error calls another process that holds the file.
    pub(crate) fn named(path: &Path, user: &str) -> Result<Self> {
        let _lock = files::lock_beside(path, user)?;
        Ok(Self { path: path.into(), idle_siblings: Vec::new(), _lock })
    }

    /// A file in the state directory. `identity` tells one verifier's inputs and outputs from another's.
    pub(super) fn by_default(kind: &str, identity: &str) -> Result<Self> {
        let directory = files::state_directory()?;
        let name = hex::encode(&Sha256::digest(identity)[..12]);
        let mut slots = (0..SLOTS).map(|slot| directory.join(format!("{kind}-{name}-{slot}.json")));
        while let Some(path) = slots.next() {
            if let Some(_lock) = files::try_lock_beside(&path)? {
                let is_idle = |path: &PathBuf| matches!(files::try_lock_beside(path), Ok(Some(_)));
                let idle_siblings =
                    slots.take_while(|path| path.exists()).filter(is_idle).collect();
                return Ok(Self { path, idle_siblings, _lock });
            }
        }
        bail!("{SLOTS} verifiers are running with these inputs and outputs")
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Every file in which an earlier run of this verifier may have left its state.
    pub(super) fn predecessors(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.path].into_iter().chain(&self.idle_siblings)
    }
}
