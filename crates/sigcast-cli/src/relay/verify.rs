//! Verifies a relay's datagrams, and passes on the authentic payloads.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use arrayvec::ArrayVec;
use sigcast::Timestamp;
use sigcast::flow::{Arrival, Rejection, Stream, Verdict, Verifier, VerifierOptions};
use sigcast::key::PublicKey;

use super::diagnosis::{Case, Diagnosis};
use super::naming::Naming;
use super::state::State;
use super::{Outputs, Plan, Pool, Report, Stage, Verifying, trains};
use crate::endpoint::{Batch, Damage, Kind, Origin, Pace, has_offloaded_checksum};
use crate::units;

/// Datagrams handed to the verifier at once.
const GROUP: usize = 512;

pub(super) struct VerifyStage {
    verifier: Verifier,
    keys: Vec<PublicKey>,
    route_of_line: Vec<usize>,
    namings: Vec<Naming>,
    state: Option<State>,
    diagnosis: Diagnosis,
    pool: Pool,
    sender_hash: RandomState,
    last_sender: Option<(SocketAddr, u64)>,
}

/// Datagrams in both their forms: as the verifier takes them, and as they came.
#[derive(Default)]
struct Group<'a> {
    arrivals: ArrayVec<Arrival<'a>, GROUP>,
    origins: ArrayVec<(Origin<'a>, &'a [u8], Timestamp), GROUP>,
}

impl VerifyStage {
    pub(super) fn new(plan: &Plan, job: &Verifying, pace: Pace, pool: Pool) -> Result<Self> {
        let mut options =
            if pace == Pace::Live { VerifierOptions::new() } else { VerifierOptions::recorded() };
        if let Some(limit) = job.max_age {
            options = options.max_age(limit.0);
        }
        let mut verifier = Verifier::new(job.keys.clone(), &options)?;
        let state = job.state.as_deref().map(State::open).transpose()?;
        if let Some(state) = &state {
            state.floors(&job.keys).for_each(|(key, floor)| verifier.raise_floor(key, floor));
        }
        let namings =
            plan.routes.iter().map(|route| Naming::new(route.stream.as_deref(), &route.from));
        Ok(Self {
            verifier,
            keys: job.keys.clone(),
            route_of_line: plan.route_of_each_line(),
            namings: namings.collect::<Result<_>>()?,
            state,
            diagnosis: if job.explains { Diagnosis::default() } else { Diagnosis::silent() },
            pool,
            sender_hash: RandomState::new(),
            last_sender: None,
        })
    }

    #[inline]
    fn gather<'a>(
        &mut self,
        origin: Origin<'a>,
        now: Timestamp,
        group: &mut Group<'a>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let (item, body) = (origin.item, origin.body());
        let naming = &mut self.namings[self.route_of_line[item.line]];
        let (stream, or_unnamed) = (naming.stream_to(item.destination), naming.is_by_destination());
        let (time, sender) = (item.time.unwrap_or(now), self.sender(item.source));
        let stride = has_offloaded_checksum(&origin)
            .then(|| trains::stride(body, &self.keys, [stream, Stream::unnamed()]))
            .flatten();
        let mut rest = body;
        loop {
            let datagram;
            (datagram, rest) = rest.split_at(stride.unwrap_or(usize::MAX).min(rest.len()));
            let arrival = Arrival::new(datagram, stream, time).sender(sender);
            group.arrivals.push(if or_unnamed { arrival.or_unnamed() } else { arrival });
            group.origins.push((origin, datagram, time));
            if group.arrivals.is_full() {
                self.judge(group, outputs)?;
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    #[inline]
    fn sender(&mut self, source: SocketAddr) -> u64 {
        match self.last_sender {
            Some((last, hash)) if last == source => hash,
            _ => self.last_sender.insert((source, self.sender_hash.hash_one(source))).1,
        }
    }

    fn judge(&mut self, group: &mut Group<'_>, outputs: &mut Outputs) -> Result<()> {
        let mut outcome = Ok(());
        let act = |at: usize, verdict: Verdict<'_>| {
            let (origin, datagram, arrived) = &group.origins[at];
            let route = self.route_of_line[origin.item.line];
            match verdict {
                Verdict::Delivered(delivery) if outcome.is_ok() => {
                    outcome = (self.state.as_mut())
                        .map_or(Ok(()), |state| state.cover(delivery.key(), delivery.signed_at()))
                        .and_then(|()| outputs.write(route, origin, delivery.payload()));
                }
                Verdict::Rejected(reason) => {
                    let (keys, naming) = (&self.keys, &self.namings[route]);
                    self.diagnosis.explain(
                        reason,
                        &Case { item: origin.item, datagram, arrived: *arrived, keys, naming },
                    );
                }
                _ => {}
            }
        };
        match self.pool.is_shared() {
            true => self.verifier.verify_on(&self.pool, &group.arrivals, act),
            false => self.verifier.verify(&group.arrivals, act),
        }
        group.arrivals.clear();
        group.origins.clear();
        outcome
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        let (mut group, now) = (Group::default(), units::now());
        for origin in batch.iter() {
            match origin.item.kind {
                Kind::Datagram => self.gather(origin, now, &mut group, outputs)?,
                Kind::Header => {
                    self.judge(&mut group, outputs)?;
                    outputs.copy(self.route_of_line[origin.item.line], &origin)?;
                }
                Kind::Annotation | Kind::OtherFrame | Kind::Fragment | Kind::Damaged(_) => {}
            }
        }
        self.judge(&mut group, outputs)
    }

    fn patience(&self) -> Option<Duration> {
        None
    }

    fn finish(&mut self, _: &mut Outputs, _: bool) -> Result<()> {
        self.state.as_mut().map_or(Ok(()), State::settle)
    }

    fn fill_in(&self, report: &mut Report) {
        let counters = self.verifier.counters();
        let (truncated, malformed) =
            (report.frames.damaged(Damage::Truncated), report.frames.damaged(Damage::Malformed));
        report.received = counters.received() + truncated + malformed;
        report.delivered = counters.delivered();
        report.duplicate = counters.duplicate();
        report.lost = counters.lost();
        report.incomplete = counters.incomplete();
        report.pieces = counters.pieces();
        report.signatures = counters.signature_checks();
        report.signed_span = counters.signed_span();
        report.ended = counters.ended();
        let count = |reason| {
            counters.rejected(reason) + if reason == Rejection::Malformed { malformed } else { 0 }
        };
        report.rejected =
            Rejection::ALL.iter().map(|&reason| (reason.name(), count(reason))).collect();
        report.rejected.push(("truncated", truncated));
    }
}
