//! A file of manifests, read alongside the payloads.

use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast_io::{Batch, Carries, Source, files};

use crate::job::Plan;
use crate::stage::NO_INPUT;

pub(super) struct ManifestFile {
    source: Box<dyn Source>,
    batch: Batch,
    reached: Option<Timestamp>,
}

impl ManifestFile {
    /// `None` if manifests come live, or in the payloads' own file.
    pub(super) fn open(plan: &Plan) -> Result<Option<Self>> {
        let (Some(manifests), Some(payloads)) = (plan.detached.first(), plan.inputs().next())
        else {
            return Ok(None);
        };
        if manifests
            .path()
            .zip(payloads.path())
            .is_none_or(|(one, other)| files::is_same_input(one, other))
        {
            return Ok(None);
        }
        Ok(Some(Self {
            source: manifests.open_source(Carries::Packets)?,
            batch: Batch::default(),
            reached: None,
        }))
    }

    pub(super) fn is_before(&self, time: Option<Timestamp>) -> bool {
        self.reached.zip(time).is_some_and(|(reached, time)| reached <= time)
    }

    /// `None` at the end; unless `waits`, also when a pipe has nothing more for now.
    pub(super) fn read(&mut self, waits: bool) -> Result<Option<&Batch>> {
        let wait = if waits { Duration::from_secs(1) } else { Duration::ZERO };
        let Some(batch) = self.source.read(wait)?.filter(|batch| waits || !batch.is_empty()) else {
            return Ok(None);
        };
        self.reached = batch.iter().filter_map(|origin| origin.item.time).last().or(self.reached);
        self.batch.clear();
        batch
            .iter()
            .for_each(|origin| self.batch.push_copy(&origin, origin.body()).input = NO_INPUT);
        Ok(Some(&self.batch))
    }

    pub(super) fn cut_short(&self) -> Option<&str> {
        self.source.cut_short()
    }
}
