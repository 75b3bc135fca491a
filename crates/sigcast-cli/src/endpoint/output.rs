//! A buffered file or pipe, perhaps compressed.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Carries, Ending, FileKind, kind};
use crate::console;
use crate::files::{self, Draft, tail};

const BUFFER: usize = 128 << 10;

pub struct Output {
    name: String,
    /// Writers append here, and then call [`Output::wrote`].
    pub buffer: Vec<u8>,
    /// What a file needs before all else. One that is emptied or deleted while it grows gets it again.
    pub header: Vec<u8>,
    file: File,
    is_binary: bool,
    /// Made at the first write, so that a file to which nothing is written stays as it was.
    encoder: Option<Box<GzEncoder<File>>>,
    is_gzipped: bool,
    /// A continued file of plain lines may end in a torn one, until the first write.
    may_be_torn: bool,
    /// Why the file that a draft replaces is kept under another name.
    spares_old: Option<&'static str>,
    home: Home,
}

/// How an output is opened.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) is_binary: bool,
    /// Whether a file is appended to under its name, or replaces that when it is finished.
    pub(super) in_place: bool,
    pub(super) mode: u32,
}

enum Home {
    /// Standard output, a pipe or a device.
    Stream,
    Draft(Draft),
    InPlace {
        path: PathBuf,
        mode: u32,
        was_empty: bool,
        has_content: bool,
    },
}

impl Output {
    /// For a report or the like, and not for an endpoint. In place, it is a file of lines that is continued.
    pub fn create(path: &Path, is_binary: bool, in_place: bool) -> Result<Self> {
        kind::ensure_plain(path)?;
        Self::open(path, Access { is_binary, in_place, mode: 0o666 })
            .map(|output| output.of_lines(Carries::Payloads))
    }

    pub(super) fn open(path: &Path, Access { is_binary, in_place, mode }: Access) -> Result<Self> {
        let name = if files::is_standard(path) {
            "standard output".into()
        } else {
            path.display().to_string()
        };
        let (file, home) = match files::open_if_stream(path)? {
            Some(stream) => (stream, Home::Stream),
            None if in_place => append_to(path, mode)?,
            None => {
                files::ensure_idle(path)?;
                let draft = Draft::new(path, mode)?;
                (draft.file().try_clone()?, Home::Draft(draft))
            }
        };
        if is_binary && file.is_terminal() {
            bail!("{name} is a terminal, and this output is binary; redirect it, or write lines:-");
        }
        let (buffer, header, encoder, is_gzipped, may_be_torn, spares_old) = Default::default();
        Ok(Self {
            name,
            buffer,
            header,
            file,
            is_binary,
            encoder,
            is_gzipped,
            may_be_torn,
            spares_old,
            home,
        })
    }

    pub(super) fn of_lines(self, carries: Carries) -> Self {
        match (&self.home, carries) {
            // Swapping FROM and TO must not cost the only plain copy.
            (Home::Draft(draft), Carries::Packets)
                if FileKind::of(draft.target()) == FileKind::Other =>
            {
                Self { spares_old: Some("it holds no signed lines"), ..self }
            }
            (_, Carries::Packets) => self,
            _ => Self { may_be_torn: self.is_continued(), ..self },
        }
    }

    /// Compresses all that is written. Call it before the first write.
    pub fn gzipped(self) -> Self {
        Self { is_gzipped: true, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.home, Home::Draft(_))
    }

    /// Whether it is appended to a file that held something.
    pub fn is_continued(&self) -> bool {
        matches!(self.home, Home::InPlace { was_empty: false, .. })
    }

    /// The path of a file that grows in place.
    pub fn path(&self) -> Option<&Path> {
        if let Home::InPlace { path, .. } = &self.home { Some(path) } else { None }
    }

    /// Whether its name has been taken from it, as a rotation of logs does.
    pub fn is_renamed(&self) -> bool {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        self.path().is_some_and(|path| identity(path.metadata()) != identity(self.file.metadata()))
    }

    /// Ends a file that grows in place, and begins a new one under its name. Whatever has that name
    /// is kept under another, because `why`.
    pub fn reopen(&mut self, why: &str) -> Result<()> {
        let Home::InPlace { path, mode, .. } = &self.home else { return Ok(()) };
        let (path, mode) = (path.clone(), *mode);
        self.end_file()?;
        self.file.unlock()?;
        files::set_aside(&path, why)?;
        (self.file, self.home) = append_to(&path, mode)?;
        Ok(())
    }

    #[inline]
    pub fn wrote(&mut self) -> Result<()> {
        if self.buffer.len() >= BUFFER { self.pass_on(|_| Ok(())) } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.pass_on(|writer| writer.flush())
    }

    pub fn finish(mut self, ending: Ending) -> Result<()> {
        self.end_file()?;
        match (self.home, ending) {
            (Home::Draft(draft), Ending::Whole) => {
                files::ensure_idle(draft.target())?;
                self.spares_old.map_or(Ok(()), |why| files::set_aside(draft.target(), why))?;
                draft.publish()?
            }
            (Home::Draft(draft), Ending::Interrupted) => {
                let path = draft.keep_as_partial()?;
                console::notice(format!("the unfinished output is in {}", path.display()));
            }
            _ => {}
        }
        Ok(())
    }

    fn end_file(&mut self) -> Result<()> {
        self.pass_on(|_| Ok(()))?;
        let finished = self.encoder.take().map_or(Ok(()), |encoder| encoder.finish().map(drop));
        finished.with_context(|| format!("cannot write {}", self.name))
    }

    /// What is written to a deleted file is lost, and so is a capture without its header.
    fn begin_again_if_gone(&mut self) -> Result<()> {
        let Home::InPlace { path, mode, has_content, .. } = &mut self.home else { return Ok(()) };
        let (had_content, now) = (std::mem::replace(has_content, true), self.file.metadata()?);
        if now.nlink() == 0 {
            console::warning(format!("{} was deleted or replaced while it was written", self.name));
            if self.is_binary {
                files::set_aside(path, "a new file begins")?;
            }
            self.encoder = None;
            self.file = files::lock_for_appending(path, *mode)?;
            if tail::unfinished_line(path, b"\n")?.is_some() {
                tail::finish_line(path)?;
            }
        } else if now.len() == 0 && had_content {
            console::warning(format!(
                "{} was emptied while it was written; to rotate it, rename it and send SIGHUP",
                self.name
            ));
            // An encoder ends its stream when it is dropped.
            self.encoder = None;
            self.file.set_len(0)?;
        } else {
            return Ok(());
        }
        if had_content {
            self.buffer.splice(..0, self.header.iter().copied());
        }
        Ok(())
    }

    fn pass_on(&mut self, then: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.begin_again_if_gone()?;
        // The start of a payload would read as a message that nobody signed.
        if std::mem::take(&mut self.may_be_torn)
            && let Some(path) = self.path().filter(|_| !self.is_renamed())
            && let Some(last) = tail::unfinished_line(path, b"\n")?
        {
            tail::move_out(path, last, "a torn line")?;
        }
        let write = || {
            if self.is_gzipped && self.encoder.is_none() {
                self.encoder =
                    Some(GzEncoder::new(self.file.try_clone()?, Compression::fast()).into());
            }
            let writer: &mut dyn Write = match &mut self.encoder {
                Some(encoder) => encoder,
                None => &mut self.file,
            };
            writer.write_all(&self.buffer).and_then(|()| then(writer))
        };
        let written = write();
        self.buffer.clear();
        written.with_context(|| format!("cannot write {}", self.name))
    }
}

fn append_to(path: &Path, mode: u32) -> Result<(File, Home)> {
    let file = files::lock_for_appending(path, mode)?;
    let was_empty = file.metadata()?.len() == 0;
    Ok((file, Home::InPlace { path: path.into(), mode, was_empty, has_content: !was_empty }))
}
