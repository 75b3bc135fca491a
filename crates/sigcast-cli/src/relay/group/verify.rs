//! Verifies each batch of a capture, and writes its authentic packets in their order.

use anyhow::Result;
use rayon::prelude::*;
use sigcast::flow::Rejection;
use sigcast::group::{Check, Delivery, Verdict, Verifier};

use super::GroupVerifying;
use crate::endpoint::{Batch, Damage, Kind, Origin};
use crate::group::pieces::{self, Joined, Joiner};
use crate::group::{self, Tally};
use crate::relay::{GroupCounts, Outputs, Pool, Report, Stage};
use crate::{console, units};

pub(in crate::relay) struct VerifyStage {
    job: GroupVerifying,
    verifier: Verifier,
    pool: Pool,
    tally: Tally,
    joiner: Joiner,
    pieces: u64,
    has_warned: bool,
    has_hinted: bool,
}

impl VerifyStage {
    pub(in crate::relay) fn new(job: &GroupVerifying, pool: Pool) -> Result<Self> {
        let (verifier, mut tally) =
            (Verifier::new(job.groups.clone(), &job.options)?, Tally::default());
        tally.rejected.insert("truncated", 0);
        Ok(Self {
            job: job.clone(),
            verifier,
            pool,
            tally,
            joiner: Joiner::new(),
            pieces: 0,
            has_warned: false,
            has_hinted: false,
        })
    }

    fn take_new_keys(&mut self) -> Result<()> {
        let groups = self
            .job
            .files
            .paths()
            .iter()
            .map(|path| group::read_group(path))
            .collect::<Result<Vec<_>>>()?;
        self.verifier.set_groups(groups.clone())?;
        self.job.groups = groups;
        console::info("reloaded");
        Ok(())
    }

    /// Gives a verdict only where the verifier will give none.
    fn take(&mut self, at: u64, origin: &Origin<'_>) -> Option<Verdict> {
        let packet =
            match self.job.is_wrapped.then(|| self.joiner.add(origin.item.source, origin.body())) {
                None => origin.body(),
                Some(Joined::Whole(packet)) => packet,
                Some(Joined::Malformed) => return Some(Verdict::Rejected(Rejection::Unsigned)),
                Some(Joined::Piece) => {
                    self.pieces += 1;
                    return None;
                }
            };
        self.verifier.push(packet, at, None, origin.item.time.unwrap_or_else(units::now));
        None
    }

    fn pass_on(
        &mut self,
        origin: &Origin<'_>,
        delivery: &Delivery,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let is_forgeable =
            self.job.groups.iter().any(|group| {
                group.id() == delivery.group() && group.is_forgeable(delivery.epoch())
            });
        if is_forgeable && !std::mem::replace(&mut self.has_warned, true) {
            console::warning(format!("frame {}: {}", origin.item.number, group::FORGEABLE));
        }
        // What a tunnel carried gets a frame of its own.
        let new_frame = self.job.is_wrapped.then(|| Batch::of_one(origin.item.time));
        let origin = new_frame.as_ref().and_then(|batch| batch.get(0)).unwrap_or(*origin);
        match self.job.keeps_trailers {
            true => outputs.write(0, &origin, &delivery.evidence()),
            false => outputs.write(0, &origin, delivery.packet()),
        }
    }

    fn check_waiting(&mut self, verdicts: &mut [Option<Verdict>]) {
        loop {
            let checks =
                Vec::from_iter(std::iter::from_fn(|| self.verifier.next_check(units::now())));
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
        while let Some((at, verdict)) = self.verifier.pop() {
            verdicts[at as usize] = Some(verdict);
        }
    }
}

impl Stage for VerifyStage {
    fn handle(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<()> {
        if self.job.files.has_changed() {
            self.take_new_keys().unwrap_or_else(console::not_reloaded);
        }
        let mut verdicts = Vec::from_iter(batch.iter().map(|_| None));
        for (at, origin) in
            (0..).zip(batch.iter()).filter(|(_, origin)| origin.item.kind == Kind::Datagram)
        {
            if self.verifier.is_full(None) {
                self.check_waiting(&mut verdicts);
            }
            verdicts[at as usize] = self.take(at, &origin);
        }
        self.check_waiting(&mut verdicts);
        for (origin, verdict) in batch.iter().zip(verdicts) {
            let frame = format!("frame {}", origin.item.number);
            match origin.item.kind {
                Kind::Section | Kind::Interface if !self.job.is_wrapped => {
                    outputs.copy(0, &origin)?
                }
                Kind::Damaged(Damage::Truncated) => {
                    self.tally.reject("truncated", &frame, "the capture's snap length cut it")
                }
                Kind::Damaged(Damage::Malformed) => {
                    self.tally.reject("malformed", &frame, "its IP header is wrong")
                }
                _ => {}
            }
            let may_be_wrapped = !self.has_hinted
                && !self.job.is_wrapped
                && matches!(verdict, Some(Verdict::Rejected(_)));
            if may_be_wrapped && pieces::is_carried_by(origin.body()) {
                console::notice(format!(
                    "{frame} seems to be a tunnel's datagram; --tunnel verifies what those carry"
                ));
                self.has_hinted = true;
            }
            if let Some(delivery) = verdict.and_then(|verdict| self.tally.count(verdict, &frame)) {
                self.pass_on(&origin, &delivery, outputs)?;
            }
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        (report.pieces, report.incomplete) = (self.pieces, self.joiner.incomplete());
        report.group =
            Some(GroupCounts { is_wrapped: self.job.is_wrapped, ..GroupCounts::default() });
        report.take_in(&self.tally);
    }
}
