//! Seeded traffic: when each payload is made, and how long it is.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sigcast_io::quantity::Rate;
use sigcast_io::{Carries, Endpoint, Kind};

/// How far a variable rate strays, as in ForwardDiffSig's simulator, and how long it stays on average.
const SWING: f64 = 0.7;
const STEADY_SECONDS: f64 = 0.2;
const MAX_CAPTURED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Constant,
    Variable,
    Poisson,
}

#[derive(Clone)]
pub struct Traffic {
    source: Source,
    pub packets_per_second: f64,
}

#[derive(Clone)]
enum Source {
    Drawn(Pattern, RangeInclusive<usize>),
    /// Each payload's length, and the time until the next as a multiple of the mean. The list repeats.
    Captured(std::sync::Arc<[(usize, f64)]>),
}

impl Traffic {
    pub fn drawn(pattern: Pattern, lengths: RangeInclusive<usize>, rate: Rate) -> Self {
        Self { source: Source::Drawn(pattern, lengths), packets_per_second: 1.0 }.at(rate)
    }

    /// The first million UDP datagrams, at their own pace unless there is a `rate`.
    pub fn captured(capture: &Endpoint, rate: Option<Rate>) -> Result<Self> {
        ensure!(capture.capture_path().is_some(), "--capture is a pcap or pcapng file");
        let (mut source, mut found) = (capture.open_source(Carries::Payloads)?, Vec::new());
        while found.len() < MAX_CAPTURED
            && let Some(batch) = source.read(Duration::from_secs(1))?
        {
            let datagrams = batch.iter().filter(|origin| origin.item.kind == Kind::Datagram);
            for origin in datagrams {
                found.push((origin.body().len(), origin.item.time.unwrap_or_default()));
            }
        }
        source.cut_short().iter().for_each(sigcast_io::console::warning);
        ensure!(found.iter().any(|(len, _)| *len > 0), "{capture} holds no UDP payload");
        let gaps = found.windows(2).map(|pair| pair[1].1.saturating_since(pair[0].1));
        let gaps = Vec::from_iter(gaps.map(|gap| gap.as_secs_f64()));
        let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
        let steps = gaps.iter().map(|gap| if mean > 0.0 { gap / mean } else { 1.0 }).chain([1.0]);
        let source = Source::Captured(found.iter().map(|(len, _)| *len).zip(steps).collect());
        let traffic = Self { source, packets_per_second: mean.recip() };
        match rate {
            Some(rate) => Ok(traffic.at(rate)),
            None if mean > 0.0 => Ok(traffic),
            None => bail!("the datagrams of {capture} all have one time; give a --rate"),
        }
    }

    pub(crate) fn at(self, rate: Rate) -> Self {
        let packets_per_second = match rate {
            Rate::Packets(rate) => rate,
            Rate::Bits(rate) => rate / 8.0 / self.mean_len(),
        };
        Self { packets_per_second, ..self }
    }

    /// A variable rate, held at its highest.
    pub fn at_peak(self) -> Self {
        let Source::Drawn(Pattern::Variable, lengths) = self.source else { return self };
        let peak = Rate::Packets((1.0 + SWING) * self.packets_per_second);
        Self::drawn(Pattern::Constant, lengths, peak)
    }

    pub fn mean_len(&self) -> f64 {
        match &self.source {
            Source::Drawn(_, lengths) => (lengths.start() + lengths.end()) as f64 / 2.0,
            Source::Captured(all) => {
                all.iter().map(|(len, _)| *len as f64).sum::<f64>() / all.len() as f64
            }
        }
    }

    pub fn bits_per_second(&self) -> f64 {
        8.0 * self.mean_len() * self.packets_per_second
    }

    pub fn captured_packets(&self) -> Option<usize> {
        if let Source::Captured(all) = &self.source { Some(all.len()) } else { None }
    }

    /// An endless run of payloads, each as its time in seconds from zero and its length.
    pub(crate) fn payloads(&self, seed: u64) -> impl Iterator<Item = (f64, usize)> + Send + use<> {
        let (source, mean_len, mean_gap) =
            (self.source.clone(), self.mean_len(), self.packets_per_second.recip());
        let (mut rng, mut time, mut speed, mut jumps_at) =
            (fastrand::Rng::with_seed(seed), 0.0, 1.0, 0.0);
        (0..).map(move |number: usize| {
            let (len, step) = match &source {
                Source::Captured(all) => all[number % all.len()],
                Source::Drawn(Pattern::Poisson, lengths) => {
                    (rng.usize(lengths.clone()), exponential(&mut rng))
                }
                Source::Drawn(pattern, lengths) => {
                    if *pattern == Pattern::Variable && time >= jumps_at {
                        // A slow packet outlasts its turn, so each rate gets several, or the mean would fall.
                        let stays = (STEADY_SECONDS * exponential(&mut rng)).max(20.0 * mean_gap);
                        (speed, jumps_at) = (1.0 + SWING * (2.0 * rng.f64() - 1.0), time + stays);
                    }
                    let len = rng.usize(lengths.clone());
                    (len, len as f64 / mean_len / speed)
                }
            };
            let made = time;
            time += step * mean_gap;
            (made, len)
        })
    }
}

/// Draws from the exponential distribution with a mean of one.
pub(crate) fn exponential(rng: &mut fastrand::Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}
