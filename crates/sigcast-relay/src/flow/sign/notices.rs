//! Takes a forward-secure signer's announcements and seals to every output that carries its flow.

use std::net::SocketAddr;

use anyhow::Result;
use hashlink::LinkedHashMap;
use sigcast::flow::Transmit;
use sigcast_io::{Kept, Origin};

use crate::stage::Outputs;

/// The flows that have been idle longest get no more notices.
const MAX_FLOWS: usize = 256;

#[derive(Default)]
pub(super) struct Notices {
    /// For each group of outputs, whether anything has gone there.
    is_in_use: Vec<bool>,
    /// Where flows are kept apart, each gets its own copy in its latest envelope, so that a flow can be cut out.
    patterns: LinkedHashMap<Option<SocketAddr>, Kept>,
    /// Each notice counts once, however many outputs and flows get a copy.
    pub(super) sent: u64,
}

impl Notices {
    pub(super) fn note_route(&mut self, route: usize) {
        self.is_in_use.resize(self.is_in_use.len().max(route + 1), false);
        self.is_in_use[route] = true;
    }

    /// Takes the numbers that the routes have after a reload.
    pub(super) fn use_routes(&mut self, routes: std::ops::Range<usize>) {
        self.is_in_use.clear();
        routes.for_each(|route| self.note_route(route));
    }

    /// Takes the datagrams of a block. Unless the output `has_flows`, the first stands for all.
    pub(super) fn imitate<'a>(
        &mut self,
        origins: impl Iterator<Item = Origin<'a>>,
        has_flows: bool,
    ) {
        let mut last = None;
        for origin in origins.take(if has_flows { usize::MAX } else { 1 }) {
            let flow = origin.item.destination().filter(|_| has_flows);
            if last.replace(flow) != Some(flow) {
                let kept = self.patterns.remove(&flow).unwrap_or_default();
                self.patterns.insert(flow, kept.holding(&origin, &[]));
            }
            while self.patterns.len() > MAX_FLOWS && self.patterns.pop_front().is_some() {}
        }
    }

    pub(super) fn forget_flows(&mut self) {
        self.patterns.clear();
    }

    /// Writes the notices that go before `block`.
    pub(super) fn send(&mut self, outputs: &mut Outputs, block: &Transmit) -> Result<()> {
        for notice in block.notices() {
            self.sent += 1;
            for origin in self.patterns.values().map(Kept::origin) {
                let mut routes = (0..self.is_in_use.len()).filter(|&route| self.is_in_use[route]);
                routes.try_for_each(|route| outputs.write(route, &origin, notice))?;
            }
        }
        Ok(())
    }
}
