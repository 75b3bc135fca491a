//! The detached mode through the library's public API, on one core.

use std::hint::black_box;

use anyhow::{Result, ensure};
use sigcast::flow::{
    Arrival, Outbound, Receiver, Signer, SignerOptions, Stream, Verdict, VerifierOptions,
};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::clock;

use super::Target::AtMost;
use super::baselines::{self, seconds_each};
use super::library::{BATCH, MAX_PACKET, payloads};
use super::{Bench, Measured, Verb};
use crate::sender::HEADERS;

const BLOCK: usize = 256;

struct Flow {
    signer: Signer,
    outbound: Outbound,
    verifier: Receiver,
    payloads: Vec<Vec<u8>>,
    rng: fastrand::Rng,
}

impl Flow {
    fn new(key: &SecretKey, bench: &Bench<'_>) -> Result<Self> {
        let mut flow = Self {
            signer: Signer::new(key, &SignerOptions::new().block(BLOCK).detached(0.1))?,
            outbound: Outbound::new(Stream::unnamed(), MAX_PACKET),
            verifier: Receiver::detached([key.public_key().clone()], &VerifierOptions::new())?,
            payloads: payloads(1316..=1316),
            rng: fastrand::Rng::with_seed(1),
        };
        // Warm up until the verifier's memory of digests is full, as it is in a flow that has run for a while.
        (0..bench.pick(160, 1)).try_for_each(|_| flow.verify(0.0).map(drop))?;
        Ok(flow)
    }

    fn against_hmac(&mut self, bench: &Bench<'_>) -> Result<[Measured; 2]> {
        let (rounds, same) = (bench.pick(101, 3), self.payloads.clone());
        let ours = |verb| if verb == Verb::Sign { self.sign() } else { self.verify(0.0) };
        Measured::both(rounds, ours, |_| baselines::hmac(&same))
    }

    /// Makes every payload new, as they are in a real flow.
    fn renew(&mut self) {
        self.payloads.iter_mut().for_each(|payload| self.rng.fill(&mut payload[..8]));
    }

    fn sign_block(&mut self, block: usize, send: impl FnMut(&[u8])) -> Result<()> {
        let now = clock::now();
        for payload in &self.payloads[block * BLOCK..][..BLOCK] {
            self.signer.push(&mut self.outbound, payload, now)?;
        }
        self.signer.poll(now);
        Ok(self.signer.drain(send)?)
    }

    /// Sends the repair shards that would follow later.
    fn send_rest(&mut self, send: impl FnMut(&[u8])) -> Result<()> {
        self.signer.flush(clock::now());
        Ok(self.signer.drain(send)?)
    }

    fn sign(&mut self) -> Result<f64> {
        let count = self.payloads.len();
        seconds_each(count, || {
            (0..count / BLOCK)
                .try_for_each(|block| self.sign_block(block, |shard| _ = black_box(shard)))
        })
    }

    /// Each block's shards, without those that are lost.
    fn manifests(&mut self, loss: f64) -> Result<Vec<Vec<Vec<u8>>>> {
        let blocks = self.payloads.len() / BLOCK;
        self.send_rest(|_| {})?;
        let manifest = |block| {
            let mut shards = Vec::new();
            self.sign_block(block, |shard| shards.push(shard.to_vec()))?;
            if block + 1 == blocks {
                self.send_rest(|shard| shards.push(shard.to_vec()))?;
            }
            shards.retain(|_| self.rng.f64() >= loss);
            Ok(shards)
        };
        (0..blocks).map(manifest).collect()
    }

    /// As on a network, each payload comes before its manifest and has to wait.
    fn verify(&mut self, loss: f64) -> Result<f64> {
        self.renew();
        let manifests = self.manifests(loss)?;
        let (mut arrivals, mut delivered) = (Vec::with_capacity(BATCH), 0);
        let mut count = |_, verdict: Verdict<'_>| {
            delivered += usize::from(matches!(black_box(verdict), Verdict::Delivered(_)))
        };
        let seconds = seconds_each(self.payloads.len(), || {
            for (block, shards) in self.payloads.chunks(BLOCK).zip(&manifests) {
                let batches = block.chunks(BATCH).map(|batch| (batch, false));
                for (batch, are_shards) in batches.chain([(&shards[..], true)]) {
                    let (stream, now) = (Stream::unnamed(), clock::now());
                    arrivals.clear();
                    arrivals.extend(batch.iter().map(|bytes| Arrival::new(bytes, stream, now)));
                    match are_shards {
                        true => self.verifier.manifests(&arrivals, &mut count),
                        false => self.verifier.receive(&arrivals, &mut count),
                    }
                }
            }
            Ok(())
        })?;
        ensure!(
            delivered == self.payloads.len() || loss > 0.0 && delivered > 0,
            "the verifier delivered only {delivered} payloads"
        );
        Ok(seconds)
    }
}

/// Signing and verifying 1316-byte payloads.
pub(super) fn against_hmac(key: &SecretKey, bench: &Bench<'_>) -> Result<[Measured; 2]> {
    Flow::new(key, bench)?.against_hmac(bench)
}

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    let mut flow = Flow::new(&SecretKey::generate(Scheme::Ed25519)?, bench)?;
    let (rounds, same) = (bench.pick(101, 3), flow.payloads.clone());
    let measured = flow.against_hmac(bench)?;
    bench.pair("1316 B detached, 256 a block / HMAC", measured, [AtMost(0.75), AtMost(0.9)])?;
    let measured = Measured::alternating(rounds, || flow.verify(0.1), || baselines::hmac(&same))?;
    bench.time("verify 1316 B detached, 10% of shards lost / HMAC", measured, AtMost(0.8))?;

    // The IPv4 and UDP headers of each shard count as overhead too.
    let manifest_bytes: usize =
        flow.manifests(0.0)?.iter().flatten().map(|shard| HEADERS + shard.len()).sum();
    let payload_bytes: usize = same.iter().map(Vec::len).sum();
    let measured = Measured::once(manifest_bytes as f64, payload_bytes as f64);
    bench.bytes("manifest bytes, 1316 B detached / payload bytes", measured, AtMost(0.06))
}
