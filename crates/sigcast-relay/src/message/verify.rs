//! Verifies a broker's messages, passes the authentic ones on, and sends the rest to the dead letters.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sigcast::flow::Rejection;
use sigcast::key::KeyId;
use sigcast::message::{Authentic, HEADER, Proof, Verdict, Verifier, VerifierOptions};
use sigcast::trust::Keys;
use sigcast_io::{Batch, ID_HEADER, Message, Origin, clock, console, units};

use super::{REASON_HEADER, covered, is_own, signed_part};
use crate::job::{Job, Plan, Route, Verifying};
use crate::report::{KeyReport, Report, Subject, Tally};
use crate::stage::{Inputs, Outputs, Pause, Stage};
use crate::trust;

/// The start of the id of the key that has signed a delivered message.
const KEY_HEADER: &str = "Sigcast-Key";
/// Where the broker keeps nothing, an older message is a replay. This outlasts a restart of the broker.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Stands for the proof of a message that has several.
const REPEATED: &[u8] = b"?";
const HELD: &str = "a message needs a key that the trust list lacks, and no later list can be fetched; messages in JetStream and Kafka wait with their broker until one can, unless --dead-letter is given";

pub(crate) struct VerifyStage {
    verifier: Verifier,
    keys: Keys,
    job: Verifying,
    routes: Arc<[Route]>,
    inputs: Inputs,
    tally: Tally,
    /// Each key that is or has been trusted.
    by_key: HashMap<KeyId, KeyReport>,
    forwarded_unverified: u64,
    strength: u32,
    /// A batch that waits until the list can be fetched.
    held: Option<Batch>,
}

struct Incoming<'a> {
    origin: Origin<'a>,
    message: Message<'a>,
    covered: Vec<(&'a str, &'a [u8])>,
    proof: &'a [u8],
}

impl VerifyStage {
    pub(crate) fn new(plan: &Plan, job: &Verifying) -> Result<Self> {
        job.trusted.start(true)?;
        let mut stage = Self {
            verifier: Verifier::new(job.keys(), &VerifierOptions::recorded())?,
            keys: Keys::default(),
            job: job.clone(),
            routes: plan.routes[..].into(),
            inputs: Inputs::new(plan)?,
            tally: Tally::new(&[]),
            by_key: HashMap::new(),
            forwarded_unverified: 0,
            strength: u32::MAX,
            held: None,
        };
        stage.job.trusted.take_news();
        stage.take_keys().map(|()| stage)
    }

    fn take_keys(&mut self) -> Result<()> {
        self.keys = self.job.keys();
        self.strength = self.strength.min(self.job.strength.bits(&self.keys));
        for key in self.keys.iter().map(|trust| trust.key().id()) {
            self.by_key.entry(key).or_insert(KeyReport { key, delivered: 0, forbidden: 0 });
        }
        Ok(self.verifier.set_keys(self.keys.clone())?)
    }

    /// Returns whether there was a later list.
    fn take_news(&mut self) -> Result<bool> {
        if self.job.trusted.take_news() { self.take_keys().map(|()| true) } else { Ok(false) }
    }

    fn limit_age(&mut self, is_durable: bool) {
        let max_age = self.job.max_age.map_or((!is_durable).then_some(MAX_AGE), |limit| limit.0);
        // The stage itself stops reading once the list has ended, so that nothing is refused for that.
        self.verifier.set_options(&VerifierOptions::recorded().max_age(max_age));
    }

    fn read<'a>(&self, batch: &'a Batch) -> Vec<Incoming<'a>> {
        let read = |origin: Origin<'a>| {
            let mut message = origin.message();
            let covered = covered(&mut message, &self.job.headers);
            let mut proofs =
                message.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(HEADER));
            let proof = proofs.next().and_then(|(_, proof)| *proof).unwrap_or_default();
            let proof = if proofs.next().is_some() { REPEATED } else { proof };
            Incoming { origin, message, covered, proof }
        };
        batch.datagrams().map(read).collect()
    }

    fn judge(&mut self, batch: &[Incoming<'_>], route: &Route) -> Vec<Verdict> {
        let claims = Vec::from_iter(batch.iter().map(|one| {
            (signed_part(&one.message, route.stream.as_deref(), &one.covered), one.proof)
        }));
        self.verifier.verify(&claims, clock::now())
    }

    /// Whether a pause of the durable inputs would lose nothing, where a refusal might lose a
    /// message of a new key.
    fn would_wait(&self, outputs: &Outputs) -> bool {
        let keeps_refused = self.job.monitor || !outputs.dead_letters().is_empty();
        let would_age = self.job.max_age.is_some_and(|limit| limit.0.is_some());
        !(keeps_refused || would_age) && self.job.trusted.is_in_doubt()
    }

    /// Passes on a batch, which is from one input. One that is new may be held instead.
    fn settle(&mut self, batch: &Batch, is_new: bool, outputs: &mut Outputs) -> Result<()> {
        self.take_news()?;
        let (routes, incoming) = (self.routes.clone(), self.read(batch));
        let Some(input) = incoming.first().map(|one| one.origin.item.input) else { return Ok(()) };
        let route = &routes[self.inputs.route_of(input)];
        self.limit_age(batch.is_durable);
        let mut verdicts = self.judge(&incoming, route);
        // A publisher may have its new key before this verifier has the list that names it.
        if is_new && verdicts.iter().any(needs_list) {
            self.job.trusted.hurry();
            let would_wait = batch.is_durable && self.would_wait(outputs);
            if self.take_news()? {
                verdicts = self.judge(&incoming, route);
            }
            if would_wait && verdicts.iter().any(needs_list) {
                console::warning(HELD);
                self.held = Some(batch.clone());
                return Ok(());
            }
        }
        // A message is a repeat only for an output that has had it, by whichever route. A route
        // without outputs only counts, and has repeats too.
        let by_output = Vec::from_iter((0..route.to.len().max(1)).map(|output| {
            let consumer =
                BuildHasherDefault::<DefaultHasher>::new().hash_one(route.to.get(output));
            let mut own = verdicts.clone();
            self.verifier.mark_repeats(consumer, &mut own);
            own
        }));
        for (at, (incoming, verdict)) in incoming.into_iter().zip(verdicts).enumerate() {
            let (counts, _) = self.inputs.get(input).context("a message has no route")?;
            counts.received += 1;
            let is_owed = |output: usize| matches!(by_output[output][at], Verdict::Delivered(_));
            match verdict {
                Verdict::Delivered(authentic) if (0..by_output.len()).any(is_owed) => {
                    counts.first += 1;
                    self.deliver(incoming, &authentic, is_owed, outputs)?;
                }
                Verdict::Rejected(reason) => self.refuse(incoming, reason, outputs)?,
                _ => {
                    counts.duplicate += 1;
                    self.tally.duplicate += 1;
                }
            }
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        incoming: Incoming<'_>,
        authentic: &Authentic,
        is_owed: impl Fn(usize) -> bool,
        outputs: &mut Outputs,
    ) -> Result<()> {
        self.tally.deliver(authentic.signed_at());
        self.by_key.entry(authentic.key()).and_modify(|own| own.delivered += 1);
        let (mut id, mut key) = ([0; 64], [0; 16]);
        hex::encode_to_slice(authentic.id().as_bytes(), &mut id)?;
        hex::encode_to_slice(&authentic.key().as_bytes()[..8], &mut key)?;
        self.pass_on(incoming, &[(ID_HEADER, &id), (KEY_HEADER, &key)], is_owed, outputs)
    }

    fn refuse(
        &mut self,
        incoming: Incoming<'_>,
        reason: Rejection,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let bytes = Proof::decode(incoming.proof).unwrap_or_default();
        let proof = Proof::parse(&bytes).ok();
        if self.tally.reject(reason.name()) && self.job.explains {
            let (topic, cause) = (&incoming.message.topic, self.explain(reason, &incoming, proof));
            console::notice(format!("a message on {topic:.200} is refused as {reason}: {cause}"));
        }
        if let Some(proof) = proof.filter(|_| reason == Rejection::Forbidden) {
            let mut keys = self.by_key.values_mut();
            let own = keys.find(|own| own.key.as_bytes().starts_with(&proof.key_hint()));
            own.into_iter().for_each(|own| own.forbidden += 1);
        }
        outputs.bury(&incoming.origin, reason.name())?;
        if !self.job.monitor {
            return Ok(());
        }
        self.forwarded_unverified += 1;
        self.pass_on(incoming, &[(REASON_HEADER, reason.name().as_bytes())], |_| true, outputs)
    }

    /// The proof is for the topic that the message leaves, so it goes no further.
    fn pass_on(
        &self,
        incoming: Incoming<'_>,
        added: &[(&str, &[u8])],
        is_owed: impl Fn(usize) -> bool,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let Incoming { origin, mut message, .. } = incoming;
        let route = self.inputs.route_of(origin.item.input);
        message.headers.retain(|(name, _)| !is_own(name));
        message.headers.extend(added.iter().map(|&(name, value)| (name, Some(value))));
        let to = &self.routes[route].to;
        for (output, (endpoint, mut message)) in
            to.iter().zip(std::iter::repeat_n(message, to.len())).enumerate()
        {
            if is_owed(output) {
                endpoint.fit(&mut message);
                outputs.publish(route, output, &origin, &message)?;
            }
        }
        Ok(())
    }

    fn explain(
        &self,
        reason: Rejection,
        incoming: &Incoming<'_>,
        proof: Option<Proof<'_>>,
    ) -> String {
        let date = proof.map(|proof| units::date(proof.signed_at())).unwrap_or_default();
        let key = proof.map(|proof| hex::encode(proof.key_hint())).unwrap_or_default();
        match reason {
            Rejection::Unsigned => format!("it has no header {HEADER}"),
            Rejection::Malformed if incoming.proof == REPEATED => "it has several proofs".into(),
            Rejection::Malformed => {
                "its proof is cut, too long, damaged or of a later version".into()
            }
            Rejection::UnknownKey => {
                format!("it names key {key}, but {}", trust::name_keys(&self.keys))
            }
            Rejection::WrongStream => {
                "it was signed for another topic; if a mirror has renamed that, give --stream"
                    .into()
            }
            Rejection::Forbidden => format!(
                "it is authentic, but key {key} is not trusted for this topic; check that key's `streams`"
            ),
            Rejection::OutsideValidity => {
                format!("key {key} is revoked, or is not trusted at {date}")
            }
            Rejection::Stale => {
                format!(
                    "it is dated {date}, further from now than --max-age allows, which is five minutes on core NATS unless it is given"
                )
            }
            _ => "it was altered or forged, or its signer named other headers with --header".into(),
        }
    }
}

/// Whether a later list might turn this verdict.
fn needs_list(verdict: &Verdict) -> bool {
    use Rejection::{Forbidden, OutsideValidity, UnknownKey};
    matches!(verdict, Verdict::Rejected(UnknownKey | Forbidden | OutsideValidity))
}

impl Stage for VerifyStage {
    fn pause(&mut self, outputs: &mut Outputs) -> Result<Pause> {
        let is_waiting = self.held.is_some() && self.would_wait(outputs);
        self.take_news()?;
        if self.keys.edition().is_some_and(|list| list.ends < clock::now()) {
            return Ok(Pause::All);
        }
        if is_waiting {
            return Ok(Pause::Durable);
        }
        if let Some(batch) = self.held.take() {
            console::info("the messages that waited go on");
            self.settle(&batch, false, outputs)?;
        }
        Ok(Pause::None)
    }

    fn oldest_held(&self) -> u64 {
        let first = self.held.as_ref().and_then(|batch| batch.iter().next());
        first.map_or(u64::MAX, |origin| origin.item.number)
    }

    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        self.settle(batch, true, outputs)
    }

    fn reload(&mut self, plan: &Plan, inputs: Inputs) -> Result<()> {
        if let Job::Verify(job) = &plan.job {
            (self.job, self.routes) = (job.clone(), plan.routes[..].into());
            self.inputs.switch_to(inputs);
        }
        self.take_keys()
    }

    fn fill_in(&self, report: &mut Report) {
        self.tally.fill_in(report);
        report.subject = Subject::Messages;
        report.signatures = self.verifier.signature_checks();
        report.forwarded_unverified = self.forwarded_unverified;
        report.strength = self.strength;
        report.list = self.job.trusted.report();
        report.keys = self.by_key.values().cloned().collect();
        report.keys.sort_by_key(|own| *own.key.as_bytes());
        report.inputs = self.inputs.report_without_losses();
    }
}
