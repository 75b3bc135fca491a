//! A file of manifests, read alongside a detached flow's payloads. Live manifests take the payloads' own way.

use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::Receiver;
use sigcast_io::{Batch, Carries, Endpoint, Pace, Source, clock, files};

use super::VerifyStage;
use super::arrivals::ArrivalBatch;
use crate::job::{Liveness, Plan};
use crate::stage::{NO_INPUT, Outputs};

/// Digests read from a manifest file ahead of the payloads; a quarter of what a verifier remembers.
const LOOK_AHEAD: usize = 1 << 15;

pub(super) struct ManifestFile {
    pub(super) source: Box<dyn Source>,
    batch: Batch,
    reached: Option<Timestamp>,
}

/// How far the receiver had come before a batch of payloads.
pub(super) struct Progress {
    delivered: u64,
    listed_ahead: usize,
}

impl VerifyStage {
    /// Keeps the manifests ahead of the payloads. Returns `None` if there is no file of manifests.
    pub(super) fn read_manifests_ahead(
        &mut self,
        outputs: &mut Outputs,
    ) -> Result<Option<Progress>> {
        // Two pipes may have one writer, who cannot go on until the payloads are read.
        let waits = self.pace == Pace::Stored;
        self.read_manifests(waits, outputs, |receiver, _| receiver.listed_ahead() < LOOK_AHEAD)?;
        Ok(self.manifest_file.as_ref().map(|_| Progress {
            delivered: self.receiver.counters().delivered,
            listed_ahead: self.receiver.listed_ahead(),
        }))
    }

    /// A batch of which nothing matched may be an extract from further on. Its times say how far the
    /// manifests are worth reading.
    pub(super) fn search_manifests(
        &mut self,
        before: Progress,
        batch: &Batch,
        outputs: &mut Outputs,
    ) -> Result<()> {
        if self.receiver.listed_ahead() < before.listed_ahead {
            return Ok(());
        }
        let latest = batch.iter().filter_map(|origin| origin.item.time).max();
        self.read_manifests(self.pace == Pace::Stored, outputs, |receiver, file| {
            receiver.counters().waiting > 0
                && receiver.counters().delivered == before.delivered
                && file.reached.zip(latest).is_some_and(|(reached, latest)| reached <= latest)
        })
    }

    /// Reads manifests from their own file for as long as `is_wanted`.
    pub(super) fn read_manifests(
        &mut self,
        waits: bool,
        outputs: &mut Outputs,
        is_wanted: impl Fn(&Receiver, &ManifestFile) -> bool,
    ) -> Result<()> {
        let is_decided = self.liveness != Liveness::ByFirstFrame;
        let Some(mut file) = self.manifest_file.take_if(|_| is_decided) else { return Ok(()) };
        let mut feed = || {
            while is_wanted(&self.receiver, &file)
                && let Some(batch) = file.read(waits)?
            {
                let (mut group, now) = (ArrivalBatch::new(&[]), clock::now());
                for origin in batch.datagrams() {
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

impl ManifestFile {
    /// `None` if manifests come live, or in the payloads' own file.
    pub(super) fn open(plan: &Plan) -> Result<Option<Self>> {
        let payloads = plan.inputs().next().and_then(|input| input.path());
        let is_apart = |manifests: &&Endpoint| {
            let paths = manifests.path().zip(payloads);
            paths.is_some_and(|(one, other)| !files::is_same_input(one, other))
        };
        let Some(manifests) = plan.detached.first().filter(is_apart) else { return Ok(None) };
        let source = manifests.open_source(Carries::Packets)?;
        Ok(Some(Self { source, batch: Batch::default(), reached: None }))
    }

    /// `None` at the end; unless `waits`, also when a pipe has nothing more for now.
    fn read(&mut self, waits: bool) -> Result<Option<&Batch>> {
        let wait = if waits { Duration::from_secs(1) } else { Duration::ZERO };
        let Some(batch) = self.source.read(wait)?.filter(|batch| waits || !batch.is_empty()) else {
            return Ok(None);
        };
        self.reached = batch.iter().filter_map(|origin| origin.item.time).last().or(self.reached);
        self.batch.clear();
        for origin in batch.iter() {
            self.batch.push_copy(&origin, origin.body()).input = NO_INPUT;
        }
        Ok(Some(&self.batch))
    }
}
