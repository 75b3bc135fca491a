//! What the loop asks of a signer or a verifier, and what the loop gives them to work with.
//!
//! A stage takes each batch in [`Stage::handle`], finds each item's route in [`Inputs`], and writes
//! what it has made to [`Outputs`].

mod dead_letters;
mod inputs;
mod outputs;
mod pacer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use sigcast::Workers;
use sigcast_io::{Batch, Ending};

use crate::job::Plan;
use crate::report::Report;
pub(crate) use inputs::{Inputs, NO_INPUT};
pub(crate) use outputs::{Outputs, Selection};
pub(crate) use pacer::Spread;

/// What to add where something piped in is stale.
pub(crate) const PIPES_ARE_LIVE: &str =
    "; a pipe is live, so give --max-age none to pipe in a stored file";

/// What a relay does to datagrams.
pub(crate) trait Stage: Send {
    /// Takes a batch, which is empty if the input is quiet.
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()>;

    /// What is not to be read for now.
    fn pause(&mut self, _outputs: &mut Outputs) -> Result<Pause> {
        Ok(Pause::None)
    }

    /// The number of the oldest item that it keeps through a pause, which must not be acknowledged.
    fn oldest_held(&self) -> u64 {
        u64::MAX
    }

    /// Passes on all that it holds of the batches so far, which are about to be acknowledged.
    fn release(&mut self, _outputs: &mut Outputs) -> Result<()> {
        Ok(())
    }

    /// Learns from the time of a pipe's first item whether the pipe is live, before that item is handled.
    fn learn_liveness(&mut self, _is_live: bool) -> Result<()> {
        Ok(())
    }

    /// How long the loop may wait for input.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// How long all that arrives now would be held anyway.
    fn holds_for(&self) -> Duration {
        Duration::ZERO
    }

    /// Comes before files that were renamed are ended, and new ones begun.
    fn rotate(&mut self, _outputs: &mut Outputs) -> Result<()> {
        Ok(())
    }

    /// Comes before a reload, while the present outputs are still open.
    fn before_reload(&mut self, _next: &Plan, _outputs: &mut Outputs) -> Result<()> {
        Ok(())
    }

    /// Takes new keys and routes.
    fn reload(&mut self, _plan: &Plan, _inputs: Inputs) -> Result<()> {
        Ok(())
    }

    /// Decides and passes on all that is held.
    fn finish(&mut self, _outputs: &mut Outputs, _close: Close) -> Result<()> {
        Ok(())
    }

    /// Stores what must last, once the outputs are written and before they appear.
    fn commit(&mut self, _ending: Ending) -> Result<()> {
        Ok(())
    }

    /// Why an input of the stage's own ended early, if one did.
    fn cut_short(&self) -> Option<&str> {
        None
    }

    fn fill_in(&self, report: &mut Report);
}

/// The inputs that a stage cannot take from for now.
pub(crate) enum Pause {
    None,
    /// Those whose broker keeps what is not read.
    Durable,
    All,
}

/// Why a stage gets no more input.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Close {
    EndOfInput,
    /// A live input was left while it might go on.
    Stopped,
    /// The input is damaged, or a file was not read to its end.
    CutShort,
}

/// The threads of `--threads`. With one, no thread is started.
#[derive(Clone)]
pub struct Pool(Option<Arc<ThreadPool>>);

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build());
        let pool = pool.transpose().map_err(sigcast_io::os::thread_failure);
        let advice = || format!("cannot have {threads} threads, so lower --threads");
        Ok(Self(pool.with_context(advice)?.map(Arc::new)))
    }

    pub fn of_all_cores() -> Result<Self> {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from).max(2))
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn workers(&self) -> Option<&dyn Workers> {
        self.is_shared().then_some(self)
    }

    /// Runs the relay's loop as one of the threads, so that it takes its share of the work.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

impl Workers for Pool {
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        rayon::join(first, second);
    }
}
