//! A gated server under Poisson load. Times are in seconds.

use std::collections::VecDeque;

use anyhow::Result;
use hdrhistogram::Histogram;
use sigcast::key::PublicKey;
use sigcast::receipt::{Issuer, Request};

use crate::plan::receipts::Server;
use crate::sender::{nanoseconds, timestamp};
use crate::traffic::exponential;

/// The run is cut into so many parts, whose means give the error of the whole.
const PARTS: u64 = 32;

pub struct Scenario {
    pub server: Server,
    pub rate: f64,
    pub requests: u64,
    /// How many of the first requests are really signed and verified. The rest only take their time.
    pub issued: u64,
    pub queue: usize,
    pub seed: u64,
}

pub struct Outcome {
    /// In nanoseconds.
    pub responses: Histogram<u64>,
    pub mean: f64,
    pub standard_error: f64,
    pub batches: u64,
    pub refused: u64,
    pub idle_share: f64,
    pub issued: u64,
    pub receipt_bytes: u64,
}

impl Scenario {
    pub fn run(&self, issuer: &Issuer, key: &PublicKey) -> Result<Outcome> {
        let (mut rng, (fixed, each)) = (fastrand::Rng::with_seed(self.seed), self.server.service());
        let mut outcome = Outcome {
            responses: Histogram::new(3)?,
            mean: 0.0,
            standard_error: 0.0,
            batches: 0,
            refused: 0,
            idle_share: 0.0,
            issued: 0,
            receipt_bytes: 0,
        };
        let (mut waiting, mut parts) = (VecDeque::new(), [(0.0, 0.0); PARTS as usize]);
        let (mut now, mut next, mut arrived, mut idle) =
            (0.0, exponential(&mut rng) / self.rate, 0, 0.0);
        let mut busy = 0.0;
        while arrived < self.requests || !waiting.is_empty() {
            if waiting.is_empty() && next > now {
                // The clock starts again, so that short times keep their digits in a long run.
                (idle, now, next) = (idle + next - now, 0.0, 0.0);
            }
            while next <= now && arrived < self.requests {
                if waiting.len() < self.queue {
                    waiting.push_back(next);
                } else {
                    outcome.refused += 1;
                }
                (arrived, next) = (arrived + 1, next + exponential(&mut rng) / self.rate);
            }
            let size = waiting.len().min(self.server.capacity);
            if outcome.issued < self.issued {
                outcome.issue(issuer, key, size, now)?;
            }
            busy += fixed + size as f64 * each;
            (now, outcome.batches) = (now + fixed + size as f64 * each, outcome.batches + 1);
            let part = &mut parts[((arrived - 1) * PARTS / self.requests) as usize];
            for arrival in waiting.drain(..size) {
                let _ = outcome.responses.record(nanoseconds(now - arrival));
                *part = (part.0 + now - arrival, part.1 + 1.0);
            }
        }
        let used = parts.iter().filter(|(_, count)| *count > 0.0);
        let means = Vec::from_iter(used.map(|(sum, count)| sum / count));
        outcome.mean = parts.iter().map(|(sum, _)| sum).sum::<f64>()
            / parts.iter().map(|(_, count)| count).sum::<f64>();
        let squares = means.iter().map(|mean| (mean - outcome.mean).powi(2)).sum::<f64>();
        (outcome.standard_error, outcome.idle_share) =
            ((squares / (means.len() * (means.len() - 1)) as f64).sqrt(), idle / (idle + busy));
        Ok(outcome)
    }
}

impl Outcome {
    fn issue(&mut self, issuer: &Issuer, key: &PublicKey, size: usize, now: f64) -> Result<()> {
        let request = |number: u64| {
            Request::receipt(std::array::from_fn(|at| number.to_le_bytes()[at % 8]), [0; 32])
        };
        let requests = Vec::from_iter((self.issued..).take(size).map(request));
        let receipts = issuer.sign(&requests, None, timestamp(nanoseconds(now)))?;
        for (receipt, request) in receipts.iter().zip(&requests) {
            receipt.verify(key, request)?;
            self.issued += 1;
            self.receipt_bytes += receipt.to_string().len() as u64;
        }
        Ok(())
    }
}
