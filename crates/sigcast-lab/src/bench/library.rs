//! Signing and verifying through the library's public API, on one core.

use std::hint::black_box;

use anyhow::{Result, ensure};
use sigcast::flow::{
    Arrival, NodeWidth, Outbound, Signer, SignerOptions, Stream, Verdict, Verifier, VerifierOptions,
};
use sigcast::key::{Scheme, SecretKey};
use sigcast_io::units;

use super::baselines::{self, PlainTree, seconds_each};
use super::{Effort, Measured, Report, Row, Target};

/// Payloads in one round.
const ROUND: usize = 1024;
/// Datagrams given to the verifier at once, as one batched socket call would.
pub(super) const BATCH: usize = 64;
/// Rounds before the measured ones, to fill caches and build the key's table.
const WARM_UP: usize = 8;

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
    fn new(options: &SignerOptions, payloads: &[Vec<u8>]) -> Result<Self> {
        Self::of_streams(1, options, payloads)
    }

    pub(super) fn of_streams(
        count: usize,
        options: &SignerOptions,
        payloads: &[Vec<u8>],
    ) -> Result<Self> {
        Self::of(&SecretKey::generate(Scheme::Ed25519)?, (count, 1472), options, payloads)
    }

    pub(super) fn of(
        key: &SecretKey,
        (streams, max_packet): (usize, usize),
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
        let now = units::now();
        for (payload, stream) in payloads.iter().zip((0..self.streams.len()).cycle()) {
            self.signer.push(&mut self.streams[stream].1, payload, now)?;
            self.signer.drain(&mut send)?;
        }
        self.signer.flush(now);
        Ok(self.signer.drain(send)?)
    }

    pub(super) fn sign(&mut self, payloads: &[Vec<u8>]) -> Result<f64> {
        seconds_each(payloads.len(), || self.sign_into(payloads, |packet| _ = black_box(packet)))
    }

    /// The time for each payload that arrives. Every round's packets are new to the verifier.
    pub(super) fn verify(&mut self, payloads: &[Vec<u8>]) -> Result<f64> {
        let mut packets = Vec::new();
        self.sign_into(payloads, |packet| packets.push(packet.to_vec()))?;
        let mut packets: Vec<_> = packets
            .into_iter()
            .zip(self.streams.iter().map(|(stream, _)| *stream).cycle())
            .collect();
        let sent = packets.len();
        packets.retain(|_| self.rng.f64() >= self.loss);
        let expected = payloads.len() - (sent - packets.len());
        let (mut arrivals, mut delivered) = (Vec::with_capacity(BATCH), 0);
        seconds_each(expected, || {
            for batch in packets.chunks(BATCH) {
                let now = units::now();
                arrivals.clear();
                arrivals.extend(
                    batch.iter().map(|(packet, stream)| Arrival::new(packet, *stream, now)),
                );
                self.verifier.verify(&arrivals, |_, verdict| {
                    delivered += usize::from(matches!(black_box(verdict), Verdict::Delivered(_)));
                });
            }
            ensure!(
                delivered == expected,
                "the verifier delivered {delivered} of {expected} payloads"
            );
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
    Ok([
        Measured::alternating(rounds, || flow.sign(payloads), || baselines::hmac(payloads))?,
        Measured::alternating(rounds, || flow.verify(payloads), || baselines::hmac(payloads))?,
    ])
}

/// The first two rows, for the demo.
pub fn headline() -> Result<[Measured; 2]> {
    against_hmac(31, &SignerOptions::new(), &payloads(1024..=1024))
}

pub(super) fn flow_rows(effort: Effort, report: Report<'_>) -> Result<()> {
    let (rounds, defaults) = (effort.pick(101, 3), SignerOptions::new());
    let full = payloads(1024..=1024);
    let measured = against_hmac(rounds, &defaults, &full)?;
    Row::pair(
        report,
        "1024 B, 256 a block / HMAC",
        measured,
        [Target::AtMost(0.75), Target::AtMost(0.9)],
    )?;

    let (mut flow, few) = (Flow::new(&defaults, &full)?, &full[..32]);
    let measured = [
        Measured::alternating(rounds, || flow.sign(&full), || baselines::ed25519_sign(few))?,
        Measured::alternating(rounds, || flow.verify(&full), || baselines::ed25519_verify(few))?,
    ];
    Row::pair(
        report,
        "1024 B, 256 a block / Ed25519 on each",
        measured,
        [Target::TimesAsFast(20.0), Target::TimesAsFast(40.0)],
    )?;

    let video = payloads(1316..=1316);
    let (mut flow, mut plain) = (
        Flow::new(&defaults.clone().block(16).node_width(NodeWidth::Bytes16), &video)?,
        PlainTree::new(),
    );
    let measured = [
        Measured::alternating(rounds, || flow.sign(&video), || plain.sign(&video))?,
        Measured::alternating(rounds, || flow.verify(&video), || plain.verify())?,
    ];
    Row::pair(
        report,
        "1316 B, 16 a block, 16 B nodes / plain tree",
        measured,
        [Target::TimesAsFast(1.5), Target::TimesAsFast(1.2)],
    )?;

    for (work, sizes) in [
        ("1316 B, defaults (4 a block)", 1316..=1316),
        ("1328 B, defaults (2 a block)", 1328..=1328),
        ("1472 B, defaults (2 pieces)", 1472..=1472),
        ("64 B, 256 a block", 64..=64),
        ("64 to 1100 B mixed, 256 a block", 64..=1100),
        ("64 to 1472 B mixed, defaults", 64..=1472),
    ] {
        Row::pair(
            report,
            &format!("{work} / HMAC"),
            against_hmac(rounds / 3, &defaults, &payloads(sizes))?,
            [Target::None; 2],
        )?;
    }

    for loss in [10, 50] {
        let mut flow = Flow { loss: f64::from(loss) / 100.0, ..Flow::new(&defaults, &full)? };
        let measured =
            Measured::alternating(rounds, || flow.verify(&full), || baselines::hmac(&full))?;
        report(Row::time(
            format!("verify 1024 B, 256 a block, {loss}% loss / HMAC"),
            measured,
            Target::None,
        ))?;
    }
    Ok(())
}
