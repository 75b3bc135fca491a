//! A replica's rising numbers. They are reserved on disk ahead of use, so that none is given twice.

use std::fs::File;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sigcast_io::files;

use crate::version::SERVER_NUMBERS;

/// A crash skips at most this many.
const RESERVED: u64 = 100_000;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    next: NonZeroU64,
}

pub(super) struct Numbers {
    path: PathBuf,
    next: NonZeroU64,
    reserved_until: NonZeroU64,
    _lock: File,
}

impl Numbers {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let lock = files::lock_beside(path, "server")?;
        let file =
            path.symlink_metadata().is_ok().then(|| SERVER_NUMBERS.read(path)).transpose()?;
        let read = |file: &[u8]| -> Result<_> {
            let stored: Stored = serde_json::from_str(&sigcast_io::text::decode(file)?)?;
            SERVER_NUMBERS.ensure_known(stored.version)?;
            anyhow::Ok(stored.next)
        };
        let next = file.map_or(Ok(NonZeroU64::MIN), |file| read(&file));
        let next = next.with_context(|| {
            format!("{} is no usable file of numbers; write {{\"version\":1,\"next\":N}} into it, with an N above all that were given", path.display())
        })?;
        let mut numbers = Self { path: path.into(), next, reserved_until: next, _lock: lock };
        numbers.settle().map(|()| numbers)
    }

    pub(super) fn ensure_past(&self, logged: u64) -> Result<()> {
        ensure!(
            self.next.get() > logged,
            "the log holds number {logged}, which {} would give again; restore that file, or raise `next` in it",
            self.path.display()
        );
        Ok(())
    }

    /// The first of `count` new numbers.
    pub(super) fn take(&mut self, count: usize) -> Result<NonZeroU64> {
        let after = self.next.checked_add(count as u64).context("the numbers have run out")?;
        if after > self.reserved_until {
            self.store(after.saturating_add(RESERVED))?;
        }
        Ok(std::mem::replace(&mut self.next, after))
    }

    /// Gives back what was reserved and not used, so that a restart leaves no gap.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.store(self.next)
    }

    fn store(&mut self, next: NonZeroU64) -> Result<()> {
        let content = serde_json::to_string(&Stored { version: SERVER_NUMBERS.latest, next })?;
        files::replace_durably(&self.path, format!("{content}\n").as_bytes())?;
        self.reserved_until = next;
        Ok(())
    }
}
