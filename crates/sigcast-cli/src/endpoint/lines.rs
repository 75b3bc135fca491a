//! One message a line. A payload is a line's bytes as they are; a signed packet is in base64.

use std::ops::Range;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sigcast::flow::MAX_PAYLOAD;

use super::batch::Span;
use super::input::{MAX_ITEMS, Parsed, Parser};
use super::output::Output;
use super::{Carries, Damage, Ending, Failures, Item, Kind, Origin, Sink};

/// Holds the longest packet in base64, even saved as UTF-16. A longer line counts as unsigned.
const MAX_SIGNED_LINE: usize = 3 * MAX_PAYLOAD;

pub(super) struct Reader {
    carries: Carries,
    lines: u64,
    /// How far the unfinished line has been searched, so that a slow pipe costs linear time.
    searched: usize,
    /// The start of this line has been dropped.
    is_overlong: bool,
    digits: Vec<u8>,
    /// Whether a last line with no end counts.
    takes_unfinished: bool,
}

impl Reader {
    pub(super) fn new(carries: Carries) -> Self {
        let (lines, searched, is_overlong, digits) = Default::default();
        Self { carries, lines, searched, is_overlong, digits, takes_unfinished: true }
    }

    pub(super) fn of_finished_lines(carries: Carries) -> Self {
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
            let line = &input[range];
            if line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii().is_empty() {
                return Ok(());
            }
        } else if self.carries == Carries::Packets {
            // A line that is not base64 goes on as it is, to be counted as unsigned.
            match self.decode(&input[range], out.made) {
                Some(packet) if packet.len() == 0 => return Ok(()),
                Some(packet) => body = packet,
                None => {}
            }
        }
        out.items.push(Item::new(kind, self.lines, body));
        Ok(())
    }

    fn decode(&mut self, line: &[u8], made: &mut Vec<u8>) -> Option<Span> {
        let start = made.len();
        if STANDARD.decode_vec(line.trim_ascii(), made).is_err() {
            made.truncate(start);
            // What editors add: a byte-order mark, and the zero bytes of UTF-16.
            self.digits.clear();
            self.digits.extend(line.iter().filter(|&&byte| byte != 0));
            let marks: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
            let bare = marks.iter().find_map(|mark| self.digits.strip_prefix(*mark));
            if STANDARD.decode_vec(bare.unwrap_or(&self.digits).trim_ascii(), made).is_err() {
                made.truncate(start);
                return None;
            }
        }
        Some(Span::made(start..made.len()))
    }
}

impl Parser for Reader {
    fn is_text(&self) -> bool {
        self.carries == Carries::Text
    }

    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize> {
        let (mut start, from) = (0, std::mem::take(&mut self.searched));
        // Signed lines and text may also end in a bare CR. In a payload, a CR is data.
        let other_end = if self.carries == Carries::Payloads { b'\n' } else { b'\r' };
        for end in memchr::memchr2_iter(b'\n', other_end, &input[from..]).map(|at| from + at) {
            let ends_crlf = matches!(input[end + 1..], [] | [b'\n', ..] | [0] | [0, b'\n', ..]);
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
        // Whether a last CR ends a line depends on the two bytes after it.
        self.searched = (input.len() - start).saturating_sub(2);
        Ok(start)
    }

    fn finish(&mut self, rest: &[u8], out: &mut Parsed<'_>) -> Result<Option<String>> {
        if !rest.is_empty() && self.takes_unfinished {
            self.push(rest, 0..rest.len(), out)?;
        }
        Ok(None)
    }
}

pub(super) struct Writer {
    output: Output,
    carries: Carries,
    failures: Failures,
}

impl Writer {
    pub(super) fn new(output: Output, carries: Carries) -> Self {
        Self { output, carries, failures: Failures::default() }
    }
}

impl Sink for Writer {
    /// A payload of several lines would read as several messages, none of which was signed.
    #[inline]
    fn carries(&self, datagram: &[u8]) -> bool {
        self.carries == Carries::Packets
            || memchr::memchr(b'\n', without_line_feed(datagram)).is_none()
    }

    fn write(&mut self, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if !self.carries(datagram) {
            let what = "a payload of several lines, which only raw:PATH or a capture can hold,";
            self.failures.leave_out(self.output.name(), what);
            return Ok(());
        }
        let buffer = &mut self.output.buffer;
        if self.carries == Carries::Packets {
            let start = buffer.len();
            buffer.resize(start + datagram.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(datagram, &mut buffer[start..])?;
        } else {
            buffer.extend_from_slice(without_line_feed(datagram));
        }
        buffer.push(b'\n');
        self.output.wrote()
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush()
    }

    fn is_live(&self) -> bool {
        self.output.is_live()
    }

    fn failures(&self) -> Failures {
        self.failures
    }

    fn output(&self) -> Option<&Output> {
        Some(&self.output)
    }

    fn reopen(&mut self, why: &str) -> Result<()> {
        self.output.reopen(why)
    }

    fn finish(self: Box<Self>, ending: Ending) -> Result<()> {
        self.output.finish(ending)
    }
}

fn without_line_feed(payload: &[u8]) -> &[u8] {
    payload.strip_suffix(b"\n").unwrap_or(payload)
}
