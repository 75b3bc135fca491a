//! A byte stream cut into payloads, or payloads joined into one.

use anyhow::Result;

use super::batch::Span;
use super::input::{MAX_ITEMS, Parsed, Parser};
use super::output::Output;
use super::{Ending, Failures, Item, Kind, Origin, Sink};
use crate::console;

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

pub(super) struct Writer {
    output: Output,
    /// The length at which the file will be cut into payloads again, if it will.
    size: Option<usize>,
    has_short_payload: bool,
    failures: Failures,
}

impl Writer {
    pub(super) fn new(output: Output, size: Option<usize>) -> Self {
        Self { output, size, has_short_payload: false, failures: Failures::default() }
    }
}

impl Sink for Writer {
    fn write(&mut self, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if let Some(size) = self.size {
            let is_lost = self.has_short_payload || !(1..=size).contains(&datagram.len());
            if is_lost && self.failures.unfit == 0 {
                console::warning(format!(
                    "{} cannot be verified, since not all its payloads have {size} bytes; give their ?size=, or write a capture",
                    self.output.name()
                ));
            }
            self.failures.unfit += u64::from(is_lost);
            self.has_short_payload = datagram.len() < size;
        }
        self.output.buffer.extend_from_slice(datagram);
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
        self.has_short_payload = false;
        self.output.reopen(why)
    }

    fn finish(self: Box<Self>, ending: Ending) -> Result<()> {
        self.output.finish(ending)
    }
}
