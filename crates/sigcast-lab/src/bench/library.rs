//! Signing and verifying through the library's public API, on one core.

use std::hint::black_box;

use anyhow::{Result, ensure};
use sigcast::flow::{
    Arrival, NodeWidth, Outbound, Signer, SignerOptions, Stream, Verdict, Verifier, VerifierOptions,
};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::clock;

use super::Target::{AtMost, Ratio, TimesAsFast};
use super::baselines::{self, PlainTree, seconds_each};
use super::{Bench, Measured, Verb};

/// The longest UDP payload under an MTU of 1500.
pub(super) const MAX_PACKET: usize = 1472;
/// Payloads in one round.
const ROUND: usize = 1024;
/// Datagrams given to the verifier at once, as one batched socket call would.
pub(super) const BATCH: usize = 64;
/// Rounds before the measured ones, to fill caches and build the key's table.
const WARM_UP: usize = 8;
const TRUSTED_KEYS: usize = 1000;

/// A signer and a live verifier that go on from round to round.
pub(super) struct Flow {
    signer: Signer,
    /// Payloads take the streams in turn.
    streams: Vec<(Stream, Outbound)>,
    verifier: Verifier,
    loss: f64,
    rng: fastrand::Rng,
}

impl Flow {
    /// One stream under a new Ed25519 key.
    pub(super) fn new(options: &SignerOptions, payloads: &[Vec<u8>]) -> Result<Self> {
        Self::of(&SecretKey::generate(Scheme::Ed25519)?, 1, MAX_PACKET, options, payloads)
    }

    /// A flow whose verifier trusts so many keys, of which the signer's is the last.
    fn among(count: usize, payloads: &[Vec<u8>]) -> Result<Self> {
        let keys = (0..count).map(|_| SecretKey::generate(Scheme::Ed25519));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let trusted = keys.iter().map(|key| key.public_key().clone());
        let verifier = Verifier::new(trusted, &VerifierOptions::new())?;
        let alone = Self::of(&keys[count - 1], 1, MAX_PACKET, &SignerOptions::new(), payloads)?;
        Ok(Self { verifier, ..alone })
    }

    pub(super) fn of(
        key: &SecretKey,
        streams: usize,
        max_packet: usize,
        options: &SignerOptions,
        payloads: &[Vec<u8>],
    ) -> Result<Self> {
        let streams = (0..streams).map(|number| Stream::named(&format!("sigcast bench {number}")));
        let mut flow = Self {
            signer: Signer::new(key, options)?,
            streams: streams.map(|stream| (stream, Outbound::new(stream, max_packet))).collect(),
            verifier: Verifier::new([key.public_key().clone()], &VerifierOptions::new())?,
            loss: 0.0,
            rng: fastrand::Rng::with_seed(1),
        };
        (0..WARM_UP).try_for_each(|_| flow.verify(payloads).map(drop))?;
        Ok(flow)
    }

    fn sign_into(&mut self, payloads: &[Vec<u8>], mut send: impl FnMut(&[u8])) -> Result<()> {
        let now = clock::now();
        for (payload, stream) in payloads.iter().zip((0..self.streams.len()).cycle()) {
            self.signer.push(&mut self.streams[stream].1, payload, now)?;
            if self.signer.has_full_batch(false) {
                self.signer.drain(&mut send)?;
            }
        }
        self.signer.flush(now);
        Ok(self.signer.drain(send)?)
    }

    /// The seconds for each payload.
    pub(super) fn time(&mut self, verb: Verb, payloads: &[Vec<u8>]) -> Result<f64> {
        if verb == Verb::Verify {
            return self.verify(payloads);
        }
        seconds_each(payloads.len(), || self.sign_into(payloads, |packet| _ = black_box(packet)))
    }

    /// Payloads a second.
    pub(super) fn rate(&mut self, verb: Verb, payloads: &[Vec<u8>]) -> Result<f64> {
        self.time(verb, payloads).map(f64::recip)
    }

    /// The time for each payload that arrives. Every round's packets are new to the verifier.
    fn verify(&mut self, payloads: &[Vec<u8>]) -> Result<f64> {
        let mut packets = Vec::new();
        self.sign_into(payloads, |packet| packets.push(packet.to_vec()))?;
        let streams = self.streams.iter().map(|(stream, _)| *stream).cycle();
        let mut packets = Vec::from_iter(packets.into_iter().zip(streams));
        let sent = packets.len();
        packets.retain(|_| self.rng.f64() >= self.loss);
        let expected = payloads.len() - (sent - packets.len());
        let (mut arrivals, mut delivered) = (Vec::with_capacity(BATCH), 0);
        seconds_each(expected, || {
            for batch in packets.chunks(BATCH) {
                let now = clock::now();
                arrivals.clear();
                arrivals
                    .extend(batch.iter().map(|(bytes, stream)| Arrival::new(bytes, *stream, now)));
                self.verifier.verify(&arrivals, |_, verdict| {
                    delivered += usize::from(matches!(black_box(verdict), Verdict::Delivered(_)));
                });
            }
            ensure!(delivered == expected, "only {delivered} of {expected} payloads verified");
            Ok(())
        })
    }
}

pub(super) fn payloads(sizes: std::ops::RangeInclusive<usize>) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(2);
    (0..ROUND).map(|_| (0..rng.usize(sizes.clone())).map(|_| rng.u8(..)).collect()).collect()
}

/// Signing and verifying, each against an HMAC of the same payloads.
fn against_hmac(
    rounds: usize,
    options: &SignerOptions,
    payloads: &[Vec<u8>],
) -> Result<[Measured; 2]> {
    let mut flow = Flow::new(options, payloads)?;
    Measured::both(rounds, |verb| flow.time(verb, payloads), |_| baselines::hmac(payloads))
}

/// The first two rows, for the demo.
pub fn headline() -> Result<[Measured; 2]> {
    against_hmac(31, &SignerOptions::new(), &payloads(1024..=1024))
}

pub(super) fn flow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (rounds, defaults) = (bench.pick(101, 3), SignerOptions::new());
    let full = payloads(1024..=1024);
    let measured = against_hmac(rounds, &defaults, &full)?;
    bench.pair("1024 B, 256 a block / HMAC", measured, [AtMost(0.75), AtMost(0.9)])?;

    let mut flow = Flow::new(&defaults, &full)?;
    let each = |verb| baselines::ed25519(verb, &full[..32]);
    let measured = Measured::both(rounds, |verb| flow.time(verb, &full), each)?;
    bench.pair("1024 B, 256 a block / Ed25519 on each", measured, [20.0, 40.0].map(TimesAsFast))?;

    let (video, mut plain) = (payloads(1316..=1316), PlainTree::new());
    let mut flow = Flow::new(&defaults.clone().block(16).node_width(NodeWidth::Bytes16), &video)?;
    let measured =
        Measured::both(rounds, |verb| flow.time(verb, &video), |verb| plain.time(verb, &video))?;
    let name = "1316 B, 16 a block, 16 B nodes / plain tree";
    bench.pair(name, measured, [1.5, 1.2].map(TimesAsFast))?;

    for (work, sizes, targets) in [
        ("1316 B, defaults (4 a block)", 1316..=1316, [AtMost(1.0); 2]),
        ("1328 B, defaults (2 a block)", 1328..=1328, [AtMost(1.5); 2]),
        ("1472 B, defaults (2 pieces)", 1472..=1472, [Ratio; 2]),
        ("64 B, 256 a block", 64..=64, [Ratio, AtMost(1.0)]),
        ("64 to 1100 B mixed, 256 a block", 64..=1100, [Ratio; 2]),
        ("64 to 1472 B mixed, defaults", 64..=1472, [AtMost(1.2); 2]),
    ] {
        let measured = against_hmac(rounds, &defaults, &payloads(sizes))?;
        bench.pair(&format!("{work} / HMAC"), measured, targets)?;
    }

    let (mut one, mut many) = (Flow::new(&defaults, &video)?, Flow::among(TRUSTED_KEYS, &video)?);
    let measured = Measured::alternating(rounds, || many.verify(&video), || one.verify(&video))?;
    bench.time("verify 1316 B, 1,000 trusted keys / one", measured, AtMost(1.2))?;

    for loss in [10, 50] {
        let mut flow = Flow { loss: f64::from(loss) / 100.0, ..Flow::new(&defaults, &full)? };
        let measured =
            Measured::alternating(rounds, || flow.verify(&full), || baselines::hmac(&full))?;
        bench.time(format!("verify 1024 B, 256 a block, {loss}% loss / HMAC"), measured, Ratio)?;
    }
    Ok(())
}
