//! Reads a file or pipe in bounded memory, and has a parser cut it into items.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, IsTerminal, Read, Seek, SeekFrom};

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::compression::{Compression, Decompressor};
use crate::batch::{Batch, Bytes, Item, Origin};
use crate::endpoint::traits::Pace;
use crate::endpoint::{Learn, Learnt, Source};
use crate::os::is_readable;
use crate::{files, text};

/// Small enough to stay in the processor's cache. The buffer grows only for a longer record.
const BUFFER: usize = 256 << 10;

/// A longer rest is no record that a kill has cut, but damage with good records behind it.
const LONGEST_TORN_RECORD: u64 = 128 << 10;

/// What a parser reads. This says which encodings are undone first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// Payloads that are compressed themselves must stay so.
    Bytes,
    /// Payloads in any encoding. They are decompressed only if the file's name says so too.
    Lines,
    /// Text is decompressed, and turned into UTF-8.
    Text,
    /// A capture is decompressed.
    Capture,
}

pub(crate) trait Parser: Send {
    fn content(&self) -> Content;

    /// Adds items for the whole records at the front of `input`, and returns their length. It must
    /// fail on a record past its limit, which is what bounds the buffer.
    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize>;

    /// Whether the parser has met damage that it cannot read past. The input then ends there.
    fn is_stuck(&self) -> bool {
        false
    }

    /// Takes what is left at the end, or where a compressed stream `is_cut`. Returns what is wrong
    /// with that, if anything.
    fn finish(&mut self, rest: &[u8], is_cut: bool, out: &mut Parsed<'_>)
    -> Result<Option<String>>;

    /// May put the items of a stored file in another order, holding some back until `is_end`.
    fn reorder(&mut self, _batch: &mut Batch, _is_end: bool) {}
}

pub(crate) struct Parsed<'a> {
    pub(crate) items: &'a mut Vec<Item>,
    pub(crate) made: &'a mut Vec<u8>,
}

pub(crate) struct FileSource<P> {
    name: String,
    input: Eager,
    reader: Box<dyn Read + Send>,
    size: Option<u64>,
    parser: P,
    batch: Batch,

    /// `batch.bytes.read[parsed..filled]` is yet to be parsed.
    parsed: usize,
    filled: usize,
    sniffed: bool,
    ended: bool,
    cut_short: Option<String>,
}

/// Never blocks, so that deadlines and signals are heard through a decoder too.
#[derive(Clone)]
struct Eager {
    file: Arc<File>,
    bytes_read: Arc<AtomicU64>,
}

impl<P: Parser> FileSource<P> {
    pub(crate) fn open(path: &Path, parser: P) -> Result<Self> {
        let (name, file) = match files::is_standard(path) {
            true => ("standard input".into(), files::standard_input()),
            false => (path.display().to_string(), File::open(path)),
        };
        let file = file.with_context(|| format!("cannot read {name}"))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "cannot read {name}: it is a directory");
        if parser.content() == Content::Capture && file.is_terminal() {
            bail!("{name} is a terminal; pipe a capture in, or write lines:- to type messages");
        }
        let input = Eager { file: file.into(), bytes_read: Arc::default() };
        let bytes = Bytes { read: vec![0; BUFFER], offset: Some(0), made: Vec::new() };
        Ok(Self {
            name,
            reader: Box::new(input.clone()),
            input,
            size: metadata.is_file().then_some(metadata.len()),
            sniffed: match parser.content() {
                Content::Bytes => true,
                Content::Lines => Compression::named_by(path).is_none(),
                Content::Text | Content::Capture => false,
            },

            parser,
            batch: Batch { bytes, ..Batch::default() },
            parsed: 0,
            filled: 0,
            ended: false,
            cut_short: None,
        })
    }

    /// Starts at this offset of a regular file. Call this before the first read.
    pub(crate) fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        self.batch.bytes.offset = Some(offset);
        self.input.file.seek(SeekFrom::Start(offset)).map(drop)
    }

    /// Shows `visit` each datagram that is left.
    pub(crate) fn read_all(&mut self, visit: &mut dyn FnMut(&Origin<'_>)) -> Result<()> {
        while let Some(batch) = self.read(Duration::ZERO)? {
            batch.datagrams().for_each(|datagram| visit(&datagram));
        }
        Ok(())
    }

    /// Lets `learn` read the whole file at `path`. If the file can go on, a torn last record is moved out.
    pub(crate) fn mend(mut self, path: &Path, learn: Learn<'_>) -> Learnt<()> {
        let mut is_readable = true;
        let learnt = learn(&mut |visit| {
            is_readable = self.read_all(visit).is_ok();
            Ok(())
        })?;
        // A compressed file has no offsets, and in a damaged one the rest is no single record.
        let is_torn = !self.parser.is_stuck() && self.filled as u64 <= LONGEST_TORN_RECORD;
        match (&self.cut_short, self.batch.bytes.offset.filter(|_| is_torn)) {
            _ if !is_readable => Ok(Err("its header is cut short".into())),
            (Some(_), None) => Ok(Err("it is damaged, or its compression was not finished".into())),
            (Some(_), Some(torn)) if learnt.is_ok() => {
                files::tail::move_out(path, torn, "a torn record")
            }
            _ => Ok(learnt),
        }
    }

    fn next_batch(&mut self, mut wait: Duration) -> Result<()> {
        loop {
            if self.sniffed {
                let Batch { bytes: Bytes { read: bytes, made, offset }, items, .. } =
                    &mut self.batch;
                *offset = offset.map(|offset| offset + self.parsed as u64);
                bytes.copy_within(self.parsed..self.filled, 0);
                self.filled -= self.parsed;
                self.parsed =
                    self.parser.parse(&bytes[..self.filled], &mut Parsed { items, made })?;
                if self.parser.is_stuck() {
                    return self.finish(None);
                }
                if !items.is_empty() {
                    return Ok(());
                }
                if self.parsed > 0 {
                    continue;
                }
            }
            if self.filled == self.batch.bytes.read.len() {
                self.batch.bytes.read.resize(2 * self.filled, 0);
            }
            match self.reader.read(&mut self.batch.bytes.read[self.filled..]) {
                Ok(0) if !self.sniffed => self.sniff()?,
                Ok(0) => return self.finish(None),
                Ok(len) => self.filled += len,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock
                        if is_readable(&self.input.file, std::mem::take(&mut wait)) => {}
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => return Ok(()),
                    ErrorKind::UnexpectedEof | ErrorKind::InvalidData => {
                        return self.finish(Some(error.to_string()));
                    }
                    _ => return Err(error.into()),
                },
            }
            if !self.sniffed && self.filled >= Compression::MAGIC_LEN {
                self.sniff()?;
            }
        }
    }

    /// Reads the file's start again, through the decoders that it needs.
    fn sniff(&mut self) -> Result<()> {
        self.sniffed = true;
        let start = &self.batch.bytes.read[..self.filled];
        let compression = Compression::of(start)?;
        let is_text = self.parser.content() == Content::Text;
        if compression.is_none() && !is_text {
            return Ok(());
        }
        let again = io::Cursor::new(start.to_vec()).chain(self.input.clone());
        let bytes: Box<dyn Read + Send> = match compression {
            Some(form) => {
                Box::new(Decompressor::new(form, BufReader::with_capacity(BUFFER, again)))
            }
            None => Box::new(again),
        };
        self.reader = if is_text { Box::new(text::reader(bytes)?) } else { bytes };
        (self.filled, self.batch.bytes.offset) = (0, None);
        Ok(())
    }

    fn finish(&mut self, cut: Option<String>) -> Result<()> {
        self.ended = true;
        let Batch { bytes: Bytes { read: bytes, made, .. }, items, .. } = &mut self.batch;
        let rest = &bytes[..self.filled];
        let problem = self.parser.finish(rest, cut.is_some(), &mut Parsed { items, made });
        let problem = match (problem, cut) {
            (Err(_), Some(cut)) => bail!(cut),
            (Ok(Some(problem)), Some(cut)) => Some(format!("{problem}: {cut}")),
            (problem, cut) => problem?.or(cut),
        };
        self.cut_short = problem.map(|why| format!("{}: {why}", self.name));
        Ok(())
    }
}

impl<P: Parser> Source for FileSource<P> {
    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.batch.clear();
        if !self.ended {
            self.next_batch(wait).with_context(|| self.name.clone())?;
            // A pipe cannot wait for what comes late.
            if self.size.is_some() {
                self.parser.reorder(&mut self.batch, self.ended);
            }
        }
        Ok((!self.ended || !self.batch.is_empty()).then_some(&self.batch))
    }

    fn pace(&self) -> Pace {
        if self.size.is_some() { Pace::Stored } else { Pace::Piped }
    }

    fn progress(&self) -> (u64, Option<u64>) {
        (self.input.bytes_read.load(Ordering::Relaxed), self.size)
    }

    fn has_leftover(&self) -> bool {
        !self.ended && self.filled > self.parsed
    }

    fn cut_short(&self) -> Option<&str> {
        self.cut_short.as_deref()
    }
}

impl Read for Eager {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !is_readable(&self.file, Duration::ZERO) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let len = self.file.read(buffer)?;
        self.bytes_read.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}
