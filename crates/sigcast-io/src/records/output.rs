//! A buffered file or pipe, perhaps compressed.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::compression::{Compression, Compressor};
use super::kind::{self, FileKind};
use super::spool::Spool;
use crate::console;
use crate::endpoint::health::Patience;
use crate::endpoint::sink::{Access, Ending, Failures};
use crate::endpoint::traits::Carries;
use crate::files::{self, Draft, tail};

const BUFFER: usize = 128 << 10;

pub struct Output {
    /// Writers append a record here, and then call [`Output::wrote`].
    pub buffer: Vec<u8>,
    records: u64,
    /// What a format could not write.
    pub(crate) failures: Failures,
    /// What a file needs before all else. One that is emptied or deleted while it grows gets it again.
    pub(crate) header: Vec<u8>,
    owes_header: bool,
    pub(super) spool: Spool,
    is_binary: bool,
    compression: Option<Compression>,
    /// Made at the first write, so that a file to which nothing is written stays as it was.
    compressor: Option<Compressor>,
    home: Home,
}

enum Home {
    /// Standard output, a pipe or a device.
    Stream(PathBuf),
    Draft {
        draft: Draft,
        /// Why the file that it replaces is kept under another name.
        spares_old: Option<&'static str>,
    },
    InPlace {
        path: PathBuf,
        mode: u32,
        was_empty: bool,
        /// A continued file of plain lines may end in a torn one, until the first write.
        may_be_torn: bool,
    },
}

impl Output {
    /// Opens a report or the like, which appears when it is finished.
    pub fn create(path: &Path, is_binary: bool) -> Result<Self> {
        kind::ensure_replaceable(path, Carries::Payloads)?;
        Self::open(path, is_binary, Access::WHOLE)
    }

    /// Opens a list of lines that tell of a flow, and are no endpoint of the flow.
    pub fn create_list(path: &Path, access: Access) -> Result<Self> {
        kind::ensure_replaceable(path, Carries::Payloads)?;
        Self::open(path, false, access).map(|output| output.of_lines(Carries::Payloads))
    }

    pub(crate) fn open(path: &Path, is_binary: bool, access: Access) -> Result<Self> {
        let Access { in_place, mode, patience, is_alone } = access;
        let name = files::output_name(path);
        let (file, home) =
            match files::open_if_stream(path, is_alone || patience == Patience::Endless)? {
                Some(stream) => (stream, Home::Stream(path.into())),
                None if in_place => append_to(path, mode)?,
                None => {
                    files::ensure_idle(path)?;
                    let draft = Draft::new(path, mode)?;
                    (draft.file.try_clone()?, Home::Draft { draft, spares_old: None })
                }
            };
        if is_binary && file.is_terminal() {
            bail!("{name} is a terminal, and this output is binary; redirect it, or write lines:-");
        }
        Ok(Self {
            buffer: Vec::new(),
            records: 0,
            failures: Failures::default(),
            header: Vec::new(),
            owes_header: false,
            spool: Spool::new(name, file, patience, is_alone),
            is_binary,
            compression: None,
            compressor: None,
            home,
        })
    }

    /// Begins each new file with `header`.
    pub fn headed(mut self, header: String) -> Result<Self> {
        match self.is_continued() {
            true => self.header = header.into(),
            false => self.write_header(header.as_bytes())?,
        }
        Ok(self)
    }

    /// Compresses all that is written, if the file's name says so.
    pub(crate) fn compressed_as(self, path: &Path) -> Self {
        let compression = Compression::named_by(path);
        Self { compression, is_binary: self.is_binary || compression.is_some(), ..self }
    }

    pub(crate) fn of_lines(mut self, carries: Carries) -> Self {
        match &mut self.home {
            // Swapping FROM and TO must not cost the only plain copy.
            Home::Draft { draft, spares_old } if carries == Carries::Packets => {
                let is_plain = FileKind::of(&draft.target) == FileKind::Other;
                *spares_old = is_plain.then_some("it holds no signed lines");
            }
            Home::InPlace { was_empty, may_be_torn, .. } => {
                *may_be_torn = !*was_empty && carries != Carries::Packets && !self.is_binary;
            }
            _ => {}
        }
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.spool.name
    }

    pub(crate) fn is_live(&self) -> bool {
        !matches!(self.home, Home::Draft { .. })
    }

    /// Whether the output is appended to a file that held something.
    pub(crate) fn is_continued(&self) -> bool {
        matches!(self.home, Home::InPlace { was_empty: false, .. })
    }

    /// The path of a file that grows in place.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Home::InPlace { path, .. } = &self.home { Some(path) } else { None }
    }

    /// Whether the file has lost its name, as in a rotation of logs.
    pub(crate) fn is_renamed(&self) -> bool {
        self.path().is_some_and(|path| !names(path, &self.spool.file))
    }

    /// Ends a file that grows in place, and begins a new one under its name. Whatever has that name
    /// is kept under another, because `why`. On an error the old file goes on.
    pub(crate) fn reopen(&mut self, why: &str) -> Result<()> {
        self.end_file()?;
        self.begin_file(Some(why))
    }

    /// Begins a new file if this one has been renamed, and otherwise goes on with it.
    pub fn rotate(&mut self) -> Result<()> {
        match self.is_renamed().then(|| self.reopen("a new file begins")) {
            Some(Ok(())) => self.repeat_header(),
            Some(Err(cause)) => self.spool.tolerate(cause.root_cause()),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn wrote(&mut self) -> Result<()> {
        self.records += 1;
        if self.buffer.len() >= BUFFER { self.pass_on() } else { Ok(()) }
    }

    /// Counts a datagram that the format has no way to carry.
    pub(crate) fn leave_out(&mut self, what: &str) -> Result<()> {
        self.failures.leave_out(&self.spool.name, what);
        Ok(())
    }

    /// Passes on a part of the header. If that has to be dropped, the whole header follows later.
    pub(crate) fn write_header(&mut self, part: &[u8]) -> Result<()> {
        self.pass_on()?;
        if self.spool.is_full() {
            self.owes_header = true;
        } else {
            self.buffer.extend_from_slice(part);
            self.pass_on()?;
        }
        self.header.extend_from_slice(part);
        Ok(())
    }

    /// Gives a new file its header, even if nothing follows.
    pub(crate) fn repeat_header(&mut self) -> Result<()> {
        let header = std::mem::take(&mut self.header);
        self.write_header(&header).and_then(|()| self.flush())
    }

    /// Passes on what is buffered, and tries the backlog again.
    pub fn flush(&mut self) -> Result<()> {
        self.pass_on()?;
        match &mut self.compressor {
            Some(compressor) if !compressor.is_flushed => self.spool.write(compressor.flush()?, 0),
            _ => Ok(()),
        }
    }

    /// Finishes the file, and fails if any record is missing from it.
    pub fn finish(mut self, ending: Ending) -> Result<()> {
        self.end_file()?;
        let Spool { name, unsent, .. } = &self.spool;
        ensure!(*unsent == 0, "{name} has missed {}", crate::units::count(*unsent, "record"));
        match (self.home, ending) {
            (Home::Draft { draft, spares_old }, Ending::Whole) => {
                files::ensure_idle(&draft.target)?;
                spares_old.map_or(Ok(()), |why| files::set_aside(&draft.target, why))?;
                draft.publish()?
            }
            (Home::Draft { draft, .. }, Ending::Interrupted) => {
                let path = draft.keep_as_partial()?;
                console::notice(format!("the unfinished output is in {}", path.display()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Says when the output is stuck, or works again. Call this several times a second.
    pub fn review(&mut self) {
        self.follow_pipe();
        self.spool.review();
    }

    /// A reader may remove a named pipe and make it again. One that is only slow keeps the old pipe.
    fn follow_pipe(&mut self) {
        if let Home::Stream(path) = &self.home
            && self.spool.health.is_stuck()
            && !self.spool.has_written
            && self.spool.health.patience != Patience::Endless
            && !files::is_standard(path)
            && !names(path, &self.spool.file)
            && let Ok(Some(pipe)) = files::open_if_stream(path, false)
        {
            self.spool.file = pipe;
        }
    }

    pub(crate) fn drain(&mut self) -> Result<()> {
        self.pass_on().and_then(|()| self.spool.drain())
    }

    fn end_file(&mut self) -> Result<()> {
        self.pass_on()?;
        if let Some(mut compressor) = self.compressor.take() {
            self.spool.write(compressor.finish()?, 0)?;
        }
        self.spool.drain()
    }

    /// Opens the file's name again. With `why`, what it holds is first kept under another name.
    fn begin_file(&mut self, why: Option<&str>) -> Result<()> {
        let Home::InPlace { path, mode, .. } = &self.home else { return Ok(()) };
        self.spool.file.unlock()?;
        why.map_or(Ok(()), |why| files::set_aside(path, why))?;
        (self.spool.file, self.home) = append_to(path, *mode)?;
        self.start_afresh();
        Ok(())
    }

    /// Whoever reads from here on has seen nothing of what came before.
    fn start_afresh(&mut self) {
        self.spool.abandon();
        (self.compressor, self.owes_header, self.spool.has_written) = (None, true, false);
    }

    /// What is written to a deleted file is lost, and so is a capture without its header.
    fn follow_file(&mut self) -> Result<()> {
        let Home::InPlace { path, was_empty, may_be_torn, .. } = &mut self.home else {
            return Ok(());
        };
        let (now, name) = (self.spool.file.metadata()?, &self.spool.name);
        if now.nlink() == 0 {
            let (path, name) = (path.clone(), name.clone());
            self.begin_file(self.is_binary.then_some("a new file begins"))?;
            console::warning(format!("{name} was deleted or replaced while it was written"));
            if tail::unfinished_line(&path, b"\n")?.is_some() {
                tail::finish_line(&path)?.map_err(anyhow::Error::msg)?;
            }
        } else if now.len() == 0 && (!*was_empty || self.spool.has_written) {
            *was_empty = true;
            console::warning(format!(
                "{name} was emptied while it was written; to rotate it, rename it and send SIGHUP"
            ));
            self.start_afresh();
        } else if *may_be_torn {
            // The start of a payload would read as a message that nobody signed.
            if names(path, &self.spool.file)
                && let Some(last) = tail::unfinished_line(path, b"\n")?
            {
                tail::move_out(path, last, "a torn line")?.map_err(anyhow::Error::msg)?;
            }
            *may_be_torn = false;
        }
        Ok(())
    }

    fn pass_on(&mut self) -> Result<()> {
        if self.buffer.is_empty() && self.spool.is_empty() {
            return Ok(());
        }
        let is_usable = match self.follow_file() {
            Ok(()) => true,
            Err(cause) => self.spool.tolerate(cause.root_cause()).map(|()| false)?,
        };
        self.spool.retry()?;
        if self.spool.take_lost_reader() {
            self.start_afresh();
        }
        let records = std::mem::take(&mut self.records);
        if !self.buffer.is_empty() && (!is_usable || self.spool.is_full()) {
            self.spool.count_dropped(records);
            self.buffer.clear();
        }
        let written = if self.buffer.is_empty() { Ok(()) } else { self.write_buffer(records) };
        self.buffer.clear();
        written
    }

    fn write_buffer(&mut self, records: u64) -> Result<()> {
        if std::mem::take(&mut self.owes_header) {
            self.buffer.splice(..0, self.header.iter().copied());
        }
        let Some(form) = self.compression else { return self.spool.write(&self.buffer, records) };
        let compressor = self.compressor.get_or_insert_with(|| Compressor::new(form));
        let failure = || format!("cannot compress {}", self.spool.name);
        let compressed = compressor.write(&self.buffer).with_context(failure)?;
        self.spool.write(compressed, records)
    }
}

fn names(path: &Path, file: &File) -> bool {
    let identity = |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
    identity(path.metadata()) == identity(file.metadata())
}

fn append_to(path: &Path, mode: u32) -> Result<(File, Home)> {
    let file = files::lock_for_appending(path, mode)?;
    let was_empty = file.metadata()?.len() == 0;
    Ok((file, Home::InPlace { path: path.into(), mode, was_empty, may_be_torn: false }))
}
