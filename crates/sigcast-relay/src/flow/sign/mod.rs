//! Signs a relay's datagrams, and keeps all other items in their place among them.
//!
//! A payload takes two steps, starting at [`Stage::handle`]:
//! 1. `push` works out its stream and gives it to the library's [`Signer`], which gathers a block. Its
//!    origin waits in a queue. A detached payload is written to the [`Outputs`] at once.
//! 2. `emit.rs` takes each signed block, and writes each packet in the place of its origin.

mod advice;
mod emit;
mod marks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hashlink::LruCache;
use sigcast::flow::{NodeWidth, RunEnd, Signer, SignerOptions, Stream};
use sigcast::{Error, Timestamp};
use sigcast_io::{Batch, Carries, Endpoint, Kept, Kind, LEAST_OVERHEAD, Origin, Pace, clock};

use super::continuation::Continuation;
use crate::job::{Job, Plan, Route, Signing};
use crate::keys::evolver::Evolver;
use crate::report::Report;
use crate::stage::{Close, Inputs, Outputs, Pool, Selection, Stage};
use advice::Advice;
pub use advice::block_work;
use emit::{Notices, Waiting};
use marks::{Latest, Numbered, Patterns};

/// A stream that is pushed out starts its sequence again, which a verifier takes for a restart.
const MAX_STREAMS: usize = 65_536;
/// A block closes early when this much of other items is waiting behind it.
const MAX_HELD_BYTES: usize = 4 << 20;

pub(crate) struct SignStage {
    signer: Signer,
    evolver: Option<Arc<Evolver>>,
    notices: Notices,
    mtu: usize,
    is_detached: bool,
    /// Whether the input and all outputs keep flows apart.
    has_flows: bool,
    inputs: Inputs,
    routes: Vec<Route>,
    /// The numbering of each stream.
    outbound: LruCache<Stream, Numbered>,
    latest: Latest,
    patterns: Patterns,
    /// The run that the signer has taken up from its files.
    continued: Option<RunEnd>,
    waiting: Waiting,
    pool: Pool,
    pace: Pace,
    /// Whether someone waits for the output, so that blocks close by the clock.
    is_awaited: bool,
    advice: Advice,
    /// Stands as the origin of manifests' shards.
    manifest_origin: Kept,
    payloads: u64,
    packets: u64,
    marks: u64,
    signatures: u64,
}

impl SignStage {
    pub(crate) fn new(
        plan: &Plan,
        job: &Signing,
        pace: Pace,
        pool: Pool,
        continuation: Option<&Continuation>,
    ) -> Result<Self> {
        let has_flows = plan.input_traits().has_flows;
        let is_detached = job.blocks.redundancy.is_some();
        let has_narrow_nodes = !is_detached && job.blocks.node_width != NodeWidth::Bytes32;
        let needs_patterns = has_flows && (continuation.is_some() || has_narrow_nodes);
        let mut stage = Self {
            signer: Signer::new(&job.key, &options(plan, job, pace))?,
            routes: plan.routes.clone(),
            latest: Latest::default(),
            patterns: needs_patterns.then(Default::default),
            continued: None,
            evolver: job.evolver.clone(),
            notices: Notices::default(),
            mtu: job.mtu,
            is_detached,
            has_flows: has_flows && plan.outputs().iter().all(|output| output.traits().has_flows),
            inputs: Inputs::new(plan)?,
            outbound: LruCache::new(MAX_STREAMS),
            waiting: Waiting::default(),
            pool,
            pace,
            is_awaited: false,
            advice: Advice::new(job.blocks),
            manifest_origin: Kept::default(),
            payloads: 0,
            packets: 0,
            marks: 0,
            signatures: 0,
        };
        continuation.into_iter().for_each(|continuation| stage.resume(continuation));
        Ok(stage)
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        self.is_awaited = outputs.is_awaited(self.pace);
        let mut now = self.now();
        let last = batch.last_datagram();
        for (at, origin) in batch.iter().enumerate() {
            // A mark cannot take an envelope from before a boundary.
            if origin.item.kind == Kind::Boundary {
                self.latest = Latest::default();
                self.patterns.iter_mut().for_each(|patterns| patterns.clear());
            }
            match origin.item.kind {
                Kind::Datagram => self.push(&origin, Some(at) == last, outputs, now)?,
                // A fragment's datagram is signed whole.
                kind if kind.is_fragment() => {}
                _ if self.is_detached => outputs.copy(&origin)?,
                // What has been sent is sealed while there is still an envelope for the seal to take.
                Kind::Boundary if self.evolver.is_some() => {
                    self.seal_and_emit(outputs)?;
                    self.notices.patterns.clear();
                    self.waiting.hold(&origin);
                }
                _ => self.waiting.hold(&origin),
            }
            let is_congested = self.waiting.other_bytes > MAX_HELD_BYTES;
            if is_congested {
                self.signer.flush(now);
            }
            if is_congested || self.signer.has_full_batch(self.pool.is_shared()) {
                self.emit(outputs)?;
                now = self.now();
            }
        }
        // A pipe that keeps up gets full blocks.
        if self.is_awaited && (self.pace == Pace::Live || batch.is_empty()) {
            self.signer.poll(now);
        }
        // Where nobody waits, blocks gather until they are worth sharing among threads.
        let has_due_notices = self.has_notices() && self.pace != Pace::Stored;
        if self.is_awaited || has_due_notices || !self.pool.is_shared() {
            self.emit(outputs)?;
        }
        Ok(())
    }

    fn release(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.signer.flush(self.now());
        self.emit(outputs)
    }

    fn timeout(&self) -> Option<Duration> {
        let notice = self.has_notices().then(|| self.signer.time_to_take(self.now())).flatten();
        self.time_to_close().into_iter().chain(notice).min()
    }

    fn holds_for(&self) -> Duration {
        let holds = self.pace == Pace::Live && !self.is_detached;
        self.time_to_close().filter(|_| holds).unwrap_or_default()
    }

    fn rotate(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.mark_ends_in(Selection::Ending, outputs)
    }

    fn before_reload(&mut self, next: &Plan, outputs: &mut Outputs) -> Result<()> {
        self.seal_and_emit(outputs)?;
        let keeps_run = matches!(&next.job, Job::Sign(job) if self.signer.keeps_run(&job.key, &job.blocks.options()));
        if keeps_run && next.routes == self.routes {
            return Ok(());
        }
        self.mark_ends_in(Selection::All, outputs)
    }

    fn reload(&mut self, plan: &Plan, inputs: Inputs) -> Result<()> {
        if let Job::Sign(job) = &plan.job {
            let options = options(plan, job, self.pace);
            if !self.signer.keeps_run(&job.key, &options) {
                self.outbound.clear();
                self.latest = Latest::default();
                self.continued = None;
            }
            self.signer.reconfigure(&job.key, &options, self.now())?;
            (self.mtu, self.evolver, self.routes) =
                (job.mtu, job.evolver.clone(), plan.routes.clone());
            self.latest.follow(&self.inputs.switch_to(inputs));
            let routes = self.inputs.routes();
            self.notices.use_routes(if self.is_detached { routes..routes + 1 } else { 0..routes });
        }
        Ok(())
    }

    fn finish(&mut self, outputs: &mut Outputs, close: Close) -> Result<()> {
        if close != Close::CutShort {
            self.end_flow(outputs)?;
        }
        self.seal_and_emit(outputs)
    }

    fn fill_in(&self, report: &mut Report) {
        report.is_signer = true;
        report.skipped = report.frames.refused();
        report.received = self.payloads + report.skipped;
        report.delivered = self.payloads;
        (report.signatures, report.marks) = (self.signatures, self.marks);
        report.inputs = self.inputs.report(|_| 0);
        if self.is_detached {
            (report.manifests, report.manifest_shards) = (self.signatures, self.packets);
        } else {
            report.packets = self.packets;
        }
        report.manifest_shards += self.notices.sent;
    }
}

impl SignStage {
    /// Adds a datagram to the open block. `is_last` says that its batch has no later datagram.
    #[inline]
    fn push(
        &mut self,
        origin: &Origin<'_>,
        is_last: bool,
        outputs: &mut Outputs,
        now: Timestamp,
    ) -> Result<()> {
        let (input, naming) =
            self.inputs.get(origin.item.input).context("a datagram has no route")?;
        input.received += 1;
        let (payload, route, stream) =
            (origin.body(), input.route, naming.stream_to(origin.item.destination()));
        // A manifest lists only what some output has.
        if self.is_detached && !outputs.carries(route, payload) {
            self.payloads += 1;
            return outputs.write(route, origin, payload);
        }
        let room = self.room(origin, outputs);
        let numbered = match self.outbound.get_mut(&stream) {
            Some(numbered) if numbered.generation == outputs.generation => numbered,
            _ => {
                self.begin(stream, origin, outputs)?;
                self.outbound.get_mut(&stream).context("a stream has no numbers")?
            }
        };
        numbered.outbound.set_max_packet(room);
        let pushed = self.signer.push(&mut numbered.outbound, payload, now);
        pushed.map_err(|error| match error {
            Error::NoRoom(_) => {
                anyhow!("--mtu {} is too small: {error} after the IP and UDP headers; raise it, or use --detached", self.mtu)
            }
            _ => error.into(),
        })?;
        self.waiting.items.push_copy(origin, &[]);
        self.latest.note(stream, origin, is_last);
        self.payloads += 1;
        if self.has_notices() {
            self.notices.note_route(self.signed_route(origin));
        }
        if self.is_detached {
            return outputs.write(route, origin, payload);
        }
        self.advice.consider(&self.signer, payload.len(), room);
        Ok(())
    }

    /// Closes the open block, and writes all that is held.
    fn seal_and_emit(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.signer.seal(self.now());
        self.emit(outputs)
    }

    fn now(&self) -> Timestamp {
        self.evolver.as_ref().map_or_else(clock::now, |evolver| evolver.signing_time())
    }

    /// The group of outputs that gets a datagram's proof.
    #[inline]
    fn signed_route(&self, origin: &Origin<'_>) -> usize {
        let inputs = &self.inputs;
        if self.is_detached { inputs.routes() } else { inputs.route_of(origin.item.input) }
    }

    /// The longest datagram in which the proof of `origin` may travel.
    #[inline]
    fn room(&self, origin: &Origin<'_>, outputs: &Outputs) -> usize {
        if !self.is_detached {
            return outputs.room(self.signed_route(origin), self.mtu, origin);
        }
        // In a file, too, shards keep a size that a network could carry.
        let room = outputs.room(self.inputs.routes(), self.mtu, &self.manifest_origin.origin());
        room.min(self.mtu - LEAST_OVERHEAD)
    }

    /// Whether announcements, seals or repairs may go beside the blocks.
    #[inline]
    fn has_notices(&self) -> bool {
        self.evolver.is_some() || self.is_detached
    }

    fn time_to_close(&self) -> Option<Duration> {
        self.is_awaited.then(|| self.signer.time_to_close(self.now())).flatten()
    }
}

/// Shards are spread out in time only where a live output may lose datagrams in bursts.
fn options(plan: &Plan, job: &Signing, input: Pace) -> SignerOptions {
    let is_signed = |output: &&Endpoint| plan.carried_to(output) == Carries::Packets;
    let mut signed = plan.outputs().into_iter().filter(is_signed).map(|output| output.traits());
    let may_lose_bursts = signed.any(|traits| traits.is_live && traits.is_lossy);
    job.blocks.options().spread(input != Pace::Stored && may_lose_bursts)
}
