//! Verifies each batch of a capture, and writes its authentic packets in their order.

use std::net::SocketAddr;

use anyhow::Result;
use rayon::prelude::*;
use sigcast::flow::Rejection;
use sigcast::group::{Check, Delivery, Group, Trailer, Verdict, Verifier};
use sigcast_io::{Batch, Ending, Kept, Kind, Origin, Pace, clock, console};

use super::pieces::{Joined, Joiner};
use super::{datagram, verdicts};
use crate::job::{GroupVerifying, Liveness, Plan};
use crate::keys;
use crate::report::{Report, Subject, Tally};
use crate::stage::{Outputs, Pool, Stage};
use crate::state::{Floors, ReplayState};

pub(crate) struct VerifyStage {
    job: GroupVerifying,
    verifier: Verifier,
    liveness: Liveness,
    state: ReplayState<Floors>,
    pool: Pool,
    tally: Tally,
    joiner: Joiner,
    announced_exposures: usize,
    has_warned_of_epoch: bool,
    has_suggested_tunnel: bool,
}

impl VerifyStage {
    pub(crate) fn new(plan: &Plan, job: &GroupVerifying, pace: Pace, pool: Pool) -> Result<Self> {
        let mut state = ReplayState::<Floors>::new(job.state.as_deref(), plan.state_identity());
        state.open("group", None, false)?;
        Ok(Self {
            job: job.clone(),
            verifier: Verifier::new(job.groups.clone(), &job.options(false))?,
            liveness: plan.liveness(pace, job.max_age),
            state,
            pool,
            tally: Tally::new(&["truncated", "not_understood"]),
            joiner: Joiner::default(),
            announced_exposures: 0,
            has_warned_of_epoch: false,
            has_suggested_tunnel: false,
        })
    }

    fn take_new_keys(&mut self) -> Result<()> {
        let groups = keys::group::read_groups(self.job.files.paths())?;
        self.verifier.set_groups(groups.clone())?;
        self.job.groups = groups;
        console::info("reloaded");
        Ok(())
    }

    /// Gives a verdict only where the verifier will give none.
    fn take(
        &mut self,
        at: u64,
        sender: Option<SocketAddr>,
        origin: &Origin<'_>,
    ) -> Option<Verdict> {
        let wrapped_by = origin.item.source().filter(|_| self.job.is_wrapped);
        let packet = match wrapped_by.map(|from| self.joiner.add(from, origin.body())) {
            None => origin.body(),
            Some(Joined::Whole(packet)) => packet,
            Some(Joined::Malformed) => return Some(Verdict::Rejected(Rejection::Unsigned)),
            Some(Joined::Piece) => {
                self.tally.pieces += 1;
                return None;
            }
        };
        if !self.job.accepts_forgeable
            && !self.has_warned_of_epoch
            && is_forgeable(packet, &self.job.groups)
        {
            console::notice(format!(
                "frame {} is of an epoch that anyone can sign for since `revoke --public`; --accept-forgeable takes a capture that you know to be older than that",
                origin.item.number
            ));
            self.has_warned_of_epoch = true;
        }
        self.verifier.push(packet, at, sender, origin.item.time.unwrap_or_else(clock::now));
        None
    }

    /// Counts a verdict, and returns the packet unless an earlier process may have delivered it.
    fn admit(&mut self, verdict: Verdict, frame: &str) -> Option<Delivery> {
        let is_before_restart = |delivery: &Delivery| {
            let spans = self.state.before_restart(delivery.group);
            spans.iter().any(|span| span.contains(&delivery.signed_at))
        };
        if !matches!(&verdict, Verdict::Delivered(delivery) if is_before_restart(delivery)) {
            return self.tally.count(verdict, frame);
        }
        if self.liveness == Liveness::Live {
            self.state.explain();
            self.tally.before_restart += 1;
        } else {
            // A capture that was verified before is refused, so that an empty output is no success.
            let cause = "it is no newer than what was delivered before, by the --state file";
            self.tally.refuse(Rejection::Stale.name(), frame, cause);
        }
        None
    }

    fn pass_on(
        &mut self,
        origin: &Origin<'_>,
        delivery: &Delivery,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let is_seen_at_once = self.liveness == Liveness::Live || outputs.any_live();
        self.state.record_delivery(delivery.group, delivery.signed_at, is_seen_at_once)?;
        // What a tunnel carried gets a frame of its own.
        let new_frame = self.job.is_wrapped.then(|| Kept::default().dated(origin.item.time));
        let origin = new_frame.as_ref().map_or(*origin, Kept::origin);
        match self.job.keeps_trailers {
            true => outputs.write(0, &origin, &delivery.evidence()),
            false => outputs.write(0, &origin, &delivery.packet),
        }
    }

    fn check_waiting(&mut self, verdicts: &mut [Option<Verdict>]) {
        loop {
            let checks =
                Vec::from_iter(std::iter::from_fn(|| self.verifier.next_check(clock::now())));
            if checks.is_empty() {
                break;
            }
            self.tally.checks += checks.len() as u64;
            let checked: Vec<_> = match self.pool.is_shared() {
                true => checks.into_par_iter().map(Check::run).collect(),
                false => checks.into_iter().map(Check::run).collect(),
            };
            checked.into_iter().for_each(|each| self.verifier.complete(each));
        }
        verdicts::announce(self.verifier.exposures(), &mut self.announced_exposures);
        while let Some((at, verdict)) = self.verifier.pop() {
            verdicts[at as usize] = Some(verdict);
        }
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.files.has_changed() {
            self.take_new_keys().unwrap_or_else(|cause| console::not_reloaded(&cause));
        }
        let mut verdicts = Vec::from_iter(batch.iter().map(|_| None));
        let numbered = (0..).zip(batch.iter());
        for (at, origin) in numbered.filter(|(_, origin)| origin.item.kind == Kind::Datagram) {
            let sender = origin.item.source().filter(|_| self.liveness == Liveness::Live);
            if self.verifier.is_full(sender) {
                self.check_waiting(&mut verdicts);
            }
            verdicts[at as usize] = self.take(at, sender, &origin);
        }
        self.check_waiting(&mut verdicts);
        for (origin, verdict) in batch.iter().zip(verdicts) {
            let frame = format!("frame {}", origin.item.number);
            match origin.item.kind {
                kind if kind.is_header() && !self.job.is_wrapped => outputs.copy(&origin)?,
                Kind::Damaged(damage) => {
                    if let Some(cause) = damage.refusal() {
                        self.tally.refuse(damage.name(), &frame, &cause);
                    }
                }
                _ => {}
            }
            let may_be_wrapped = !self.has_suggested_tunnel
                && !self.job.is_wrapped
                && matches!(verdict, Some(Verdict::Rejected(_)));
            if may_be_wrapped && datagram::is_carried_by(origin.body()) {
                console::notice(format!(
                    "{frame} seems to be a tunnel's datagram; --tunnel verifies what those carry"
                ));
                self.has_suggested_tunnel = true;
            }
            if let Some(delivery) = verdict.and_then(|verdict| self.admit(verdict, &frame)) {
                self.pass_on(&origin, &delivery, outputs)?;
            }
        }
        Ok(())
    }

    fn learn_liveness(&mut self, is_live: bool) -> Result<()> {
        if self.liveness != Liveness::ByFirstFrame || !is_live {
            return Ok(());
        }
        self.liveness = Liveness::Live;
        self.verifier = Verifier::new(self.job.groups.clone(), &self.job.options(true))?;
        self.state.open("group", None, true)
    }

    fn commit(&mut self, _: Ending) -> Result<()> {
        self.state.settle()
    }

    fn fill_in(&self, report: &mut Report) {
        self.tally.fill_in(report);
        report.subject = if self.job.is_wrapped { Subject::Tunnel } else { Subject::Group };
        report.strength = verdicts::STRENGTH;
        report.incomplete = self.joiner.incomplete();
        report.lost = report.incomplete;
    }
}

/// Whether the packet's trailer, unverified, names an epoch that anyone can sign for.
fn is_forgeable(packet: &[u8], groups: &[Group]) -> bool {
    let Ok(trailer) = Trailer::parse(packet) else { return false };
    let is_named = |group: &Group| group.id().as_bytes().starts_with(&trailer.group_hint());
    groups.iter().any(|group| is_named(group) && group.is_forgeable(trailer.epoch()))
}
