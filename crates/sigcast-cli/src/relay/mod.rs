//! The loop that joins endpoints to a signer or a verifier.

mod advice;
mod blocking;
mod command;
mod group;
mod lines;
mod naming;
mod notices;
mod outputs;
mod pacer;
mod plan;
mod pool;
mod report;
mod sign;
mod sniff;
mod strength;
mod verify;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub use advice::block_work;
pub use blocking::Blocking;
pub use command::{CommandSigning, CommandVerifying};
pub use group::{GroupSigning, GroupVerifying};
pub use plan::{Job, Plan, Route, Signing, Verifying};
pub use report::{GroupCounts, LineReport, Report, TunnelCounts};
pub use sniff::{ensure_not_signed, holds_manifests, is_packet};
pub use strength::Strength;
pub use verify::datagrams_in;

use crate::endpoint::{Batch, Damage, Ending, Kind, Pace, Source};
use lines::Lines;
use outputs::Outputs;
pub use pool::Pool;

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
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// How long all that arrives now would be held anyway.
    fn holds_for(&self) -> Duration {
        Duration::ZERO
    }

    /// Passes on what it holds under the present routes.
    fn flush(&mut self, _outputs: &mut Outputs) -> Result<()> {
        Ok(())
    }

    /// Takes new keys and routes, right after a flush.
    fn reload(&mut self, _plan: &Plan, _lines: Lines) -> Result<()> {
        Ok(())
    }

    /// Decides and passes on all that is held. `is_end` says that the flow has come to its end.
    fn finish(&mut self, _outputs: &mut Outputs, _is_end: bool) -> Result<()> {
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

/// Whoever runs a relay: the terminal and its signals, a demo or a benchmark.
pub trait Supervisor: Send {
    fn wants_stop(&self) -> bool;

    /// Called about every [`TICK`].
    fn watch(&mut self, _relay: &mut Relay) -> Result<()> {
        Ok(())
    }
}

pub struct Relay {
    source: Box<dyn Source>,
    outputs: Outputs,
    stage: Box<dyn Stage>,
    pool: Pool,
    frames: report::Frames,
    datagrams: u64,
    allows_silence: bool,
    fixed_settings: Vec<(&'static str, String)>,
    reloads: u64,
    failed_reloads: u64,
}

/// Why the loop has ended.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    /// The input has, or a live flow was stopped.
    End,
    /// A pipe was stopped between two records. All that came is whole, but more might have come.
    Paused,
    Interrupted,
}

impl Relay {
    /// Opens everything, and prints nothing.
    pub fn open(plan: &Plan) -> Result<Self> {
        plan.check()?;
        let source = plan.open_source()?;
        let (pace, pool) = (source.pace(), Pool::new(plan.threads)?);
        let stage: Box<dyn Stage> = match &plan.job {
            Job::Sign(job) => Box::new(sign::SignStage::new(plan, job, pace, pool.clone())?),
            Job::Verify(job) => Box::new(verify::VerifyStage::new(plan, job, pace, pool.clone())?),
            Job::SignCommands(job) => Box::new(command::SignStage::new(plan, job, pace)?),
            Job::VerifyCommands(job) => Box::new(command::VerifyStage::new(plan, job)?),
            Job::SignForGroup(job) => Box::new(group::SignStage::new(job)?),
            Job::VerifyForGroup(job) => Box::new(group::VerifyStage::new(job, pool.clone())?),
        };
        Ok(Self {
            outputs: Outputs::open(plan, pace)?,
            source,
            stage,
            pool,
            frames: report::Frames::default(),
            datagrams: 0,
            allows_silence: plan.allows_silence,
            fixed_settings: plan.fixed_settings(),
            reloads: 0,
            failed_reloads: 0,
        })
    }

    /// Switches to new keys and routes. Sockets that stay are kept open, so no packet is lost.
    ///
    /// The inner error says why the plan was refused, and the relay goes on as it was. The outer
    /// one is a failure of the relay itself.
    pub fn reload(&mut self, plan: Result<Plan>) -> Result<Result<()>> {
        self.step(Duration::ZERO)?;
        let prepared = plan.and_then(|plan| {
            plan.check()?;
            if let Some(((name, _), _)) =
                plan.fixed_settings().iter().zip(&self.fixed_settings).find(|(new, old)| new != old)
            {
                bail!("changing {name} needs a restart");
            }
            let (lines, additions) =
                (Lines::new(&plan)?, self.outputs.prepare(&plan, self.pace())?);
            // The last step that can be refused.
            self.source.relisten(
                &plan.sockets().context("only network inputs can change while running")?,
            )?;
            Ok((plan, lines, additions))
        });
        let (plan, lines, additions) = match prepared {
            Ok(prepared) => prepared,
            Err(cause) => {
                self.failed_reloads += 1;
                return Ok(Err(cause));
            }
        };
        additions.announce();
        self.stage.flush(&mut self.outputs)?;
        self.stage.reload(&plan, lines)?;
        // Only an output that is being closed can fail here, and the others need not suffer for it.
        self.outputs
            .switch_to(&plan, additions)
            .unwrap_or_else(|cause| crate::console::warning(format!("{cause:#}")));
        self.reloads += 1;
        Ok(Ok(()))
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
            reloads: self.reloads,
            failed_reloads: self.failed_reloads,
            ..Report::default()
        };
        self.stage.fill_in(&mut report);
        report
    }

    /// Runs until the input ends or the supervisor stops it. The report stands even on an error.
    pub fn run(mut self, supervisor: &mut dyn Supervisor) -> (Report, Result<()>) {
        let outcome =
            self.pool.clone().run(|| self.pump(supervisor)).and_then(|exit| self.close(exit));
        (self.report(), outcome)
    }

    fn pump(&mut self, supervisor: &mut dyn Supervisor) -> Result<Exit> {
        crate::os::sharpen_timers();
        let (mut last_watch, mut batch) = (Instant::now(), 0);
        while !supervisor.wants_stop() {
            let nap = if (1..FULL_BATCH).contains(&batch) && !self.outputs.is_paced() {
                self.stage.holds_for().min(NAP)
            } else {
                Duration::ZERO
            };
            let wait = if nap.is_zero() {
                [self.stage.patience(), self.outputs.patience()]
                    .into_iter()
                    .flatten()
                    .fold(TICK, Duration::min)
            } else {
                std::thread::sleep(nap);
                Duration::ZERO
            };
            match self.step(wait)? {
                Some(size) => batch = size,
                None if supervisor.wants_stop() => break,
                None => return Ok(Exit::End),
            }
            if last_watch.elapsed() >= TICK {
                supervisor.watch(self)?;
                last_watch = Instant::now();
            }
        }
        let stopped = Instant::now();
        while self.pace() != Pace::Stored && stopped.elapsed() < LAST_CALL {
            match (self.step(Duration::ZERO)?, self.pace()) {
                (Some(1..), _) => {}
                (Some(0), Pace::Live) => break,
                // Ctrl-C ends the writer of a pipe too, so its end proves nothing now.
                _ => {
                    return Ok(if self.source.has_leftover() {
                        Exit::Interrupted
                    } else {
                        Exit::Paused
                    });
                }
            }
        }
        Ok(if self.pace() == Pace::Live { Exit::End } else { Exit::Interrupted })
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

    fn close(&mut self, exit: Exit) -> Result<()> {
        self.stage
            .finish(&mut self.outputs, exit == Exit::End && self.source.cut_short().is_none())?;
        self.outputs.drain()?;
        let cut_short = self.source.cut_short().or(self.stage.cut_short()).map(String::from);
        if self.datagrams == 0 && !self.allows_silence && exit != Exit::Interrupted {
            // The verdicts say which frames were cut.
            let has_verdicts = self.frames.damaged(Damage::Truncated) > 0;
            self.stage.commit(if has_verdicts { Ending::Whole } else { Ending::Interrupted })?;
            let cut = cut_short.map(|why| format!(" ({why})")).unwrap_or_default();
            bail!("{}{cut}", self.report().why_no_datagram(self.pace()));
        }
        let unfit = self.outputs.failures().unfit;
        let ending = if exit == Exit::Interrupted || unfit > 0 {
            Ending::Interrupted
        } else {
            Ending::Whole
        };
        self.stage.commit(ending)?;
        self.outputs.finish(ending)?;
        if let Some(why) = cut_short {
            bail!("{why}; all before that has been handled");
        }
        ensure!(exit != Exit::Interrupted, "stopped before the end of the input");
        ensure!(unfit == 0, "the output could not carry {}", crate::units::count(unfit, "payload"));
        Ok(())
    }
}
