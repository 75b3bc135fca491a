//! One message a line. A payload is a line's bytes as they are; a signed packet is in base64.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sigcast::flow::MAX_PAYLOAD;

use crate::batch::{Item, Kind, MAX_ITEMS, Origin, Span};
use crate::damage::Damage;
use crate::endpoint::sink::{Sink, SinkOptions};
use crate::endpoint::traits::{Boundaries, Carries, Traits};
use crate::endpoint::{Endpoint, Extent, Learn, Learnt, Source, SourceOptions, Transport};
use crate::files::{Draft, tail};
use crate::records::compression::Compression;
use crate::records::kind::{self, FileKind, MAX_SIGNED_LINE, decode_line};
use crate::records::output::Output;
use crate::records::sink::{FileSink, Format};
use crate::records::source::{Content, FileSource, Parsed, Parser};
use crate::text;

/// Holds the longest signed line, and a forward-secure key's last announcement.
const TAIL_OF_LINES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Lines(PathBuf);

impl Endpoint {
    pub fn lines(path: PathBuf) -> Self {
        Self::new(Lines(path))
    }
}

impl Transport for Lines {
    fn traits(&self) -> Traits {
        Traits { boundaries: Boundaries::LineFeeds, ..Traits::default() }
    }

    fn source(&self, options: SourceOptions<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(FileSource::open(&self.0, Reader::new(options.carries))?))
    }

    fn sink(&self, SinkOptions { carries, access, .. }: SinkOptions) -> Result<Box<dyn Sink>> {
        let output = Output::open(&self.0, false, access)?.compressed_as(&self.0);
        Ok(FileSink::boxed(Writer { carries }, output.of_lines(carries)))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn ensure_same_kind(&self, carries: Carries) -> Result<()> {
        kind::ensure_replaceable(&self.0, carries)
    }

    fn mend(&self, carries: Carries, extent: Extent, learn: Learn<'_>) -> Learnt<()> {
        let (path, is_signed) = (&self.0, carries == Carries::Packets);
        let is_compressed = Compression::named_by(path).is_some();
        // A plain payload may start with any bytes.
        if (is_compressed || is_signed) && !kind::is_compressed_as_named(path) {
            return Ok(Err(kind::MISNAMED.into()));
        }
        if is_compressed {
            return FileSource::open(path, Reader::new(carries))?.mend(path, learn);
        }
        let mut read_lines = |parser| {
            let mut source = FileSource::open(path, parser)?;
            if extent == Extent::Tail {
                source.skip_to(path.metadata()?.len().saturating_sub(TAIL_OF_LINES))?;
            }
            learn(&mut |visit| source.read_all(visit))
        };
        if !is_signed {
            // The output moves a torn line out at its first write.
            return read_lines(Reader::of_finished_lines(Carries::Payloads));
        }
        if FileKind::of(path) != FileKind::SignedLines {
            return Ok(Err("it holds no signed lines".into()));
        }
        ensure_utf8(path)?;
        let learnt = read_lines(Reader::new(carries))?;
        match tail::unfinished_line(path, b"\r\n")? {
            None => Ok(learnt),
            // An editor may have dropped only the line's end.
            Some(_) if learnt.is_ok() => tail::finish_line(path),
            Some(last) => match read_lines(Reader::of_finished_lines(carries))? {
                Ok(()) => tail::move_out(path, last, "a torn line"),
                refused => Ok(refused),
            },
        }
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lines:{}", self.0.display())
    }
}

/// An editor may have saved signed lines as UTF-16, to which no UTF-8 can be appended.
fn ensure_utf8(path: &Path) -> Result<()> {
    let start = kind::start_of(path);
    if text::of_message(&start).is_none_or(|text| start.ends_with(text.as_bytes())) {
        return Ok(());
    }
    let mut draft = Draft::new(path, 0o666)?;
    let copied = File::open(path)
        .and_then(text::reader)
        .and_then(|mut lines| io::copy(&mut lines, &mut draft.file))
        .and_then(|_| draft.file.sync_all());
    copied.with_context(|| format!("cannot save {} as UTF-8", path.display()))?;
    draft.publish()
}

struct Reader {
    carries: Carries,
    lines: u64,
    /// How far the unfinished line has been searched, so that a slow pipe costs linear time.
    searched: usize,
    /// The start of this line has been dropped.
    is_overlong: bool,
    /// Whether a last line with no end counts.
    takes_unfinished: bool,
}

impl Reader {
    fn new(carries: Carries) -> Self {
        Self { carries, lines: 0, searched: 0, is_overlong: false, takes_unfinished: true }
    }

    fn of_finished_lines(carries: Carries) -> Self {
        Self { takes_unfinished: false, ..Self::new(carries) }
    }

    fn check_length(&self, len: usize) -> Result<()> {
        if self.carries == Carries::Payloads && len > MAX_PAYLOAD {
            let number = self.lines + 1;
            bail!(
                "line {number} is longer than the limit of 1 MiB; raw:PATH takes data without lines"
            );
        }
        Ok(())
    }

    fn push(&mut self, input: &[u8], range: Range<usize>, out: &mut Parsed<'_>) -> Result<()> {
        self.check_length(range.len())?;
        self.lines += 1;
        let mut body = Span::read(range.clone());
        let mut kind = Kind::Datagram;
        if std::mem::take(&mut self.is_overlong) || range.len() > MAX_SIGNED_LINE {
            body = Span::default();
            kind =
                if self.carries == Carries::Text { Kind::Damaged(Damage::Malformed) } else { kind };
        } else if self.carries == Carries::Text {
            if input[range].trim_ascii().is_empty() {
                return Ok(());
            }
        } else if self.carries == Carries::Packets {
            // A line that is not base64 goes on as it is, to be counted as unsigned.
            match decode_line(&input[range], out.made) {
                Some(packet) if packet.is_empty() => return Ok(()),
                Some(packet) => body = Span::made(packet),
                None => {}
            }
        }
        out.items.push(Item::new(kind, self.lines, body));
        Ok(())
    }
}

impl Parser for Reader {
    fn content(&self) -> Content {
        if self.carries == Carries::Payloads { Content::Lines } else { Content::Text }
    }

    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize> {
        let (mut start, from) = (0, std::mem::take(&mut self.searched));
        // Signed lines and text may also end in a bare CR. In a payload, a CR is data.
        let other_end = if self.carries == Carries::Payloads { b'\n' } else { b'\r' };
        for end in memchr::memchr2_iter(b'\n', other_end, &input[from..]).map(|at| from + at) {
            let ends_crlf = matches!(input[end + 1..], [] | [b'\n', ..]);
            if input[end] == b'\r' && ends_crlf {
                continue;
            }
            self.push(input, start..end, out)?;
            start = end + 1;
            if out.items.len() >= MAX_ITEMS {
                return Ok(start);
            }
        }
        self.check_length(input.len() - start)?;
        if input.len() - start > MAX_SIGNED_LINE {
            self.is_overlong = true;
            start = input.len() - 1;
        }
        // Whether a last CR ends a line depends on the byte after it.
        self.searched = (input.len() - start).saturating_sub(1);
        Ok(start)
    }

    fn finish(
        &mut self,
        rest: &[u8],
        is_cut: bool,
        out: &mut Parsed<'_>,
    ) -> Result<Option<String>> {
        if !rest.is_empty() && self.takes_unfinished && !is_cut {
            self.push(rest, 0..rest.len(), out)?;
        }
        Ok(None)
    }
}

struct Writer {
    carries: Carries,
}

impl Format for Writer {
    /// A payload of several lines would read as several messages, none of which was signed.
    #[inline]
    fn carries(&self, datagram: &[u8]) -> bool {
        self.carries == Carries::Packets
            || memchr::memchr(b'\n', without_line_feed(datagram)).is_none()
    }

    fn write(&mut self, output: &mut Output, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if !self.carries(datagram) {
            return output.leave_out(
                "a payload of several lines, which only raw:PATH or a capture can hold,",
            );
        }
        let buffer = &mut output.buffer;
        if self.carries == Carries::Packets {
            let start = buffer.len();
            buffer.resize(start + datagram.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(datagram, &mut buffer[start..])?;
        } else {
            buffer.extend_from_slice(without_line_feed(datagram));
        }
        buffer.push(b'\n');
        output.wrote()
    }
}

fn without_line_feed(payload: &[u8]) -> &[u8] {
    payload.strip_suffix(b"\n").unwrap_or(payload)
}
