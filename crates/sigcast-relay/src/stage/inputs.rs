//! What each input of a relay has brought. The counts outlive a reload for inputs that stay.

use std::collections::HashMap;

use anyhow::Result;
use sigcast::flow::Stream;
use sigcast_io::Endpoint;

use crate::job::{Naming, Plan, Route};
use crate::report::InputReport;

/// The input of an item that has no route: a manifest from a second file, or a waiting payload whose
/// input a reload has removed.
pub(crate) const NO_INPUT: usize = usize::MAX;

/// A route has several inputs where its stream comes by redundant paths.
pub(crate) struct Inputs {
    /// In the order of [`Plan::inputs`].
    inputs: Vec<Input>,
    /// For each route.
    namings: Vec<Naming>,
}

pub(crate) struct Input {
    endpoint: Endpoint,
    label: String,
    pub(crate) route: usize,
    pub(crate) received: u64,
    /// Authentic datagrams that came here before they came on any other input.
    pub(crate) first: u64,
    pub(crate) duplicate: u64,
}

impl Inputs {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let mut inputs = Vec::new();
        for (route, Route { from, .. }) in plan.routes.iter().enumerate() {
            let labels = Endpoint::labels(&Vec::from_iter(from), false);
            for (endpoint, label) in from.iter().cloned().zip(labels) {
                inputs.push(Input { endpoint, label, route, received: 0, first: 0, duplicate: 0 });
            }
        }
        Ok(Self { inputs, namings: plan.namings()? })
    }

    /// Becomes `next`. Returns the new position of each old input that stays with its stream.
    pub(crate) fn switch_to(&mut self, mut next: Self) -> Vec<Option<usize>> {
        let positions: HashMap<_, _> =
            next.inputs.iter().map(|input| input.endpoint.clone()).zip(0..).collect();
        let stays = |input: &Input| {
            let is_same_stream = |&at: &usize| {
                next.namings[next.inputs[at].route].fixed() == self.namings[input.route].fixed()
            };
            positions.get(&input.endpoint).copied().filter(is_same_stream)
        };
        let moves: Vec<Option<usize>> = self.inputs.iter().map(stays).collect();
        for (old, at) in self.inputs.drain(..).zip(&moves) {
            if let Some(new) = at.map(|at| &mut next.inputs[at]) {
                *new = Input { route: new.route, label: std::mem::take(&mut new.label), ..old };
            }
        }
        *self = next;
        moves
    }

    /// `None` for an input of manifests, or one that is gone.
    #[inline]
    pub(crate) fn get(&mut self, input: usize) -> Option<(&mut Input, &mut Naming)> {
        let input = self.inputs.get_mut(input)?;
        let naming = &mut self.namings[input.route];
        Some((input, naming))
    }

    #[inline]
    pub(crate) fn route_of(&self, input: usize) -> usize {
        self.inputs[input].route
    }

    /// The first input of a route, if this is the one stream that the route has.
    pub(crate) fn first_of(&self, route: usize, stream: &Stream) -> Option<usize> {
        let is_its_own = self.namings[route].fixed() == Some(*stream);
        is_its_own.then(|| self.inputs.partition_point(|input| input.route < route))
    }

    pub(crate) fn routes(&self) -> usize {
        self.namings.len()
    }

    /// An input has lost what its stream lost, and what came only on the others. A datagram that the
    /// network repeats on one input hides one lost there.
    pub(crate) fn report(&self, lost_in: impl Fn(&Stream) -> u64) -> Vec<InputReport> {
        let mut reports = Vec::new();
        for inputs in self.inputs.chunk_by(|one, next| one.route == next.route) {
            let naming = &self.namings[inputs[0].route];
            let lost = naming.fixed().map_or(0, |stream| lost_in(&stream));
            let sent = lost + inputs.iter().map(|input| input.first).sum::<u64>();
            for &Input { ref label, received, first, duplicate, .. } in inputs {
                let (stream, input) = (naming.name().into(), label.clone());
                let lost =
                    if inputs.len() == 1 { lost } else { sent.saturating_sub(first + duplicate) };
                reports.push(InputReport { stream, input, received, first, lost });
            }
        }
        reports
    }

    /// For inputs that need not be copies of each other, as a broker's topics are not.
    pub(crate) fn report_without_losses(&self) -> Vec<InputReport> {
        self.report(|_| 0).into_iter().map(|input| InputReport { lost: 0, ..input }).collect()
    }
}
