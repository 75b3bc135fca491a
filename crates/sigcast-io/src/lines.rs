//! One message a line. A payload is a line's bytes as they are; a signed packet is in base64.

use std::ops::Range;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sigcast::flow::MAX_PAYLOAD;

use crate::batch::Span;
use crate::file_sink::{Format, Target};
use crate::input::{Content, MAX_ITEMS, Parsed, Parser};
use crate::{Carries, Damage, Item, Kind, Origin, text};

/// Holds the longest packet in base64. A longer line counts as unsigned.
const MAX_SIGNED_LINE: usize = 3 * MAX_PAYLOAD;

pub(crate) struct Reader {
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
    pub(crate) fn new(carries: Carries) -> Self {
        let (lines, searched, is_overlong) = Default::default();
        Self { carries, lines, searched, is_overlong, takes_unfinished: true }
    }

    pub(crate) fn of_finished_lines(carries: Carries) -> Self {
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
            match decode(&input[range], out.made) {
                Some(packet) if packet.len() == 0 => return Ok(()),
                Some(packet) => body = packet,
                None => {}
            }
        }
        out.items.push(Item::new(kind, self.lines, body));
        Ok(())
    }
}

/// Files that were joined have a byte-order mark in a later line too.
fn decode(line: &[u8], made: &mut Vec<u8>) -> Option<Span> {
    let start = made.len();
    if STANDARD.decode_vec(text::of_message(line)?.trim_ascii(), made).is_err() {
        made.truncate(start);
        return None;
    }
    Some(Span::made(start..made.len()))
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

pub(crate) struct Writer {
    pub(crate) carries: Carries,
}

impl Format for Writer {
    /// A payload of several lines would read as several messages, none of which was signed.
    #[inline]
    fn carries(&self, datagram: &[u8]) -> bool {
        self.carries == Carries::Packets
            || memchr::memchr(b'\n', without_line_feed(datagram)).is_none()
    }

    fn write(&mut self, to: &mut Target, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if !self.carries(datagram) {
            return to.leave_out(
                "a payload of several lines, which only raw:PATH or a capture can hold,",
            );
        }
        let buffer = &mut to.output.buffer;
        if self.carries == Carries::Packets {
            let start = buffer.len();
            buffer.resize(start + datagram.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(datagram, &mut buffer[start..])?;
        } else {
            buffer.extend_from_slice(without_line_feed(datagram));
        }
        buffer.push(b'\n');
        to.output.wrote()
    }
}

fn without_line_feed(payload: &[u8]) -> &[u8] {
    payload.strip_suffix(b"\n").unwrap_or(payload)
}
