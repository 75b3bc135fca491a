//! A real signer in virtual time, behind a bounded queue. Each piece of work takes the time that
//! the costs give it.

use std::collections::VecDeque;

use anyhow::Result;
use serde::Serialize;
use sigcast::Timestamp;
use sigcast::flow::{Outbound, Signer, Stream};
use sigcast::key::{ForwardKey, SecretKey};
use sigcast_relay::job::BlockSettings;

use crate::costs::Costs;

/// The bytes of the IPv4 and UDP headers.
pub const HEADERS: usize = 28;
/// The bytes at the start of a payload that say when it was made, with a check of that time.
pub(crate) const STAMP_LEN: usize = 12;
const FILLER: u8 = 0x5a;

pub struct Sender {
    signer: Signer,
    outbound: Outbound,
    forward: Option<ForwardKey>,
    is_detached: bool,
    costs: Costs,
    /// The time until which the signer is busy, in nanoseconds.
    clock: u64,
    queue: VecDeque<(u64, usize)>,
    queue_bound: usize,
    /// When each payload in an unsigned block was made.
    unsigned: VecDeque<u64>,
    payload: Vec<u8>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    pub payloads: u64,
    pub payload_bytes: u64,
    /// A detached flow's payloads are among these.
    pub datagrams: u64,
    pub datagram_bytes: u64,
    pub signatures: u64,
    pub largest_block: usize,
    pub dropped: u64,
    pub busy_seconds: f64,
    /// What would be left of that if every block waited with many others.
    #[serde(skip)]
    pub least_seconds: f64,
    /// When the last payload was made. The sender's own clock also runs while it works off a backlog.
    #[serde(skip)]
    pub offered_seconds: f64,
    pub longest_wait_seconds: f64,
}

/// Takes a datagram's time in nanoseconds, its bytes, and whether the signer has made it.
pub type Emit<'a> = &'a mut dyn FnMut(u64, &[u8], bool);

impl Totals {
    /// Bytes that signing adds on the wire, the headers of further datagrams among them, for each byte of payload.
    pub fn overhead_share(&self) -> f64 {
        (self.added_bytes() + HEADERS as u64 * (self.datagrams - self.payloads)) as f64
            / self.payload_bytes as f64
    }

    pub fn overhead_bytes_per_payload(&self) -> f64 {
        self.added_bytes() as f64 / self.payloads as f64
    }

    pub fn mean_block(&self) -> f64 {
        self.payloads as f64 / self.signatures as f64
    }

    fn added_bytes(&self) -> u64 {
        self.datagram_bytes - self.payload_bytes
    }

    fn send(&mut self, time: u64, datagram: &[u8], is_signed: bool, emit: Emit<'_>) {
        self.datagrams += 1;
        self.datagram_bytes += datagram.len() as u64;
        emit(time, datagram, is_signed);
    }
}

impl Sender {
    /// A `forward` key is that of `key`, and starts at zero, as virtual time does. `room` is
    /// the longest UDP payload.
    pub fn new(
        key: &SecretKey,
        forward: Option<ForwardKey>,
        settings: &BlockSettings,
        room: usize,
        costs: Costs,
        queue_bound: usize,
    ) -> Result<Self> {
        Ok(Self {
            // A flow with no limit on its delay is taken for a file.
            signer: Signer::new(key, &settings.options().spread(settings.delay.is_some()))?,
            outbound: Outbound::new(Stream::unnamed(), room),
            forward,
            is_detached: settings.redundancy.is_some(),
            costs,
            clock: 0,
            queue: VecDeque::new(),
            queue_bound,
            unsigned: VecDeque::new(),
            payload: Vec::new(),
            totals: Totals::default(),
        })
    }

    /// A payload is made at `time`, which is no earlier than the last.
    pub fn offer(&mut self, time: u64, len: usize, emit: Emit<'_>) -> Result<()> {
        self.work_until(time, emit)?;
        if self.queue.len() < self.queue_bound {
            self.queue.push_back((time, len));
        } else {
            self.totals.dropped += 1;
        }
        self.clock = self.clock.max(time);
        self.totals.offered_seconds = time as f64 / 1e9;
        Ok(())
    }

    pub fn finish(&mut self, emit: Emit<'_>) -> Result<()> {
        while !self.queue.is_empty() {
            self.work_until(self.clock + 1, emit)?;
        }
        // An end mark of its own would count as one payload more.
        if self.signer.has_open_block() {
            self.signer.finish(timestamp(self.clock));
        }
        self.signer.seal(timestamp(self.clock));
        self.sign_closed(emit)
    }

    /// The sender's time. Nothing that is sent later has an earlier one.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    fn work_until(&mut self, end: u64, emit: Emit<'_>) -> Result<()> {
        while self.clock < end {
            let now = timestamp(self.clock);
            if let Some(key) = &mut self.forward {
                key.advance(now)?;
            }
            if let Some((made, len)) = self.queue.pop_front() {
                self.unsigned.push_back(made);
                write_payload(made, len, &mut self.payload);
                self.signer.push(&mut self.outbound, &self.payload, now)?;
                self.totals.payloads += 1;
                self.totals.payload_bytes += len as u64;
                if self.is_detached {
                    self.totals.send(self.clock, &self.payload, false, emit);
                }
            } else {
                let wait = self.signer.timeout(now);
                let next = wait.map(|wait| 1000 * now.saturating_add(wait).as_micros());
                match next.filter(|&next| next < end) {
                    Some(next) => self.clock = self.clock.max(next),
                    None => return Ok(()),
                }
                self.signer.poll(timestamp(self.clock));
            }
            self.sign_closed(emit)?;
        }
        Ok(())
    }

    fn sign_closed(&mut self, emit: Emit<'_>) -> Result<()> {
        let now = timestamp(self.clock);
        while let Some(signed) = self.signer.take_transmit(now, None)? {
            if signed.covers() == 0 {
                for notice in signed.notices() {
                    self.totals.send(self.clock, notice, true, emit);
                }
                continue;
            }
            let Costs { signer_payload_seconds, io_seconds, .. } = self.costs;
            let sign_seconds = self.costs.signature_seconds(self.queue.len() / signed.covers())[0];
            let datagrams =
                signed.packets().len() + signed.covers() * (1 + usize::from(self.is_detached));
            let work = sign_seconds
                + signed.covers() as f64 * signer_payload_seconds
                + datagrams as f64 * io_seconds;
            self.clock += nanoseconds(work);
            self.totals.busy_seconds += work;
            self.totals.least_seconds += work - (sign_seconds - self.costs.busy_sign_seconds);
            let done = if self.is_detached {
                signed.covers()
            } else {
                signed.packets().filter(|packet| packet.completes_payload()).count()
            };
            let oldest = self.unsigned.drain(..done).next();
            let wait = oldest.map_or(0.0, |made| (self.clock - made) as f64 / 1e9);
            self.totals.longest_wait_seconds = self.totals.longest_wait_seconds.max(wait);
            self.totals.signatures += 1;
            self.totals.largest_block = self.totals.largest_block.max(signed.covers());
            for datagram in signed.datagrams() {
                self.totals.send(self.clock, datagram, true, emit);
            }
            self.signer.recycle(signed);
        }
        Ok(())
    }
}

pub fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

pub(crate) fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp::from_micros(nanoseconds / 1000)
}

fn write_payload(made: u64, len: usize, payload: &mut Vec<u8>) {
    payload.clear();
    payload.extend(made.to_le_bytes().into_iter().chain(check_of(made)));
    payload.resize(len, FILLER);
}

/// When the payload was made, or `None` if no sender makes such a payload.
pub(crate) fn read_payload(payload: &[u8]) -> Option<u64> {
    let (stamp, rest) = payload.split_first_chunk::<STAMP_LEN>()?;
    let made = u64::from_le_bytes(*stamp.first_chunk()?);
    (stamp[8..] == check_of(made) && rest.iter().fold(0, |all, byte| all | byte ^ FILLER) == 0)
        .then_some(made)
}

fn check_of(made: u64) -> [u8; 4] {
    ((made >> 32) as u32 ^ made as u32).to_le_bytes()
}
