//! A file or pipe as a sink: a format that makes records, and an output that takes them.

use anyhow::Result;

use super::output::Output;
use crate::batch::Origin;
use crate::endpoint::health::Backlog;
use crate::endpoint::sink::{Ending, Failures, Sink};

/// Makes the records of one kind of file. The methods mean what those of [`Sink`] do.
pub(crate) trait Format: Send {
    fn room(&self, _mtu: usize, _origin: &Origin<'_>) -> usize {
        usize::MAX
    }

    fn carries(&self, _datagram: &[u8]) -> bool {
        true
    }

    fn write(&mut self, output: &mut Output, origin: &Origin<'_>, datagram: &[u8]) -> Result<()>;

    fn copy(&mut self, _output: &mut Output, _origin: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    /// Starts the new file that has begun under the output's name.
    fn begin(&mut self, _output: &mut Output) -> Result<()> {
        Ok(())
    }

    fn end(&mut self, _output: &mut Output) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct FileSink<F> {
    format: F,
    output: Output,
}

impl<F: Format + 'static> FileSink<F> {
    pub(crate) fn boxed(format: F, output: Output) -> Box<dyn Sink> {
        Box::new(Self { format, output })
    }
}

impl<F: Format> Sink for FileSink<F> {
    fn room(&self, mtu: usize, origin: &Origin<'_>) -> usize {
        self.format.room(mtu, origin)
    }

    fn carries(&self, datagram: &[u8]) -> bool {
        self.format.carries(datagram)
    }

    fn write(&mut self, origin: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        self.format.write(&mut self.output, origin, datagram)
    }

    fn copy(&mut self, origin: &Origin<'_>) -> Result<()> {
        self.format.copy(&mut self.output, origin)
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush()
    }

    fn backlog(&self) -> Option<Backlog<'_>> {
        self.output.spool.backlog()
    }

    fn secure(&mut self) -> Result<()> {
        self.output.spool.secure()
    }

    fn review(&mut self) {
        self.output.review();
    }

    fn drain(&mut self) -> Result<()> {
        self.output.drain()
    }

    fn is_live(&self) -> bool {
        self.output.is_live()
    }

    fn failures(&self) -> Failures {
        let spool = &self.output.spool;
        let down = spool.health.is_down().into();
        Failures { unsent: spool.unsent, down, ..self.output.failures }
    }

    fn grows_in_place(&self) -> bool {
        self.output.path().is_some()
    }

    fn is_continued(&self) -> bool {
        self.output.is_continued()
    }

    fn is_renamed(&self) -> bool {
        self.output.is_renamed()
    }

    fn reopen(&mut self, why: &str) -> Result<()> {
        self.output.reopen(why)?;
        self.format.begin(&mut self.output)
    }

    fn finish(mut self: Box<Self>, ending: Ending) -> Result<()> {
        self.format.end(&mut self.output)?;
        self.output.finish(ending)
    }
}
