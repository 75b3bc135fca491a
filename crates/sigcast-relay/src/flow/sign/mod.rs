//! Signs a relay's datagrams, and keeps all else in a capture in its place among them.

mod advice;
mod marks;
mod notices;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hashlink::LruCache;
use sigcast::flow::{RunEnd, Signer, SignerOptions, Stream, Transmit};
use sigcast::{Error, Timestamp};
use sigcast_io::{Batch, Carries, Endpoint, Kind, Origin, Pace, units};

use super::continuation::Continuation;
use crate::job::{Job, Plan, Route, Signing};
use crate::keys::evolver::Evolver;
use crate::report::Report;
use crate::stage::{Close, Lines, Outputs, Pool, Selection, Stage};
use advice::Advice;
pub use advice::block_work;
use marks::{Latest, Numbered, Patterns};
use notices::Notices;

/// A stream that is pushed out starts its sequence again, which a verifier takes for a restart.
const MAX_STREAMS: usize = 65_536;
/// A block closes early when this much of other frames is waiting behind it.
const MAX_HELD_FRAMES: usize = 4 << 20;

pub(crate) struct SignStage {
    signer: Signer,
    evolver: Option<Arc<Evolver>>,
    notices: Notices,
    mtu: usize,
    is_detached: bool,
    /// A capture that is signed into a capture keeps its flows apart.
    has_flows: bool,
    lines: Lines,
    routes: Vec<Route>,
    outbound: LruCache<Stream, Numbered>,
    latest: Latest,
    patterns: Patterns,
    /// The run that it has taken up from its files.
    continued: Option<RunEnd>,
    waiting: Waiting,
    pool: Pool,
    pace: Pace,
    is_timed: bool,
    advice: Advice,
    /// Stands as the origin of manifests' shards.
    manifest_origin: Batch,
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
        let mut stage = Self {
            signer: Signer::new(&job.key, &options(plan, job, pace))?,
            routes: plan.routes.clone(),
            latest: Latest::default(),
            patterns: (plan.inputs().all(|input| matches!(input, Endpoint::Capture(_)))
                && (continuation.is_some() || job.blocking.has_narrow_nodes()))
            .then(Default::default),
            continued: None,
            evolver: job.evolver.clone(),
            notices: Notices::default(),
            mtu: job.mtu,
            is_detached: job.blocking.redundancy.is_some(),
            has_flows: plan
                .inputs()
                .chain(plan.outputs())
                .all(|endpoint| matches!(endpoint, Endpoint::Capture(_))),
            lines: Lines::new(plan)?,
            outbound: LruCache::new(MAX_STREAMS),
            waiting: Waiting::default(),
            pool,
            pace,
            is_timed: false,
            advice: Advice::new(job),
            manifest_origin: Batch::of_one(None),
            payloads: 0,
            packets: 0,
            marks: 0,
            signatures: 0,
        };
        continuation.into_iter().for_each(|continuation| stage.resume(continuation));
        Ok(stage)
    }

    fn now(&self) -> Timestamp {
        self.evolver.as_ref().map_or_else(units::now, |evolver| evolver.signing_time())
    }

    /// The group of outputs that gets a datagram's proof.
    #[inline]
    fn signed_route(&self, origin: &Origin<'_>) -> usize {
        if self.is_detached { self.lines.routes() } else { self.lines.route_of(origin.item.line) }
    }

    #[inline]
    fn room(&self, origin: &Origin<'_>, outputs: &Outputs) -> usize {
        match self.manifest_origin.get(0).filter(|_| self.is_detached) {
            // In a file, too, shards keep a size that a network could carry.
            Some(shard) => outputs.room(self.lines.routes(), self.mtu, &shard).min(self.mtu - 28),
            None => outputs.room(self.signed_route(origin), self.mtu, origin),
        }
    }

    /// `is_last` says that its batch has no later datagram.
    #[inline]
    fn push(
        &mut self,
        origin: &Origin<'_>,
        is_last: bool,
        outputs: &mut Outputs,
        now: Timestamp,
    ) -> Result<()> {
        let (line, naming) = self.lines.get(origin.item.line).context("a datagram has no route")?;
        line.received += 1;
        let (payload, route, stream) =
            (origin.body(), line.route, naming.stream_to(origin.item.destination));
        // A manifest lists only what some output has.
        if self.is_detached && !outputs.carries(route, payload) {
            self.payloads += 1;
            return outputs.write(route, origin, payload);
        }
        let room = self.room(origin, outputs);
        let numbered = match self.outbound.get_mut(&stream) {
            Some(numbered) if numbered.generation == outputs.generation() => numbered,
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

    /// Whether announcements, seals or repairs may go beside its blocks.
    #[inline]
    fn has_notices(&self) -> bool {
        self.evolver.is_some() || self.is_detached
    }

    /// Signs and writes all closed blocks, and the notices that are due.
    fn emit(&mut self, outputs: &mut Outputs) -> Result<()> {
        if self.is_detached && self.is_timed && self.signer.has_closed_block() {
            // Payloads do not wait while their manifest is made.
            outputs.flush()?;
        }
        // When the key fails or ends, what has been sent is still sealed.
        if let Some(Err(failure)) = self.evolver.as_ref().map(|key| key.ensure_usable(self.now())) {
            self.forget_unsigned();
            self.signer.abandon(self.now());
            let _ = self.write_all(outputs).and_then(|()| outputs.flush());
            return Err(failure);
        }
        self.write_all(outputs)?;
        self.waiting.copy_frames(outputs)?;
        self.waiting.compact();
        Ok(())
    }

    fn write_all(&mut self, outputs: &mut Outputs) -> Result<()> {
        let now = self.now();
        loop {
            let taken = self.signer.take_transmit(now, self.pool.workers());
            let Some(block) = taken.inspect_err(|_| self.forget_unsigned())? else { return Ok(()) };
            match block.covers() {
                0 => self.notices.send(outputs, &block)?,
                _ if self.is_detached => self.write_manifest(&block, outputs)?,
                _ => self.write_packets(&block, outputs)?,
            }
            let is_marks = !self.is_detached && block.holds_marks();
            *(if is_marks { &mut self.marks } else { &mut self.packets }) +=
                block.packets().len() as u64;
            self.signatures += u64::from(block.covers() > 0);
            self.signer.recycle(block);
        }
    }

    fn time_to_close(&self) -> Option<Duration> {
        self.is_timed.then(|| self.signer.time_to_close(self.now())).flatten()
    }

    /// Inline, what the key did not sign never leaves, and so is not counted.
    fn forget_unsigned(&mut self) {
        let left = self.waiting.items.iter().skip(self.waiting.done);
        let unsigned =
            left.filter(|origin| !self.is_detached && origin.item.kind == Kind::Datagram);
        self.payloads = self.payloads.saturating_sub(unsigned.count() as u64);
    }

    fn write_packets(&mut self, block: &Transmit, outputs: &mut Outputs) -> Result<()> {
        if self.evolver.is_some() {
            self.waiting.copy_frames(outputs)?;
            let flows = self
                .waiting
                .items
                .iter()
                .skip(self.waiting.done)
                .filter(|origin| origin.item.kind == Kind::Datagram);
            self.notices.imitate(flows.take(block.covers()), self.has_flows);
            self.notices.send(outputs, block)?;
        }
        for packet in block.packets() {
            self.waiting.copy_frames(outputs)?;
            let origin = self.waiting.front().context("a signed packet has no origin")?;
            outputs.write_paced(
                self.lines.route_of(origin.item.line),
                &origin,
                packet.bytes(),
                origin.item.time,
            )?;
            self.waiting.done += usize::from(packet.completes_payload());
        }
        Ok(())
    }

    /// In a capture, a manifest has the time of its last payload, so that the two files merge in order.
    fn write_manifest(&mut self, block: &Transmit, outputs: &mut Outputs) -> Result<()> {
        self.waiting.done += block.covers();
        self.manifest_origin = Batch::of_one(
            self.waiting.items.get(self.waiting.done - 1).and_then(|last| last.item.time),
        );
        let origin = self.manifest_origin.get(0).context("a manifest has no origin")?;
        self.notices.imitate([origin].into_iter(), false);
        self.notices.send(outputs, block)?;
        block
            .packets()
            .try_for_each(|shard| outputs.write(self.lines.routes(), &origin, shard.bytes()))
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        self.is_timed = outputs.is_watched(self.pace);
        let mut now = self.now();
        let last = batch.last_datagram();
        for (at, origin) in batch.iter().enumerate() {
            // A mark could not imitate a frame of the section before.
            if origin.item.kind == Kind::Section {
                self.latest.clear();
                self.patterns.iter_mut().for_each(|patterns| patterns.clear());
            }
            match origin.item.kind {
                Kind::Datagram => self.push(&origin, Some(at) == last, outputs, now)?,
                // Their datagram is signed whole.
                Kind::Fragment | Kind::RepeatedFragment => {}
                _ if self.is_detached => outputs.copy(0, &origin)?,
                // What has been sent is sealed while there is still a frame for the seal to imitate.
                Kind::Section if self.evolver.is_some() => {
                    self.flush(outputs)?;
                    self.notices.forget_flows();
                    self.waiting.hold_frame(&origin);
                }
                _ => self.waiting.hold_frame(&origin),
            }
            let is_congested = self.waiting.frame_bytes > MAX_HELD_FRAMES;
            if is_congested {
                self.signer.flush(now);
            }
            if is_congested || self.signer.has_full_batch(self.pool.is_shared()) {
                self.emit(outputs)?;
                now = self.now();
            }
        }
        // A pipe that keeps up gets full blocks.
        if self.is_timed && (self.pace == Pace::Live || batch.is_empty()) {
            self.signer.poll(now);
        }
        // Where nobody waits, blocks gather until they are worth sharing among threads.
        let has_due_notices = self.has_notices() && self.pace != Pace::Stored;
        if self.is_timed || has_due_notices || !self.pool.is_shared() {
            self.emit(outputs)?;
        }
        Ok(())
    }

    fn patience(&self) -> Option<Duration> {
        let notice = self.has_notices().then(|| self.signer.time_to_take(self.now())).flatten();
        self.time_to_close().into_iter().chain(notice).min()
    }

    fn holds_for(&self) -> Duration {
        self.time_to_close()
            .filter(|_| self.pace == Pace::Live && !self.is_detached)
            .unwrap_or_default()
    }

    fn flush(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.signer.seal(self.now());
        self.emit(outputs)
    }

    fn rotate(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.mark_ends_in(Selection::Ending, outputs)
    }

    fn take_leave(&mut self, next: &Plan, outputs: &mut Outputs) -> Result<()> {
        self.flush(outputs)?;
        let keeps_run = matches!(&next.job, Job::Sign(job) if self.signer.keeps_run(&job.key, &job.blocking.options()));
        if keeps_run && next.routes == self.routes {
            return Ok(());
        }
        self.mark_ends_in(Selection::All, outputs)
    }

    fn reload(&mut self, plan: &Plan, lines: Lines) -> Result<()> {
        if let Job::Sign(job) = &plan.job {
            let options = options(plan, job, self.pace);
            if !self.signer.keeps_run(&job.key, &options) {
                self.outbound.clear();
                self.latest.clear();
                self.continued = None;
            }
            self.signer.reconfigure(&job.key, &options, self.now())?;
            (self.mtu, self.evolver, self.routes) =
                (job.mtu, job.evolver.clone(), plan.routes.clone());
            self.latest.follow(&self.lines.switch_to(lines));
            let routes = self.lines.routes();
            self.notices.use_routes(if self.is_detached { routes..routes + 1 } else { 0..routes });
        }
        Ok(())
    }

    fn finish(&mut self, outputs: &mut Outputs, close: Close) -> Result<()> {
        if close != Close::CutShort {
            self.end_flow(outputs)?;
        }
        self.flush(outputs)
    }

    fn fill_in(&self, report: &mut Report) {
        report.is_signer = true;
        report.skipped = report.frames.refused();
        report.received = self.payloads + report.skipped;
        report.delivered = self.payloads;
        (report.signatures, report.marks) = (self.signatures, self.marks);
        report.lines = self.lines.report(|_| 0);
        if self.is_detached {
            (report.manifests, report.manifest_shards) = (self.signatures, self.packets);
        } else {
            report.packets = self.packets;
        }
        report.manifest_shards += self.notices.sent;
    }
}

/// Only a network loses datagrams in bursts.
fn options(plan: &Plan, job: &Signing, input: Pace) -> SignerOptions {
    let mut signed =
        plan.outputs().into_iter().filter(|output| plan.carried_to(output) == Carries::Packets);
    job.blocking
        .options()
        .spread(input != Pace::Stored && signed.any(|output| output.url().is_some()))
}

/// Items whose block is not signed yet, and frames that must not overtake them.
#[derive(Default)]
struct Waiting {
    items: Batch,
    spare: Batch,
    done: usize,
    frame_bytes: usize,
}

impl Waiting {
    fn front(&self) -> Option<Origin<'_>> {
        self.items.get(self.done)
    }

    fn hold_frame(&mut self, origin: &Origin<'_>) {
        let before = self.items.held_bytes();
        self.items.push_copy(origin, origin.body());
        self.frame_bytes += self.items.held_bytes() - before;
    }

    /// Copies the frames at the front, up to the next datagram. A capture is a relay's only route.
    #[inline]
    fn copy_frames(&mut self, outputs: &mut Outputs) -> Result<()> {
        while let Some(origin) = self.front().filter(|origin| origin.item.kind != Kind::Datagram) {
            outputs.copy(0, &origin)?;
            self.done += 1;
        }
        Ok(())
    }

    /// Drops the items that are done.
    fn compact(&mut self) {
        if self.done > 0 {
            std::mem::swap(&mut self.items, &mut self.spare);
            self.items.clear();
            self.frame_bytes = 0;
            for origin in self.spare.iter().skip(std::mem::take(&mut self.done)) {
                self.frame_bytes += origin.body().len();
                self.items.push_copy(&origin, origin.body());
            }
        }
    }
}
