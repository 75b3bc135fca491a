//! Payloads in, packets out.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use sigcast::flow::{
    self, Degree, MAX_PAYLOAD, NodeWidth, Outbound, SignerOptions, Stream, Transmit,
};
use sigcast::{Error, Timestamp};

use crate::convert::{Batch, Given, Now, Seconds, limit, timestamp};
use crate::error::{Result, bad_value};
use crate::key::SecretKey;
use crate::lock::Locked;

/// Signs one stream. There is not always one packet for each payload: one of more than 1,380 bytes
/// travels as several pieces, and a forward-secure key adds packets. Send all that are returned, and
/// do not pair them with the payloads.
///
/// `degree` 0 is a star. With `redundancy`, the loss that manifests must survive,
/// the flow is detached: send the payloads as they are, and the signer's packets on a second stream.
/// `delay` is by default 1 ms, or 100 ms if detached.
#[pyclass(frozen, module = "sigcast")]
pub struct Signer(Locked<Outbox>);

struct Outbox {
    signer: flow::Signer,
    outbound: Outbound,
}

#[derive(Clone, Copy, PartialEq)]
enum Closing {
    WhenDue,
    Now,
    ForGood,
}

type Packets<'py> = Result<Bound<'py, PyList>>;

#[pymethods]
impl Signer {
    #[new]
    #[pyo3(signature = (key, stream = "", *, block = 256, delay = Given(None), degree = 2, node_bytes = 32, max_packet = 1472, redundancy = None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        key: &SecretKey,
        stream: &str,
        block: usize,
        delay: Given,
        degree: u16,
        node_bytes: usize,
        max_packet: usize,
        redundancy: Option<f64>,
    ) -> Result<Self> {
        let usual_delay = Some(Seconds(if redundancy.is_some() { 0.1 } else { 0.001 }));
        let degree = if degree == 0 { Some(Degree::STAR) } else { Degree::new(degree) };
        let width = NodeWidth::new(node_bytes);
        let inline = SignerOptions::new()
            .block(block)
            .delay(limit(delay.0.unwrap_or(usual_delay))?)
            .degree(degree.ok_or_else(|| bad_value("degree is 0, or at least 2"))?)
            .node_width(width.ok_or_else(|| bad_value("node_bytes is 32, 20 or 16"))?);
        let options = redundancy.into_iter().fold(inline, SignerOptions::detached);
        let signer = flow::Signer::new(&key.0, &options)?;
        if max_packet < signer.least_packet() {
            return Err(Error::NoRoom(signer.least_packet()).into());
        }
        let outbound = Outbound::new(Stream::named(stream), max_packet);
        Ok(Self(Locked::new(Outbox { signer, outbound })))
    }

    /// Returns more packets than payloads if any is too long for one packet (1,380 bytes by default),
    /// so never zip the two. It signs the payloads with any that wait. `last` marks the flow's end.
    #[pyo3(signature = (payloads, *, last = false, now = None))]
    fn sign<'py>(&self, py: Python<'py>, payloads: Batch, last: bool, now: Now) -> Packets<'py> {
        self.run(py, &payloads, if last { Closing::ForGood } else { Closing::Now }, now)
    }

    /// Like `sign`, but leaves a block open until it is full or `delay` has passed, and spreads parity
    /// and seals over time, against bursts of loss. Call it again, perhaps with no payloads, within `timeout()`.
    #[pyo3(signature = (payloads, *, now = None))]
    fn push<'py>(&self, py: Python<'py>, payloads: Batch, now: Now) -> Packets<'py> {
        self.run(py, &payloads, Closing::WhenDue, now)
    }

    /// The seconds until `push` has packets without more payloads, or None if it will have none.
    #[pyo3(signature = (*, now = None))]
    fn timeout(&self, py: Python<'_>, now: Now) -> Result<Option<f64>> {
        let wait = self.0.with(py, |outbox| outbox.signer.timeout(timestamp(now)))?;
        Ok(wait.map(|wait| wait.as_secs_f64()))
    }
}

impl Signer {
    fn run<'py>(&self, py: Python<'py>, batch: &Batch, closing: Closing, now: Now) -> Packets<'py> {
        // Refused before any is taken, since an exception cannot say how many were.
        if batch.iter().any(|payload| payload.len() > MAX_PAYLOAD) {
            return Err(Error::PayloadTooLong.into());
        }
        let signed = self.0.with(py, |outbox| outbox.sign(batch, closing, timestamp(now)))??;
        let packets = PyList::empty(py);
        for datagram in signed.iter().flat_map(Transmit::datagrams) {
            packets.append(PyBytes::new(py, datagram))?;
        }
        self.0.if_free(|outbox| signed.into_iter().for_each(|spent| outbox.signer.recycle(spent)));
        Ok(packets)
    }
}

impl Outbox {
    /// Blocks are handed over whole, so that each packet is copied only once, into its `bytes`.
    fn sign(&mut self, batch: &Batch, closing: Closing, now: Timestamp) -> Result<Vec<Transmit>> {
        // Before any is taken, so that the same batch can be given again once the key has advanced.
        if !self.signer.can_sign(now) {
            return Err(Error::Expired.into());
        }
        let mut signed = Vec::new();
        let mut take = |signer: &mut flow::Signer| -> Result<()> {
            while let Some(transmit) = signer.take_transmit(now, None)? {
                signed.push(transmit);
            }
            Ok(())
        };
        for payload in batch.iter() {
            self.signer.push(&mut self.outbound, payload, now)?;
            if self.signer.has_full_batch(false) {
                take(&mut self.signer)?;
            }
        }
        match closing {
            Closing::WhenDue => self.signer.poll(now),
            Closing::Now => self.signer.flush(now),
            Closing::ForGood => _ = self.signer.finish(now),
        }
        take(&mut self.signer).map(|()| signed)
    }
}
