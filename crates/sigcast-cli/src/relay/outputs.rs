//! A relay's sinks, and which of them each route writes to.

use anyhow::Result;

use super::Plan;
use crate::endpoint::{Ending, Endpoint, Failures, Origin, Pace, Sink};

pub(super) struct Outputs {
    sinks: Vec<Open>,
    /// Positions in `sinks`, for each route.
    routes: Vec<Vec<usize>>,
    /// The sinks written to since the last flush; of a thousand, most are not.
    dirty: Vec<usize>,
    any_live: bool,
    failures_of_closed: Failures,
}

struct Open {
    endpoint: Endpoint,
    sink: Box<dyn Sink>,
    is_dirty: bool,
}

impl Outputs {
    pub(super) fn open(plan: &Plan, input: Pace) -> Result<Self> {
        let open = |endpoint: &Endpoint| {
            let sink = endpoint.open_sink(plan.carries().1, input)?;
            Ok(Open { endpoint: endpoint.clone(), sink, is_dirty: false })
        };
        let sinks = plan.outputs().into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let position =
            |endpoint: &Endpoint| sinks.iter().position(|open| open.endpoint == *endpoint);
        let routes = plan
            .routes
            .iter()
            .map(|route| route.to.iter().filter_map(position).collect())
            .collect();
        let any_live = sinks.iter().any(|open| open.sink.is_live());
        Ok(Self {
            sinks,
            routes,
            dirty: Vec::new(),
            any_live,
            failures_of_closed: Failures::default(),
        })
    }

    pub(super) fn announce(&self) {
        self.sinks.iter().for_each(|open| open.sink.announce());
    }

    /// Whether someone may be waiting for each datagram of such an input.
    pub(super) fn is_watched(&self, input: Pace) -> bool {
        input == Pace::Live || (input == Pace::Piped && self.any_live)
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

    pub(super) fn copy(&mut self, route: usize, origin: &Origin<'_>) -> Result<()> {
        self.each(route, |sink| sink.copy(origin))
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.dirty.drain(..).try_for_each(|at| {
            self.sinks[at].is_dirty = false;
            self.sinks[at].sink.flush()
        })
    }

    pub(super) fn failures(&self) -> Failures {
        self.sinks.iter().fold(self.failures_of_closed, |sum, open| sum + open.sink.failures())
    }

    /// Finishes every sink, even after one has failed.
    pub(super) fn finish(&mut self, ending: Ending) -> Result<()> {
        let flushed = self.flush();
        self.failures_of_closed = self.failures();
        self.sinks.drain(..).map(|open| open.sink.finish(ending)).fold(flushed, Result::and)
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
