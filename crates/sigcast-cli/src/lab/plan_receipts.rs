//! `sigcast plan receipts`

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use sigcast::Timestamp;
use sigcast::key::SecretKey;
use sigcast::receipt::{Issuer, Request};
use sigcast_io::console;
use sigcast_io::units::{number, seconds};
use sigcast_lab::plan::charts;
use sigcast_lab::plan::receipts::Server;
use sigcast_relay::receipt::server::MAX_QUEUE;

use super::results::{Objection, ResultFlags};
use super::workload;

#[derive(Args)]
pub struct Receipts {
    #[command(flatten)]
    workload: workload::Receipts,
    #[command(flatten)]
    results: ResultFlags,
}

impl Receipts {
    pub fn run(self) -> Result<()> {
        self.results.check([])?;
        let ((server, issuer, key), load) = (self.workload.server()?, &self.workload);
        let (rate, plain) = (load.rate / load.replicas as f64, server.unbatched());
        let goal = load.response.unwrap_or(f64::INFINITY);
        let real = Server { capacity: server.capacity.min(MAX_QUEUE), ..server };
        let (exact, needed) = (server.exact(rate), real.replicas(load.rate, goal));
        let paper = server.semi_markov(rate).filter(|_| server.capacity > 1);
        let unmet = |flag, cause: &str| {
            let nearest = needed.map(|needed| format!("; the nearest is --replicas {needed}"));
            Some(Objection { flag, cause: format!("{cause}{}", nearest.unwrap_or_default()) })
        };
        let alone = plain.limit().recip();
        let objection = match (exact, needed) {
            (Some(exact), _) if exact.seconds <= goal => {
                unmet("--rate", "the queue of `receipt serve` would overflow")
                    .filter(|_| needed > Some(load.replicas) && load.is_measured())
            }
            (_, None) if goal > alone => unmet("--rate", "it needs more than 500M replicas"),
            (_, None) => {
                unmet("--response", &format!("one request alone takes {}", seconds(alone)))
            }
            (Some(exact), _) => {
                unmet("--response", &format!("it takes {}", seconds(exact.seconds)))
            }
            (None, _) => {
                let limit = number(if load.is_measured() { real.limit() } else { server.limit() });
                unmet("--rate", &format!("one replica is unstable from {limit} a second"))
            }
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
        let title = format!("A plan for {}", load.describe());
        self.results.give_plan(&title, result, objection, || charts::receipts(server, rate))
    }

    /// What batching adds to a reply, measured on real receipts in a batch of the mean size.
    fn network(&self, issuer: &Issuer, key: &SecretKey, batch: f64) -> Result<Value> {
        let mean_len = |issuer: &Issuer, count: usize| {
            let requests = vec![Request::receipt([0; 32], [0; 32]); count];
            let receipts = issuer.sign(&requests, None, Timestamp::default())?;
            let bytes: usize = receipts.iter().map(|receipt| receipt.to_string().len()).sum();
            anyhow::Ok(bytes as f64 / count as f64)
        };
        let batched = mean_len(issuer, (batch.round() as usize).clamp(1, issuer.capacity()))?;
        let alone = mean_len(&Issuer::new(key), 1)?;
        Ok(json!({
            "receipt_bytes": batched,
            "unbatched_receipt_bytes": alone,
            "overhead_share": (batched - alone) / (self.workload.document_size + alone),
        }))
    }
}
