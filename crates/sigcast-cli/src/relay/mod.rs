//! The loop that joins endpoints to a signer or a verifier.

mod diagnosis;
mod naming;
mod outputs;
mod plan;
mod pool;
mod report;
mod sign;
mod state;
mod trains;
mod verify;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

pub use plan::{Job, Plan, Route, Signing, Verifying};
pub use report::Report;
pub use sign::block_work;

use crate::endpoint::{Batch, Ending, Kind, Pace, Source};
use outputs::Outputs;
use pool::Pool;

/// The longest that the loop waits before it looks at signals and updates the status.
const TICK: Duration = Duration::from_millis(100);
/// Waking for each datagram costs more than signing it. While they trickle into a block that stays
/// open anyway, they gather in the socket for this long.
const NAP: Duration = Duration::from_micros(250);
/// After a batch this large the socket's buffer might not outlast a nap.
const FULL_BATCH: usize = 64;
/// After a stop, what the kernel has already taken in is still passed on, for this long at most.
const LAST_CALL: Duration = Duration::from_millis(250);

/// What a relay does to datagrams.
trait Stage: Send {
    /// Takes a batch, which is empty if the input is quiet.
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()>;

    /// How long the loop may wait for input.
    fn patience(&self) -> Option<Duration>;

    /// How long all that arrives now would be held anyway.
    fn holds_for(&self) -> Duration {
        Duration::ZERO
    }

    /// Passes on all that is held. `is_whole` says that the input came to its proper end.
    fn finish(&mut self, outputs: &mut Outputs, is_whole: bool) -> Result<()>;

    fn fill_in(&self, report: &mut Report);
}

/// Whoever runs a relay: the terminal and its signals, a demo or a benchmark.
pub trait Supervisor: Send {
    fn wants_stop(&self) -> bool;

    /// Called about every [`TICK`].
    fn watch(&mut self, _relay: &mut Relay) {}
}

pub struct Relay {
    source: Box<dyn Source>,
    outputs: Outputs,
    stage: Box<dyn Stage>,
    pool: Pool,
    frames: report::Frames,
    datagrams: u64,
    allows_silence: bool,
}

impl Relay {
    /// Opens everything, and prints nothing.
    pub fn open(plan: &Plan) -> Result<Self> {
        plan.check()?;
        let source = plan.open_source()?;
        let outputs = Outputs::open(plan, source.pace())?;
        let pool = Pool::new(plan.threads)?;
        let stage: Box<dyn Stage> = match &plan.job {
            Job::Sign(job) => {
                Box::new(sign::SignStage::new(plan, job, source.pace(), &outputs, pool.clone())?)
            }
            Job::Verify(job) => {
                Box::new(verify::VerifyStage::new(plan, job, source.pace(), pool.clone())?)
            }
        };
        let (frames, allows_silence) = (report::Frames::default(), plan.allows_silence);
        Ok(Self { source, outputs, stage, pool, frames, datagrams: 0, allows_silence })
    }

    /// Says what was chosen, and last of all `listening on`.
    pub fn announce(&self) {
        self.outputs.announce();
        self.source.announce();
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.source.addresses()
    }

    pub fn pace(&self) -> Pace {
        self.source.pace()
    }

    /// Whether blocks close by the clock, and not only when they are full.
    pub fn is_timed(&self) -> bool {
        self.outputs.is_watched(self.pace())
    }

    pub fn progress(&self) -> (u64, Option<u64>) {
        self.source.progress()
    }

    pub fn report(&self) -> Report {
        let mut report = Report {
            frames: self.frames,
            kernel_drops: self.source.kernel_drops(),
            failures: self.outputs.failures(),
            ..Report::default()
        };
        self.stage.fill_in(&mut report);
        report
    }

    /// Runs until the input ends or the supervisor stops it. The report stands even on an error.
    pub fn run(mut self, supervisor: &mut dyn Supervisor) -> (Report, Result<()>) {
        let outcome =
            self.pool.clone().run(|| self.pump(supervisor)).and_then(|ending| self.close(ending));
        (self.report(), outcome)
    }

    fn pump(&mut self, supervisor: &mut dyn Supervisor) -> Result<Ending> {
        // The default of 50 µs would be added to every block's delay.
        let _ = nix::sys::prctl::set_timerslack(1000);
        let (mut last_watch, mut batch) = (Instant::now(), 0);
        while !supervisor.wants_stop() {
            let nap = if (1..FULL_BATCH).contains(&batch) {
                self.stage.holds_for().min(NAP)
            } else {
                Duration::ZERO
            };
            let wait = if nap.is_zero() {
                self.stage.patience().map_or(TICK, |patience| patience.min(TICK))
            } else {
                std::thread::sleep(nap);
                Duration::ZERO
            };
            match self.step(wait)? {
                Some(size) => batch = size,
                None => return Ok(Ending::Whole),
            }
            if last_watch.elapsed() >= TICK {
                supervisor.watch(self);
                last_watch = Instant::now();
            }
        }
        if self.pace() == Pace::Stored {
            return Ok(Ending::Interrupted);
        }
        let stopped = Instant::now();
        while self.step(Duration::ZERO)?.is_some_and(|items| items > 0) {
            if stopped.elapsed() > LAST_CALL {
                // A pipe that is never dry is a file in the middle of being read.
                return Ok(if self.pace() == Pace::Live {
                    Ending::Whole
                } else {
                    Ending::Interrupted
                });
            }
        }
        Ok(Ending::Whole)
    }

    /// Moves one batch, and returns its size; `None` at the end of the input.
    fn step(&mut self, wait: Duration) -> Result<Option<usize>> {
        let is_timed = self.is_timed();
        let Some(batch) = self.source.read(wait)? else { return Ok(None) };
        for origin in batch.iter() {
            self.datagrams += u64::from(origin.item.kind == Kind::Datagram);
            self.frames.count(origin.item.kind);
        }
        self.stage.handle(batch, &mut self.outputs)?;
        if is_timed {
            self.outputs.flush()?;
        }
        Ok(Some(batch.len()))
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        let cut_short = self.source.cut_short();
        self.stage.finish(&mut self.outputs, ending == Ending::Whole && cut_short.is_none())?;
        if self.datagrams == 0 && !self.allows_silence && ending == Ending::Whole {
            let cut = cut_short.map(|why| format!(" ({why})")).unwrap_or_default();
            bail!("{}{cut}", self.frames.why_no_datagram(self.pace()));
        }
        self.outputs.finish(ending)?;
        if let Some(why) = cut_short {
            bail!("{why}; what came before the cut has been handled");
        }
        ensure!(ending == Ending::Whole, "stopped before the end of the input");
        let unfit = self.outputs.failures().unfit;
        ensure!(unfit == 0, "the output could not carry {}", crate::units::count(unfit, "payload"));
        Ok(())
    }
}
