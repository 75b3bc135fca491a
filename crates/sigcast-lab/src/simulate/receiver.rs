//! A real verifier behind a link and a bounded queue. Times are in nanoseconds.

use std::collections::VecDeque;

use anyhow::Result;
use hdrhistogram::Histogram;
use sigcast::flow::{self, Arrival, Counters, Stream, Verdict, VerifierOptions};
use sigcast::key::SecretKey;

use super::link::{Datagram, Link};
use super::scenario::Scenario;
use crate::costs::{self, Costs};
use crate::sender::{nanoseconds, read_payload, timestamp};

/// After so many datagrams, the verifier gives up on those that have waited too long.
const EXPIRED_EVERY: u64 = 256;

pub struct Receiver {
    pub speed: f64,
    pub(super) link: Link,
    verifier: flow::Receiver,
    costs: Costs,
    /// When each datagram in the queue will be done.
    queue: VecDeque<u64>,
    queue_bound: usize,
    checks: u64,
    taken: u64,
    pub dropped: u64,
    pub forged_delivered: u64,
    pub busy_seconds: f64,
    /// What would be left of that if every block waited with many others.
    pub(super) least_seconds: f64,
    /// The times from each payload's making to its delivery.
    pub delays: Histogram<u64>,
    /// The sum of the delays and their number, for payloads made in each slice of the run.
    pub delays_by_slice: Vec<(f64, u64)>,
    slice: u64,
}

impl Receiver {
    pub(super) fn new(scenario: &Scenario, key: &SecretKey, speed: f64, seed: u64) -> Result<Self> {
        let is_detached = scenario.settings.redundancy.is_some();
        Ok(Self {
            speed,
            link: Link::new(scenario.faults, seed),
            verifier: costs::receiver(key, is_detached, &VerifierOptions::new())?,
            costs: scenario.costs,
            queue: VecDeque::new(),
            queue_bound: scenario.queue,
            checks: 0,
            taken: 0,
            dropped: 0,
            forged_delivered: 0,
            busy_seconds: 0.0,
            least_seconds: 0.0,
            delays: Histogram::new(3)?,
            delays_by_slice: Vec::new(),
            slice: nanoseconds(scenario.slice_seconds()).max(1),
        })
    }

    pub fn counters(&self) -> Counters {
        self.verifier.counters()
    }

    pub(super) fn receive(&mut self, sent: &[(u64, Datagram)]) {
        for (time, datagram) in sent {
            self.link.send(*time, datagram);
            self.take_arrived(*time);
        }
    }

    pub(super) fn finish(&mut self) {
        self.take_arrived(u64::MAX);
        self.verifier.finish(|_, _| {});
    }

    fn take_arrived(&mut self, until: u64) {
        while let Some((time, datagram)) = self.link.next_before(until) {
            let start = time.max(self.queue.back().copied().unwrap_or(0));
            while self.queue.front().is_some_and(|&done| done <= time) {
                self.queue.pop_front();
            }
            if self.queue.len() < self.queue_bound {
                self.take(start, &datagram);
            } else {
                self.dropped += 1;
            }
        }
    }

    fn take(&mut self, start: u64, datagram: &Datagram) {
        let (now, mut delivered) = (timestamp(start), Vec::new());
        let arrival = Arrival::new(&datagram.bytes, Stream::unnamed(), now)
            .sender(1 + u64::from(datagram.is_forged), 0);
        let note = |_, verdict: Verdict<'_>| {
            if let Verdict::Delivered(delivery) = verdict {
                delivered.push(read_payload(delivery.payload()));
            }
        };
        match datagram.is_signed {
            true => self.verifier.manifests(&[arrival], note),
            false => self.verifier.receive(&[arrival], note),
        }
        self.taken += 1;
        if self.taken.is_multiple_of(EXPIRED_EVERY) {
            self.verifier.expire(now, |_, _| {});
        }
        let checks = self.verifier.counters().signature_checks;
        let is_hashed = !datagram.is_signed || !self.verifier.is_detached();
        let Costs { receiver_payload_seconds, io_seconds, .. } = self.costs;
        let blocks_waiting = self.queue.len() as u64 * checks / self.taken;
        let [_, verify_seconds] = self.costs.signature_seconds(blocks_waiting as usize);
        let work = (checks - self.checks) as f64 * verify_seconds
            + f64::from(is_hashed) * receiver_payload_seconds
            + (1 + delivered.len()) as f64 * io_seconds;
        let done = start.saturating_add(nanoseconds(work / self.speed));
        let spare =
            (checks - self.checks) as f64 * (verify_seconds - self.costs.busy_verify_seconds);
        self.least_seconds += (work - spare) / self.speed;
        (self.checks, self.busy_seconds) = (checks, self.busy_seconds + work / self.speed);
        self.queue.push_back(done);
        for made in delivered {
            match made {
                Some(made) => self.note_delay(made, done.saturating_sub(made)),
                None => self.forged_delivered += 1,
            }
        }
    }

    fn note_delay(&mut self, made: u64, delay: u64) {
        let (slice, _) = ((made / self.slice).min(1000) as usize, self.delays.record(delay));
        self.delays_by_slice.resize(self.delays_by_slice.len().max(slice + 1), (0.0, 0));
        self.delays_by_slice[slice] =
            (self.delays_by_slice[slice].0 + delay as f64, self.delays_by_slice[slice].1 + 1);
    }
}
