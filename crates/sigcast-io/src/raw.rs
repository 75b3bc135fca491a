//! A byte stream cut into payloads, or payloads joined into one.

use anyhow::Result;

use crate::batch::Span;
use crate::file_sink::{Format, Target};
use crate::input::{Content, MAX_ITEMS, Parsed, Parser};
use crate::{Item, Kind, Origin, Output, console};

pub(crate) const NO_BOUNDARIES: &str = "raw: keeps no packet boundaries, so it cannot hold signed packets; use a capture or lines:PATH";

pub(crate) struct Reader {
    size: usize,
    count: u64,
}

impl Reader {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, count: 0 }
    }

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

pub(crate) struct Writer {
    /// The length at which the file will be cut into payloads again, if it will.
    size: Option<usize>,
    has_short_payload: bool,
}

impl Writer {
    pub(crate) fn new(size: Option<usize>) -> Self {
        Self { size, has_short_payload: false }
    }
}

impl Format for Writer {
    fn write(&mut self, to: &mut Target, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if let Some(size) = self.size {
            let is_lost = self.has_short_payload || !(1..=size).contains(&datagram.len());
            if is_lost && to.failures.unfit == 0 {
                console::warning(format!(
                    "{} cannot be verified, since not all its payloads have {size} bytes; give their ?size=, or write a capture",
                    to.output.name()
                ));
            }
            to.failures.unfit += u64::from(is_lost);
            self.has_short_payload = datagram.len() < size;
        }
        to.output.buffer.extend_from_slice(datagram);
        to.output.wrote()
    }

    fn begin(&mut self, _: &mut Output) -> Result<()> {
        self.has_short_payload = false;
        Ok(())
    }
}
