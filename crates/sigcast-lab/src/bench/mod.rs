//! Benchmarks. Each row is a ratio to a baseline that ran alternately with it, since absolute
//! times drift between machines and from minute to minute.

mod baselines;
mod command;
mod detached;
pub mod forward;
mod group;
pub mod intel;
mod library;
mod logs;
mod network;
mod papers;
mod program;
mod receipts;
mod row;
mod schemes;
mod tables;
mod timed;
#[cfg(target_os = "linux")]
mod trains;
mod workdir;

use anyhow::Result;

pub use command::rows as command;
pub use detached::rows as detached;
pub use forward::rows as forward;
pub use group::rows as group;
pub use library::headline;
pub use logs::rows as logs;
pub use network::stream_rows as streams;
pub use papers::rows as papers;
pub use receipts::rows as receipts;
pub use row::{Row, headings, page};
use row::{Target, Unit};
pub use schemes::{key_rows as key, rows as schemes};

/// A run of the suites: how long they measure, and where their rows go.
pub struct Bench<'a> {
    /// With few and short samples, which only show that everything runs.
    pub is_quick: bool,
    pub report: &'a mut dyn FnMut(Row) -> Result<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Sign,
    Verify,
}

pub fn flow(bench: &mut Bench<'_>) -> Result<()> {
    library::flow_rows(bench)?;
    network::flow_rows(bench)?;
    #[cfg(target_os = "linux")]
    trains::gigabit_rows(bench)?;
    program::flow_rows(bench)
}

pub fn flood(bench: &mut Bench<'_>) -> Result<()> {
    #[cfg(target_os = "linux")]
    trains::flood_row(bench)?;
    network::flood_row(bench)
}

impl Bench<'_> {
    fn pick(&self, full: usize, quick: usize) -> usize {
        if self.is_quick { quick } else { full }
    }

    fn time(&mut self, name: impl Into<String>, measured: Measured, target: Target) -> Result<()> {
        (self.report)(Row { name: name.into(), measured, unit: Unit::Seconds, target })
    }

    fn rate(&mut self, name: impl Into<String>, measured: Measured, target: Target) -> Result<()> {
        (self.report)(Row { name: name.into(), measured, unit: Unit::PerSecond, target })
    }

    fn bytes(&mut self, name: impl Into<String>, measured: Measured, target: Target) -> Result<()> {
        (self.report)(Row { name: name.into(), measured, unit: Unit::Bytes, target })
    }

    fn count(&mut self, name: impl Into<String>, measured: Measured, target: Target) -> Result<()> {
        (self.report)(Row { name: name.into(), measured, unit: Unit::Count, target })
    }

    /// Reports the times to sign and to verify.
    fn pair(&mut self, work: &str, measured: [Measured; 2], targets: [Target; 2]) -> Result<()> {
        self.time(format!("sign {work}"), measured[0], targets[0])?;
        self.time(format!("verify {work}"), measured[1], targets[1])
    }
}

impl Verb {
    const BOTH: [(&str, Self); 2] = [("sign", Self::Sign), ("verify", Self::Verify)];
}

/// Medians over the rounds.
#[derive(Clone, Copy)]
pub struct Measured {
    pub ours: f64,
    pub baseline: f64,
    /// The median of each round's own ratio, so that drift between rounds cancels.
    pub ratio: f64,
}

impl Measured {
    fn of(rounds: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        Self {
            ours: quantile(rounds.clone().map(|(ours, _)| ours), 0.5),
            baseline: quantile(rounds.clone().map(|(_, baseline)| baseline), 0.5),
            ratio: quantile(rounds.map(|(ours, baseline)| ours / baseline), 0.5),
        }
    }

    fn once(ours: f64, baseline: f64) -> Self {
        Self { ours, baseline, ratio: ours / baseline }
    }

    /// Alternates first for signing, and then for verifying.
    fn both(
        rounds: usize,
        mut ours: impl FnMut(Verb) -> Result<f64>,
        mut baseline: impl FnMut(Verb) -> Result<f64>,
    ) -> Result<[Self; 2]> {
        let mut measure = |verb| Self::alternating(rounds, || ours(verb), || baseline(verb));
        Ok([measure(Verb::Sign)?, measure(Verb::Verify)?])
    }

    /// Runs the two in turn. Each returns its own measurement.
    fn alternating(
        rounds: usize,
        mut ours: impl FnMut() -> Result<f64>,
        mut baseline: impl FnMut() -> Result<f64>,
    ) -> Result<Self> {
        let pairs = (0..rounds).map(|_| Ok((ours()?, baseline()?))).collect::<Result<Vec<_>>>()?;
        Ok(Self::of(pairs.into_iter()))
    }
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((share * values.len() as f64) as usize).copied().unwrap_or(0.0)
}
