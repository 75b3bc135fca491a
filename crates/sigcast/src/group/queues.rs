//! The packets that a verifier holds: a queue for each sender's flow, and the limits on them all.

use std::collections::HashMap;

use hashlink::{LinkedHashMap, LruCache};

use super::ip::Flow;
use super::pending::{Held, Pending};
use super::trailer::{MAX_COUNT, Trailer};
use crate::budget::Sender;

/// What may wait: for one sender, and for all. Past half a second of checks, a queue only adds delay.
const SENDER_LIMIT: Load = Load { packets: 4096, bytes: 8 << 20, weight: 256 * MAX_COUNT };
const LIMIT: Load = Load { packets: 16_384, bytes: 32 << 20, weight: usize::MAX };
const IDLE_FLOWS: usize = 1024;

/// Names a queue. Each sender has its own for a flow, so that junk from elsewhere cannot hold it up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub(super) sender: Sender,
    pub(super) flow: Flow,
}

pub(super) struct Queues {
    /// In the order of their turns.
    busy: LinkedHashMap<Source, Pending>,
    /// Flows with nothing held, but with leaves that a window may yet cover.
    idle: LruCache<Source, Pending>,
    loads: HashMap<Sender, Load>,
    load: Load,
}

#[derive(Clone, Copy, Default)]
struct Load {
    packets: usize,
    bytes: usize,
    weight: usize,
}

impl Queues {
    pub(super) fn new() -> Self {
        let (busy, loads, load) = Default::default();
        Self { busy, idle: LruCache::new(IDLE_FLOWS), loads, load }
    }

    pub(super) fn is_full(&self, sender: Sender) -> bool {
        self.load.reaches(LIMIT)
            || self.loads.get(&sender).is_some_and(|load| load.reaches(SENDER_LIMIT))
    }

    /// `None` unless the queue holds packets.
    pub(super) fn get(&mut self, source: &Source) -> Option<&mut Pending> {
        self.busy.get_mut(source)
    }

    pub(super) fn push(&mut self, source: Source, held: Held, trailer: &Trailer<'_>) {
        if !self.busy.contains_key(&source) {
            self.busy.insert(source, self.idle.remove(&source).unwrap_or_default());
        }
        let held = self.busy[&source].push(held, trailer);
        for load in [&mut self.load, self.loads.entry(source.sender).or_default()] {
            load.change(held, usize::wrapping_add);
        }
    }

    /// The packet whose signature is to be checked next, with the queues taking turns.
    pub(super) fn choose(&mut self) -> Option<(Source, &Held)> {
        for _ in 0..self.busy.len() {
            let source = *self.busy.front()?.0;
            if self.busy.to_back(&source)?.has_waiting() {
                return Some((source, self.busy[&source].choose()?));
            }
        }
        None
    }

    /// The queue's first packet, once that is decided.
    pub(super) fn pop(&mut self, source: &Source) -> Option<Held> {
        let held = self.busy.get_mut(source)?.pop()?;
        let own = self.loads.entry(source.sender).or_default();
        for load in [&mut self.load, own] {
            load.change(&held, usize::wrapping_sub);
        }
        if own.packets == 0 {
            self.loads.remove(&source.sender);
        }
        if self.busy[source].is_empty()
            && let Some(mut pending) = self.busy.remove(source)
            && pending.shrink()
        {
            self.idle.insert(*source, pending);
        }
        Some(held)
    }
}

impl Load {
    fn change(&mut self, held: &Held, by: fn(usize, usize) -> usize) {
        self.packets = by(self.packets, 1);
        self.bytes = by(self.bytes, held.bytes.len());
        self.weight = by(self.weight, held.weight);
    }

    fn reaches(self, limit: Self) -> bool {
        self.packets >= limit.packets || self.bytes >= limit.bytes || self.weight >= limit.weight
    }
}
