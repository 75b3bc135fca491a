//! `sigcast simulate flow`

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Map, Value, json};
use sigcast::Timestamp;
use sigcast::flow::{Degree, NodeWidth, Rejection, Signer};
use sigcast::key::{ForwardKey, ForwardOptions, SecretKey};
use sigcast_io::console::Progress;
use sigcast_io::quantity::{self, parse_share};
use sigcast_io::units::{Limit, parse_limit};
use sigcast_lab::costs::Costs;
use sigcast_lab::page::{Axis, Chart};
use sigcast_lab::sender::nanoseconds;
use sigcast_lab::simulate::flow::{Outcome, Scenario};
use sigcast_lab::simulate::{Faults, Receiver};
use sigcast_lab::traffic::Traffic;
use sigcast_relay::job::Blocking;
use sigcast_relay::settings;

use super::{distribution, percentiles};
use crate::answer::Answer;
use crate::keygen::SchemeName;
use crate::workload::{self, parse_cost};

/// The key of ForwardDiffSig's experiments.
const PERIOD: Duration = Duration::from_secs(5);
const PERIODS: u32 = 4096;
const MAX_SECONDS: f64 = 365.0 * 86_400.0;
/// Datagrams on their way, over all links.
const MAX_IN_FLIGHT: f64 = 2e6;
const CHARTED: usize = 7;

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
    answer: Answer,
}

impl Flow {
    pub fn run(self) -> Result<()> {
        self.answer.check(self.workload.capture_path())?;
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
        let forward = self
            .forward
            .then(|| ForwardKey::generate(&options, Timestamp::default(), None, &|_| {}))
            .transpose()?;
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
        self.answer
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
        let packets = self
            .packets
            .or(for_duration)
            .or(traffic.captured_packets().map(|count| count as u64))
            .unwrap_or(100_000);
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

    fn settings(&self) -> Blocking {
        let usual = Blocking::usual(self.detached);
        Blocking {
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
        let (latency, jitter) = (nanoseconds(self.latency), nanoseconds(self.jitter));
        Ok(Faults {
            loss,
            burst,
            reordering: self.reorder,
            duplication: self.duplicate,
            forgery: self.forge,
            latency,
            jitter,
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

fn describe(scenario: &Scenario, Outcome { sent, seconds, receivers }: &Outcome) -> Value {
    let seconds = seconds.max(scenario.packets as f64 / scenario.traffic.packets_per_second / 2.0);
    let load = |busy: f64| busy / seconds;
    let is_saturated =
        |receiver: &Receiver| receiver.dropped > 0 || load(receiver.busy_seconds) > 1.0;
    let signer_is_saturated = sent.dropped > 0 || load(sent.busy_seconds) > 0.999;
    let share =
        |receiver: &Receiver| receiver.counters().delivered() as f64 / scenario.packets as f64;
    let each = receivers.iter().map(|receiver| {
        let (counters, (lost, forged)) = (receiver.counters(), receiver.link_faults());
        let rejected = Rejection::ALL.iter().filter(|&&reason| counters.rejected(reason) > 0);
        json!({
            "speed_share": receiver.speed,
            "verified_share": share(receiver),
            "delivered": counters.delivered(),
            "delay": percentiles(&receiver.delays),
            "cpu_share": load(receiver.busy_seconds),
            "saturated": is_saturated(receiver),
            "dropped_by_queue": receiver.dropped,
            "lost_on_link": lost,
            "duplicate": counters.duplicate(),
            "forged": forged,
            "forged_delivered": receiver.forged_delivered,
            "rejected": Map::from_iter(rejected.map(|&reason| (reason.name().into(), counters.rejected(reason).into()))),
        })
    });
    json!({
        "packets": scenario.packets,
        "virtual_seconds": seconds,
        "verified_share": receivers.iter().map(share).sum::<f64>() / receivers.len() as f64,
        "saturated": signer_is_saturated || receivers.iter().any(is_saturated),
        "overhead_per_payload_bytes": sent.overhead_bytes_per_payload(),
        "overhead_share": sent.overhead_share(),
        "signer": {
            "signed_bits_per_second": 8.0 * sent.payload_bytes as f64 / seconds,
            "datagrams": sent.datagrams,
            "signatures": sent.signatures,
            "mean_block": sent.mean_block(),
            "cpu_share": load(sent.busy_seconds),
            "saturated": signer_is_saturated,
            "dropped_by_queue": sent.dropped,
        },
        "receivers": Vec::from_iter(each),
        "costs": scenario.costs,
    })
}

fn charts(scenario: &Scenario, outcome: &Outcome) -> Vec<Chart> {
    let named = || {
        (1..).zip(&outcome.receivers).take(CHARTED).map(|(number, receiver)| {
            (format!("receiver {number}, at {}", quantity::percent(receiver.speed)), receiver)
        })
    };
    let course = |receiver: &Receiver| {
        let slices =
            (0..).map(|number| f64::from(number) * scenario.slice_seconds()).zip(&receiver.course);
        slices.map(|(time, (sum, count))| (time, sum / *count as f64 / 1e6)).collect()
    };
    let delivered =
        named().map(|(name, receiver)| (name, distribution(&receiver.delays, scenario.packets)));
    vec![
        Chart::lines(
            "Payloads verified within a delay",
            [Axis::Log("delay, ms"), Axis::Linear("% of those sent")],
            delivered,
        ),
        Chart::lines(
            "Mean delay through the run",
            [Axis::Linear("time, s"), Axis::Log("ms")],
            named().map(|(name, receiver)| (name, course(receiver))),
        ),
    ]
}

/// A share, or a factor such as 2x. Here 1 can only be the whole.
fn parse_speed(text: &str) -> Result<f64, String> {
    let factor = text.trim().strip_suffix('x').or((text.trim() == "1").then_some("1"));
    let speed = factor
        .and_then(|factor| factor.parse().ok())
        .map_or_else(|| quantity::parse_ratio(text), Ok)?;
    (1e-4..=1e4)
        .contains(&speed)
        .then_some(speed)
        .ok_or_else(|| "a speed is from 0.01% to 10000 times".into())
}
