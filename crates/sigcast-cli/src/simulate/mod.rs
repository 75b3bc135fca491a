//! `sigcast simulate`

mod flow;
mod receipts;

use anyhow::Result;
use clap::Subcommand;
use hdrhistogram::Histogram;
use serde_json::{Value, json};

#[derive(Subcommand)]
pub enum Simulate {
    /// Simulate a signer, faulty links, and receivers of different speeds
    Flow(Box<flow::Flow>),
    /// Simulate a receipt server under Poisson load
    Receipts(Box<receipts::Receipts>),
}

impl Simulate {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Flow(flow) => flow.run(),
            Self::Receipts(receipts) => receipts.run(),
        }
    }
}

/// Of times in nanoseconds.
fn percentiles(times: &Histogram<u64>) -> Value {
    let at = |share| (!times.is_empty()).then(|| times.value_at_quantile(share) as f64 / 1e9);
    json!({
        "mean_seconds": (!times.is_empty()).then(|| times.mean() / 1e9),
        "p50_seconds": at(0.5),
        "p90_seconds": at(0.9),
        "p99_seconds": at(0.99),
        "p999_seconds": at(0.999),
        "max_seconds": at(1.0),
    })
}

/// Milliseconds, and the percentage of `all` that took no longer.
fn distribution(times: &Histogram<u64>, all: u64) -> Vec<(f64, f64)> {
    let shares = (0..=200).map(|step| f64::from(step) / 200.0).filter(|_| !times.is_empty());
    shares
        .map(|share| {
            (
                times.value_at_quantile(share) as f64 / 1e6,
                100.0 * share * times.len() as f64 / all as f64,
            )
        })
        .collect()
}
