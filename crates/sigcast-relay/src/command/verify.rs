//! Verifies each command as it comes, and passes it on as JSON.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sigcast::Timestamp;
use sigcast::command::{Freshness, Header, Serial, Verdict, Verifier};
use sigcast::flow::Rejection;
use sigcast::key::KeyId;
use sigcast_io::{Batch, Ending, Kind, Origin, Pace, clock, console, units};

use super::json;
use super::refusals::{Refusals, Refused};
use crate::job::{CommandVerifying, Job, Liveness, Plan};
use crate::report::{KeyReport, Report, Subject, Tally};
use crate::stage::{Inputs, Outputs, Stage};
use crate::state::{ReplayState, Serials};

/// Further than a lease and ordinary skew explain.
const FAR_AHEAD: Duration = Duration::from_secs(60);

pub(crate) struct VerifyStage {
    job: CommandVerifying,
    verifier: Verifier,
    pace: Pace,
    liveness: Liveness,
    state: ReplayState<Serials>,
    /// Each key's commands up to this may have been delivered by an earlier process.
    restart_floors: HashMap<KeyId, Serial>,
    tally: Tally,
    by_key: Vec<KeyReport>,
    inputs: Inputs,
    further_streams: Vec<String>,
    text: Vec<u8>,
    refusals: Refusals,
    /// The unsafe keys that have been announced and stored.
    unsafe_keys: HashSet<KeyId>,
    /// The stream of the first command delivered, while the trust file serves only one.
    only_stream: Option<String>,
    strength: u32,
}

impl VerifyStage {
    pub(crate) fn new(plan: &Plan, job: &CommandVerifying, pace: Pace) -> Result<Self> {
        let liveness = plan.liveness(pace, job.max_age);
        let identity = plan.state_identity().filter(|_| !job.wants_no_state);
        let mut stage = Self {
            pace,
            liveness,
            state: ReplayState::new(job.state.as_deref(), identity),
            restart_floors: HashMap::new(),
            tally: Tally::new(&["forbidden", "superseded", "truncated", "unsafe_key"]),
            by_key: Vec::new(),
            job: job.clone(),
            inputs: Inputs::new(plan)?,
            further_streams: plan.further_streams.clone(),
            text: Vec::new(),
            refusals: Refusals::new(job.logs_every_refusal),
            unsafe_keys: HashSet::new(),
            only_stream: None,
            strength: u32::MAX,
            verifier: verifier(job, liveness == Liveness::Live)?,
        };
        if liveness != Liveness::ByFirstFrame {
            stage.open_state()?;
        }
        Ok(stage)
    }

    fn is_live(&self) -> bool {
        self.liveness == Liveness::Live
    }

    fn open_state(&mut self) -> Result<()> {
        let has_clock = matches!(self.job.freshness(self.is_live()), Freshness::Clock(_));
        self.state.open(self.is_live(), has_clock)?;
        self.job.trusted.start(self.is_live())?;
        self.take_keys()
    }

    fn take_keys(&mut self) -> Result<()> {
        for key in self.job.keys().iter().map(|trust| trust.key()) {
            self.strength = self.strength.min(key.strength());
            if self.by_key.iter().all(|known| known.key != key.id()) {
                self.by_key.push(KeyReport { key: key.id(), delivered: 0, forbidden: 0 });
            }
            if self.state.stored.as_ref().is_some_and(|state| state.is_unsafe(key.id())) {
                self.verifier.distrust(key.id());
                self.unsafe_keys.insert(key.id());
            }
            if self.unsafe_keys.contains(&key.id()) {
                console::warning(format!(
                    "key {} has signed two commands under one mask, so all its commands are refused; replace the key",
                    key.id()
                ));
                continue;
            }
            let Some(floor) = self.state.follow(key.id()) else { continue };
            self.verifier.raise_floor(key.id(), floor);
            if self.job.has_clock && floor.signed_at().saturating_since(clock::now()) > FAR_AHEAD {
                console::warning(format!(
                    "the stored state refuses all commands of key {} up to {}; if a clock was wrong, replace the key",
                    key.id(),
                    units::date(floor.signed_at())
                ));
            } else if self.is_live() {
                self.restart_floors.insert(key.id(), floor);
            }
        }
        let is_live = self.is_live();
        self.state.stored.as_mut().filter(|_| is_live).map_or(Ok(()), Serials::keep_ahead)
    }

    /// Whether an authentic command is stale only because an earlier process may have delivered it.
    fn is_before_restart(&self, datagram: &[u8], arrived: Timestamp) -> bool {
        let Ok(header) = Header::parse(datagram) else { return false };
        let is_fresh = match self.job.freshness(self.is_live()) {
            Freshness::Clock(max_age) => {
                clock::distance(header.serial.signed_at(), arrived) <= max_age
            }
            _ => true,
        };
        let covers = |(key, floor): (&KeyId, &Serial)| {
            key.as_bytes().starts_with(&header.key_hint) && header.serial <= *floor
        };
        is_fresh && self.restart_floors.iter().any(covers)
    }

    fn judge(&mut self, origin: &Origin<'_>, outputs: &mut Outputs) -> Result<()> {
        let (datagram, arrived) = (origin.body(), origin.item.time.unwrap_or_else(clock::now));
        let (freshness, is_piped) = (self.job.freshness(self.is_live()), self.pace == Pace::Piped);
        let is_under_floor =
            !self.restart_floors.is_empty() && self.is_before_restart(datagram, arrived);
        let (input, naming) =
            self.inputs.get(origin.item.input).context("a datagram has no route")?;
        input.received += 1;
        let refused = Refused { datagram, arrived, job: &self.job, freshness, is_piped, naming };
        // In a capture the stream is named after the destination, or unnamed.
        let (destination, is_fixed) = (origin.item.destination(), naming.fixed().is_some());
        let addressed = destination
            .filter(|_| !is_fixed)
            .map(|to| SocketAddr::new(to.ip(), to.port()).to_string());
        let mut refusal = Rejection::WrongStream;
        let has_several = !is_fixed || !self.further_streams.is_empty();
        let further = self.further_streams.iter().map(String::as_str);
        for stream in addressed.as_deref().into_iter().chain(Some(naming.name())).chain(further) {
            match self.verifier.verify_named(datagram, stream, arrived) {
                Verdict::Delivered(command) => {
                    if let Some(key) =
                        self.job.trusted.lacks_streams.as_ref().filter(|_| has_several)
                    {
                        ensure!(
                            self.only_stream.get_or_insert_with(|| stream.into()) == stream,
                            "the capture has several streams and --trust has several keys, so each key must name its \
                             streams; add streams = [\"NAME\"] under {}, or streams = [\"*\"] for all",
                            key.display()
                        );
                    }
                    let is_live = outputs.any_live();
                    if let Some(state) = &mut self.state.stored {
                        state.record_delivery(command.key(), command.serial(), is_live)?;
                    }
                    json::write(&command, self.job.has_envelope.then_some(stream), &mut self.text)?;
                    self.tally.deliver(command.serial().signed_at());
                    input.first += 1;
                    let own = self.by_key.iter_mut().find(|known| known.key == command.key());
                    own.into_iter().for_each(|own| own.delivered += 1);
                    outputs.write(0, origin, &self.text)?;
                    return if is_live { outputs.flush() } else { Ok(()) };
                }
                Verdict::Duplicate => {
                    self.tally.duplicate += 1;
                    input.duplicate += 1;
                    return Ok(());
                }
                Verdict::Rejected(Rejection::Stale) if is_under_floor => {
                    self.state.explain();
                    self.tally.before_restart += 1;
                    return Ok(());
                }
                Verdict::Rejected(Rejection::WrongStream) => {}
                Verdict::Rejected(reason) => {
                    if matches!(refusal, Rejection::WrongStream | Rejection::BadSignature) {
                        refusal = reason;
                    }
                }
                verdict => {
                    let cause = || refused.cause(&verdict);
                    self.refusals.note(&mut self.tally, verdict.name(), origin, cause);
                    if verdict.name() == Rejection::Forbidden.name() {
                        let hint = Header::parse(datagram)?.key_hint;
                        let mut keys = self.by_key.iter_mut();
                        let own = keys.find(|known| known.key.as_bytes().starts_with(&hint));
                        own.into_iter().for_each(|own| own.forbidden += 1);
                    }
                    let Verdict::UnsafeKey { key, .. } = verdict else { return Ok(()) };
                    return self.give_up(key);
                }
            }
        }
        let cause = || refused.cause(&Verdict::Rejected(refusal));
        self.refusals.note(&mut self.tally, refusal.name(), origin, cause);
        Ok(())
    }

    /// Announces and stores that a key is unsafe, the first time.
    fn give_up(&mut self, key: KeyId) -> Result<()> {
        if !self.unsafe_keys.insert(key) {
            return Ok(());
        }
        let stored = self.state.stored.as_mut().map_or(Ok(()), |state| state.distrust(key));
        console::error(format!(
            "key {key} is unsafe: it has signed two different commands under one mask, as a cloned virtual machine \
             does, and whoever saw both can alter its commands. It is trusted no more; replace it at every verifier"
        ));
        stored
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.trusted.take_news() {
            self.verifier.set_keys(self.job.keys());
            self.take_keys()?;
        }
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.judge(&origin, outputs)?,
                kind if kind.is_header() => outputs.copy(&origin)?,
                Kind::Damaged(damage) => {
                    if let Some(cause) = damage.refusal() {
                        self.refusals.note(&mut self.tally, damage.name(), &origin, || cause);
                    }
                }
                _ => {}
            }
        }
        self.state.stored.as_mut().map_or(Ok(()), Serials::renew_if_due)
    }

    fn reload(&mut self, plan: &Plan, inputs: Inputs) -> Result<()> {
        if let Job::VerifyCommands(job) = &plan.job {
            self.verifier.set_keys(job.keys());
            self.inputs.switch_to(inputs);
            self.job = job.clone();
        }
        self.take_keys()
    }

    fn learn_liveness(&mut self, is_live: bool) -> Result<()> {
        if self.liveness != Liveness::ByFirstFrame {
            return Ok(());
        }
        self.liveness = if is_live { Liveness::Live } else { Liveness::Stored };
        if is_live {
            self.verifier = verifier(&self.job, true)?;
        }
        self.open_state()
    }

    fn commit(&mut self, _: Ending) -> Result<()> {
        self.state.settle()
    }

    fn fill_in(&self, report: &mut Report) {
        self.tally.fill_in(report);
        report.subject = Subject::Commands;
        report.signatures = report.delivered + report.duplicate;
        report.strength = self.strength;
        report.list = self.job.trusted.report();
        report.keys = self.by_key.clone();
        report.inputs = self.inputs.report(|_| 0);
    }
}

fn verifier(job: &CommandVerifying, is_live: bool) -> Result<Verifier> {
    Ok(Verifier::with_order(job.keys(), job.freshness(is_live), job.order(is_live))?)
}
