//! Serves the queue of receipts: numbers a batch, signs it, logs it, and only then answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::body::Bytes;
use sigcast::receipt::{Issuer, Kind, Receipt, Request};
use sigcast_io::console;
use tokio::sync::{mpsc, oneshot};

use super::log::IssueLog;
use super::numbers::Numbers;
use super::{Credentials, Service, receipt_time};

/// A signer that is slower than this, hashing aside, gets a thread, so that sockets are served meanwhile.
const BRIEF: Duration = Duration::from_micros(300);
const HASHING_EACH: Duration = Duration::from_micros(2);

pub(super) struct Job {
    pub(super) request: Request,
    /// For the log.
    pub(super) document: Bytes,
    /// Dropped if there is no receipt to give.
    pub(super) reply: oneshot::Sender<Receipt>,
}

pub(super) struct Signer {
    credentials: Arc<Credentials>,
    issuer: Issuer,
    numbers: Option<Numbers>,
    log: Option<IssueLog>,
    was_brief: bool,
    told_of_expiry: bool,
}

impl Signer {
    pub(super) fn open(service: &Service) -> Result<Self> {
        let (options, credentials) = (&service.options, service.credentials());
        let numbers = options.numbers.as_deref().map(Numbers::open).transpose()?;
        let log = options.log.as_deref().map(IssueLog::open).transpose()?;
        let logged = log.as_ref().and_then(|log| log.last_number_found);
        if let (Some(numbers), Some(logged)) = (&numbers, logged) {
            numbers.ensure_past(logged)?;
        }
        let issuer = credentials.key.issuer(options);
        Ok(Self { issuer, credentials, numbers, log, was_brief: false, told_of_expiry: false })
    }

    /// After a failure the signer signs nothing more, and turns away all who wait.
    pub(super) async fn run(
        mut self,
        service: Arc<Service>,
        failed: mpsc::Sender<anyhow::Error>,
    ) -> Result<()> {
        while service.receipts.has_work().await {
            let (jobs, signed);
            if self.was_brief && self.log.is_none() {
                (jobs, signed) = self.serve_batch(&service);
            } else {
                let service = service.clone();
                ((jobs, signed), self) =
                    tokio::task::spawn_blocking(move || (self.serve_batch(&service), self)).await?;
            }
            match signed {
                Ok(receipts) => jobs
                    .into_iter()
                    .zip(receipts)
                    .for_each(|(job, receipt)| drop(job.reply.send(receipt))),
                Err(cause) => {
                    service.receipts.close();
                    service.receipts.take(usize::MAX);
                    let _ = failed.try_send(cause);
                }
            }
        }
        self.numbers.as_mut().map_or(Ok(()), Numbers::settle)
    }

    fn serve_batch(&mut self, service: &Service) -> (Vec<Job>, Result<Vec<Receipt>>) {
        let started = Instant::now();
        let credentials = service.credentials();
        if !Arc::ptr_eq(&credentials, &self.credentials) {
            self.issuer = credentials.key.issuer(&service.options);
            (self.credentials, self.told_of_expiry) = (credentials, false);
        }
        let jobs = service.receipts.take(self.issuer.capacity());
        let signed = self.sign(service, &jobs);
        let taken = started.elapsed();
        service.counters.batch_seconds.0.observe(taken.as_secs_f64());
        self.was_brief = taken < BRIEF + HASHING_EACH * jobs.len() as u32;
        (jobs, signed)
    }

    /// Outside the delegation there are no receipts, and no failure: a reload can bring a new key.
    fn sign(&mut self, service: &Service, jobs: &[Job]) -> Result<Vec<Receipt>> {
        let now = receipt_time();
        if !self.issuer.can_sign(now) {
            if !std::mem::replace(&mut self.told_of_expiry, true) {
                console::error(
                    "the delegation does not cover this time; renew it with `sigcast receipt delegate --renew`, and send SIGHUP",
                );
            }
            return Ok(Vec::new());
        }
        let first_number =
            self.numbers.as_mut().map(|numbers| numbers.take(jobs.len())).transpose()?;
        let requests = Vec::from_iter(jobs.iter().map(|job| job.request));
        let receipts = self.issuer.sign(&requests, first_number, now)?;
        if let Some(log) = &mut self.log {
            log.append(receipts.iter().zip(jobs.iter().map(|job| &job.document[..])))?;
        }
        let documents = receipts.iter().filter(|receipt| receipt.kind() == Kind::Document).count();
        service.counters.signatures.inc();
        service.counters.documents.inc_by(documents as u64);
        service.counters.receipts.inc_by((receipts.len() - documents) as u64);
        Ok(receipts)
    }
}
