//! The loop that joins endpoints to a signer or a verifier.
//!
//! To follow a packet, start at [`Relay::step`]. It reads a batch from the [`Source`], hands that to the
//! [`Stage`], and flushes the [`Outputs`] that the stage has written to. The stages of a flow are in
//! `flow/sign` and `flow/verify`.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sigcast_io::{
    Batch, Damage, Ending, Kind, OpaqueFrames, Pace, Source, clock, console, os, units,
};

use crate::job::{CommandVerifying, Job, Plan, Verifying};
use crate::report::{self, Report};
use crate::stage::{Close, Inputs, Outputs, Pause, Pool, Stage};
use crate::{command, flow, group, message};

/// The longest that the loop waits before it looks at signals and updates the status.
const TICK: Duration = Duration::from_millis(100);
/// How often free memory goes back to the system.
const TRIMMED_EVERY: Duration = Duration::from_secs(10);
/// Waking for each datagram costs more than signing it. While they trickle into a block that stays
/// open anyway, they gather in the input for this long.
const NAP: Duration = Duration::from_micros(250);
/// After a batch this large the input's buffer might not outlast a nap.
const FULL_BATCH: usize = 64;
/// After a stop, what has already arrived is still passed on, for this long at most.
const LAST_CALL: Duration = Duration::from_millis(250);
/// A pipe whose first item is dated within this of the clock is live. A capturing program
/// may have buffered it for a while.
const DATED_NOW: Duration = Duration::from_secs(60);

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
    census: Census,
    awaits_first_frame: bool,
    files_end_together: bool,
    allows_silence: bool,
    fixed_settings: Vec<(&'static str, String)>,
    reloads: u64,
    failed_reloads: u64,
}

/// Counts the items of the input, whatever the stage makes of them.
#[derive(Default)]
struct Census {
    datagrams: u64,
    frames: report::Frames,
    opaque_frames: OpaqueFrames,
    /// Whether an age is held against each datagram's own time.
    needs_times: bool,
}

/// Why the loop has ended.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    /// The input has ended, or a live flow was stopped.
    End,
    /// A pipe was stopped between two records.
    Paused,
    Interrupted,
}

impl Relay {
    /// Opens everything, and prints only what is done to existing files.
    pub fn open(plan: &Plan) -> Result<Self> {
        let source = plan.check()?.open()?;
        let (pace, pool) = (source.pace(), Pool::new(plan.threads)?);
        let continued = flow::continuation::prepare(plan, pace)?;
        let stage: Box<dyn Stage> = match &plan.job {
            Job::Sign(job) if plan.is_of_messages() => {
                Box::new(message::SignStage::new(plan, job)?)
            }
            Job::Verify(job) if plan.is_of_messages() => {
                Box::new(message::VerifyStage::new(plan, job)?)
            }
            Job::Sign(job) => {
                Box::new(flow::SignStage::new(plan, job, pace, pool.clone(), continued.as_ref())?)
            }
            Job::Verify(job) => Box::new(flow::VerifyStage::new(plan, job, pace, pool.clone())?),
            Job::SignCommands(job) => Box::new(command::SignStage::new(plan, job, pace)?),
            Job::VerifyCommands(job) => Box::new(command::VerifyStage::new(plan, job, pace)?),
            Job::SignForGroup(job) => Box::new(group::SignStage::new(job)?),
            Job::VerifyForGroup(job) => {
                Box::new(group::VerifyStage::new(plan, job, pace, pool.clone())?)
            }
        };
        let mut outputs = Outputs::open(plan, pace)?;
        continued.map_or(Ok(()), |continued| outputs.backfill(&continued.backfill))?;
        Ok(Self {
            outputs,
            source,
            stage,
            pool,
            census: Census { needs_times: plan.needs_times(pace), ..Census::default() },
            awaits_first_frame: pace == Pace::Piped,
            files_end_together: plan.files_end_together(),
            allows_silence: plan.allows_silence,
            fixed_settings: plan.fixed_settings(),
            reloads: 0,
            failed_reloads: 0,
        })
    }

    /// Runs until the input ends or the supervisor stops it. The report stands even on an error.
    pub fn run(mut self, supervisor: &mut dyn Supervisor) -> (Report, Result<()>) {
        let outcome =
            self.pool.clone().run(|| self.pump(supervisor)).and_then(|exit| self.close(exit));
        (self.report(), outcome)
    }

    /// Takes steps until the input ends, or a stop is asked for.
    fn pump(&mut self, supervisor: &mut dyn Supervisor) -> Result<Exit> {
        os::sharpen_timers();
        let (mut last_watch, mut last_trim, mut batch) = (Instant::now(), Instant::now(), 0);
        while !supervisor.wants_stop() {
            let wait = self.nap_or_timeout(batch);
            let has_room = self.outputs.wait_for_room(TICK, self.source.is_durable())?;
            let stepped = if has_room { self.step(wait)? } else { Some(0) };
            self.acknowledge()?;
            match stepped {
                Some(size) => batch = size,
                None if supervisor.wants_stop() => break,
                None => return Ok(Exit::End),
            }
            if last_watch.elapsed() >= TICK {
                self.outputs.review();
                supervisor.watch(self)?;
                last_watch = Instant::now();
                if last_watch - last_trim >= TRIMMED_EVERY {
                    os::give_back_free_memory();
                    last_trim = last_watch;
                }
            }
        }
        self.last_call()
    }

    /// Moves one batch from the source to the outputs. Returns its size, or `None` at the end of the input.
    fn step(&mut self, wait: Duration) -> Result<Option<usize>> {
        let pause = self.stage.pause(&mut self.outputs)?;
        let (is_awaited, is_durable) = (self.is_awaited(), self.source.is_durable());
        let read = match pause {
            Pause::None => self.source.read(wait),
            Pause::Durable => self.source.read_except_durable(wait),
            Pause::All => {
                std::thread::sleep(wait);
                return self.outputs.flush().map(|()| Some(0));
            }
        };
        let Some(batch) = read? else { return Ok(None) };
        self.census.count(batch)?;
        if self.awaits_first_frame
            && let Some(frame) = batch.iter().find(|origin| origin.item.number > 0)
        {
            self.awaits_first_frame = false;
            let (now, time) = (clock::now(), frame.item.time.unwrap_or_default());
            self.stage.learn_liveness(clock::distance(now, time) <= DATED_NOW)?;
        }
        self.stage.handle(batch, &mut self.outputs)?;
        if is_durable {
            self.stage.release(&mut self.outputs)?;
        }
        if is_awaited || self.outputs.has_backlog() {
            self.outputs.flush()?;
        }
        Ok(Some(batch.len()))
    }

    /// Tells a durable input which of its items the outputs have taken.
    fn acknowledge(&mut self) -> Result<()> {
        if self.outputs.take_refused()? {
            self.outputs.flush()?;
        }
        let Some(oldest) = self.source.unacknowledged() else { return Ok(()) };
        ensure!(
            self.outputs.failures().unfit == 0,
            "an output cannot carry a message, which is left with its broker; give --dead-letter, or an output that takes it"
        );
        let held = self.outputs.oldest_held().min(self.stage.oldest_held());
        if oldest < held {
            self.outputs.secure()?;
            self.source.acknowledge(held);
        }
        Ok(())
    }

    /// Naps while datagrams trickle into an open block. Returns how long the next read may wait.
    fn nap_or_timeout(&self, last_batch: usize) -> Duration {
        let trickles = (1..FULL_BATCH).contains(&last_batch) && !self.outputs.is_paced();
        let nap = if trickles { self.stage.holds_for().min(NAP) } else { Duration::ZERO };
        if !nap.is_zero() {
            std::thread::sleep(nap);
            return Duration::ZERO;
        }
        self.stage.timeout().into_iter().chain(self.outputs.timeout()).fold(TICK, Duration::min)
    }

    /// After a request to stop, passes on what has arrived already.
    fn last_call(&mut self) -> Result<Exit> {
        let stopped = Instant::now();
        while self.pace() != Pace::Stored
            && !self.source.is_durable()
            && stopped.elapsed() < LAST_CALL
        {
            match (self.step(Duration::ZERO)?, self.pace()) {
                (Some(1..), _) => {}
                (Some(0), Pace::Live) => break,
                // Ctrl-C ends the writer of a pipe too, so its end proves nothing now.
                _ if self.source.has_leftover() => return Ok(Exit::Interrupted),
                _ => return Ok(Exit::Paused),
            }
        }
        Ok(if self.pace() == Pace::Live { Exit::End } else { Exit::Interrupted })
    }

    /// Passes on what is still held, and finishes the outputs.
    fn close(&mut self, exit: Exit) -> Result<()> {
        let close = match exit {
            _ if self.source.cut_short().is_some() => Close::CutShort,
            Exit::End if self.pace() != Pace::Live => Close::EndOfInput,
            _ if self.pace().is_followed() => Close::Stopped,
            _ => Close::CutShort,
        };
        self.stage.finish(&mut self.outputs, close)?;
        self.outputs.drain()?;
        self.acknowledge()?;
        let cut_short = self.source.cut_short().or(self.stage.cut_short()).map(String::from);
        let is_silent =
            self.census.datagrams == 0 && !self.allows_silence && exit != Exit::Interrupted;
        // The manifests of a quiet day prove that its log is empty.
        if is_silent && !self.report().is_proved_whole() {
            // The verdicts say which frames were cut, or not understood.
            let has_verdicts = self.census.frames.refused() > 0;
            self.stage.commit(if has_verdicts { Ending::Whole } else { Ending::Interrupted })?;
            let cut = cut_short.map(|why| format!(" ({why})")).unwrap_or_default();
            bail!("{}{cut}", self.report().why_no_datagram(self.pace()));
        }
        let unfit = self.outputs.failures().unfit;
        let is_whole = exit != Exit::Interrupted && unfit == 0;
        let ending = if is_whole { Ending::Whole } else { Ending::Interrupted };
        self.stage.commit(ending)?;
        self.outputs.finish(ending)?;
        if let Some(why) = cut_short {
            bail!("{why}; all before that has been handled");
        }
        let is_cut = self.pace().is_followed() && self.source.has_leftover();
        let left_out = if is_cut { "; its unfinished last record is left out" } else { "" };
        ensure!(exit != Exit::Interrupted, "stopped before the end of the input{left_out}");
        ensure!(unfit == 0, "the output could not carry {}", units::count(unfit, "payload"));
        Ok(())
    }

    /// Whether SIGHUP asks for a rotation and a reload. For a terminal or a plain filter it means a hangup.
    pub fn can_reload(&self) -> bool {
        self.pace() == Pace::Live || self.outputs.any_file_in_place()
    }

    /// Ends each file that has been renamed, and begins a new one under its name.
    pub fn rotate(&mut self) -> Result<()> {
        self.step(Duration::ZERO)?;
        self.outputs.find_renamed(self.files_end_together);
        self.stage.rotate(&mut self.outputs)?;
        self.outputs.reopen_renamed()
    }

    /// Switches to new keys and routes. Endpoints that stay are kept open, so no packet is lost.
    ///
    /// The inner error says why the plan was refused, and the relay goes on as it was. The outer
    /// one is a failure of the relay itself.
    pub fn reload(&mut self, plan: Result<Plan>) -> Result<Result<()>> {
        self.step(Duration::ZERO)?;
        let prepared = plan.and_then(|plan| {
            let feed = plan.check()?;
            let mut settings = plan.fixed_settings().into_iter().zip(&self.fixed_settings);
            if let Some(((name, _), _)) = settings.find(|(new, old)| new != *old) {
                bail!("changing {name} needs a restart");
            }
            if let Job::Verify(Verifying { trusted, .. })
            | Job::VerifyCommands(CommandVerifying { trusted, .. }) = &plan.job
            {
                trusted.start(self.pace() == Pace::Live)?;
            }
            let (inputs, additions) =
                (Inputs::new(&plan)?, self.outputs.prepare(&plan, self.pace())?);
            // The last step that can be refused.
            feed.switch(&mut *self.source)?;
            Ok((plan, inputs, additions))
        });
        self.failed_reloads += u64::from(prepared.is_err());
        let Ok((plan, inputs, additions)) = prepared else { return Ok(prepared.map(drop)) };
        additions.iter().for_each(|added| added.announce());
        self.stage.before_reload(&plan, &mut self.outputs)?;
        self.stage.reload(&plan, inputs)?;
        // Only an output that is being closed can fail here, and the others need not suffer for it,
        // unless a broker would then be told to forget what that output never got.
        match self.outputs.switch_to(&plan, additions) {
            Err(cause) if self.source.unacknowledged().is_some() => return Err(cause),
            switched => switched.unwrap_or_else(|cause| console::warning(format!("{cause:#}"))),
        }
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

    /// Whether someone waits for each datagram. Blocks then close by the clock, and each batch is sent at once.
    pub fn is_awaited(&self) -> bool {
        self.outputs.is_awaited(self.pace())
    }

    pub fn progress(&self) -> (u64, Option<u64>) {
        self.source.progress()
    }

    pub fn report(&self) -> Report {
        let mut report = Report {
            frames: self.census.frames,
            misses: self.source.misses(),
            unsent_by_output: self.outputs.unsent_by_output(),
            failures: self.outputs.failures(),
            dead_letters: self.outputs.buried,
            reloads: self.reloads,
            failed_reloads: self.failed_reloads,
            ..Report::default()
        };
        self.stage.fill_in(&mut report);
        report
    }
}

impl Census {
    fn count(&mut self, batch: &Batch) -> Result<()> {
        for item in batch.iter().map(|origin| origin.item) {
            self.frames.count(item.kind);
            match item.kind {
                Kind::Datagram if self.needs_times && item.time.is_none() => bail!(
                    "frame {} has no time, as no Simple Packet Block of pcapng has, so its age is not known; leave out --max-age",
                    item.number
                ),
                Kind::Datagram => self.datagrams += 1,
                Kind::Damaged(Damage::NotUnderstood(wrapping)) => {
                    self.opaque_frames.note(item.number, wrapping)
                }
                _ => {}
            }
        }
        Ok(())
    }
}
