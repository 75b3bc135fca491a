//! `sigcast plan receipts`

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::key::SecretKey;
use sigcast::receipt::{Issuer, Request};
use sigcast_io::console;
use sigcast_io::quantity::number;
use sigcast_io::units::seconds;
use sigcast_lab::plan::charts;
use sigcast_lab::plan::receipts::Server;
use sigcast_relay::receipt::server::MAX_QUEUE;

use super::answer::Answer;
use super::workload;

#[derive(Args)]
pub struct Receipts {
    #[command(flatten)]
    workload: workload::Receipts,
    #[command(flatten)]
    answer: Answer,
}

impl Receipts {
    pub fn run(self) -> Result<()> {
        self.answer.check([])?;
        let ((server, issuer, key), load) = (self.workload.server()?, &self.workload);
        let (rate, goal, plain) = (
            load.rate / load.replicas as f64,
            load.response.unwrap_or(f64::INFINITY),
            server.unbatched(),
        );
        let real = Server { capacity: server.capacity.min(MAX_QUEUE), ..server };
        let (exact, paper, needed) = (
            server.exact(rate),
            server.semi_markov(rate).filter(|_| server.capacity > 1),
            real.replicas(load.rate, goal),
        );
        let objection = match (exact, needed) {
            (Some(exact), Some(needed))
                if exact.seconds <= goal && needed > load.replicas && load.is_measured() =>
            {
                let reason = format!(
                    "--rate cannot be met: the queue of `receipt serve` would overflow; the nearest is --replicas {needed}"
                );
                Some(("--rate", reason))
            }
            (Some(exact), _) if exact.seconds <= goal => None,
            (_, None) if goal > plain.limit().recip() => {
                Some(("--rate", "--rate cannot be met: it needs more than 500M replicas".into()))
            }
            (_, None) => Some((
                "--response",
                format!(
                    "--response cannot be met: one request alone takes {}",
                    seconds(plain.limit().recip())
                ),
            )),
            (Some(exact), Some(needed)) => Some((
                "--response",
                format!(
                    "--response cannot be met: it takes {}; the nearest is --replicas {needed}",
                    seconds(exact.seconds)
                ),
            )),
            (None, Some(needed)) => Some((
                "--rate",
                format!(
                    "--rate cannot be met: one replica is unstable from {} a second; the nearest is --replicas {needed}",
                    number(if load.is_measured() { real.limit() } else { server.limit() })
                ),
            )),
        };
        let mut result = json!({
            "feasible": objection.is_none(),
            "mean_response_seconds": exact.map(|exact| exact.seconds),
            "mean_batch": exact.map(|exact| exact.batch),
            "idle_share": exact.map(|exact| exact.idle_share),
            "stability_limit_per_second": server.limit(),
            "server_limit_per_second": real.limit(),
            "replicas_needed": needed,
            "semi_markov": {
                "mean_response_seconds": paper.map(|paper| paper.seconds),
                "mean_batch": paper.map(|paper| paper.batch),
                "stability_limit_per_second": server.paper_limit(),
            },
            "unbatched": {
                "mean_response_seconds": plain.exact(rate).map(|exact| exact.seconds),
                "stability_limit_per_second": plain.limit(),
                "replicas_needed": plain.replicas(load.rate, goal),
            },
            "network": self.network(&issuer, &key, exact.map_or(1.0, |exact| exact.batch))?,
            "costs": { "sign_seconds": server.sign, "hash_seconds": server.hash, "node_seconds": server.node },
        });
        if let Some(needed) = needed.filter(|&needed| objection.is_none() && needed > load.replicas)
        {
            let note = format!(
                "these figures are for batches without a limit; `receipt serve` has at most {}, and needs {needed} replicas",
                real.capacity
            );
            console::warning(&note);
            result["note"] = note.into();
        }
        if let Some((constraint, reason)) = &objection {
            (result["constraint"], result["reason"]) =
                ((*constraint).into(), reason.as_str().into());
        }
        self.answer.give(&format!("A plan for {}", load.describe()), result, || {
            Ok(charts::receipts(server, rate))
        })?;
        objection.map_or(Ok(()), |(_, reason)| bail!(reason))
    }

    /// From real receipts, in a batch of the mean size.
    fn network(&self, issuer: &Issuer, key: &SecretKey, batch: f64) -> Result<Value> {
        let mean_len = |issuer: &Issuer, count: usize| {
            let receipts = issuer.sign(
                &vec![Request::receipt([0; 32], [0; 32]); count],
                None,
                Timestamp::default(),
            )?;
            anyhow::Ok(
                receipts.iter().map(|receipt| receipt.to_string().len()).sum::<usize>() as f64
                    / count as f64,
            )
        };
        let (batched, alone) = (
            mean_len(issuer, (batch.round() as usize).clamp(1, issuer.capacity()))?,
            mean_len(&Issuer::new(key), 1)?,
        );
        Ok(json!({
            "receipt_bytes": batched,
            "unbatched_receipt_bytes": alone,
            "overhead_share": (batched - alone) / (self.workload.document_size + alone),
        }))
    }
}
