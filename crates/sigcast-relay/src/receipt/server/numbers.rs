//! A replica's rising numbers. They are reserved on disk ahead of use, so that none is given twice.

use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::state::file::{Record, StateFile};
use crate::version::{Format, SERVER_NUMBERS};

/// A crash skips at most this many.
const RESERVED: u64 = 100_000;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    next: NonZeroU64,
}

impl Record for Stored {
    const FORMAT: Format = SERVER_NUMBERS;
    const IF_DAMAGED: &str = r#"is no usable file of numbers; write {"version":1,"next":N} into it, with an N above all that were given"#;
}

pub(super) struct Numbers {
    file: StateFile,
    next: NonZeroU64,
    reserved_until: NonZeroU64,
}

impl Numbers {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = StateFile::named(path, "server")?;
        let next = Stored::load(path)?.map_or(NonZeroU64::MIN, |stored| stored.next);
        let mut numbers = Self { file, next, reserved_until: next };
        numbers.settle().map(|()| numbers)
    }

    pub(super) fn ensure_past(&self, logged: u64) -> Result<()> {
        ensure!(
            self.next.get() > logged,
            "the log holds number {logged}, which {} would give again; restore that file, or raise `next` in it",
            self.file.path().display()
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
        Stored { version: SERVER_NUMBERS.latest, next }.save(self.file.path())?;
        self.reserved_until = next;
        Ok(())
    }
}
