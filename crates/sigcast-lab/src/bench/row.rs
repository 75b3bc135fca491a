//! One result of a benchmark, with its target, as text, JSON or a chart.

use std::fmt;

use serde_json::{Value, json};
use sigcast_io::units;

use super::Measured;
use crate::page::{Bar, Chart, Page};

const HEADINGS: [&str; 5] = ["work / baseline", "sigcast", "baseline", "ratio", "target"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Seconds,
    Bytes,
    Count,
    PerSecond,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// sigcast's figure over the baseline's, with nothing to reach.
    Ratio,
    /// A limit on that ratio.
    AtMost(f64),
    AtLeast(f64),
    /// How far that ratio may be from one.
    Within(f64),
    /// The baseline's time over sigcast's.
    TimesAsFast(f64),
    /// The baseline's time over sigcast's, with nothing to reach.
    Gain,
}

pub struct Row {
    pub(super) name: String,
    pub(super) measured: Measured,
    pub(super) unit: Unit,
    pub(super) target: Target,
}

impl Row {
    /// The ratio, the way round in which the target states it.
    fn ratio(&self) -> f64 {
        if self.is_speedup() { 1.0 / self.measured.ratio } else { self.measured.ratio }
    }

    fn is_speedup(&self) -> bool {
        matches!(self.target, Target::TimesAsFast(_) | Target::Gain)
    }

    /// The target, and whether it is met.
    fn outcome(&self) -> Option<(f64, bool)> {
        match self.target {
            Target::Ratio | Target::Gain => None,
            Target::AtMost(most) => Some((most, self.ratio() <= most)),
            Target::Within(most) => Some((most, (self.ratio() - 1.0).abs() <= most)),
            Target::TimesAsFast(least) | Target::AtLeast(least) => {
                Some((least, self.ratio() >= least))
            }
        }
    }

    fn verdict(&self) -> String {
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
        let meaning = match self.target {
            Target::Within(_) => "agreement",
            _ if self.is_speedup() || self.unit == Unit::PerSecond => "speedup",
            Target::AtLeast(_) => "share",
            _ => "cost",
        };
        let unit = match self.unit {
            Unit::Seconds => "seconds",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
            Unit::PerSecond => "per_second",
        };
        let mut row = json!({
            "name": self.name,
            "ratio": self.ratio(),
            "ratio_is": meaning,
            "sigcast": self.measured.ours,
            "baseline": self.measured.baseline,
            "unit": unit,
        });
        if let Some((target, met)) = self.outcome() {
            (row["target"], row["met"]) = (target.into(), met.into());
        }
        row
    }
}

/// The line of headings above the rows.
pub fn headings() -> String {
    columns(&HEADINGS.map(String::from))
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&columns(&cells(self)))
    }
}

/// A chart for each named suite, and a table of all rows.
pub fn page(suites: &[(String, Vec<Row>)]) -> Page {
    let bar = |row: &Row| Bar {
        name: row.name.clone(),
        ratio: row.ratio(),
        misses_target: row.outcome().is_some_and(|(_, met)| !met),
    };
    let chart = |(name, rows): &(String, Vec<Row>)| Chart::Ratios {
        title: format!("{name}: ratios to the baseline, with missed targets in orange"),
        bars: rows.iter().map(bar).collect(),
    };
    let rows = suites.iter().flat_map(|(_, rows)| rows.iter().map(cells));
    let table = [HEADINGS.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
    Page {
        title: format!("sigcast bench, with the SHA-256 kernel {}", sigcast::hash_kernel()),
        charts: suites.iter().map(chart).collect(),
        table,
    }
}

fn columns([name, ours, baseline, ratio, verdict]: &[String; 5]) -> String {
    format!("{name:<66} {ours:>9} {baseline:>9} {ratio:>7}  {verdict}")
}

fn cells(row: &Row) -> [String; 5] {
    let show = |value: f64| match row.unit {
        Unit::Seconds => units::duration(std::time::Duration::from_secs_f64(value)),
        Unit::Count => value.to_string(),
        Unit::PerSecond => format!("{value:.0}/s"),
        Unit::Bytes if value < 1e4 => format!("{value} B"),
        Unit::Bytes if value < 1e6 => format!("{:.1} KiB", value / 1024.0),
        Unit::Bytes => format!("{:.1} MiB", value / f64::from(1 << 20)),
    };
    let (ours, baseline) = (show(row.measured.ours), show(row.measured.baseline));
    [row.name.clone(), ours, baseline, format!("{:.3}", row.ratio()), row.verdict()]
}
