//! A byte stream cut into payloads, or payloads joined into one.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sigcast::flow::MAX_PAYLOAD;

use crate::batch::{Item, Kind, MAX_ITEMS, Origin, Span};
use crate::endpoint::sink::{DetachedPart, Sink, SinkOptions};
use crate::endpoint::traits::{Boundaries, Carries, Traits};
use crate::endpoint::{Source, SourceOptions, Transport};
use crate::records::kind;
use crate::records::output::Output;
use crate::records::sink::{FileSink, Format};
use crate::records::source::{Content, FileSource, Parsed, Parser};
use crate::{console, files};

/// Seven MPEG-TS packets.
const DEFAULT_SIZE: usize = 1316;
const NO_BOUNDARIES: &str = "raw: keeps no packet boundaries, so it cannot hold signed packets; use a capture or lines:PATH";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Raw {
    path: PathBuf,
    size: usize,
}

impl Raw {
    /// Reads what follows `raw:`. A `?` starts options only if a `=` follows, so that it can also be
    /// part of a file name.
    pub(crate) fn parse(text: &[u8], path: impl Fn(&[u8]) -> Result<PathBuf>) -> Result<Self> {
        let Some(at) = memchr::memrchr(b'?', text).filter(|&at| text[at..].contains(&b'=')) else {
            return Ok(Self { path: path(text)?, size: DEFAULT_SIZE });
        };
        let option = String::from_utf8_lossy(&text[at + 1..]);
        let size = option.strip_prefix("size=");
        let size = size.context("raw: has one option, as in raw:PATH?size=1316")?;
        let size = size.parse().ok().filter(|size| (1..=MAX_PAYLOAD).contains(size));
        let size = size.with_context(|| format!("size must be from 1 to {MAX_PAYLOAD} bytes"))?;
        Ok(Self { path: path(&text[..at])?, size })
    }
}

impl Transport for Raw {
    fn traits(&self) -> Traits {
        Traits { boundaries: Boundaries::Lost, ..Traits::default() }
    }

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>> {
        ensure!(options.carries != Carries::Packets, NO_BOUNDARIES);
        Ok(Box::new(FileSource::open(&self.path, Reader { size: self.size, count: 0 })?))
    }

    fn sink(&self, options: SinkOptions) -> Result<Box<dyn Sink>> {
        ensure!(options.carries != Carries::Packets, NO_BOUNDARIES);
        let is_listed =
            options.detached == Some(DetachedPart::Payloads { has_stored_manifests: true });
        let size = (is_listed && !files::is_stream(&self.path)).then_some(self.size);
        let output = Output::open(&self.path, true, options.access)?;
        Ok(FileSink::boxed(Writer { size, has_short_payload: false }, output))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn ensure_same_kind(&self, carries: Carries) -> Result<()> {
        kind::ensure_replaceable(&self.path, carries)
    }
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "raw:{}", self.path.display())
    }
}

struct Reader {
    size: usize,
    count: u64,
}

impl Reader {
    fn push(&mut self, range: std::ops::Range<usize>, out: &mut Parsed<'_>) {
        self.count += 1;
        out.items.push(Item::new(Kind::Datagram, self.count, Span::read(range)));
    }
}

impl Parser for Reader {
    fn content(&self) -> Content {
        Content::Bytes
    }

    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize> {
        let (size, count) = (self.size, MAX_ITEMS.min(input.len() / self.size));
        (0..count).for_each(|at| self.push(at * size..(at + 1) * size, out));
        Ok(count * size)
    }

    fn finish(&mut self, rest: &[u8], _: bool, out: &mut Parsed<'_>) -> Result<Option<String>> {
        if !rest.is_empty() {
            self.push(0..rest.len(), out);
        }
        Ok(None)
    }
}

struct Writer {
    /// The length at which the file will be cut into payloads again, if it will.
    size: Option<usize>,
    has_short_payload: bool,
}

impl Format for Writer {
    fn write(&mut self, output: &mut Output, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if let Some(size) = self.size {
            let is_lost = self.has_short_payload || !(1..=size).contains(&datagram.len());
            if is_lost && output.failures.unfit == 0 {
                console::warning(format!(
                    "{} cannot be verified, since not all its payloads have {size} bytes; give their ?size=, or write a capture",
                    output.name()
                ));
            }
            output.failures.unfit += u64::from(is_lost);
            self.has_short_payload = datagram.len() < size;
        }
        output.buffer.extend_from_slice(datagram);
        output.wrote()
    }

    fn begin(&mut self, _: &mut Output) -> Result<()> {
        self.has_short_payload = false;
        Ok(())
    }
}
