//! Verifies each batch of a capture, and writes its authentic packets in their order.

use anyhow::Result;
use rayon::prelude::*;
use sigcast::group::{Check, Verdict, Verifier};

use super::GroupVerifying;
use crate::endpoint::{Batch, Damage, Kind};
use crate::group::{self, Tally};
use crate::relay::{Outputs, Pool, Report, Stage};
use crate::{console, units};

pub(in crate::relay) struct VerifyStage {
    job: GroupVerifying,
    verifier: Verifier,
    pool: Pool,
    tally: Tally,
    has_warned: bool,
}

impl VerifyStage {
    pub(in crate::relay) fn new(job: &GroupVerifying, pool: Pool) -> Result<Self> {
        let (verifier, mut tally) =
            (Verifier::new(job.groups.clone(), &job.options)?, Tally::default());
        tally.rejected.insert("truncated", 0);
        Ok(Self { job: job.clone(), verifier, pool, tally, has_warned: false })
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
            self.take_new_keys().unwrap_or_else(|cause| {
                console::error(format!("not reloaded, and going on as before: {cause:#}"))
            });
        }
        let mut verdicts = Vec::from_iter(batch.iter().map(|_| None));
        for (at, origin) in
            (0..).zip(batch.iter()).filter(|(_, origin)| origin.item.kind == Kind::Datagram)
        {
            if self.verifier.is_full(None) {
                self.check_waiting(&mut verdicts);
            }
            self.verifier.push(
                origin.body(),
                at,
                None,
                origin.item.time.unwrap_or_else(units::now),
            );
        }
        self.check_waiting(&mut verdicts);
        for (origin, verdict) in batch.iter().zip(verdicts) {
            let frame = format!("frame {}", origin.item.number);
            match origin.item.kind {
                Kind::Section | Kind::Interface => outputs.copy(0, &origin)?,
                Kind::Damaged(Damage::Truncated) => {
                    self.tally.reject("truncated", &frame, "the capture's snap length cut it")
                }
                Kind::Damaged(Damage::Malformed) => {
                    self.tally.reject("malformed", &frame, "its IP header is wrong")
                }
                _ => {}
            }
            let Some(delivery) = verdict.and_then(|verdict| self.tally.count(verdict, &frame))
            else {
                continue;
            };
            let is_forgeable = self.job.groups.iter().any(|group| {
                group.id() == delivery.group() && group.is_forgeable(delivery.epoch())
            });
            if is_forgeable && !std::mem::replace(&mut self.has_warned, true) {
                console::warning(format!("{frame}: {}", group::FORGEABLE));
            }
            match self.job.keeps_trailers {
                true => outputs.write(0, &origin, &delivery.evidence())?,
                false => outputs.write(0, &origin, delivery.packet())?,
            }
        }
        Ok(())
    }

    fn fill_in(&self, report: &mut Report) {
        report.take_in(&self.tally);
    }
}
