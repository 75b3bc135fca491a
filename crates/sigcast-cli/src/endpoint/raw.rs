//! A byte stream cut into payloads, or payloads joined into one.

use anyhow::Result;

use super::batch::Span;
use super::input::{MAX_ITEMS, Parsed, Parser};
use super::output::Output;
use super::{Ending, Failures, Item, Kind, Origin, Sink};

pub(super) const NO_BOUNDARIES: &str = "raw: keeps no packet boundaries, so it cannot hold signed packets; use a capture or lines:PATH";

pub(super) struct Reader {
    size: usize,
    count: u64,
}

impl Reader {
    pub(super) fn new(size: usize) -> Self {
        Self { size, count: 0 }
    }

    fn push(&mut self, range: std::ops::Range<usize>, out: &mut Parsed<'_>) {
        self.count += 1;
        out.items.push(Item::new(Kind::Datagram, self.count, Span::read(range)));
    }
}

impl Parser for Reader {
    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize> {
        let (size, count) = (self.size, MAX_ITEMS.min(input.len() / self.size));
        (0..count).for_each(|at| self.push(at * size..(at + 1) * size, out));
        Ok(count * size)
    }

    fn finish(&mut self, rest: &[u8], out: &mut Parsed<'_>) -> Result<Option<String>> {
        if !rest.is_empty() {
            self.push(0..rest.len(), out);
        }
        Ok(None)
    }
}

pub(super) struct Writer(pub(super) Output);

impl Sink for Writer {
    fn write(&mut self, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        self.0.buffer.extend_from_slice(datagram);
        self.0.wrote()
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()
    }

    fn is_live(&self) -> bool {
        self.0.is_live()
    }

    fn failures(&self) -> Failures {
        Failures::default()
    }

    fn finish(self: Box<Self>, ending: Ending) -> Result<()> {
        self.0.finish(ending)
    }
}
