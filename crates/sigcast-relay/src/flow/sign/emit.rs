//! Writes what the signer has signed. Each packet takes the place of the origin that has waited for it,
//! and goes on to [`Outputs::write`], through the pacer if there is one. A forward-secure signer's
//! announcements and seals go to every output that carries its flow.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use hashlink::LinkedHashMap;
use sigcast::Timestamp;
use sigcast::flow::Transmit;
use sigcast_io::{Batch, Kept, Kind, Origin};

use super::SignStage;
use crate::stage::Outputs;

/// The flows that have been idle longest get no more notices.
const MAX_FLOWS: usize = 256;

/// The origins of datagrams whose block is not signed yet, and other items that must not overtake them.
#[derive(Default)]
pub(super) struct Waiting {
    pub(super) items: Batch,
    spare: Batch,
    /// The items before this one have been written.
    done: usize,
    /// The memory taken by the items that are no datagrams.
    pub(super) other_bytes: usize,
}

impl SignStage {
    /// Signs and writes all closed blocks, and the notices that are due.
    pub(super) fn emit(&mut self, outputs: &mut Outputs) -> Result<()> {
        if self.is_detached && self.is_awaited && self.signer.has_closed_block() {
            // Payloads do not wait while their manifest is made.
            outputs.flush()?;
        }
        // A later reading of the clock could be past the periods that the key has ready.
        let usable = self.evolver.as_ref().map_or_else(|| Ok(self.now()), |key| key.usable_time());
        let now = usable.inspect_err(|_| {
            // When the key fails or ends, what has been sent is still sealed.
            self.forget_unsigned();
            self.signer.abandon(self.now());
            let _ = self.write_all(outputs, self.now()).and_then(|()| outputs.flush());
        })?;
        self.write_all(outputs, now)?;
        self.waiting.copy_others(outputs)?;
        self.waiting.compact();
        Ok(())
    }

    fn write_all(&mut self, outputs: &mut Outputs, now: Timestamp) -> Result<()> {
        loop {
            let taken = self.signer.take_transmit(now, self.pool.workers());
            let Some(block) = taken.inspect_err(|_| self.forget_unsigned())? else { return Ok(()) };
            match block.covers() {
                0 => self.notices.send(outputs, &block)?,
                _ if self.is_detached => self.write_manifest(&block, outputs)?,
                _ => self.write_packets(&block, outputs)?,
            }
            let is_marks = !self.is_detached && block.holds_marks();
            let written = if is_marks { &mut self.marks } else { &mut self.packets };
            *written += block.packets().len() as u64;
            self.signatures += u64::from(block.covers() > 0);
            self.signer.recycle(block);
        }
    }

    /// Inline, what the key did not sign never leaves, and so is not counted.
    fn forget_unsigned(&mut self) {
        if !self.is_detached {
            self.payloads = self.payloads.saturating_sub(self.waiting.datagrams().count() as u64);
        }
    }

    fn write_packets(&mut self, block: &Transmit, outputs: &mut Outputs) -> Result<()> {
        if self.evolver.is_some() {
            self.waiting.copy_others(outputs)?;
            self.notices.imitate(self.waiting.datagrams().take(block.covers()), self.has_flows);
            self.notices.send(outputs, block)?;
        }
        for packet in block.packets() {
            self.waiting.copy_others(outputs)?;
            let origin = self.waiting.front().context("a signed packet has no origin")?;
            let route = self.inputs.route_of(origin.item.input);
            outputs.write_paced(route, &origin, packet.bytes(), origin.item.time)?;
            self.waiting.done += usize::from(packet.completes_payload());
        }
        Ok(())
    }

    /// A manifest has the time of its last payload, so that recordings of the two merge in order.
    fn write_manifest(&mut self, block: &Transmit, outputs: &mut Outputs) -> Result<()> {
        self.waiting.done += block.covers();
        let last = self.waiting.items.get(self.waiting.done - 1);
        self.manifest_origin.item_mut().time = last.and_then(|last| last.item.time);
        let origin = self.manifest_origin.origin();
        self.notices.imitate([origin].into_iter(), false);
        self.notices.send(outputs, block)?;
        let route = self.inputs.routes();
        block.packets().try_for_each(|shard| outputs.write(route, &origin, shard.bytes()))
    }
}

impl Waiting {
    fn front(&self) -> Option<Origin<'_>> {
        self.items.get(self.done)
    }

    fn datagrams(&self) -> impl Iterator<Item = Origin<'_>> {
        self.items.iter().skip(self.done).filter(|origin| origin.item.kind == Kind::Datagram)
    }

    /// Keeps an item that is no datagram in its place.
    pub(super) fn hold(&mut self, origin: &Origin<'_>) {
        let before = self.items.held_bytes();
        self.items.push_copy(origin, origin.body());
        self.other_bytes += self.items.held_bytes() - before;
    }

    /// Copies the items at the front, up to the next datagram.
    #[inline]
    fn copy_others(&mut self, outputs: &mut Outputs) -> Result<()> {
        while let Some(origin) = self.front().filter(|origin| origin.item.kind != Kind::Datagram) {
            outputs.copy(&origin)?;
            self.done += 1;
        }
        Ok(())
    }

    /// Drops the items that are done.
    fn compact(&mut self) {
        if self.done > 0 {
            std::mem::swap(&mut self.items, &mut self.spare);
            self.items.clear();
            self.other_bytes = 0;
            for origin in self.spare.iter().skip(std::mem::take(&mut self.done)) {
                self.other_bytes += origin.body().len();
                self.items.push_copy(&origin, origin.body());
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Notices {
    /// For each group of outputs, whether anything has gone there.
    is_in_use: Vec<bool>,
    /// Where flows are kept apart, each gets its own copy in its latest envelope, so that a flow can be cut out.
    pub(super) patterns: LinkedHashMap<Option<SocketAddr>, Kept>,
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
    fn imitate<'a>(&mut self, origins: impl Iterator<Item = Origin<'a>>, has_flows: bool) {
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

    /// Writes the notices that go before `block`.
    fn send(&mut self, outputs: &mut Outputs, block: &Transmit) -> Result<()> {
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
