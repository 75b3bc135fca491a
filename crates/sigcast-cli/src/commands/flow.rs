//! What `sign` and `verify` share: flags, signals, the status line, the summary and the report.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::Outcome;
use crate::console::{self, Status};
use crate::files::{self, Draft};
use crate::relay::{self, Job, Plan, Relay, Report, Signing, Supervisor};
use crate::units;

pub const ENDPOINTS: &str = "\
Endpoints:
  udp://HOST:PORT      Unicast or multicast, IPv4 or IPv6, with options as ffmpeg spells them
  PATH or -            A capture: pcap or pcapng, perhaps gzipped
  lines:PATH           One message a line; lines:- is standard input or output
  raw:PATH?size=1316   A byte stream cut into payloads, or payloads joined into one";

#[derive(Args)]
pub struct Common {
    /// The stream's name, the same at both ends [default: a multicast or captured flow's destination]
    #[arg(long, value_name = "NAME")]
    pub stream: Option<String>,
    /// Write the counters as JSON on exit
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Threads that hash and sign or verify; more than one helps with small blocks
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
}

impl Common {
    pub fn run(&self, mut plan: Plan) -> Result<Outcome> {
        plan.threads = self.threads.into();
        plan.files_written.extend(self.report.clone());
        plan.check()?;
        let report_file = self.report.as_deref().map(ReportFile::create).transpose()?;
        let relay = Relay::open(&plan)?;
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        if let Job::Sign(job) = &plan.job {
            announce_signing(job, relay.is_timed())?;
        }
        relay.announce();

        let status = Status::show(relay.progress().1);
        let (report, outcome) = relay.run(&mut Terminal { stop, status });
        if outcome.is_ok() || report.received > 0 {
            report.summary().iter().for_each(console::info);
        }
        let written = report_file.map_or(Ok(()), |file| file.write(&report));
        outcome.and(written)?;
        Ok(if report.rejected_in_all() == 0 { Outcome::Clean } else { Outcome::Rejections })
    }
}

fn announce_signing(job: &Signing, is_timed: bool) -> Result<()> {
    let key = job.key.public_key();
    let key = format!("signing with {} key {}", key.scheme().name(), key.id());
    let Some(delay) = job.delay.filter(|_| is_timed) else {
        console::info(format!("{key}; a block closes when it is full"));
        return Ok(());
    };
    let (wait, work) =
        (if job.block == 1 { Default::default() } else { delay }, relay::block_work(job)?);
    let [bound, waiting, working] = [wait.saturating_add(work), wait, work].map(units::duration);
    console::info(format!(
        "{key}; the delay bound is {bound} ({waiting} waiting, {working} hashing and signing)"
    ));
    if !wait.is_zero() && work > wait {
        console::warning(format!(
            "signing is too slow for --delay {waiting}: a full block takes {working}; raise --delay or lower --block"
        ));
    }
    Ok(())
}

struct Terminal {
    stop: Arc<AtomicBool>,
    status: Option<Status>,
}

impl Supervisor for Terminal {
    fn wants_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn watch(&mut self, relay: &mut Relay) {
        if let Some(status) = &self.status {
            status.update(relay.progress().0, relay.report().headline());
        }
    }
}

/// Opened before the run, so that a wrong path does not cost a day's counters.
enum ReportFile {
    Regular(Draft),
    Stream(std::fs::File),
}

impl ReportFile {
    fn create(path: &std::path::Path) -> Result<Self> {
        Ok(match files::open_if_stream(path)? {
            Some(stream) => Self::Stream(stream),
            None => Self::Regular(Draft::new(path, 0o666)?),
        })
    }

    fn write(self, report: &Report) -> Result<()> {
        let mut file = match &self {
            Self::Regular(draft) => draft.file(),
            Self::Stream(stream) => stream,
        };
        file.write_all(format!("{:#}\n", report.to_json()).as_bytes())
            .context("cannot write the report")?;
        if let Self::Regular(draft) = self { draft.publish() } else { Ok(()) }
    }
}
