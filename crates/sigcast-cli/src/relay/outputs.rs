//! A relay's sinks, and which of them each route writes to.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use sigcast::Timestamp;

use super::pacer::Pacer;
use super::{Job, Plan};
use crate::endpoint::{Ending, Endpoint, Failures, Origin, Pace, Sink, SinkOptions};
use crate::units;

#[derive(Default)]
pub(super) struct Outputs {
    sinks: Vec<Open>,
    /// Positions in `sinks`, for each of the plan's output groups.
    routes: Vec<Vec<usize>>,
    /// The sinks written to since the last flush; of a thousand, most are not.
    dirty: Vec<usize>,
    any_live: bool,
    failures_of_closed: Failures,
    pacer: Option<Pacer>,
}

struct Open {
    endpoint: Endpoint,
    sink: Box<dyn Sink>,
    is_dirty: bool,
}

/// The sinks that a plan needs beside those already open.
pub(super) struct Additions(Vec<Open>);

impl Outputs {
    pub(super) fn open(plan: &Plan, input: Pace) -> Result<Self> {
        // A verifier reading a capture is paced by its input alone.
        let is_paced = plan.pace && (input == Pace::Live || plan.job.is_signer());
        let mut outputs = Self { pacer: is_paced.then(Pacer::default), ..Self::default() };
        let additions = outputs.prepare(plan, input)?;
        outputs.switch_to(plan, additions).map(|()| outputs)
    }

    pub(super) fn prepare(&self, plan: &Plan, input: Pace) -> Result<Additions> {
        let open: HashSet<_> = self.sinks.iter().map(|open| &open.endpoint).collect();
        let add = |endpoint: &Endpoint| {
            let holds_data = |path: &std::path::Path| {
                path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            };
            ensure!(
                self.routes.is_empty() || !endpoint.path().is_some_and(holds_data),
                "{endpoint} is not empty, and a reload overwrites nothing"
            );
            // In a recording, a train of bare payloads could not be taken apart again.
            let offload = plan.detached.is_empty() || matches!(plan.job, Job::Verify(_));
            let options = SinkOptions {
                carries: plan.carried_to(endpoint),
                in_place: input == Pace::Live,
                offload,
            };
            Ok(Open {
                endpoint: endpoint.clone(),
                sink: endpoint.open_sink(options)?,
                is_dirty: false,
            })
        };
        plan.outputs()
            .into_iter()
            .filter(|endpoint| !open.contains(endpoint))
            .map(add)
            .collect::<Result<_>>()
            .map(Additions)
    }

    /// Passes on all that is held, closes the sinks that `plan` does not name, and routes by it.
    pub(super) fn switch_to(&mut self, plan: &Plan, Additions(additions): Additions) -> Result<()> {
        let flushed = self.release(|_| true).and_then(|()| self.flush());
        let wanted: HashMap<_, _> = plan.outputs().into_iter().zip(0..).collect();
        let (kept, closed) = self
            .sinks
            .drain(..)
            .chain(additions)
            .partition(|open| wanted.contains_key(&open.endpoint));
        self.sinks = kept;
        self.sinks.sort_by_key(|open| wanted[&open.endpoint]);
        self.routes = plan
            .output_groups()
            .map(|group| group.iter().map(|endpoint| wanted[endpoint]).collect())
            .collect();
        self.any_live = self.sinks.iter().any(|open| open.sink.is_live());
        flushed.and(self.close(closed, Ending::Whole))
    }

    pub(super) fn announce(&self) {
        self.sinks.iter().for_each(|open| open.sink.announce());
    }

    /// Whether anything can be seen before the run has finished.
    pub(super) fn any_live(&self) -> bool {
        self.any_live
    }

    /// Whether someone may be waiting for each datagram of such an input.
    pub(super) fn is_watched(&self, input: Pace) -> bool {
        input == Pace::Live || (input == Pace::Piped && self.any_live)
    }

    pub(super) fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    /// The longest datagram that all of a route's outputs carry within `mtu`.
    #[inline]
    pub(super) fn room(&self, route: usize, mtu: usize, origin: &Origin<'_>) -> usize {
        self.routes[route]
            .iter()
            .map(|&at| self.sinks[at].sink.room(mtu, origin))
            .min()
            .unwrap_or(usize::MAX)
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        route: usize,
        origin: &Origin<'_>,
        datagram: &[u8],
    ) -> Result<()> {
        self.each(route, |sink| sink.write(origin, datagram))
    }

    /// Like [`Self::write`], but under `--pace` as long after `original` as every other datagram.
    #[inline]
    pub(super) fn write_paced(
        &mut self,
        route: usize,
        origin: &Origin<'_>,
        datagram: &[u8],
        original: Option<Timestamp>,
    ) -> Result<()> {
        let Some(pacer) = &mut self.pacer else { return self.write(route, origin, datagram) };
        let now = units::now();
        pacer.push(route, origin, datagram, original.unwrap_or(now), now);
        self.release(|wait| wait.is_zero())
    }

    pub(super) fn copy(&mut self, route: usize, origin: &Origin<'_>) -> Result<()> {
        // A capture's records must keep their order.
        if origin.item.number == 0 {
            self.release(|_| true)?;
        }
        self.each(route, |sink| sink.copy(origin))
    }

    /// How long until a paced datagram is due.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.pacer.as_ref()?.until_next(units::now())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.release(|wait| wait.is_zero())?;
        self.dirty.drain(..).try_for_each(|at| {
            self.sinks[at].is_dirty = false;
            self.sinks[at].sink.flush()
        })
    }

    pub(super) fn failures(&self) -> Failures {
        self.sinks.iter().fold(self.failures_of_closed, |sum, open| sum + open.sink.failures())
    }

    /// Writes all that is held, paced datagrams at their time.
    pub(super) fn drain(&mut self) -> Result<()> {
        while let Some(wait) = self.flush().map(|()| self.patience())? {
            std::thread::sleep(wait);
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, ending: Ending) -> Result<()> {
        let sinks = std::mem::take(&mut self.sinks);
        self.close(sinks, ending)
    }

    /// Finishes every sink, even after one has failed.
    fn close(&mut self, sinks: Vec<Open>, ending: Ending) -> Result<()> {
        let mut outcome = Ok(());
        for Open { sink, .. } in sinks {
            self.failures_of_closed = self.failures_of_closed + sink.failures();
            outcome = outcome.and(sink.finish(ending));
        }
        outcome
    }

    fn release(&mut self, is_due: impl Fn(Duration) -> bool) -> Result<()> {
        while self.patience().is_some_and(&is_due)
            && let Some((route, kept)) = self.pacer.as_mut().and_then(Pacer::pop)
        {
            kept.origin().iter().try_for_each(|origin| self.write(route, origin, origin.body()))?;
            if let Some(pacer) = &mut self.pacer {
                pacer.recycle(kept);
            }
        }
        Ok(())
    }

    #[inline]
    fn each(&mut self, route: usize, act: impl Fn(&mut dyn Sink) -> Result<()>) -> Result<()> {
        self.routes[route].iter().try_for_each(|&at| {
            let open = &mut self.sinks[at];
            if !std::mem::replace(&mut open.is_dirty, true) {
                self.dirty.push(at);
            }
            act(&mut *open.sink)
        })
    }
}

impl Additions {
    pub(super) fn announce(&self) {
        self.0.iter().for_each(|open| open.sink.announce());
    }
}
