//! Verifies a relay's datagrams, with their proofs inline or in manifests.

mod diagnosis;
mod dispatch;
mod manifests;
mod seals;
mod sections;
mod seen;
mod state;
mod trains;
mod verdicts;

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use arrayvec::ArrayVec;
use sigcast::Timestamp;
use sigcast::flow::{Arrival, Receiver, Rejection, Shard, Stream, Verdict};

pub use trains::datagrams_in;

use super::lines::Lines;
use super::{Job, Outputs, Plan, Pool, Report, Stage, Verifying};
use crate::endpoint::{Batch, Damage, Ending, Kind, Origin, Pace};
use crate::units;
use dispatch::Dispatch;
use manifests::ManifestFile;
use seals::SealList;
use seen::Seen;

/// Datagrams handed to the verifier at once.
const GROUP: usize = 512;
/// Digests read from a manifest file ahead of the payloads; a quarter of what a verifier remembers.
const LOOK_AHEAD: usize = 1 << 15;

pub(super) struct VerifyStage {
    receiver: Receiver,
    dispatch: Dispatch,
    manifest_file: Option<ManifestFile>,
    /// In a capture of both streams, manifests are told from payloads by their content.
    sorts_by_content: bool,
    pace: Pace,
    pool: Pool,
    host_hash: RandomState,
    last_host: Option<(IpAddr, u64)>,
    /// The tag of the next datagram.
    next_tag: u64,
    /// The least since the start.
    strength: u32,
    seals: SealList,
    has_forward_key: bool,
}

/// Datagrams in both their forms: as the verifier takes them, and as they came.
#[derive(Default)]
struct Group<'a> {
    arrivals: ArrayVec<Arrival<'a>, GROUP>,
    seen: ArrayVec<Seen<'a>, GROUP>,
    is_of_shards: bool,
}

impl VerifyStage {
    pub(super) fn new(plan: &Plan, job: &Verifying, pace: Pace, pool: Pool) -> Result<Self> {
        let options = job.options(pace);
        let is_detached = !plan.detached.is_empty();
        let manifest_file = ManifestFile::open(plan)?;
        let mut stage = Self {
            receiver: if is_detached { Receiver::detached } else { Receiver::inline }(
                job.keys.clone(),
                &options,
            )?,
            dispatch: Dispatch::new(plan, job, pace)?,
            sorts_by_content: is_detached && pace != Pace::Live && manifest_file.is_none(),
            manifest_file,
            pace,
            pool,
            host_hash: RandomState::new(),
            last_host: None,
            next_tag: 0,
            seals: SealList::create(job.seals.as_deref(), pace == Pace::Live)?,
            has_forward_key: has_forward_key(job),
            strength: job.strength.bits(&job.keys),
        };
        stage.load_floors();
        Ok(stage)
    }

    fn load_floors(&mut self) {
        self.dispatch.floors().for_each(|(key, floor)| self.receiver.raise_floor(key, floor));
    }

    #[inline]
    fn gather<'a>(
        &mut self,
        origin: Origin<'a>,
        now: Timestamp,
        group: &mut Group<'a>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let item = origin.item;
        let (arrived, host) = (item.time.unwrap_or(now), self.host(item.source.ip()));
        let is_shard = self.sorts_by_content && Shard::parse(origin.body()).is_ok();
        let named = self.dispatch.lines.get(item.line).filter(|_| !is_shard);
        let named =
            named.map(|(_, naming)| (naming.stream_to(item.destination), naming.fixed().is_none()));
        if group.is_of_shards != named.is_none() {
            self.judge(group, outputs)?;
            group.is_of_shards = named.is_none();
        }
        let (stream, or_unnamed) = named.unwrap_or((Stream::unnamed(), false));
        let train_keys = if self.receiver.is_detached() { &[] } else { &self.dispatch.keys[..] };
        for datagram in datagrams_in(&origin, train_keys, stream) {
            let arrival = Arrival::new(datagram, stream, arrived)
                .sender(host, item.source.port())
                .tag(self.next_tag);
            self.next_tag += 1;
            group.arrivals.push(if or_unnamed { arrival.or_unnamed() } else { arrival });
            group.seen.push(Seen { origin, datagram, arrived, is_shard: group.is_of_shards });
            if group.arrivals.is_full() {
                self.judge(group, outputs)?;
            }
        }
        Ok(())
    }

    /// An IPv6 host has a whole /64 to choose from.
    #[inline]
    fn host(&mut self, address: IpAddr) -> u64 {
        let hash = match (self.last_host, address) {
            (Some((last, hash)), _) if last == address => return hash,
            (_, IpAddr::V4(address)) => self.host_hash.hash_one(address),
            (_, IpAddr::V6(address)) => self.host_hash.hash_one(address.to_bits() >> 64),
        };
        self.last_host.insert((address, hash)).1
    }

    fn judge(&mut self, group: &mut Group<'_>, outputs: &mut Outputs) -> Result<()> {
        let first_tag = self.next_tag - group.seen.len() as u64;
        let mut hearing = self.dispatch.hearing(first_tag, &group.seen, outputs);
        let act = |tag, verdict: Verdict<'_>| hearing.act(tag, verdict);
        match group.is_of_shards {
            true => self.receiver.manifests(&group.arrivals, act),
            false => self.receiver.receive_on(self.pool.workers(), &group.arrivals, act),
        }
        let outcome = hearing.end();
        group.arrivals.clear();
        group.seen.clear();
        outcome.and_then(|()| self.seals.note(self.receiver.take_findings(false)))
    }

    /// Gives up waiting payloads: those that have waited too long at `now`, or with `None` all.
    fn give_up(&mut self, now: Option<Timestamp>, outputs: &mut Outputs) -> Result<()> {
        let mut hearing = self.dispatch.hearing(self.next_tag, &[], outputs);
        let act = |tag, verdict: Verdict<'_>| hearing.act(tag, verdict);
        match now {
            Some(now) => self.receiver.expire(now, act),
            None => self.receiver.finish(act),
        }
        hearing.end()
    }

    /// Reads manifests from their own file for as long as `is_wanted`.
    fn read_manifests(
        &mut self,
        waits: bool,
        outputs: &mut Outputs,
        is_wanted: impl Fn(&Receiver, &ManifestFile) -> bool,
    ) -> Result<()> {
        let Some(mut file) = self.manifest_file.take() else { return Ok(()) };
        let mut feed = || {
            while is_wanted(&self.receiver, &file)
                && let Some(batch) = file.read(waits)?
            {
                let (mut group, now) = (Group::default(), units::now());
                for origin in batch.iter().filter(|origin| origin.item.kind == Kind::Datagram) {
                    self.gather(origin, now, &mut group, outputs)?;
                }
                self.judge(&mut group, outputs)?;
            }
            Ok(())
        };
        let outcome = feed();
        self.manifest_file = Some(file);
        outcome
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        // Two pipes may have one writer, who cannot go on until the payloads are read.
        let waits = self.pace == Pace::Stored;
        self.read_manifests(waits, outputs, |receiver, _| receiver.listed_ahead() < LOOK_AHEAD)?;
        let delivered = self.manifest_file.as_ref().map(|_| self.receiver.counters().delivered());
        let (mut group, now) = (Group::default(), units::now());
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.gather(origin, now, &mut group, outputs)?,
                Kind::Section | Kind::Interface => {
                    self.judge(&mut group, outputs)?;
                    self.dispatch.header(&origin, outputs)?;
                }
                _ => self.dispatch.other_frame(origin.item)?,
            }
        }
        self.judge(&mut group, outputs)?;
        // Nothing matched: perhaps an extract from further on. The times say how far it is worth reading.
        let latest =
            delivered.and_then(|_| batch.iter().filter_map(|origin| origin.item.time).max());
        self.read_manifests(waits, outputs, |receiver, file| {
            receiver.counters().waiting() > 0
                && Some(receiver.counters().delivered()) == delivered
                && file.is_before(latest)
        })?;
        if self.dispatch.holds_too_many_headers() {
            self.give_up(None, outputs)?;
        }
        if self.pace == Pace::Live {
            self.give_up(Some(now), outputs)?;
            self.dispatch.flush()?;
        }
        Ok(())
    }

    fn patience(&self) -> Option<Duration> {
        None
    }

    fn reload(&mut self, plan: &Plan, lines: Lines) -> Result<()> {
        if let Job::Verify(job) = &plan.job {
            self.receiver.set_keys(job.keys.clone())?;
            self.has_forward_key |= has_forward_key(job);
            self.strength = self.strength.min(job.strength.bits(&job.keys));
            self.dispatch.reload(job, lines);
            self.load_floors();
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Outputs) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, outputs: &mut Outputs, is_end: bool) -> Result<()> {
        if is_end {
            self.read_manifests(true, outputs, |_, _| true)?;
        }
        self.give_up(None, outputs)?;
        self.seals.note(self.receiver.take_findings(true))
    }

    fn commit(&mut self, ending: Ending) -> Result<()> {
        self.seals.finish(ending)?;
        self.dispatch.commit(ending)
    }

    fn cut_short(&self) -> Option<&str> {
        self.manifest_file.as_ref()?.cut_short()
    }

    fn fill_in(&self, report: &mut Report) {
        let counters = self.receiver.counters();
        let [truncated, malformed] =
            [Damage::Truncated, Damage::Malformed].map(|damage| report.frames.damaged(damage));
        report.received = counters.received() + truncated + malformed;
        report.delivered = counters.delivered();
        report.duplicate = counters.duplicate();
        report.lost = counters.lost();
        report.incomplete = counters.incomplete();
        report.pieces = counters.pieces();
        report.waiting = counters.waiting();
        report.shards = counters.shards();
        report.manifests = counters.manifests();
        report.signatures = counters.signature_checks();
        report.signed_span = counters.signed_span();
        report.ended = counters.ended();
        report.strength = self.strength;
        report.seals = self.has_forward_key.then(|| counters.seals());
        report.forwarded_unverified = self.dispatch.forwarded_unverified;
        let count = |reason| {
            counters.rejected(reason) + if reason == Rejection::Malformed { malformed } else { 0 }
        };
        report.rejected =
            Rejection::ALL.iter().map(|&reason| (reason.name(), count(reason))).collect();
        report.rejected.push(("truncated", truncated));
        report.lines = self.dispatch.lines.report(|stream| self.receiver.lost_in(stream));
        if let [only] = &mut report.lines[..] {
            only.lost = report.lost;
        }
    }
}

fn has_forward_key(job: &Verifying) -> bool {
    job.keys.iter().any(|trust| trust.key().schedule().is_some())
}
