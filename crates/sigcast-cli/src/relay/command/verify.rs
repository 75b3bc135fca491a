//! Verifies each command as it comes, and passes it on as JSON.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sigcast::Timestamp;
use sigcast::command::{Freshness, Header, Verdict, Verifier};
use sigcast::flow::{Rejection, Stream};

use super::state::State;
use super::{CommandVerifying, json};
use crate::endpoint::{Batch, Damage, Ending, Kind, Origin};
use crate::relay::lines::Lines;
use crate::relay::report::CommandCounts;
use crate::relay::{Job, Outputs, Plan, Report, Stage};
use crate::{console, units};

const FORBIDDEN: &str = "forbidden";
/// Each kind of refusal is explained this often at most, so that junk cannot fill a log.
const EXPLAINED_EVERY: Duration = Duration::from_secs(1);
/// Further than a lease and ordinary skew explain.
const FAR_AHEAD: Duration = Duration::from_secs(60);

pub(in crate::relay) struct VerifyStage {
    job: CommandVerifying,
    verifier: Verifier,
    state: Option<State>,
    lines: Lines,
    text: Vec<u8>,
    delivered: u64,
    duplicate: u64,
    rejected: BTreeMap<&'static str, u64>,
    explained_at: HashMap<&'static str, Instant>,
    signed_span: Option<(Timestamp, Timestamp)>,
    strength: u32,
}

impl VerifyStage {
    pub(in crate::relay) fn new(plan: &Plan, job: &CommandVerifying) -> Result<Self> {
        let has_clock = matches!(job.freshness, Freshness::Clock(_));
        let mut stage = Self {
            state: job.state.as_deref().map(|path| State::open(path, has_clock)).transpose()?,
            job: job.clone(),
            lines: Lines::new(plan)?,
            text: Vec::new(),
            delivered: 0,
            duplicate: 0,
            rejected: [(FORBIDDEN, 0), ("truncated", 0)].into(),
            explained_at: HashMap::new(),
            signed_span: None,
            strength: u32::MAX,
            verifier: Verifier::new(job.keys.clone(), job.freshness)?,
        };
        stage.take_keys(plan.sockets().is_some()).map(|()| stage)
    }

    fn take_keys(&mut self, is_live: bool) -> Result<()> {
        for key in self.job.keys.iter().map(|trust| trust.key()) {
            self.strength = self.strength.min(key.strength());
            let floor = self.state.as_mut().and_then(|state| state.follow(key.id()));
            let Some(floor) = floor else { continue };
            self.verifier.raise_floor(key.id(), floor);
            if floor.signed_at().saturating_since(units::now()) > FAR_AHEAD {
                console::warning(format!(
                    "--state refuses all commands of key {} up to {}; if a clock was wrong, replace the key",
                    key.id(),
                    units::date(floor.signed_at())
                ));
            }
        }
        self.state.as_mut().filter(|_| is_live).map_or(Ok(()), State::keep_ahead)
    }

    fn judge(&mut self, origin: &Origin<'_>, outputs: &mut Outputs) -> Result<()> {
        let (datagram, arrived) = (origin.body(), origin.item.time.unwrap_or_else(units::now));
        let (line, naming) = self.lines.get(origin.item.line).context("a datagram has no route")?;
        line.received += 1;
        let named = naming.stream_to(origin.item.destination);
        // In a capture the unnamed stream will do too.
        let streams = [Some(named), naming.fixed().is_none().then(Stream::unnamed)];
        let mut refusal = Rejection::WrongStream;
        for stream in streams.iter().flatten() {
            match self.verifier.verify(datagram, stream, arrived) {
                Verdict::Delivered(command) => {
                    let (time, is_live) = (command.serial().signed_at(), outputs.any_live());
                    if let Some(state) = &mut self.state {
                        state.cover(command.key(), command.serial(), is_live)?;
                    }
                    json::write(&command, &mut self.text)?;
                    (self.delivered, line.first) = (self.delivered + 1, line.first + 1);
                    self.signed_span =
                        Some(self.signed_span.map_or((time, time), |(first, last)| {
                            (first.min(time), last.max(time))
                        }));
                    outputs.write(0, origin, &self.text)?;
                    return if is_live { outputs.flush() } else { Ok(()) };
                }
                Verdict::Duplicate => {
                    (self.duplicate, line.duplicate) = (self.duplicate + 1, line.duplicate + 1);
                    return Ok(());
                }
                Verdict::Forbidden { field, value, .. } => {
                    let cause = format!(
                        "it is authentic, but its key is not trusted with {field} being {value}"
                    );
                    self.reject(FORBIDDEN, origin, |_| cause);
                    return Ok(());
                }
                Verdict::Rejected(Rejection::WrongStream) => {}
                Verdict::Rejected(reason)
                    if matches!(refusal, Rejection::WrongStream | Rejection::BadSignature) =>
                {
                    refusal = reason
                }
                _ => {}
            }
        }
        let stream = (refusal == Rejection::WrongStream).then(|| naming.to_string());
        self.reject(refusal.name(), origin, |job| cause(refusal, (datagram, arrived), job, stream));
        Ok(())
    }

    fn reject(
        &mut self,
        reason: &'static str,
        origin: &Origin<'_>,
        cause: impl FnOnce(&CommandVerifying) -> String,
    ) {
        *self.rejected.entry(reason).or_default() += 1;
        if self.explained_at.get(reason).is_none_or(|last| last.elapsed() >= EXPLAINED_EVERY) {
            self.explained_at.insert(reason, Instant::now());
            console::notice(format!(
                "number {} is refused as {reason}: {}",
                origin.item.number,
                cause(&self.job)
            ));
        }
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.judge(&origin, outputs)?,
                Kind::Section | Kind::Interface => outputs.copy(0, &origin)?,
                Kind::Damaged(Damage::Truncated) => {
                    self.reject("truncated", &origin, |_| "the capture's snap length cut it".into())
                }
                Kind::Damaged(Damage::Malformed) => {
                    self.reject("malformed", &origin, |_| "its IP and UDP lengths disagree".into())
                }
                _ => {}
            }
        }
        self.state.as_mut().map_or(Ok(()), State::renew_if_due)
    }

    fn reload(&mut self, plan: &Plan, lines: Lines) -> Result<()> {
        if let Job::VerifyCommands(job) = &plan.job {
            self.verifier.set_keys(job.keys.clone());
            self.lines.switch_to(lines);
            self.job = job.clone();
        }
        self.take_keys(true)
    }

    fn commit(&mut self, _: Ending) -> Result<()> {
        self.state.take().map_or(Ok(()), State::settle)
    }

    fn fill_in(&self, report: &mut Report) {
        report.rejected = self.rejected.clone().into_iter().collect();
        report.received = self.delivered + self.duplicate + report.rejected_in_all();
        (report.delivered, report.duplicate, report.signed_span) =
            (self.delivered, self.duplicate, self.signed_span);
        (report.signatures, report.strength) = (self.delivered + self.duplicate, self.strength);
        report.lines = self.lines.report(|_| 0);
        report.commands = Some(CommandCounts::default());
    }
}

fn cause(
    reason: Rejection,
    (datagram, arrived): (&[u8], Timestamp),
    job: &CommandVerifying,
    stream: Option<String>,
) -> String {
    let Ok(header) = Header::parse(datagram) else { return "it is no signed command".into() };
    let signed_at = header.serial().signed_at();
    let (early, late) = (signed_at.saturating_since(arrived), arrived.saturating_since(signed_at));
    match (reason, job.freshness) {
        (Rejection::UnknownKey, _) => {
            let ids =
                Vec::from_iter(job.keys.iter().take(8).map(|trust| trust.key().id().to_string()));
            format!(
                "it names a key whose id starts with {}, but the trusted keys are {}",
                hex::encode(header.key_hint()),
                ids.join(", ")
            )
        }
        (Rejection::WrongStream, _) => format!(
            "it was not signed for {}; give the signer's name with --stream",
            stream.unwrap_or_default()
        ),
        (Rejection::Stale, Freshness::Clock(max_age)) if early.max(late) > max_age => format!(
            "it is dated {} {} its arrival: clock skew past --max-age, or a replay",
            units::duration(early.max(late)),
            if early > late { "after" } else { "before" }
        ),
        (Rejection::Stale, _) => format!(
            "it is dated {}, before commands that may have been delivered already, so it may be a replay",
            units::date(signed_at)
        ),
        (Rejection::OutsideValidity, _) => format!(
            "it is dated {}, outside its key's not_before and not_after",
            units::date(signed_at)
        ),
        (Rejection::Malformed, _) => "it is cut short, or does not fit its key's schema".into(),
        _ => "it was altered or forged".into(),
    }
}
