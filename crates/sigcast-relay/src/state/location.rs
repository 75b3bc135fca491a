//! Where a live verifier keeps its replay state when it is given no file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sha2::{Digest, Sha256};
use sigcast_io::files;

/// As many verifiers as this can run at once with the same inputs and outputs.
const SLOTS: usize = 1024;

/// A verifier's state file, and the lock that keeps other verifiers from it.
pub struct StateFile {
    pub path: PathBuf,
    /// The files of earlier verifiers with the same inputs and outputs, which ran beside each other.
    /// Any of them may have been this one.
    pub idle_siblings: Vec<PathBuf>,
    pub lock: File,
}

impl StateFile {
    pub fn named(path: &Path) -> Result<Self> {
        let lock = files::lock_beside(path, "verifier")?;
        Ok(Self { path: path.into(), idle_siblings: Vec::new(), lock })
    }

    /// `identity` tells one verifier's inputs and outputs from another's.
    pub fn by_default(kind: &str, identity: &str) -> Result<Self> {
        let directory = files::state_directory()?;
        let name = hex::encode(&Sha256::digest(identity)[..12]);
        let mut slots = (0..SLOTS).map(|slot| directory.join(format!("{kind}-{name}-{slot}.json")));
        while let Some(path) = slots.next() {
            if let Some(lock) = files::try_lock_beside(&path)? {
                let is_idle = |path: &PathBuf| matches!(files::try_lock_beside(path), Ok(Some(_)));
                let idle_siblings =
                    slots.take_while(|path| path.exists()).filter(is_idle).collect();
                return Ok(Self { path, idle_siblings, lock });
            }
        }
        bail!("{SLOTS} verifiers are running with these inputs and outputs")
    }
}

/// Why something authentic is not delivered, by the state in this file.
pub fn explanation(state: Option<&Path>) -> String {
    let by = state.map_or("it is dated before this start".into(), |path| {
        format!("{} says so", path.display())
    });
    format!("something authentic is not delivered, since it may have been before a restart: {by}")
}

/// For a verifier that can store nothing, and so refuses all that is dated before its start.
pub fn warn_of_none(cause: &anyhow::Error) {
    sigcast_io::console::warning(format!(
        "no replay state is kept ({cause:#}), so all that is dated before this start is refused; give --state FILE"
    ));
}
