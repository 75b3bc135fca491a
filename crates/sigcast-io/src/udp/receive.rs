//! Receives batches of datagrams from any number of sockets, and splits those that the kernel
//! joined (GRO). The relay's loop takes each batch from [`Source::read`].

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::interface::Interface;
use super::links::Watch;
use super::listener::Listener;
use super::{UdpUrl, sys};
use crate::batch::{Addresses, Batch, Item, Kind, MAX_ITEMS, Span};
use crate::clock;
use crate::endpoint::traits::Pace;
use crate::endpoint::{Endpoint, Misses, Source};
use crate::os::{MOST_READY, Readiness, is_readable};

/// Holds any datagram. The odd size keeps the slots' starts out of each other's cache sets.
const SLOT: usize = (64 << 10) + 1472;
/// A full block's worth. Beyond each one's first bytes, only the pages that datagrams reach take memory.
const SLOTS: usize = 256;
const USUAL_DATAGRAM: usize = 1500;
/// After a change of the network, this many listeners look at their interface between two reads.
const FOLLOWED_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct UdpSource {
    listeners: Vec<Listener>,
    /// Only for several listeners: one alone is read without asking first.
    readiness: Option<Readiness>,
    batch: Batch,
    slots_used: usize,
    count: u64,
    may_have_more: bool,
    /// The input ends after this long in silence.
    timeout: Option<Duration>,
    last_heard: Option<Instant>,
    drops_of_closed: u64,
    filtered: u64,
    watch: Watch,
    /// The listeners that have yet to look at the last change, and the interfaces that ran after it.
    unfollowed: std::ops::Range<usize>,
    running: HashSet<String>,
    is_any_waiting: bool,
}

impl UdpSource {
    /// Binds and joins. Nothing is printed until [`Source::announce`].
    pub(super) fn open(inputs: &[&Endpoint]) -> Result<Self> {
        let mut source = Self { last_heard: Some(Instant::now()), ..Self::default() };
        source.batch.bytes.read = vec![0; SLOTS * SLOT];
        // Otherwise each burst that is longer than any before it would take page faults, and more memory.
        source.batch.bytes.read.chunks_mut(SLOT).for_each(|slot| slot[..USUAL_DATAGRAM].fill(1));
        // A flow starts on the paths that it has, if it has any.
        source.listen(inputs, true)?;
        if source.listeners.iter().all(|listener| listener.is_down) {
            source.listeners.clear();
            source.listen(inputs, false)?;
        }
        source.is_any_waiting = source.listeners.iter().any(Listener::is_waiting);
        Ok(source)
    }

    /// Returns the positions of the listeners that are new. On an error nothing changes.
    fn listen(&mut self, inputs: &[&Endpoint], awaits_interfaces: bool) -> Result<Vec<usize>> {
        enum Place {
            Kept(usize),
            New(Box<Listener>),
        }
        let urls = inputs.iter().map(|input| {
            let url = input.downcast::<UdpUrl>();
            url.with_context(|| format!("{input} cannot be read together with UDP"))
        });
        let urls = urls.collect::<Result<Vec<_>>>()?;
        let mut open: HashMap<_, _> = self.listeners.iter().map(|it| &it.url).zip(0..).collect();
        let place = |url: &&UdpUrl| match open.remove(*url) {
            Some(at) => Ok(Place::Kept(at)),
            None => Listener::open(url)
                .or_else(|cause| {
                    awaits_interfaces.then(|| Listener::awaiting(url)).flatten().ok_or(cause)
                })
                .map(|new| Place::New(new.into()))
                .with_context(|| format!("cannot receive from {url}")),
        };
        let places = urls.iter().map(place).collect::<Result<Vec<_>>>()?;
        let sockets = places.iter().map(|place| match place {
            Place::Kept(at) => self.listeners[*at].socket.as_fd(),
            Place::New(new) => new.socket.as_fd(),
        });
        self.readiness = (places.len() > 1).then(|| Readiness::of(sockets)).transpose()?;
        self.timeout = urls.iter().filter_map(|url| url.timeout).max();

        let (mut old, mut new) = (Vec::from_iter(self.listeners.drain(..).map(Some)), Vec::new());
        for (position, place) in places.into_iter().enumerate() {
            self.listeners.extend(match place {
                Place::Kept(at) => old[at].take(),
                Place::New(listener) => {
                    new.push(position);
                    Some(*listener)
                }
            });
        }
        self.drops_of_closed += old.iter().flatten().map(Listener::kernel_drops).sum::<u64>();
        self.unfollowed = 0..if self.unfollowed.is_empty() { 0 } else { self.listeners.len() };
        Ok(new)
    }

    /// Has the listeners follow their interfaces, a few at a time.
    #[inline]
    fn follow_interfaces(&mut self) -> Result<()> {
        if self.unfollowed.is_empty() {
            let Some(deleted) = self.watch.look(self.is_any_waiting) else { return Ok(()) };
            self.listeners.iter_mut().for_each(|listener| listener.note_deleted(&deleted));
            self.is_any_waiting = true;
            let Some(running) = Interface::running() else { return Ok(()) };
            (self.running, self.unfollowed, self.is_any_waiting) =
                (running, 0..self.listeners.len(), false);
        }
        for input in self.unfollowed.by_ref().take(FOLLOWED_AT_ONCE) {
            let listener = &mut self.listeners[input];
            if listener.follow(&self.running)
                && let Some(readiness) = &mut self.readiness
            {
                readiness.replace(input, listener.socket.as_fd())?;
            }
            self.is_any_waiting |= listener.is_waiting();
        }
        Ok(())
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
        for &input in &ready {
            self.may_have_more |= self.receive_from(input, SLOTS / ready.len())?;
        }
        Ok(())
    }

    /// One system call. Returns whether more may be waiting.
    fn receive_from(&mut self, input: usize, most_slots: usize) -> Result<bool> {
        let Batch { bytes, items, .. } = &mut self.batch;
        let (listener, time) = (&self.listeners[input], Some(clock::now()));
        let slots = &mut bytes.read.as_chunks_mut::<SLOT>().0
            [self.slots_used..SLOTS.min(self.slots_used + most_slots)];
        let outcome = sys::receive(&listener.socket, slots, |received| {
            let (start, end) = (self.slots_used * SLOT, self.slots_used * SLOT + received.len);
            self.slots_used += 1;
            let segment = received.segment.unwrap_or(received.len).max(1);
            if !listener.wants(&received) {
                self.filtered += received.len.div_ceil(segment).max(1) as u64;
                return;
            }
            let (source, port) = (received.source, listener.address.port());
            let destination = received.destination.map_or(listener.address, |ip| (ip, port).into());
            let addresses = Some(Addresses { source, destination });
            // An empty datagram is a datagram too.
            for at in (start..end.max(start + 1)).step_by(segment) {
                self.count += 1;
                let item =
                    Item::new(Kind::Datagram, self.count, Span::read(at..end.min(at + segment)));
                items.push(Item { input, time, addresses, ..item });
            }
        });
        match outcome {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(false),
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
        self.follow_interfaces()?;
        let wait = if self.unfollowed.is_empty() { wait } else { Duration::ZERO };
        if self.may_have_more || wait.is_zero() {
            self.receive()?;
        }
        if self.slots_used == 0 && !wait.is_zero() && self.wait_for_any(wait) {
            self.receive()?;
        }
        match self.timeout.zip(self.last_heard) {
            Some(_) if !self.batch.is_empty() => self.last_heard = Some(Instant::now()),
            Some((timeout, heard)) if heard.elapsed() >= timeout => return Ok(None),
            _ => {}
        }
        Ok(Some(&self.batch))
    }

    fn pace(&self) -> Pace {
        Pace::Live
    }

    fn misses(&self) -> Misses {
        let listeners = self.listeners.iter();
        Misses {
            kernel_drops: self.drops_of_closed
                + listeners.clone().map(Listener::kernel_drops).sum::<u64>(),
            may_be_more: listeners.clone().any(|listener| listener.url.offload.unwrap_or(true)),
            overflow: 0,
            filtered: self.filtered,
            down: listeners.filter(|listener| listener.is_down).count() as u64,
        }
    }

    fn switch_to(&mut self, inputs: &[&Endpoint]) -> Result<()> {
        self.listen(inputs, false)?.into_iter().for_each(|input| self.listeners[input].announce());
        Ok(())
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().map(|listener| listener.address).collect()
    }
}
