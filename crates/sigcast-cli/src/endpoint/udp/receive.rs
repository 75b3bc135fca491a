//! Receives batches of datagrams from any number of sockets, and splits those that the kernel
//! joined (GRO).

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::listener::Listener;
use super::{UdpUrl, sys};
use crate::endpoint::batch::Span;
use crate::endpoint::input::MAX_ITEMS;
use crate::endpoint::{Batch, Item, Kind, Pace, Source};
use crate::os::{MOST_READY, Readiness, is_readable};
use crate::units;

/// Holds any datagram. The odd size keeps the slots' starts out of each other's cache sets.
const SLOT: usize = (64 << 10) + 1472;
/// A full block's worth. Only the pages that datagrams reach take memory.
const SLOTS: usize = 256;

pub struct UdpSource {
    listeners: Vec<Arc<Listener>>,
    /// Only for several listeners: one alone is read without asking first.
    readiness: Option<Readiness>,
    batch: Batch,
    slots_used: usize,
    count: u64,
    may_have_more: bool,
    /// The input ends after this long in silence.
    timeout: Option<Duration>,
    last_heard: Instant,
    drops_of_closed: u64,
}

impl UdpSource {
    /// Binds and joins. Nothing is printed until [`Source::announce`].
    pub fn open(urls: &[&UdpUrl]) -> Result<Self> {
        let mut source = Self {
            listeners: Vec::new(),
            readiness: None,
            batch: Batch { bytes: vec![0; SLOTS * SLOT], ..Batch::default() },
            slots_used: 0,
            count: 0,
            may_have_more: false,
            timeout: None,
            last_heard: Instant::now(),
            drops_of_closed: 0,
        };
        source.listen(urls)?;
        Ok(source)
    }

    /// Returns the listeners of before.
    fn listen(&mut self, urls: &[&UdpUrl]) -> Result<Vec<Arc<Listener>>> {
        let mut open: HashMap<_, _> =
            self.listeners.iter().map(|listener| (listener.url.clone(), listener)).collect();
        let listener = |url: &&UdpUrl| match open.remove(*url) {
            Some(kept) => Ok(kept.clone()),
            None => Listener::open(url)
                .map(Arc::new)
                .with_context(|| format!("cannot receive from {url}")),
        };
        let listeners = urls.iter().map(listener).collect::<Result<Vec<_>>>()?;
        let sockets = listeners.iter().map(|listener| listener.socket.as_fd());
        self.readiness = (listeners.len() > 1).then(|| Readiness::of(sockets)).transpose()?;
        self.timeout = urls.iter().filter_map(|url| url.timeout).max();
        Ok(std::mem::replace(&mut self.listeners, listeners))
    }

    /// Takes what is waiting, until the batch is full.
    fn receive(&mut self) -> Result<()> {
        let Some(readiness) = &self.readiness else {
            self.may_have_more = true;
            while self.may_have_more && self.slots_used < SLOTS && self.batch.len() < MAX_ITEMS {
                self.may_have_more = self.receive_from(0, SLOTS)?;
            }
            return Ok(());
        };
        // Each ready socket gets a share, so that a busy one cannot starve the others.
        let ready = readiness.ready(MOST_READY);
        self.may_have_more = ready.is_full();
        for &line in &ready {
            self.may_have_more |= self.receive_from(line, SLOTS / ready.len())?;
        }
        Ok(())
    }

    /// One system call. Returns whether more may be waiting.
    fn receive_from(&mut self, line: usize, most_slots: usize) -> Result<bool> {
        let Batch { bytes, items, .. } = &mut self.batch;
        let (listener, time) = (&self.listeners[line], Some(units::now()));
        let slots = &mut bytes.as_chunks_mut::<SLOT>().0
            [self.slots_used..SLOTS.min(self.slots_used + most_slots)];
        let outcome = sys::receive(&listener.socket, slots, |received| {
            let (start, end) = (self.slots_used * SLOT, self.slots_used * SLOT + received.len);
            self.slots_used += 1;
            if !listener.wants(&received) {
                return;
            }
            let segment = received.segment.unwrap_or(received.len).max(1);
            let (source, port) = (received.source, listener.address.port());
            let destination = received.destination.map_or(listener.address, |ip| (ip, port).into());
            // An empty datagram is a datagram too.
            for at in (start..end.max(start + 1)).step_by(segment) {
                self.count += 1;
                let item =
                    Item::new(Kind::Datagram, self.count, Span::read(at..end.min(at + segment)));
                items.push(Item { line, time, source, destination, ..item });
            }
        });
        match outcome {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            other => other.with_context(|| format!("cannot receive from {}", listener.url)),
        }
    }

    fn wait_for_any(&self, wait: Duration) -> bool {
        match &self.readiness {
            Some(readiness) => readiness.wait(wait),
            None => is_readable(&self.listeners[0].socket, wait),
        }
    }
}

impl Source for UdpSource {
    fn announce(&self) {
        self.listeners.iter().for_each(|listener| listener.announce());
    }

    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.batch.clear();
        self.slots_used = 0;
        if self.may_have_more || wait.is_zero() {
            self.receive()?;
        }
        if self.slots_used == 0 && !wait.is_zero() && self.wait_for_any(wait) {
            self.receive()?;
        }
        match self.timeout {
            Some(_) if !self.batch.is_empty() => self.last_heard = Instant::now(),
            Some(timeout) if self.last_heard.elapsed() >= timeout => return Ok(None),
            _ => {}
        }
        Ok(Some(&self.batch))
    }

    fn pace(&self) -> Pace {
        Pace::Live
    }

    fn kernel_drops(&self) -> u64 {
        self.drops_of_closed + self.listeners.iter().map(|listener| drops(listener)).sum::<u64>()
    }

    fn relisten(&mut self, urls: &[&UdpUrl]) -> Result<()> {
        let before = self.listen(urls)?;
        // A listener that stays is in both lists.
        let only_here = |listener: &&Arc<Listener>| Arc::strong_count(listener) == 1;
        self.drops_of_closed +=
            before.iter().filter(only_here).map(|closed| drops(closed)).sum::<u64>();
        self.listeners.iter().filter(only_here).for_each(|opened| opened.announce());
        Ok(())
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().map(|listener| listener.address).collect()
    }
}

fn drops(listener: &Listener) -> u64 {
    sys::drops(&listener.socket).map_or(0, u64::from)
}
