//! Signs a relay's datagrams, and keeps all else in a capture in its place among them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hashlink::LruCache;
use rayon::prelude::*;
use sigcast::flow::{Block, NodeWidth, Outbound, SignedBlock, Signer, Stream};
use sigcast::{Error, Timestamp};

use super::naming::Naming;
use super::{Outputs, Plan, Pool, Report, Signing, Stage};
use crate::endpoint::{Batch, Damage, Kind, Origin, Pace};
use crate::{console, units};

/// A stream that is pushed out starts its sequence again, which a verifier takes for a restart.
const MAX_STREAMS: usize = 65_536;
/// A block closes early when this much of other frames is waiting behind it.
const MAX_HELD_FRAMES: usize = 4 << 20;
/// With several threads, closed blocks of a file gather up to this size and are then shared out.
const SHARED_BACKLOG: usize = 2 << 20;

pub(super) struct SignStage {
    signer: Signer,
    mtu: usize,
    route_of_line: Vec<usize>,
    namings: Vec<Naming>,
    outbound: LruCache<Stream, Outbound>,
    waiting: Waiting,
    pool: Pool,
    blocks: Vec<Block>,
    signed: Vec<Result<SignedBlock, Error>>,
    pace: Pace,
    is_timed: bool,
    advice: Advice,
    payloads: u64,
    packets: u64,
    signatures: u64,
}

/// Items whose block is not signed yet, and frames that must not overtake them.
#[derive(Default)]
struct Waiting {
    items: Batch,
    spare: Batch,
    done: usize,
    frame_bytes: usize,
}

/// Tells the user, once, what the MTU costs.
struct Advice {
    block: usize,
    node_width: NodeWidth,
    least_slack: usize,
    told_of_blocks: bool,
    told_of_pieces: bool,
}

impl SignStage {
    pub(super) fn new(
        plan: &Plan,
        job: &Signing,
        pace: Pace,
        outputs: &Outputs,
        pool: Pool,
    ) -> Result<Self> {
        let namings =
            plan.routes.iter().map(|route| Naming::new(route.stream.as_deref(), &route.to));
        Ok(Self {
            signer: Signer::new(&job.key, &job.options())?,
            mtu: job.mtu,
            route_of_line: plan.route_of_each_line(),
            namings: namings.collect::<Result<_>>()?,
            outbound: LruCache::new(MAX_STREAMS),
            waiting: Waiting::default(),
            pool,
            blocks: Vec::new(),
            signed: Vec::new(),
            pace,
            is_timed: outputs.is_watched(pace),
            advice: Advice {
                block: job.block,
                node_width: job.node_width,
                least_slack: usize::MAX,
                told_of_blocks: false,
                told_of_pieces: false,
            },
            payloads: 0,
            packets: 0,
            signatures: 0,
        })
    }

    #[inline]
    fn push(&mut self, origin: &Origin<'_>, outputs: &Outputs, now: Timestamp) -> Result<()> {
        let (route, payload) = (self.route_of_line[origin.item.line], origin.body());
        let room = outputs.room(route, self.mtu, origin);
        let stream = self.namings[route].stream_to(origin.item.destination);
        let pushed = if let Some(outbound) = self.outbound.get_mut(&stream) {
            outbound.set_max_packet(room);
            self.signer.push(outbound, payload, now)
        } else {
            let mut outbound = Outbound::new(stream, room);
            let pushed = self.signer.push(&mut outbound, payload, now);
            self.outbound.insert(stream, outbound);
            pushed
        };
        pushed.map_err(|error| match error {
            Error::NoRoom(_) => {
                anyhow!("--mtu {} is too small: {error} after the IP and UDP headers", self.mtu)
            }
            _ => error.into(),
        })?;
        self.advice.consider(&self.signer, payload.len(), room);
        self.waiting.items.push_copy(origin, &[]);
        self.payloads += 1;
        Ok(())
    }

    /// Signs and writes all closed blocks.
    fn emit(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.blocks.extend(std::iter::from_fn(|| self.signer.take_block()));
        if self.pool.is_shared() && self.blocks.len() > 1 {
            self.signed.par_extend(self.blocks.par_drain(..).map(Block::sign));
        } else {
            self.signed.extend(self.blocks.drain(..).map(Block::sign));
        }
        for block in self.signed.drain(..) {
            let block = block?;
            for packet in block.packets() {
                self.waiting.copy_frames(&self.route_of_line, outputs)?;
                let origin =
                    self.waiting.front().ok_or_else(|| anyhow!("a signed packet has no origin"))?;
                outputs.write(self.route_of_line[origin.item.line], &origin, packet.bytes())?;
                self.waiting.done += usize::from(packet.completes_payload());
                self.packets += 1;
            }
            self.signatures += 1;
            self.signer.recycle(block);
        }
        self.waiting.copy_frames(&self.route_of_line, outputs)?;
        self.waiting.compact();
        Ok(())
    }
}

impl Stage for SignStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        let gathers = if self.pool.is_shared() { SHARED_BACKLOG } else { 0 };
        let mut now = units::now();
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.push(&origin, outputs, now)?,
                // Their datagram is signed whole.
                Kind::Fragment => {}
                Kind::Header | Kind::Annotation | Kind::OtherFrame | Kind::Damaged(_) => {
                    self.waiting.hold_frame(&origin)
                }
            }
            let is_congested = self.waiting.frame_bytes > MAX_HELD_FRAMES;
            if is_congested {
                self.signer.flush(now);
            }
            if is_congested || self.signer.backlog() > gathers {
                self.emit(outputs)?;
                now = units::now();
            }
        }
        // A pipe that keeps up is treated as a file, and gets full blocks.
        if self.is_timed && (self.pace == Pace::Live || batch.is_empty()) {
            self.signer.poll(now);
        }
        if self.is_timed { self.emit(outputs) } else { Ok(()) }
    }

    fn patience(&self) -> Option<Duration> {
        self.is_timed.then(|| self.signer.time_to_close(units::now())).flatten()
    }

    fn holds_for(&self) -> Duration {
        self.patience().filter(|_| self.pace == Pace::Live).unwrap_or_default()
    }

    fn finish(&mut self, outputs: &mut Outputs, is_whole: bool) -> Result<()> {
        match is_whole {
            true => self.signer.finish(units::now()),
            false => self.signer.flush(units::now()),
        }
        self.emit(outputs)
    }

    fn fill_in(&self, report: &mut Report) {
        report.is_signer = true;
        report.skipped =
            report.frames.damaged(Damage::Truncated) + report.frames.damaged(Damage::Malformed);
        report.received = self.payloads + report.skipped;
        report.delivered = self.payloads;
        report.packets = self.packets;
        report.signatures = self.signatures;
    }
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

    /// Copies the frames at the front, up to the next datagram.
    #[inline]
    fn copy_frames(&mut self, route_of_line: &[usize], outputs: &mut Outputs) -> Result<()> {
        while let Some(origin) = self.front().filter(|origin| origin.item.kind != Kind::Datagram) {
            outputs.copy(route_of_line[origin.item.line], &origin)?;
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

impl Advice {
    #[inline]
    fn consider(&mut self, signer: &Signer, len: usize, room: usize) {
        let slack = room.saturating_sub(len);
        if slack >= self.least_slack {
            return;
        }
        self.least_slack = slack;
        let detached = "--detached leaves payloads as they are and signs them in full blocks";
        match signer.block_capacity(len, room) {
            0 if !std::mem::replace(&mut self.told_of_pieces, true) => console::notice(format!(
                "a payload of {len} bytes leaves no room for a signature under the MTU, and travels in pieces; {detached}"
            )),
            fits @ 1..
                if fits < self.block && !std::mem::replace(&mut self.told_of_blocks, true) =>
            {
                let narrower = if self.node_width == NodeWidth::Bytes16 {
                    ""
                } else {
                    "--node-bytes 16 fits more, and "
                };
                console::notice(format!(
                    "with payloads of {len} bytes a block holds only {fits}, not {}, which costs more for each; \
                     {narrower}{detached}",
                    self.block
                ));
            }
            _ => {}
        }
    }
}

/// Measures the time to hash and sign the costliest block. What it signs is thrown away.
pub fn block_work(job: &Signing) -> Result<Duration> {
    let mut signer = Signer::new(&job.key, &job.options())?;
    let mut outbound = Outbound::new(Stream::named("sigcast calibration"), usize::MAX);
    // The most packets that a block can have, at the longest length that leaves room for them.
    let room = job.mtu.saturating_sub(28);
    let count = signer.block_capacity(0, room).max(1);
    let len = (0..room).take_while(|&len| signer.block_capacity(len, room) >= count).count();
    let (payload, sample) = (vec![0; len], count.min(1024));
    let mut time_block = || {
        let started = Instant::now();
        (0..sample).try_for_each(|_| signer.push(&mut outbound, &payload, Timestamp::default()))?;
        signer.flush(Timestamp::default());
        signer.drain(|_| {}).map(|()| started.elapsed())
    };
    let mut times = [time_block()?, time_block()?, time_block()?];
    times.sort();
    Ok(times[1].mul_f64(count as f64 / sample as f64))
}
