//! Writes to a file or pipe without waiting, and keeps what it does not take yet.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::endpoint::health::{Backlog, Health, Patience};
use crate::os;

/// From here an input that waits for this output is held up.
const WAITED_FOR_BYTES: usize = 256 << 10;
/// From here an output that is not waited for drops what it is given.
const MAX_BYTES: usize = 4 << 20;
/// From here one that is waited for blocks, in case its writer does not look at the backlog.
const BLOCKING_BYTES: usize = 16 << 20;
/// Small chunks are joined up to this size, which a pipe takes whole or not at all.
const JOINED_BYTES: usize = 4096;
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Spool {
    pub(super) name: String,
    pub(super) file: File,
    pub(super) health: Health,
    is_regular: bool,
    /// With no other output, the run is of no use once the reader of a pipe has gone.
    is_alone: bool,
    chunks: VecDeque<Chunk>,
    /// How much of the first chunk has been written.
    written: usize,
    bytes: usize,
    /// Whether the present file or reader has had anything.
    pub(super) has_written: bool,
    has_lost_reader: bool,
    /// Records that were dropped.
    pub(super) unsent: u64,
}

struct Chunk {
    bytes: Vec<u8>,
    records: u64,
}

impl Spool {
    pub(super) fn new(name: String, file: File, patience: Patience, is_alone: bool) -> Self {
        Self {
            name,
            is_regular: file.metadata().is_ok_and(|file| file.is_file()),
            file,
            health: Health::new(patience),
            is_alone,
            chunks: VecDeque::new(),
            written: 0,
            bytes: 0,
            has_written: false,
            has_lost_reader: false,
            unsent: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Takes whole records, which are then written whole and in order.
    pub(super) fn write(&mut self, bytes: &[u8], records: u64) -> Result<()> {
        let written = if self.is_empty() { self.write_now(bytes)? } else { 0 };
        let rest = &bytes[written..];
        self.bytes += rest.len();
        match self.chunks.back_mut() {
            _ if rest.is_empty() => {}
            Some(last) if last.bytes.len() + rest.len() <= JOINED_BYTES => {
                last.bytes.extend_from_slice(rest);
                last.records += records;
            }
            _ => self.chunks.push_back(Chunk { bytes: rest.into(), records }),
        }
        self.wait_while(|spool| spool.bytes > BLOCKING_BYTES && spool.health.is_waited_for())
    }

    /// Writes what it can of the backlog.
    pub(super) fn retry(&mut self) -> Result<()> {
        while let Some(chunk) = self.chunks.pop_front() {
            let written = self.write_now(&chunk.bytes[self.written..]);
            let len = *written.as_ref().unwrap_or(&0);
            (self.written, self.bytes) = (self.written + len, self.bytes - len);
            if self.written < chunk.bytes.len() {
                self.chunks.push_front(chunk);
                return written.map(drop);
            }
            self.written = 0;
        }
        Ok(())
    }

    /// Whether there is no room for more, which must then be given to [`Self::count_dropped`].
    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES && !self.health.is_waited_for()
    }

    pub(super) fn count_dropped(&mut self, records: u64) {
        self.unsent += records;
        self.fail("it does not keep up");
    }

    /// Drops the backlog, so that the next write begins a new file.
    pub(super) fn abandon(&mut self) {
        self.unsent += self.chunks.drain(..).map(|chunk| chunk.records).sum::<u64>();
        (self.written, self.bytes) = (0, 0);
    }

    /// Whether a pipe's reader has gone since the last call. The next one must get a file's start.
    pub(super) fn take_lost_reader(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_reader)
    }

    /// Waits for as long as the backlog shrinks, or is waited for, and drops the rest.
    pub(super) fn drain(&mut self) -> Result<()> {
        self.retry()?;
        self.wait_while(|spool| {
            let is_moving = !spool.is_regular && !spool.health.is_stuck();
            !spool.is_empty() && (is_moving || spool.health.is_waited_for())
        })?;
        self.abandon();
        Ok(())
    }

    pub(super) fn backlog(&self) -> Option<Backlog<'_>> {
        (!self.is_empty())
            .then(|| self.health.backlog(self.file.as_fd(), self.bytes > WAITED_FOR_BYTES))
    }

    pub(super) fn secure(&mut self) -> Result<()> {
        ensure!(
            self.unsent == 0,
            "{} has missed {}",
            self.name,
            crate::units::count(self.unsent, "record")
        );
        let synced = if self.is_regular { self.file.sync_data() } else { Ok(()) };
        synced.with_context(|| format!("cannot write {}", self.name))
    }

    pub(super) fn review(&mut self) {
        if self.health.is_stuck() && self.health.patience != Patience::Endless {
            self.fail("its reader takes nothing");
        }
        self.health.review(&self.name);
    }

    /// Ends the run if the input waits for this output, and otherwise only warns.
    pub(super) fn tolerate(&mut self, cause: impl std::fmt::Display) -> Result<()> {
        if self.health.patience == Patience::Endless {
            bail!("cannot write {}: {cause:#}", self.name);
        }
        self.fail(cause);
        Ok(())
    }

    fn fail(&mut self, cause: impl std::fmt::Display) {
        self.health.fail(format_args!(
            "cannot write {}: {cause:#}; the flow goes on, and what this output misses is counted as unsent",
            self.name
        ));
    }

    fn wait_while(&mut self, is_waiting: impl Fn(&Self) -> bool) -> Result<()> {
        while is_waiting(self) {
            self.backlog().into_iter().for_each(|backlog| backlog.wait(TICK));
            self.retry()?;
        }
        Ok(())
    }

    /// Returns how much was taken.
    fn write_now(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut written = 0;
        while written < bytes.len() {
            let outcome = match self.is_regular {
                true => self.file.write(&bytes[written..]),
                false => os::write_at_once(&self.file, &bytes[written..]),
            };
            match outcome {
                Ok(0) => return self.note_error(ErrorKind::WriteZero.into()).map(|()| written),
                Ok(len) => {
                    (written, self.has_written) = (written + len, true);
                    self.health.note_progress();
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return self.note_error(error).map(|()| written),
            }
        }
        Ok(written)
    }

    fn note_error(&mut self, error: io::Error) -> Result<()> {
        self.health.note_stall();
        match error.kind() {
            ErrorKind::WouldBlock => Ok(()),
            ErrorKind::BrokenPipe if self.is_alone || self.health.patience == Patience::Endless => {
                bail!("cannot write {}: {error}", self.name)
            }
            // The reader of a named pipe has yet to come.
            ErrorKind::BrokenPipe if !self.has_written => Ok(()),
            ErrorKind::BrokenPipe => {
                (self.has_written, self.has_lost_reader) = (false, true);
                self.tolerate("its reader has gone")
            }
            _ => self.tolerate(error),
        }
    }
}
