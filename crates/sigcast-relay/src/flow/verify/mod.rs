//! Verifies a relay's datagrams, with their proofs inline or in manifests.
//!
//! A packet takes three steps, starting at [`Stage::handle`]:
//! 1. `gather` works out its stream and sender, with the help of `arrivals.rs`, and adds it to a group.
//! 2. `judge` gives the group to the library's [`Receiver`], which checks it and reports verdicts.
//! 3. `dispatch.rs` acts on each verdict, and writes an authentic payload to the [`Outputs`].

mod arrivals;
mod diagnosis;
mod dispatch;
mod lists;
mod manifests;
mod parts;

use std::sync::Arc;

use anyhow::Result;
use sigcast::flow::{Arrival, Receiver, Rejection, Shard, Stream, Verdict};
use sigcast::trust::Keys;
use sigcast::{Senders, Timestamp};
use sigcast_io::{Batch, Boundaries, Ending, Kind, Origin, Output, Pace, clock};

use crate::job::{Completeness, Job, Liveness, Plan, Verifying};
use crate::report::{Frames, KeyReport, Report};
use crate::stage::{Close, Inputs, Outputs, Pool, Stage};
use crate::trust;
pub use arrivals::datagrams_in;
use arrivals::{ArrivalBatch, Companions, Seen};
use dispatch::Dispatch;
use lists::{SealList, VerdictList};
use manifests::ManifestFile;

pub(crate) struct VerifyStage {
    receiver: Receiver,
    dispatch: Dispatch,
    manifest_file: Option<ManifestFile>,
    /// In a recording of both streams, manifests are told from payloads by their content.
    sorts_by_content: bool,
    /// Whether a detached payload may have lost a line feed of its own.
    reads_lines: bool,
    further_streams: Arc<[Stream]>,
    pace: Pace,
    liveness: Liveness,
    job: Verifying,
    stream_names: Vec<(String, Stream)>,
    completeness: Option<Completeness>,
    /// Whether the whole input has been read.
    is_finished: bool,
    pool: Pool,
    senders: Senders,
    companions: Companions,
    /// The tag of the next datagram.
    next_tag: u64,
    /// The least strength of any key since the start.
    strength: u32,
    seals: SealList,
    has_forward_key: bool,
}

impl VerifyStage {
    pub(crate) fn new(plan: &Plan, job: &Verifying, pace: Pace, pool: Pool) -> Result<Self> {
        let is_detached = !plan.detached.is_empty();
        let (manifest_file, input) = (ManifestFile::open(plan)?, plan.input_traits());
        let liveness = plan.liveness(pace, job.max_age);
        // An input that cannot lose a datagram by chance must be whole.
        let is_log = liveness == Liveness::Stored && !input.is_lossy;
        let is_live = liveness == Liveness::Live;
        let completeness = job.completeness.or(is_log.then_some(Completeness::Whole));
        let (keys, stream_names) = (job.keys(), plan.stream_names()?);
        let mut stage = Self {
            receiver: receiver(job, &stream_names, is_detached, is_live, completeness.is_some())?,
            stream_names,
            dispatch: Dispatch::new(plan, job, pace, is_live)?,
            sorts_by_content: is_detached && pace != Pace::Live && manifest_file.is_none(),
            reads_lines: is_detached && input.boundaries == Boundaries::LineFeeds,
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
            has_forward_key: has_forward_key(&keys),
            strength: job.strength.bits(&keys),
        };
        stage.open_state().map(|()| stage)
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.trusted.take_news() {
            self.take_keys()?;
        }
        let before = self.read_manifests_ahead(outputs)?;
        let (further_streams, now) = (self.further_streams.clone(), clock::now());
        let mut group = ArrivalBatch::new(&further_streams);
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.gather(origin, now, &mut group, outputs)?,
                kind if kind.is_header() => {
                    self.judge(&mut group, outputs)?;
                    self.dispatch.header(&origin, outputs)?;
                }
                _ => self.verdicts().map_or(Ok(()), |list| list.note_frame(origin.item))?,
            }
        }
        self.judge(&mut group, outputs)?;
        before.map_or(Ok(()), |before| self.search_manifests(before, batch, outputs))?;
        if self.dispatch.holds_too_many_headers() {
            self.settle(outputs, |receiver, act| receiver.finish(act))?;
        }
        // With datagrams in the batch, their own times have moved the clock on.
        if self.liveness == Liveness::Live && batch.is_empty() {
            self.settle(outputs, |receiver, act| receiver.poll(now, act))?;
        }
        if self.pace.is_followed() {
            self.verdicts().map_or(Ok(()), VerdictList::flush)?;
        }
        Ok(())
    }

    fn learn_liveness(&mut self, is_live: bool) -> Result<()> {
        if self.liveness != Liveness::ByFirstFrame {
            return Ok(());
        }
        self.liveness = if is_live { Liveness::Live } else { Liveness::Stored };
        if is_live {
            // The receiver was made for a recording, and has seen no datagram yet.
            let is_detached = self.receiver.is_detached();
            let in_order = self.completeness.is_some();
            self.receiver = receiver(&self.job, &self.stream_names, is_detached, true, in_order)?;
            self.dispatch.diagnosis.max_age = self.job.max_age_for(true);
        }
        self.open_state()
    }

    fn rotate(&mut self, _: &mut Outputs) -> Result<()> {
        self.seals.output.as_mut().map_or(Ok(()), Output::rotate)?;
        self.verdicts().map_or(Ok(()), |list| list.output.rotate())
    }

    fn reload(&mut self, plan: &Plan, inputs: Inputs) -> Result<()> {
        if let Job::Verify(job) = &plan.job {
            self.dispatch.reload(job, inputs);
            (self.job, self.stream_names) = (job.clone(), plan.stream_names()?);
            self.take_keys()?;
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
        self.seals.output.take().map_or(Ok(()), |list| list.finish(ending))?;
        self.dispatch.state.settle()?;
        self.dispatch.verdicts.take().map_or(Ok(()), |list| list.finish(ending))
    }

    fn cut_short(&self) -> Option<&str> {
        self.manifest_file.as_ref()?.source.cut_short()
    }

    fn fill_in(&self, report: &mut Report) {
        let counters = self.receiver.counters();
        let Frames { truncated, malformed, not_understood, .. } = report.frames;
        report.received = counters.received() + report.frames.refused();
        report.delivered = counters.delivered;
        report.duplicate = counters.duplicate;
        report.lost = counters.lost();
        report.incomplete = counters.incomplete;
        report.pieces = counters.pieces;
        report.waiting = counters.waiting;
        report.before_restart = counters.before_restart;
        report.marks = counters.marks;
        for (key, counters) in self.receiver.counters_by_key() {
            let (delivered, forbidden) = (counters.delivered, counters.forbidden);
            report.keys.push(KeyReport { key, delivered, forbidden });
        }
        let asked = self.completeness.filter(|_| self.is_finished);
        report.wholeness = asked.and_then(|asked| Some(asked.judge(&self.receiver.continuity()?)));
        report.manifest_shards = counters.shards;
        report.manifests = counters.manifests;
        report.signatures = counters.signature_checks;
        report.signed_span = counters.signed_span;
        report.ended = counters.ended;
        report.strength = self.strength;
        report.list = self.job.trusted.report();
        report.seals = self.has_forward_key.then_some(counters.seals);
        report.forwarded_unverified = self.dispatch.forwarded_unverified;
        for &reason in Rejection::ALL.iter() {
            let frames = if reason == Rejection::Malformed { malformed } else { 0 };
            report.rejected.push((reason.name(), counters.rejected(reason) + frames));
        }
        report.rejected.extend([("truncated", truncated), ("not_understood", not_understood)]);
        report.inputs = self.dispatch.inputs.report(|stream| self.receiver.lost_in(stream));
        if let [only] = &mut report.inputs[..] {
            only.lost = report.lost;
        }
    }
}

impl VerifyStage {
    fn verdicts(&mut self) -> Option<&mut VerdictList> {
        self.dispatch.verdicts.as_mut()
    }

    /// Adds a datagram to the group, which is judged when it is full or shards and payloads alternate.
    #[inline]
    fn gather<'a>(
        &mut self,
        origin: Origin<'a>,
        now: Timestamp,
        group: &mut ArrivalBatch<'a>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let item = origin.item;
        let (arrived, destination) = (item.time.unwrap_or(now), item.destination());
        // Datagrams without addresses count as those of one sender.
        let (host, port) = item.source().map_or((0, 0), |source| self.senders.of(source));
        let is_shard = self.sorts_by_content
            && Shard::parse_first(origin.body())
                .is_ok_and(|(_, len)| len == origin.body().len() || origin.may_be_train());
        // A shard of a manifest belongs to no route, and so has no naming.
        let naming =
            self.dispatch.inputs.get(item.input).filter(|_| !is_shard).map(|(_, naming)| naming);
        let (is_shard, is_guess) =
            (naming.is_none(), naming.as_ref().is_some_and(|it| it.fixed().is_none()));
        let stream = naming.map_or(Stream::unnamed(), |naming| naming.stream_to(destination));
        if group.is_of_shards != is_shard {
            self.judge(group, outputs)?;
            group.is_of_shards = is_shard;
        }
        // A detached verifier knows the two paths of a feed by their senders, and one socket may send both.
        let port = if self.receiver.is_detached() { port ^ item.input as u16 } else { port };
        let train_keys = if self.receiver.is_detached() { &[] } else { &self.dispatch.keys[..] };
        for datagram in datagrams_in(&origin, train_keys, stream, group.further_streams) {
            let arrival = Arrival::new(datagram, stream, arrived)
                .sender(host, port)
                .tag(self.next_tag)
                .or_any_of(group.further_streams);
            self.next_tag += 1;
            // A recorded flow is named after its destination only if it was signed with such a name.
            group.arrivals.push(match is_guess {
                true => arrival
                    .or_unnamed()
                    .or_companion(destination.map_or(0, |to| self.companions.offset_of(to))),
                false if self.reads_lines => arrival.line(),
                false => arrival,
            });
            group.seen.push(Seen { origin, datagram, arrived, is_shard });
            if group.arrivals.is_full() {
                self.judge(group, outputs)?;
            }
        }
        Ok(())
    }

    /// Has the receiver check the group, acts on its verdicts, and empties the group.
    fn judge(&mut self, group: &mut ArrivalBatch<'_>, outputs: &mut Outputs) -> Result<()> {
        let first_tag = self.next_tag - group.seen.len() as u64;
        let mut handler = self.dispatch.handler(first_tag, &group.seen, outputs);
        let act = |tag, verdict: Verdict<'_>| handler.act(tag, verdict);
        match group.is_of_shards {
            true => self.receiver.manifests(&group.arrivals, act),
            false => self.receiver.receive_on(self.pool.workers(), &group.arrivals, act),
        }
        let outcome = handler.outcome;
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
        let mut handler = self.dispatch.handler(self.next_tag, &[], outputs);
        decide(&mut self.receiver, &mut |tag, verdict| handler.act(tag, verdict));
        handler.outcome
    }

    /// Opens the state, and gives the receiver its floors once the input is known to be live or stored.
    fn open_state(&mut self) -> Result<()> {
        let level = self.job.strength.partial_level(&self.job.keys());
        self.dispatch.state.open("flow", level, self.liveness == Liveness::Live)?;
        if self.liveness != Liveness::ByFirstFrame {
            self.job.trusted.start(self.liveness == Liveness::Live)?;
            self.job.warn_of_unfit_keys(self.liveness == Liveness::Live);
            self.load_floors();
        }
        Ok(())
    }

    /// Gives the receiver the keys that the job has now.
    fn take_keys(&mut self) -> Result<()> {
        let keys = named(self.job.keys(), &self.stream_names);
        self.job.warn_of_unfit_keys(self.liveness == Liveness::Live);
        self.has_forward_key |= has_forward_key(&keys);
        self.strength = self.strength.min(self.job.strength.bits(&keys));
        self.dispatch.keys = trust::distinct_keys(&keys);
        self.dispatch.diagnosis.told.clear();
        self.receiver.set_keys(keys)?;
        self.load_floors();
        Ok(())
    }

    /// A stored input that was verified before is refused, so that an empty output is no success.
    fn load_floors(&mut self) {
        for key in self.dispatch.keys.iter().map(|key| key.id()) {
            let spans = self.dispatch.state.before_restart(key);
            match spans.last() {
                _ if self.liveness == Liveness::Live => self.receiver.resume(key, &spans),
                Some(last) => self.receiver.raise_floor(key, *last.end()),
                None => {}
            }
        }
    }
}

fn receiver(
    job: &Verifying,
    stream_names: &[(String, Stream)],
    is_detached: bool,
    is_live: bool,
    in_order: bool,
) -> Result<Receiver> {
    let options = job.options(is_live).checks_continuity(in_order);
    let new = if is_detached { Receiver::detached } else { Receiver::inline };
    Ok(new(named(job.keys(), stream_names), &options)?)
}

fn named(keys: Keys, stream_names: &[(String, Stream)]) -> Keys {
    stream_names.iter().fold(keys, |keys, (name, stream)| keys.naming(name, *stream))
}

fn has_forward_key(keys: &Keys) -> bool {
    keys.iter().any(|trust| trust.key().schedule().is_some())
}
