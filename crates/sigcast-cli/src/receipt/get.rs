//! `sigcast receipt get`

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use sigcast::receipt::Request;
use sigcast::trust::Keys;
use sigcast_io::console::{self, Status};
use sigcast_io::files::{self, Unsaved};
use sigcast_io::{os, quantity, units};
use sigcast_relay::receipt::server::Tokens;
use sigcast_relay::receipt::stored;
use sigcast_relay::receipt::{Failure, ReceiptClient};
use sigcast_relay::{settings, signals};
use zeroize::Zeroizing;

use crate::output::{Outcome, print};
use crate::trust::Trusting;

/// Receipts that are saved together. Each holds a descriptor meanwhile, and some systems allow only 256.
const SAVED_AT_ONCE: usize = 128;

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    trusting: Trusting,
    /// The service, as http://HOST:PORT or https://HOST
    #[arg(long, value_name = "URL")]
    server: String,
    /// The documents, of which only the hashes are sent. For -, the receipt goes to standard output
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Send the first token in this file as the bearer token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// State that nobody else can read the network to the server, so that the token may cross it without TLS
    #[arg(long, requires = "token_file")]
    trusted_network: bool,
    /// For https, trust the certificates in this file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// How many files are in progress at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = settings::parse_threads)]
    jobs: usize,
    /// How often to try again while the server is unreachable or busy
    #[arg(long, value_name = "N", default_value_t = 8)]
    retries: u32,
    /// How long to wait for the server in each attempt
    #[arg(long, value_name = "T", default_value = "10s", value_parser = settings::parse_timeout)]
    timeout: Duration,
    /// Refuse a receipt whose date differs from this host's clock by more than this
    #[arg(long, value_name = "T", default_value = "60s", value_parser = quantity::parse_limit)]
    max_skew: quantity::Limit,
    /// Replace an existing FILE.receipt, although it may be the only proof of an earlier time
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy)]
enum FileOutcome {
    Written,
    Kept,
    Refused,
    Failed,
}

enum Fetched {
    /// A verified receipt's line, and the file that is to hold it.
    Line(PathBuf, String),
    Done(FileOutcome),
}

impl Get {
    pub fn run(mut self) -> Result<Outcome> {
        self.files = stored::documents_among(self.files);
        let keys = self.trusting.read(&[])?.for_the_present()?;
        let (server, ca) = (&self.server, self.ca.as_deref());
        let mut client = ReceiptClient::new(server, keys.clone(), ca, self.timeout, self.jobs)?;
        (client.retries, client.max_skew) = (self.retries, self.max_skew.0);
        let gives_up = client.gives_up.clone();
        signals::listen(false, move |_| gives_up.store(true, Relaxed))?;
        if let Some(path) = &self.token_file {
            ensure!(
                client.is_private() || self.trusted_network,
                "the token would cross the network in the clear; give an https:// server, or \
                 --trusted-network if nobody else can read that network"
            );
            client.authorization =
                Some(Zeroizing::new(["Bearer ", &Tokens::read_plain(path)?[0]].concat()));
        }

        let [written, kept, refused, _] = self.get_all(&client, &keys)?;
        let kept_note =
            if kept > 0 { format!("; {kept} had a valid one already") } else { String::new() };
        console::info(format!("got {}{kept_note}", units::count(written as u64, "receipt")));
        let without = (self.files.len() - written - kept) as u64;
        ensure!(without == 0 || refused > 0, "no receipt for {}", units::count(without, "file"));
        Ok(if refused == 0 { Outcome::Clean } else { Outcome::Rejections })
    }

    /// Threads fetch the receipts, and this one saves all that have come whenever it is free. Returns
    /// how many files had each outcome.
    fn get_all(&self, client: &ReceiptClient, keys: &Keys) -> Result<[usize; 4]> {
        let (next, (sender, fetched)) = (&AtomicUsize::new(0), mpsc::sync_channel(SAVED_AT_ONCE));
        let worker = move || {
            while let Some(file) = self.files.get(next.fetch_add(1, Relaxed))
                && !client.gives_up.load(Relaxed)
                && sender.send(self.get(file, client, keys)).is_ok()
            {}
        };
        std::thread::scope(move |scope| {
            let start = |worker| std::thread::Builder::new().spawn_scoped(scope, worker).map(drop);
            let mut workers = std::iter::repeat_n(worker, self.jobs.min(self.files.len()));
            workers.next().map_or(Ok(()), start).map_err(os::thread_failure)?;
            // If a further thread cannot be started, the others do its work.
            workers.for_each(|worker| _ = start(worker));

            let (status, mut outcomes) = (Status::show(Some(self.files.len() as u64)), [0; 4]);
            while let Ok(first) = fetched.recv() {
                let waiting = [first].into_iter().chain(fetched.try_iter()).take(SAVED_AT_ONCE);
                for outcome in self.save(waiting) {
                    let outcome = outcome.inspect_err(|cause| console::error(format!("{cause:#}")));
                    outcomes[outcome.unwrap_or(FileOutcome::Failed) as usize] += 1;
                }
                let done: usize = outcomes.iter().sum();
                status.iter().for_each(|status| {
                    status.update(done as u64, format!("{done} of {} files", self.files.len()))
                });
            }
            Ok(outcomes)
        })
    }

    /// A receipt counts as written only once it would outlast a power cut.
    fn save(&self, fetched: impl Iterator<Item = Result<Fetched>>) -> Vec<Result<FileOutcome>> {
        let (mut outcomes, mut unsaved) = (Vec::new(), Vec::new());
        for fetched in fetched {
            match fetched {
                Ok(Fetched::Line(path, line)) => {
                    let file = Unsaved::new(&path, line.as_bytes(), 0o666);
                    unsaved.push(if self.force { file.map(Unsaved::replacing) } else { file });
                }
                Ok(Fetched::Done(outcome)) => outcomes.push(Ok(outcome)),
                Err(cause) => outcomes.push(Err(cause)),
            }
        }
        let saved = files::save_all(unsaved).into_iter();
        outcomes.extend(saved.map(|saved| saved.map(|()| FileOutcome::Written)));
        outcomes
    }

    fn get(&self, file: &Path, client: &ReceiptClient, keys: &Keys) -> Result<Fetched> {
        let (sha256, path) = (stored::sha256_of(file)?, files::with_suffix(file, ".receipt"));
        let is_piped = files::is_standard(file);
        if !is_piped && !self.force && path.symlink_metadata().is_ok() {
            let stored = files::read_small(&path)?;
            let holds = sigcast::receipt::Receipt::read(&stored).and_then(|(receipt, _)| {
                stored::verify(&receipt, Request::receipt(sha256, receipt.nonce()), keys)
            });
            return match holds {
                Ok(()) => Ok(Fetched::Done(FileOutcome::Kept)),
                Err(refusal) => {
                    bail!("{} exists, and {refusal}; move it away, or give --force", path.display())
                }
            };
        }
        let line = match client.get(sha256) {
            Ok(receipt) => format!("{receipt}\n"),
            Err(Failure::Unverified(refusal, receipt)) => {
                let why = stored::explain(refusal, receipt.as_deref(), keys);
                console::error(format!(
                    "the reply for {} is refused, and nothing is written: {why}",
                    file.display()
                ));
                return Ok(Fetched::Done(FileOutcome::Refused));
            }
            Err(Failure::Misdated(time)) => {
                console::error(format!(
                    "the reply for {} is dated {}, which is not now, and nothing is written; if this host's clock is wrong, raise --max-skew",
                    file.display(),
                    units::date(time)
                ));
                return Ok(Fetched::Done(FileOutcome::Refused));
            }
            Err(Failure::Server(_)) if client.gives_up.swap(true, Relaxed) => {
                return Ok(Fetched::Done(FileOutcome::Failed));
            }
            Err(Failure::Server(cause)) => return Err(cause),
        };
        if !is_piped {
            return Ok(Fetched::Line(path, line));
        }
        print(line.trim_end())?;
        Ok(Fetched::Done(FileOutcome::Written))
    }
}
