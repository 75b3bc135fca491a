//! `sigcast simulate`

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use sigcast::Timestamp;
use sigcast::flow::{Degree, NodeWidth, Signer};
use sigcast::key::{ForwardKey, ForwardOptions, SecretKey};
use sigcast_io::console::Progress;
use sigcast_io::quantity::{self, Limit, parse_limit, parse_share};
use sigcast_lab::costs::Costs;
use sigcast_lab::page::{Axis, Chart};
use sigcast_lab::sender::nanoseconds;
use sigcast_lab::simulate::report::{charts, describe, distribution, percentiles};
use sigcast_lab::simulate::scenario::Scenario;
use sigcast_lab::simulate::{Faults, receipts};
use sigcast_lab::traffic::Traffic;
use sigcast_relay::job::BlockSettings;
use sigcast_relay::settings;

use super::results::ResultFlags;
use super::workload::{self, parse_cost};
use crate::keygen::SchemeName;

/// The key of ForwardDiffSig's experiments.
const PERIOD: Duration = Duration::from_secs(5);
const PERIODS: u32 = 4096;
const MAX_SECONDS: f64 = 365.0 * 86_400.0;
/// The most datagrams that may be on their way, over all links.
const MAX_IN_FLIGHT: f64 = 2e6;

#[derive(Args)]
pub struct Flow {
    #[command(flatten)]
    workload: workload::Flow,
    /// How many payloads to send [default: 100k, or a capture's own]
    #[arg(long, value_name = "N", value_parser = quantity::parse_count)]
    packets: Option<u64>,
    /// How long to send, instead of --packets
    #[arg(long, value_name = "T", conflicts_with = "packets", value_parser = settings::parse_timeout)]
    duration: Option<Duration>,
    /// The signature scheme
    #[arg(long, default_value = "ed25519", ignore_case = true)]
    scheme: SchemeName,
    /// The size of the modulus, for rsa and effs
    #[arg(long, value_name = "N")]
    bits: Option<usize>,
    /// Use a forward-secure key of 4096 periods of five seconds
    #[arg(long)]
    forward: bool,
    /// How a forward-secure signer sends each period's key: `announced` ahead of time, or `inline` in each packet [default: announced]
    #[arg(long, value_name = "HOW", requires = "forward", value_parser = settings::parse_period_key)]
    period_key: Option<bool>,
    /// The most packets in a block
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = settings::parse_block)]
    block: usize,
    /// The longest time that a block stays open [default: 1ms, or 100ms with --detached]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    delay: Option<Limit>,
    /// The number of children of each node in the tree, or `star` for a single level
    #[arg(long, value_name = "D", default_value = "2", value_parser = settings::parse_degree)]
    degree: Degree,
    /// The size of the tree's nodes, which is 32, 20 or 16
    #[arg(long, value_name = "N", default_value = "32", value_parser = settings::parse_node_bytes)]
    node_bytes: NodeWidth,
    /// Use the detached mode, in which manifests travel on a second stream
    #[arg(long)]
    detached: bool,
    /// The share of datagrams that may be lost without losing a manifest [default: 10%]
    #[arg(long, value_name = "LOSS", requires = "detached", value_parser = settings::parse_redundancy)]
    redundancy: Option<f64>,
    /// Lose datagrams in runs of this mean length [default: each is lost independently]
    #[arg(long, value_name = "N", value_parser = quantity::parse_count)]
    burst: Option<u64>,
    /// The share of datagrams that is held back, by up to --jitter
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = parse_share)]
    reorder: f64,
    /// The share of datagrams that arrives twice
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = parse_share)]
    duplicate: f64,
    /// The share of datagrams of which a forger first sends a copy with one bit changed
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = parse_share)]
    forge: f64,
    /// The latency of every link
    #[arg(long, value_name = "T", default_value = "0", value_parser = parse_cost)]
    latency: f64,
    /// The longest extra delay of a reordered datagram or a copy
    #[arg(long, value_name = "T", default_value = "5ms", value_parser = parse_cost)]
    jitter: f64,
    /// The speeds of the receivers, as shares of the machine that the costs are for, such as 100%,10%
    #[arg(long, value_name = "LIST", default_value = "100%", value_delimiter = ',', value_parser = parse_speed)]
    speeds: Vec<f64>,
    /// The number of receivers, which take the speeds in turn [default: one for each speed]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    receivers: Option<u16>,
    /// The most datagrams that may wait at the signer, and at each receiver
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1 << 20))]
    queue: u32,
    /// The seed of the random choices. The same seed and the same costs give the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    results: ResultFlags,
}

impl Flow {
    pub fn run(self) -> Result<()> {
        self.results.check(self.workload.capture_path())?;
        let (traffic, spec) = (self.workload.traffic()?, self.scheme.spec(self.bits)?);
        let (packets, base) = (self.packets(&traffic)?, SecretKey::generate(spec)?);
        let costs = Costs::of(&base, &traffic, self.detached, self.workload.given())?;
        let scenario = Scenario {
            packets,
            settings: self.settings(),
            room: self.workload.room(),
            costs,
            faults: self.faults()?,
            speeds: self.speeds()?,
            queue: self.queue as usize,
            seed: self.seed,
            traffic,
        };
        let is_quick_to_make = !matches!(self.scheme, SchemeName::Rsa | SchemeName::Effs);
        ensure!(
            !self.forward || is_quick_to_make,
            "4096 keys of that scheme take too long to make; give another its --sign-time and --verify-time"
        );
        let options = ForwardOptions::new(spec).period(PERIOD).lifetime(Some(PERIODS * PERIOD));
        let generate = || ForwardKey::generate(&options, Timestamp::default(), None, &|_| {});
        let forward = self.forward.then(generate).transpose()?;
        let key = forward.as_ref().map_or(base, |forward| forward.signing_key().clone());
        let least = Signer::new(&key, &scenario.settings.options())?.least_packet();
        ensure!(
            least <= scenario.room,
            "a datagram needs {least} bytes, which --mtu does not leave; raise it, or add --detached"
        );

        let progress = Progress::start(packets, "packets");
        let outcome = scenario.run(&key, forward, &|done| progress.reach(done))?;
        drop(progress);
        let title = format!("A simulation of {}", self.workload.describe(&scenario.traffic));
        self.results
            .give(&title, describe(&scenario, &outcome), || Ok(charts(&scenario, &outcome)))?;
        ensure!(
            outcome.receivers.iter().all(|receiver| receiver.forged_delivered == 0),
            "a forged payload was delivered, which is a fault of sigcast's"
        );
        Ok(())
    }

    fn packets(&self, traffic: &Traffic) -> Result<u64> {
        let rate = traffic.packets_per_second;
        let for_duration =
            self.duration.map(|duration| (duration.as_secs_f64() * rate).ceil() as u64);
        let captured = traffic.captured_packets().map(|count| count as u64);
        let packets = self.packets.or(for_duration).or(captured).unwrap_or(100_000);
        let (longest, limit) = if self.forward {
            (0.5 * (PERIODS * PERIOD).as_secs_f64(), "2.8 hours with --forward")
        } else {
            (MAX_SECONDS, "a year")
        };
        ensure!(
            packets <= 1_000_000_000 && packets as f64 / rate <= longest,
            "a run has at most 1000M packets, and lasts at most {limit}; lower --packets"
        );
        let in_flight = (rate * (self.latency + self.jitter * (self.reorder + self.duplicate)))
            .min(packets as f64);
        ensure!(
            in_flight * self.speeds()?.len() as f64 <= MAX_IN_FLIGHT,
            "more than the limit of 2M datagrams would be on their way; lower --latency or --jitter"
        );
        Ok(packets)
    }

    fn settings(&self) -> BlockSettings {
        let usual = BlockSettings::usual(self.detached);
        BlockSettings {
            block: self.block,
            delay: self.delay.map_or(usual.delay, |limit| limit.0),
            degree: self.degree,
            node_width: self.node_bytes,
            redundancy: usual.redundancy.map(|usual| self.redundancy.unwrap_or(usual)),
            announces: self.period_key.unwrap_or(usual.announces),
        }
    }

    fn faults(&self) -> Result<Faults> {
        let (loss, burst) = (self.workload.loss, self.burst.map(|burst| burst as f64));
        ensure!(
            burst.is_none_or(|burst| loss <= burst / (burst + 1.0)),
            "runs that short cannot lose that much; raise --burst"
        );
        Ok(Faults {
            loss,
            burst,
            reordering: self.reorder,
            duplication: self.duplicate,
            forgery: self.forge,
            latency: nanoseconds(self.latency),
            jitter: nanoseconds(self.jitter),
        })
    }

    fn speeds(&self) -> Result<Vec<f64>> {
        let count = self.receivers.map_or(self.speeds.len(), usize::from);
        ensure!(
            (self.speeds.len()..=256).contains(&count),
            "--receivers is at least the number of --speeds, and at most 256"
        );
        Ok(self.speeds.iter().copied().cycle().take(count).collect())
    }
}

/// A share, or a factor such as 2x. Here 1 can only be the whole.
fn parse_speed(text: &str) -> Result<f64, String> {
    let factor = text.trim().strip_suffix('x').or((text.trim() == "1").then_some("1"));
    let factor = factor.and_then(|factor| factor.parse().ok());
    match factor.map_or_else(|| quantity::parse_ratio(text), Ok)? {
        speed @ 1e-4..=1e4 => Ok(speed),
        _ => Err("a speed is from 0.01% to 10000 times".into()),
    }
}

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
    results: ResultFlags,
}

impl Receipts {
    pub fn run(self) -> Result<()> {
        self.results.check([])?;
        let ((server, issuer, key), rate) =
            (self.workload.server()?, self.workload.rate / self.workload.replicas as f64);
        let (exact, slack) = (server.exact(rate), 1.0 - rate / server.limit());
        let enough =
            exact.map_or(0.0, |exact| (4e5 / slack / slack).max(1000.0 * exact.batch / slack));
        let requests =
            self.requests.unwrap_or(enough.clamp(*REQUESTS.start(), *REQUESTS.end()) as u64);
        let (issued, queue, seed) = (self.issued, self.queue as usize, self.seed);
        let scenario = receipts::Scenario { server, rate, requests, issued, queue, seed };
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
        self.results.give(&format!("A simulation of {}", self.workload.describe()), result, || {
            let series = [("simulated".into(), distribution(&outcome.responses, requests))];
            let axes = [Axis::Linear("ms"), Axis::Linear("% of all")];
            Ok(vec![Chart::lines("Requests answered within a time", axes, series)])
        })
    }
}
