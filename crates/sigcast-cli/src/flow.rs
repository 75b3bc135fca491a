//! What `sign`, `verify` and `run` share: flags, signals, the status line, the summary and the report.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use sd_notify::NotifyState;
use sigcast::flow::{Degree, NodeWidth};
use sigcast_io::console::{self, Status};
use sigcast_io::{Endpoint, Output, Pace, files, os, units};
use sigcast_relay::job::{DefaultState, Job, Plan, Signing};
use sigcast_relay::metrics::Metrics;
use sigcast_relay::receipt::time_server;
use sigcast_relay::report::{Report, Subject};
use sigcast_relay::signals::{self, Signal};
use sigcast_relay::{Relay, Supervisor, keys, settings};

use crate::output::{Outcome, write_file};

/// The flags of `sign` and `verify`.
#[derive(Args)]
pub struct Common {
    /// The stream's name, which must be the same at both ends. Repeat the flag for a recording of several streams [default: the destination of a multicast or captured flow]
    #[arg(long, value_name = "NAME")]
    pub stream: Vec<String>,
    /// Leave the payloads untouched. The signer sends signed manifests to ENDPOINT, and the verifier reads them from there
    #[arg(long, value_name = "ENDPOINT", value_parser = crate::endpoint::parser())]
    pub detached: Vec<Endpoint>,
    /// A header of a broker's messages that their proofs cover. Repeat the flag for each, and give the same ones at both ends
    #[arg(long, value_name = "NAME")]
    pub header: Vec<String>,
    /// A broker's topic for the messages that are refused, or that an output cannot carry
    #[arg(long, value_name = "ENDPOINT", value_parser = crate::endpoint::parser())]
    dead_letter: Option<Endpoint>,
    /// Restore the packets' original spacing, and replay a capture in real time
    #[arg(long)]
    pace: bool,
    /// The number of threads that sign or verify. More than one helps when blocks are small
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = settings::parse_threads)]
    threads: usize,
    #[command(flatten)]
    pub observers: Observers,
}

#[derive(Args)]
pub struct Observers {
    /// Write the counters to this file as JSON on exit
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Serve Prometheus metrics at /metrics. A port without an address is on 127.0.0.1
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = settings::parse_listen_address)]
    pub metrics: Option<SocketAddr>,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub clock: Clock,
}

#[derive(Args)]
pub struct Clock {
    /// Take the time from this Roughtime server instead of the host's clock
    #[arg(long, value_name = "HOST[:PORT]", requires = "time_key")]
    time_server: Option<String>,
    /// The time server's long-term public key, as a file or as the key itself in base64
    #[arg(long, value_name = "NAME.pub", requires = "time_server")]
    time_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Logging {
    /// The format of the messages on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Makes the plan at the start, and again on each SIGHUP.
pub type Planner<'a> = &'a mut (dyn FnMut() -> Result<Plan> + Send);

impl Common {
    pub fn run(&self, planner: Planner<'_>) -> Result<Outcome> {
        self.observers.run(&mut || {
            let plan = planner()?;
            let plan =
                if plan.detached.is_empty() { plan.detached_at(&self.detached) } else { plan };
            let further_streams = self.stream.iter().skip(1).cloned().collect();
            let dead_letters = Vec::from_iter(self.dead_letter.clone());
            Ok(Plan {
                further_streams,
                dead_letters,
                pace: self.pace,
                threads: self.threads,
                ..plan
            })
        })
    }
}

impl Observers {
    pub fn run(&self, planner: Planner<'_>) -> Result<Outcome> {
        self.logging.start()?;
        self.clock.start()?;
        let mut planner = || {
            let report = self.report.clone();
            Ok(Plan { report, default_state: DefaultState::Endpoints, ..planner()? })
        };
        serve(planner()?, self.metrics, &mut planner)
    }
}

impl Clock {
    pub fn start(&self) -> Result<()> {
        let server = self.time_server.as_deref().zip(self.time_key.as_deref());
        server.map_or(Ok(()), |(server, key)| time_server::follow(server, key))
    }
}

impl Logging {
    pub fn start(&self) -> Result<()> {
        if self.log == LogFormat::Json {
            console::use_json();
        }
        console::write_in_background()
    }

    /// Starts the log of a service, which must never wait for it.
    pub fn start_live(&self) -> Result<()> {
        self.start().map(|()| console::never_wait())
    }
}

pub fn serve(plan: Plan, metrics: Option<SocketAddr>, planner: Planner<'_>) -> Result<Outcome> {
    plan.check()?;
    // The report is created now, so that a wrong path does not cost a day's counters.
    for path in plan.report.iter().filter(|path| !files::is_stream(path)) {
        Output::create(path, false)?;
    }
    let (started, report_path) = (start(&plan, metrics, planner), plan.report.clone());
    // The plan holds the first key, which a reload must be able to wipe.
    drop(plan);
    let (report, outcome) = match started {
        Ok((relay, mut terminal)) => relay.run(&mut terminal),
        Err(error) => (Report::default(), Err(error)),
    };
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    if outcome.is_ok() || report.received > 0 {
        console::summary(&report.summary(), report.to_json());
    }
    outcome.and(report_path.as_deref().map_or(Ok(()), |path| write_report(path, &report)))?;
    ensure!(
        report.subject != Subject::Commands || report.skipped == 0,
        "{} not signed",
        units::count(report.skipped, "command")
    );
    Ok(if report.is_clean() { Outcome::Clean } else { Outcome::Rejections })
}

fn start<'a>(
    plan: &Plan,
    metrics: Option<SocketAddr>,
    planner: Planner<'a>,
) -> Result<(Relay, Terminal<'a>)> {
    os::raise_file_limit();
    let relay = Relay::open(plan)?;
    if relay.pace() != Pace::Stored {
        console::never_wait();
    }
    let metrics = metrics.map(|address| Metrics::serve(address, relay.report())).transpose()?;
    let is_standard = |endpoint: &Endpoint| endpoint.path().is_some_and(files::is_standard);
    let reads_terminal = plan.routes.iter().flat_map(|route| &route.from).any(is_standard)
        && std::io::stdin().is_terminal();
    let (requests, can_reload) = (Arc::new(Requests::default()), relay.can_reload());
    let shared = requests.clone();
    signals::listen(can_reload && !reads_terminal, move |signal| match signal {
        Signal::Reload => shared.reload.store(true, Ordering::Relaxed),
        Signal::Stop => shared.stop.store(true, Ordering::Relaxed),
    })?;
    match &plan.job {
        Job::Sign(job) if plan.is_of_messages() => {
            let key = job.key.public_key();
            console::info(format!("signing messages with {} key {}", key.description(), key.id()))
        }
        Job::Sign(job) => announce_signing(job, relay.is_awaited())?,
        Job::Verify(job) => {
            job.strength.announce(&job.keys());
            if job.monitor {
                console::warning(
                    "--monitor passes on what fails too; the output is not authenticated",
                );
            }
        }
        Job::SignCommands(job) => {
            console::info(format!("signing commands with key {}", job.key.public_key().id()))
        }
        Job::SignForGroup(job) => {
            console::info(format!("signing for {}", keys::group::describe(job.member.group())))
        }
        Job::VerifyCommands(_) | Job::VerifyForGroup(_) => {}
    }
    relay.announce();
    announce_ready(metrics.as_ref());

    // A status line would be drawn over what is typed or printed.
    let writes_terminal =
        plan.outputs().into_iter().any(is_standard) && std::io::stdout().is_terminal();
    let status =
        (!reads_terminal && !writes_terminal).then(|| Status::show(relay.progress().1)).flatten();
    Ok((relay, Terminal { requests, planner, status, metrics }))
}

/// Names the address of the metrics, and tells systemd that the service is up.
pub fn announce_ready(metrics: Option<&Metrics>) {
    if let Some(metrics) = metrics {
        console::info(format!("metrics listening on http://{}/metrics", metrics.address));
    }
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

fn announce_signing(job: &Signing, is_awaited: bool) -> Result<()> {
    let (blocks, key) = (job.blocks, job.key.public_key());
    let is_detached = blocks.redundancy.is_some();
    if is_detached && (blocks.node_width, blocks.degree) != (NodeWidth::Bytes32, Degree::BINARY) {
        console::notice(
            "manifests list whole digests, so --node-bytes and --degree have no effect",
        );
    }
    let key = format!("signing with {} key {}", key.description(), key.id());
    let Some(delay) = blocks.delay.filter(|_| is_awaited) else {
        console::info(format!("{key}; a block closes when it is full"));
        return Ok(());
    };
    let wait = if blocks.block == 1 { Duration::ZERO } else { delay };
    let work = sigcast_relay::flow::block_work(job)?;
    let [bound, waiting, working] = [wait.saturating_add(work), wait, work].map(units::duration);
    let whose = if is_detached { "payloads pass at once, and their manifests'" } else { "the" };
    console::info(format!(
        "{key}; {whose} delay bound is {bound} ({waiting} waiting, {working} hashing and signing)"
    ));
    if !wait.is_zero() && work > wait {
        console::warning(format!(
            "signing is too slow for --delay {waiting}: a full block takes {working}; raise --delay or lower --block"
        ));
    }
    Ok(())
}

pub fn write_report(path: &Path, report: &Report) -> Result<()> {
    let json = console::printable_json(&format_args!("{:#}", report.to_json())).to_string();
    write_file(path, (json + "\n").as_bytes())
}

#[derive(Default)]
struct Requests {
    stop: AtomicBool,
    reload: AtomicBool,
}

struct Terminal<'a> {
    requests: Arc<Requests>,
    planner: Planner<'a>,
    status: Option<Status>,
    metrics: Option<Metrics>,
}

impl Terminal<'_> {
    /// The inner error says why the relay goes on as it was.
    fn reload(&mut self, relay: &mut Relay) -> Result<Result<()>> {
        relay.rotate()?;
        let plan = (self.planner)();
        let job = plan.as_ref().ok().map(|plan| plan.job.clone());
        match (relay.reload(plan)?, job) {
            (Err(cause), _) => return Ok(Err(cause)),
            (_, Some(Job::Sign(Signing { key, .. }))) => {
                let (scheme, id) = (key.public_key().description(), key.public_key().id());
                console::info(format!("reloaded; signing with {scheme} key {id}"));
            }
            (_, job) => {
                if let Some(Job::Verify(job)) = job {
                    job.strength.announce(&job.keys());
                }
                console::info("reloaded");
            }
        }
        Ok(Ok(()))
    }
}

impl Supervisor for Terminal<'_> {
    fn wants_stop(&self) -> bool {
        self.requests.stop.load(Ordering::Relaxed)
    }

    fn watch(&mut self, relay: &mut Relay) -> Result<()> {
        if self.requests.reload.swap(false, Ordering::Relaxed) {
            signals::reloading(|| self.reload(relay))?;
        }
        if self.status.is_some() || self.metrics.is_some() {
            let report = relay.report();
            if let Some(status) = &self.status {
                status.update(relay.progress().0, report.status());
            }
            if let Some(metrics) = &self.metrics {
                metrics.update(report);
            }
        }
        Ok(())
    }
}
