//! `sigcast log sign`, which `sigcast run` shares

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use sigcast::log::Signer;
use sigcast_io::{console, os, stopping, units};
use sigcast_relay::keys::SecretKeyReader;
use sigcast_relay::log::{LogJob, LogSigner, TICK, directory_for};
use sigcast_relay::settings;
use sigcast_relay::signals::{self, Signal};

use crate::flow::{self, Clock, Logging};
use crate::output::Outcome;

#[derive(Args)]
pub struct Sign {
    /// The secret key, or its PKCS#11 URI
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// The logs, under their live names. Rotated files beside them are found
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Keep running, and sign within a second of each write
    #[arg(long)]
    follow: bool,
    /// The longest time between two signatures while a log is idle [default: 1m]
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    heartbeat: Option<Duration>,
    /// How far a forward-secure key may catch up with the clock [default: 7days]
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    max_jump: Option<Duration>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    clock: Clock,
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        self.logging.start()?;
        self.clock.start()?;
        let Self { key, passphrase_file, logs, max_jump, .. } = self;
        let heartbeat = self.heartbeat.unwrap_or(Signer::HEARTBEAT);
        let job = LogJob { key, passphrase_file, logs, heartbeat, max_jump };
        if self.follow {
            return follow(&|| Ok(job.clone()));
        }
        for log in &job.logs {
            let is_known = log.exists() || directory_for(log).exists();
            ensure!(is_known, "cannot find {}; only --follow waits for a log", log.display());
        }
        os::raise_file_limit();
        let signer = job.open(&mut SecretKeyReader::default())?;
        signals::listen(false, drop)?;
        let outcome = finish(signer, stopping::is_requested)?;
        ensure!(!stopping::is_requested(), "stopped before all was signed");
        Ok(outcome)
    }
}

/// Signs until it is stopped. SIGHUP makes it ask for the job, and read the key, again.
pub fn follow(read_job: &dyn Fn() -> Result<LogJob>) -> Result<Outcome> {
    os::raise_file_limit();
    let mut keys = SecretKeyReader::default();
    let mut signer = Some(read_job()?.open(&mut keys)?);
    let (requests, requested) = mpsc::sync_channel(16);
    signals::listen(true, move |signal| drop(requests.try_send(signal)))?;
    console::never_wait();
    signer.iter().for_each(announce);
    flow::announce_ready(None);
    while let Some(running) = signer.as_mut().filter(|_| !stopping::is_requested()) {
        let wait = if running.step(true)? { Duration::ZERO } else { TICK };
        match requested.recv_timeout(wait) {
            Ok(Signal::Reload) => {
                signals::reloading(|| reload(&mut signer, read_job(), &mut keys))?
            }
            Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    // A log that grows faster than it is signed must not keep the signer from stopping.
    let stopped = std::time::Instant::now();
    signer.map_or(Ok(Outcome::Clean), |signer| finish(signer, || stopped.elapsed() > 10 * TICK))
}

/// The inner error says why the signer goes on as it was.
fn reload(
    signer: &mut Option<LogSigner>,
    job: Result<LogJob>,
    keys: &mut SecretKeyReader,
) -> Result<Result<()>> {
    let job = match job.and_then(|job| job.check(keys).map(|checked| (job, checked))) {
        Ok((_, checked)) if signer.as_ref().is_some_and(|running| running.does(&checked)) => None,
        Ok((job, _)) => Some(job),
        Err(cause) => return Ok(Err(cause)),
    };
    if let Some(job) = job {
        // The old signer holds the locks.
        signer.take().map(|mut old| old.step(true)).transpose()?;
        announce(signer.insert(job.open(keys)?));
    }
    console::info("reloaded");
    Ok(Ok(()))
}

fn announce(signer: &LogSigner) {
    let (key, logs) = (signer.key(), units::count(signer.logs().count() as u64, "log"));
    console::info(format!(
        "following {logs}, and signing with {} key {}",
        key.description(),
        key.id()
    ));
    for log in signer.logs().filter(|log| !log.exists()) {
        console::notice(format!("{} is not there yet, and is waited for", log.display()));
    }
}

fn finish(mut signer: LogSigner, wants_stop: impl Fn() -> bool) -> Result<Outcome> {
    let outcome = signer.catch_up(wants_stop);
    signer.summary().for_each(console::info);
    outcome.map(|()| if signer.has_alarm() { Outcome::Rejections } else { Outcome::Clean })
}
