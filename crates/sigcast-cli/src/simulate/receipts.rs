//! `sigcast simulate receipts`

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;
use sigcast_io::quantity;
use sigcast_lab::page::{Axis, Chart};
use sigcast_lab::simulate::receipts::Scenario;

use super::{distribution, percentiles};
use crate::answer::Answer;
use crate::workload;

/// Near its limit a queue wanders, and its mean settles slowly.
const REQUESTS: std::ops::RangeInclusive<f64> = 4e6..=2e8;

#[derive(Args)]
pub struct Receipts {
    #[command(flatten)]
    workload: workload::Receipts,
    /// How many requests arrive at one replica [default: enough for an error well under 1%]
    #[arg(long, value_name = "N", value_parser = quantity::parse_count)]
    requests: Option<u64>,
    /// How many of the first requests get a real receipt, which is verified
    #[arg(long, value_name = "N", default_value = "2000", value_parser = quantity::parse_count)]
    issued: u64,
    /// The most requests that may wait. Further requests are refused
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..=1 << 24))]
    queue: u32,
    /// The seed of the random choices. The same seed and the same costs give the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    answer: Answer,
}

impl Receipts {
    pub fn run(self) -> Result<()> {
        self.answer.check([])?;
        let ((server, issuer, key), rate) =
            (self.workload.server()?, self.workload.rate / self.workload.replicas as f64);
        let (exact, slack) = (server.exact(rate), 1.0 - rate / server.limit());
        let enough =
            exact.map_or(0.0, |exact| (4e5 / slack / slack).max(1000.0 * exact.batch / slack));
        let requests =
            self.requests.unwrap_or(enough.clamp(*REQUESTS.start(), *REQUESTS.end()) as u64);
        let scenario = Scenario {
            server,
            rate,
            requests,
            issued: self.issued,
            queue: self.queue as usize,
            seed: self.seed,
        };
        let outcome = scenario.run(&issuer, key.public_key())?;
        let served = requests - outcome.refused;
        let mut result = json!({
            "mean_response_seconds": outcome.mean,
            "standard_error_seconds": outcome.standard_error,
            "exact_mean_response_seconds": exact.map(|exact| exact.seconds),
            "response": percentiles(&outcome.responses),
            "mean_batch": served as f64 / outcome.batches as f64,
            "idle_share": outcome.idle_share,
            "saturated": outcome.refused > 0 || exact.is_none(),
            "requests": requests,
            "refused": outcome.refused,
            "receipts_verified": outcome.issued,
            "receipt_bytes": outcome.receipt_bytes as f64 / outcome.issued as f64,
            "costs": { "sign_seconds": server.sign, "hash_seconds": server.hash, "node_seconds": server.node },
        });
        if let Some(goal) = self.workload.response {
            result["meets_response"] = (outcome.mean <= goal).into();
        }
        self.answer.give(&format!("A simulation of {}", self.workload.describe()), result, || {
            let series = [("simulated".into(), distribution(&outcome.responses, requests))];
            Ok(vec![Chart::lines(
                "Requests answered within a time",
                [Axis::Linear("ms"), Axis::Linear("% of all")],
                series,
            )])
        })
    }
}
