//! A buffered file or pipe, perhaps compressed.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Ending;
use crate::console;
use crate::files::{self, Draft};

const BUFFER: usize = 128 << 10;

pub struct Output {
    name: String,
    /// Writers append here, and then call [`Output::wrote`].
    pub buffer: Vec<u8>,
    target: Target,
    draft: Option<Draft>,
    /// A file written in place, which keeps its old content until there is new.
    stale: Option<File>,
}

enum Target {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
}

impl Output {
    pub fn create(path: &Path, binary: bool, in_place: bool) -> Result<Self> {
        let name = if files::is_standard(path) {
            "standard output".into()
        } else {
            path.display().to_string()
        };
        let (mut draft, mut stale) = (None, None);
        let file = match files::open_if_stream(path)? {
            Some(stream) => stream,
            None if in_place => {
                let file = File::options().append(true).create(true).open(path);
                stale.insert(file.with_context(|| format!("cannot write {name}"))?).try_clone()?
            }
            None => draft.insert(Draft::new(path, 0o666)?).file().try_clone()?,
        };
        if binary && file.is_terminal() {
            bail!("{name} is a terminal, and this output is binary; redirect it, or write lines:-");
        }
        Ok(Self { name, buffer: Vec::new(), target: Target::Plain(file), draft, stale })
    }

    /// Compresses all that is written. Call it before the first write.
    pub fn gzipped(self) -> Self {
        let Target::Plain(file) = self.target else { return self };
        Self { target: Target::Gzip(Box::new(GzEncoder::new(file, Compression::fast()))), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_live(&self) -> bool {
        self.draft.is_none()
    }

    #[inline]
    pub fn wrote(&mut self) -> Result<()> {
        if self.buffer.len() >= BUFFER { self.pass_on(|_| Ok(())) } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() { Ok(()) } else { self.pass_on(|target| target.writer().flush()) }
    }

    pub fn finish(mut self, ending: Ending) -> Result<()> {
        self.pass_on(|target| match target {
            Target::Plain(_) => Ok(()),
            Target::Gzip(encoder) => encoder.try_finish(),
        })?;
        match (self.draft, ending) {
            (Some(draft), Ending::Whole) => draft.publish()?,
            (Some(draft), Ending::Interrupted) => {
                let path = draft.keep_as_partial()?;
                console::notice(format!("the unfinished output is in {}", path.display()));
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn pass_on(&mut self, then: impl FnOnce(&mut Target) -> io::Result<()>) -> Result<()> {
        let written = (self.stale.take().map_or(Ok(()), |file| file.set_len(0)))
            .and_then(|()| self.target.writer().write_all(&self.buffer))
            .and_then(|()| then(&mut self.target));
        self.buffer.clear();
        written.with_context(|| format!("cannot write {}", self.name))
    }
}

impl Target {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder,
        }
    }
}
