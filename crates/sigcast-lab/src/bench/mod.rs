//! Benchmarks. Each row is a ratio to a baseline that ran alternately with it, since absolute
//! times drift between machines and from minute to minute.

mod baselines;
mod command;
mod detached;
mod flood;
mod forward;
mod group;
mod library;
mod network;
mod papers;
mod program;
mod receipts;
mod schemes;
mod streams;

use anyhow::Result;
use serde_json::{Value, json};

pub use command::rows as command;
pub use detached::rows as detached;
pub use flood::rows as flood;
pub use forward::rows as forward;
pub use group::rows as group;
pub use library::headline;
pub use papers::rows as papers;
pub use receipts::rows as receipts;
pub use schemes::{key_rows as key, rows as schemes};
pub use streams::rows as streams;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Full,
    Quick,
}

impl Effort {
    fn pick(self, full: usize, quick: usize) -> usize {
        if self == Self::Full { full } else { quick }
    }
}

pub type Report<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

pub fn flow(effort: Effort, report: Report<'_>) -> Result<()> {
    library::flow_rows(effort, report)?;
    network::flow_rows(effort, report)?;
    program::flow_rows(effort, report)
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

    /// Runs both in turn. Each returns its own measurement.
    fn alternating(
        rounds: usize,
        mut ours: impl FnMut() -> Result<f64>,
        mut baseline: impl FnMut() -> Result<f64>,
    ) -> Result<Self> {
        let pairs = (0..rounds).map(|_| Ok((ours()?, baseline()?))).collect::<Result<Vec<_>>>()?;
        Ok(Self::of(pairs.into_iter()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    PerSecond,
}

#[derive(Clone, Copy)]
enum Target {
    None,
    /// sigcast's figure over the baseline's.
    AtMost(f64),
    AtLeast(f64),
    /// How far that may be from one.
    Within(f64),
    /// The baseline's time over sigcast's.
    TimesAsFast(f64),
    /// The same, with nothing to reach.
    Gain,
}

pub struct Row {
    pub name: String,
    pub measured: Measured,
    pub unit: Unit,
    target: Target,
}

impl Row {
    fn time(name: impl Into<String>, measured: Measured, target: Target) -> Self {
        Self { name: name.into(), measured, unit: Unit::Seconds, target }
    }

    /// Reports a row for signing and one for verifying.
    fn pair(
        report: Report<'_>,
        work: &str,
        measured: [Measured; 2],
        targets: [Target; 2],
    ) -> Result<()> {
        let mut rows = ["sign", "verify"].into_iter().zip(measured).zip(targets);
        rows.try_for_each(|((verb, measured), target)| {
            report(Self::time(format!("{verb} {work}"), measured, target))
        })
    }

    /// In the sense of the row's target.
    pub fn ratio(&self) -> f64 {
        if self.is_speedup() { 1.0 / self.measured.ratio } else { self.measured.ratio }
    }

    fn is_speedup(&self) -> bool {
        matches!(self.target, Target::TimesAsFast(_) | Target::Gain)
    }

    /// The target, and whether it is met.
    fn outcome(&self) -> Option<(f64, bool)> {
        match self.target {
            Target::None | Target::Gain => None,
            Target::AtMost(most) => Some((most, self.ratio() <= most)),
            Target::Within(most) => Some((most, (self.ratio() - 1.0).abs() <= most)),
            Target::TimesAsFast(least) | Target::AtLeast(least) => {
                Some((least, self.ratio() >= least))
            }
        }
    }

    pub fn misses_target(&self) -> bool {
        self.outcome().is_some_and(|(_, met)| !met)
    }

    pub fn verdict(&self) -> String {
        let Some((target, met)) = self.outcome() else {
            return if self.is_speedup() { "(times as fast)".into() } else { String::new() };
        };
        let met = if met { "met" } else { "MISSED" };
        match self.target {
            Target::TimesAsFast(_) => format!("{target} times as fast: {met}"),
            Target::Within(_) => format!("within {target} of 1: {met}"),
            Target::AtLeast(_) => format!("at least {target}: {met}"),
            _ => format!("at most {target}: {met}"),
        }
    }

    pub fn to_json(&self) -> Value {
        let mut row = json!({
            "name": self.name,
            "ratio": self.ratio(),
            "ratio_is": if matches!(self.target, Target::Within(_)) { "agreement" } else if self.is_speedup() || self.unit == Unit::PerSecond { "speedup" } else if matches!(self.target, Target::AtLeast(_)) { "share" } else { "cost" },
            "sigcast": self.measured.ours,
            "baseline": self.measured.baseline,
            "unit": match self.unit { Unit::Seconds => "seconds", Unit::Bytes => "bytes", Unit::Count => "count", Unit::PerSecond => "per_second" },
        });
        if let Some((target, met)) = self.outcome() {
            (row["target"], row["met"]) = (target.into(), met.into());
        }
        row
    }
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((share * values.len() as f64) as usize).copied().unwrap_or(0.0)
}
