//! Verifies a relay's datagrams, with their proofs inline or in manifests.

mod companions;
mod diagnosis;
mod dispatch;
mod manifests;
mod seals;
mod sections;
mod seen;
mod trains;
mod verdicts;

use std::sync::Arc;

use anyhow::Result;
use arrayvec::ArrayVec;
use sigcast::flow::{Arrival, Receiver, Rejection, Shard, Stream, Trust, Verdict};
use sigcast::{Senders, Timestamp};
use sigcast_io::{Batch, Ending, Endpoint, Kind, Origin, Pace, units};

pub use trains::datagrams_in;

use crate::job::{Completeness, Job, Liveness, Plan, Verifying};
use crate::report::{Frames, KeyReport, Report};
use crate::stage::{Close, Lines, Outputs, Pool, Stage};
use companions::Companions;
use diagnosis::Diagnosis;
use dispatch::Dispatch;
use manifests::ManifestFile;
use seals::SealList;
use seen::Seen;

/// Datagrams handed to the verifier at once.
const GROUP: usize = 512;
/// Digests read from a manifest file ahead of the payloads; a quarter of what a verifier remembers.
const LOOK_AHEAD: usize = 1 << 15;

pub(crate) struct VerifyStage {
    receiver: Receiver,
    dispatch: Dispatch,
    manifest_file: Option<ManifestFile>,
    /// In a capture of both streams, manifests are told from payloads by their content.
    sorts_by_content: bool,
    reads_lines: bool,
    further_streams: Arc<[Stream]>,
    pace: Pace,
    liveness: Liveness,
    job: Verifying,
    /// What is asked of the input, and whether all of it has been read.
    completeness: Option<Completeness>,
    is_finished: bool,
    pool: Pool,
    senders: Senders,
    companions: Companions,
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
    further_streams: &'a [Stream],
}

impl VerifyStage {
    pub(crate) fn new(plan: &Plan, job: &Verifying, pace: Pace, pool: Pool) -> Result<Self> {
        let is_detached = !plan.detached.is_empty();
        let (manifest_file, input) = (ManifestFile::open(plan)?, plan.inputs().next());
        let liveness = plan.liveness(pace, job.max_age);
        // In a capture, loss is the network's doing.
        let is_log = liveness == Liveness::Stored && !matches!(input, Some(Endpoint::Capture(_)));
        let completeness = job.completeness.or(is_log.then_some(Completeness::Whole));
        let mut stage = Self {
            receiver: receiver(job, is_detached, false, completeness)?,
            dispatch: Dispatch::new(plan, job, pace)?,
            sorts_by_content: is_detached && pace != Pace::Live && manifest_file.is_none(),
            reads_lines: is_detached && matches!(input, Some(Endpoint::Lines(_))),
            further_streams: plan.further_streams.iter().map(|name| Stream::named(name)).collect(),
            manifest_file,
            pace,
            liveness,
            job: job.clone(),
            completeness,
            is_finished: false,
            pool,
            senders: Senders::new(),
            companions: Companions::new(),
            next_tag: 0,
            seals: SealList::create(job.seals.as_deref(), pace)?,
            has_forward_key: has_forward_key(job),
            strength: job.strength.bits(&job.keys),
        };
        stage.dispatch.state.open("flow", stage.level(), false)?;
        match liveness {
            Liveness::Live => stage.go_live()?,
            Liveness::Stored => stage.load_floors(),
            Liveness::ByFirstFrame => {}
        }
        Ok(stage)
    }

    fn level(&self) -> Option<usize> {
        self.job.strength.partial_level(self.job.keys.iter().map(Trust::key))
    }

    /// Takes the defaults of a live flow, before the first datagram.
    fn go_live(&mut self) -> Result<()> {
        let is_detached = self.receiver.is_detached();
        self.receiver = receiver(&self.job, is_detached, true, self.completeness)?;
        self.dispatch.diagnosis = Diagnosis::new(&self.job, self.pace, true, is_detached);
        self.liveness = Liveness::Live;
        self.dispatch.state.open("flow", self.level(), true)?;
        self.load_floors();
        Ok(())
    }

    /// A stored input that was verified before is refused, so that an empty output is no success.
    fn load_floors(&mut self) {
        for key in self.job.keys.iter().map(|trust| trust.key().id()) {
            let spans = self.dispatch.state.before_restart(key);
            match spans.last() {
                _ if self.liveness == Liveness::Live => self.receiver.resume(key, &spans),
                Some(last) => self.receiver.raise_floor(key, *last.end()),
                None => {}
            }
        }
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
        let (arrived, (host, port)) = (item.time.unwrap_or(now), self.senders.of(item.source));
        let is_shard = self.sorts_by_content && Shard::parse(origin.body()).is_ok();
        let named = self.dispatch.lines.get(item.line).filter(|_| !is_shard);
        let named =
            named.map(|(_, naming)| (naming.stream_to(item.destination), naming.fixed().is_none()));
        if group.is_of_shards != named.is_none() {
            self.judge(group, outputs)?;
            group.is_of_shards = named.is_none();
        }
        let (stream, or_unnamed) = named.unwrap_or((Stream::unnamed(), false));
        // A detached verifier knows the two lines of a feed by their senders, and one socket may send both.
        let port = if self.receiver.is_detached() { port ^ item.line as u16 } else { port };
        let train_keys = if self.receiver.is_detached() { &[] } else { &self.dispatch.keys[..] };
        for datagram in datagrams_in(&origin, train_keys, stream, group.further_streams) {
            let arrival = Arrival::new(datagram, stream, arrived)
                .sender(host, port)
                .tag(self.next_tag)
                .or_any_of(group.further_streams);
            self.next_tag += 1;
            group.arrivals.push(match or_unnamed {
                true => {
                    arrival.or_unnamed().or_companion(self.companions.offset_of(item.destination))
                }
                false if self.reads_lines => arrival.line(),
                false => arrival,
            });
            group.seen.push(Seen { origin, datagram, arrived, is_shard: group.is_of_shards });
            if group.arrivals.is_full() {
                self.judge(group, outputs)?;
            }
        }
        Ok(())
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

    /// Acts on the verdicts that `decide` gives for payloads that wait.
    fn settle(
        &mut self,
        outputs: &mut Outputs,
        decide: impl FnOnce(&mut Receiver, &mut dyn FnMut(u64, Verdict<'_>)),
    ) -> Result<()> {
        let mut hearing = self.dispatch.hearing(self.next_tag, &[], outputs);
        decide(&mut self.receiver, &mut |tag, verdict| hearing.act(tag, verdict));
        hearing.end()
    }

    /// Reads manifests from their own file for as long as `is_wanted`.
    fn read_manifests(
        &mut self,
        waits: bool,
        outputs: &mut Outputs,
        is_wanted: impl Fn(&Receiver, &ManifestFile) -> bool,
    ) -> Result<()> {
        let Some(mut file) =
            self.manifest_file.take_if(|_| self.liveness != Liveness::ByFirstFrame)
        else {
            return Ok(());
        };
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
        let ahead = self.receiver.listed_ahead();
        let (streams, mut group, now) =
            (self.further_streams.clone(), Group::default(), units::now());
        group.further_streams = &streams;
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
        let delivered = delivered.filter(|_| self.receiver.listed_ahead() >= ahead);
        let latest =
            delivered.and_then(|_| batch.iter().filter_map(|origin| origin.item.time).max());
        self.read_manifests(waits, outputs, |receiver, file| {
            receiver.counters().waiting() > 0
                && Some(receiver.counters().delivered()) == delivered
                && file.is_before(latest)
        })?;
        if self.dispatch.holds_too_many_headers() {
            self.settle(outputs, |receiver, act| receiver.finish(act))?;
        }
        // With datagrams in the batch, their own times have moved the clock on.
        if self.liveness == Liveness::Live && batch.is_empty() {
            self.settle(outputs, |receiver, act| receiver.poll(now, act))?;
        }
        if self.pace.is_followed() {
            self.dispatch.flush()?;
        }
        Ok(())
    }

    fn learn_liveness(&mut self, is_live: bool) -> Result<()> {
        match self.liveness {
            Liveness::ByFirstFrame if is_live => return self.go_live(),
            Liveness::ByFirstFrame => self.liveness = Liveness::Stored,
            _ => {}
        }
        self.load_floors();
        Ok(())
    }

    fn rotate(&mut self, _: &mut Outputs) -> Result<()> {
        self.seals.rotate().and_then(|()| self.dispatch.rotate())
    }

    fn reload(&mut self, plan: &Plan, lines: Lines) -> Result<()> {
        if let Job::Verify(job) = &plan.job {
            self.receiver.set_keys(job.keys.clone())?;
            self.has_forward_key |= has_forward_key(job);
            self.strength = self.strength.min(job.strength.bits(&job.keys));
            self.dispatch.reload(job, lines);
            self.job = job.clone();
            self.load_floors();
        }
        Ok(())
    }

    fn finish(&mut self, outputs: &mut Outputs, close: Close) -> Result<()> {
        if close == Close::EndOfInput {
            self.read_manifests(true, outputs, |_, _| true)?;
        }
        match close {
            Close::Stopped => self.settle(outputs, |receiver, act| receiver.stop(act))?,
            _ => self.settle(outputs, |receiver, act| receiver.finish(act))?,
        }
        self.dispatch.list_waiting()?;
        self.is_finished = close != Close::CutShort;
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
        let Frames { truncated, malformed, not_understood, .. } = report.frames;
        report.received = counters.received() + report.frames.refused();
        report.delivered = counters.delivered();
        report.duplicate = counters.duplicate();
        report.lost = counters.lost();
        report.incomplete = counters.incomplete();
        report.pieces = counters.pieces();
        report.waiting = counters.waiting();
        report.before_restart = counters.before_restart();
        report.marks = counters.marks();
        report.keys =
            Vec::from_iter(self.receiver.counters_by_key().into_iter().map(|(key, counters)| {
                KeyReport { key, delivered: counters.delivered(), forbidden: counters.forbidden() }
            }));
        let asked = self.completeness.filter(|_| self.is_finished);
        report.wholeness = asked.and_then(|asked| Some(asked.judge(&self.receiver.continuity()?)));
        report.manifest_shards = counters.shards();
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
        report.rejected.extend([("truncated", truncated), ("not_understood", not_understood)]);
        report.lines = self.dispatch.lines.report(|stream| self.receiver.lost_in(stream));
        if let [only] = &mut report.lines[..] {
            only.lost = report.lost;
        }
    }
}

fn receiver(
    job: &Verifying,
    is_detached: bool,
    is_live: bool,
    asked: Option<Completeness>,
) -> Result<Receiver> {
    let options = job.options(is_live).checks_continuity(asked.is_some());
    let new = if is_detached { Receiver::detached } else { Receiver::inline };
    Ok(new(job.keys.clone(), &options)?)
}

fn has_forward_key(job: &Verifying) -> bool {
    job.keys.iter().any(|trust| trust.key().schedule().is_some())
}
