//! What each input of a relay has brought. The counts outlive a reload for inputs that stay.

use std::collections::HashMap;

use anyhow::Result;
use sigcast::flow::Stream;
use sigcast_io::Endpoint;

use crate::job::{Naming, Plan};
use crate::report::LineReport;

/// The line of an item that has no route: a manifest from a second file, or a waiting payload whose
/// input a reload has removed.
pub(crate) const NO_LINE: usize = usize::MAX;

pub(crate) struct Lines {
    lines: Vec<Line>,
    /// For each route.
    namings: Vec<Naming>,
}

pub(crate) struct Line {
    endpoint: Endpoint,
    label: String,
    pub(crate) route: usize,
    pub(crate) received: u64,
    /// Authentic datagrams that came here before they came on any other line.
    pub(crate) first: u64,
    pub(crate) duplicate: u64,
}

impl Lines {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let labels = plan
            .routes
            .iter()
            .flat_map(|route| Endpoint::labels(&Vec::from_iter(&route.from), false));
        let line = |((endpoint, label), route): ((&Endpoint, String), usize)| Line {
            endpoint: endpoint.clone(),
            label,
            route,
            received: 0,
            first: 0,
            duplicate: 0,
        };
        Ok(Self {
            lines: plan.inputs().zip(labels).zip(plan.route_of_each_line()).map(line).collect(),
            namings: plan.namings()?,
        })
    }

    /// Takes `next`'s place. Returns the new position of each old line that stays with its stream.
    pub(crate) fn switch_to(&mut self, mut next: Self) -> Vec<Option<usize>> {
        let positions: HashMap<_, _> =
            next.lines.iter().map(|line| line.endpoint.clone()).zip(0..).collect();
        let stays = |line: &Line| {
            let is_same_stream = |&at: &usize| {
                next.namings[next.lines[at].route].fixed() == self.namings[line.route].fixed()
            };
            positions.get(&line.endpoint).copied().filter(is_same_stream)
        };
        let moves: Vec<Option<usize>> = self.lines.iter().map(stays).collect();
        for (old, at) in self.lines.drain(..).zip(&moves) {
            if let Some(new) = at.map(|at| &mut next.lines[at]) {
                *new = Line { route: new.route, label: std::mem::take(&mut new.label), ..old };
            }
        }
        *self = next;
        moves
    }

    /// `None` for a manifest socket, or a line that is gone.
    #[inline]
    pub(crate) fn get(&mut self, line: usize) -> Option<(&mut Line, &mut Naming)> {
        self.lines.get_mut(line).map(|line| {
            let naming = &mut self.namings[line.route];
            (line, naming)
        })
    }

    #[inline]
    pub(crate) fn route_of(&self, line: usize) -> usize {
        self.lines[line].route
    }

    /// The first input of a route, if this is the one stream that the route has.
    pub(crate) fn first_of(&self, route: usize, stream: &Stream) -> Option<usize> {
        let is_its_own = self.namings[route].fixed() == Some(*stream);
        is_its_own.then(|| self.lines.partition_point(|line| line.route < route))
    }

    pub(crate) fn routes(&self) -> usize {
        self.namings.len()
    }

    /// A line has lost what its stream lost, and what came only on the others. A datagram that the
    /// network repeats on one line hides one lost there.
    pub(crate) fn report(&self, lost_in: impl Fn(&Stream) -> u64) -> Vec<LineReport> {
        let of_route = |lines: &[Line]| {
            let naming = &self.namings[lines[0].route];
            let lost = naming.fixed().map_or(0, |stream| lost_in(&stream));
            let sent = lost + lines.iter().map(|line| line.first).sum::<u64>();
            let report = |line: &Line| LineReport {
                stream: naming.name().into(),
                input: line.label.clone(),
                received: line.received,
                first: line.first,
                lost: if lines.len() == 1 {
                    lost
                } else {
                    sent.saturating_sub(line.first + line.duplicate)
                },
            };
            lines.iter().map(report).collect::<Vec<_>>()
        };
        self.lines.chunk_by(|one, next| one.route == next.route).flat_map(of_route).collect()
    }
}
