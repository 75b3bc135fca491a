//! `sigcast plan flow`

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use sigcast::flow::NodeWidth;
use sigcast::key::SecretKey;
use sigcast_io::quantity::{self, Limit, parse_limit};
use sigcast_lab::plan::charts;
use sigcast_lab::plan::flow::{Candidate, Limits, Needs};
use sigcast_relay::settings;

use super::results::ResultFlags;
use super::workload::{self, parse_cost, scheme_flags, time_flag};
use crate::keygen::SchemeName;

/// The delay budget in seconds, unless --delay-budget or --delay is given.
const USUAL_BUDGET: f64 = 0.02;

#[derive(Args)]
pub struct Flow {
    #[command(flatten)]
    workload: workload::Flow,
    /// The longest that signing may delay a payload [default: 20ms, or none with --delay]
    #[arg(long, value_name = "T", value_parser = parse_cost)]
    delay_budget: Option<f64>,
    /// The share of one core that a receiver can spare
    #[arg(long, value_name = "SHARE", default_value = "25%", value_parser = quantity::parse_share)]
    receiver_cpu: f64,
    /// The share of one core that the signer can spare
    #[arg(long, value_name = "SHARE", default_value = "75%", value_parser = quantity::parse_share)]
    signer_cpu: f64,
    /// The most that signing may add to the bytes of the payloads [default: any]
    #[arg(long, value_name = "SHARE", value_parser = quantity::parse_ratio)]
    max_overhead: Option<f64>,
    /// Consider only this scheme. Repeat the flag for each scheme, in your order of preference [default: ed25519, effs]
    #[arg(long, ignore_case = true)]
    scheme: Vec<SchemeName>,
    /// The size of the modulus, for rsa and effs
    #[arg(long, value_name = "N", requires = "scheme")]
    bits: Option<usize>,
    /// The most packets in a block [default: the plan chooses]
    #[arg(long, value_name = "N", value_parser = settings::parse_block)]
    block: Option<usize>,
    /// The longest time that a block stays open [default: the plan chooses]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    delay: Option<Limit>,
    /// The size of the tree's nodes [default: the plan chooses]
    #[arg(long, value_name = "N", conflicts_with = "detached", value_parser = settings::parse_node_bytes)]
    node_bytes: Option<NodeWidth>,
    /// Consider only the inline mode, in which each packet carries its proof
    #[arg(long, conflicts_with = "detached")]
    inline: bool,
    /// Consider only the detached mode, in which manifests travel on a second stream
    #[arg(long)]
    detached: bool,
    #[command(flatten)]
    results: ResultFlags,
}

impl Flow {
    pub fn run(self) -> Result<()> {
        self.results.check(self.workload.capture_path())?;
        let (needs, schemes) = (self.needs()?, self.schemes()?);
        let generate = |scheme: &SchemeName| Ok(SecretKey::generate(scheme.spec(self.bits)?)?);
        let keys = schemes.iter().map(generate).collect::<Result<Vec<_>>>()?;
        let designs = needs.designs(&keys, self.workload.given())?;
        let (candidate, shortfall) = match needs.choose(&designs)? {
            Ok(candidate) => (candidate, None),
            Err(shortfall) => (shortfall.nearest, Some((shortfall.constraint, shortfall.reason))),
        };
        let chosen = candidate.design.scheme;
        let plan = self.describe(&needs, &candidate, schemes[chosen], &keys[chosen]);
        let result = match &shortfall {
            None => {
                let mut result = json!({ "feasible": true });
                for (key, value) in plan.as_object().into_iter().flatten() {
                    result[key] = value.clone();
                }
                result
            }
            Some((constraint, reason)) => {
                json!({ "feasible": false, "constraint": constraint, "reason": reason, "nearest": plan })
            }
        };
        let title = format!("A plan for {}", self.workload.describe(&needs.traffic));
        self.results.give(&title, result, || charts::flow(&needs, &designs, &keys))?;
        shortfall.map_or(Ok(()), |(_, reason)| bail!(reason))
    }

    /// Costs that are given are those of one scheme.
    fn schemes(&self) -> Result<Vec<SchemeName>> {
        let given = self.workload.given();
        let has_costs = given.sign.or(given.verify).is_some();
        ensure!(
            !has_costs || self.scheme.len() <= 1,
            "--sign-time and --verify-time are those of one --scheme"
        );
        Ok(match &self.scheme[..] {
            [] if has_costs => vec![SchemeName::Ed25519],
            [] => vec![SchemeName::Ed25519, SchemeName::Effs],
            named => named.into(),
        })
    }

    fn needs(&self) -> Result<Needs> {
        let usual_budget = if self.delay.is_some() { f64::INFINITY } else { USUAL_BUDGET };
        let limits = Limits {
            delay: self.delay_budget.unwrap_or(usual_budget),
            signer_share: self.signer_cpu,
            receiver_share: self.receiver_cpu,
            overhead_share: self.max_overhead.unwrap_or(f64::INFINITY),
        };
        let all = [limits.delay, limits.signer_share, limits.receiver_share, limits.overhead_share];
        ensure!(
            all.iter().all(|&limit| limit > 0.0),
            "--delay-budget, --max-overhead and each share of a core must be above zero"
        );
        let fixed = self.delay.map(|limit| limit.0);
        ensure!(fixed.flatten() <= Some(Duration::from_secs(3600)), "--delay is at most an hour");
        ensure!(self.workload.loss < 1.0, "with a --loss of 100% there is nothing to verify");
        Ok(Needs {
            traffic: self.workload.traffic()?.at_peak(),
            room: self.workload.room(),
            loss: self.workload.loss,
            limits,
            block: self.block,
            delay: fixed,
            node_width: self.node_bytes,
            is_detached: (self.inline || self.detached).then_some(self.detached),
        })
    }

    fn describe(
        &self,
        needs: &Needs,
        candidate: &Candidate,
        scheme: SchemeName,
        key: &SecretKey,
    ) -> Value {
        let Candidate { settings, sample, .. } = *candidate;
        let [signs, verifies] = candidate.design.costs.rates(sample.mean_block());
        let is_detached = settings.redundancy.is_some();
        let mut plan = json!({
            "scheme": key.public_key().description(),
            "mode": if is_detached { "detached" } else { "inline" },
            "block": settings.block,
            "delay_seconds": settings.delay.map(|delay| delay.as_secs_f64()),
            "node_bytes": settings.node_width.bytes(),
            "payloads_per_second": needs.traffic.packets_per_second,
            "mean_block": sample.mean_block(),
            "overhead_per_payload_bytes": sample.overhead_bytes_per_payload(),
            "overhead_share": sample.overhead_share(),
            "verified_share": (1.0 - needs.loss).powf(if is_detached { 1.0 } else { sample.datagrams as f64 / sample.payloads as f64 }),
            "delay_bound_seconds": candidate.delay_bound,
            "signer_cpu_share": candidate.signer_share,
            "receiver_cpu_share": candidate.receiver_share,
            "one_core_signs_per_second": signs,
            "one_core_verifies_per_second": verifies,
            "costs": candidate.design.costs,
            "commands": self.commands(candidate, scheme),
        });
        let mut notes = Vec::new();
        if is_detached {
            notes.push(
                "payloads pass at once; the bound is how long a verifier waits for their manifest",
            );
        } else if sample.datagrams > sample.payloads {
            notes.push("some payloads travel in pieces, and are lost if one is");
        }
        if settings.node_width != NodeWidth::Bytes32 {
            notes.push("narrow nodes let the signer itself make two payloads fit one position");
        }
        if candidate.design.costs.io_seconds == 0.0 {
            notes.push("the shares of a core leave out sockets, which --io-time adds");
        }
        plan["notes"] = notes.into();
        if self.results.json {
            plan["sample"] = json!(sample);
        }
        plan
    }

    fn commands(&self, candidate: &Candidate, scheme: SchemeName) -> Value {
        let settings = candidate.settings;
        let url = |port: u16| match self.workload.ipv6 {
            true => format!("'udp://[::1]:{port}'"),
            false => format!("udp://127.0.0.1:{port}"),
        };
        let (own, shared) = match settings.redundancy {
            Some(loss) => (
                format!("--redundancy {}%", (100.0 * loss).ceil()),
                format!(" --detached {}", url(5200)),
            ),
            None => (format!("--node-bytes {}", settings.node_width.bytes()), String::new()),
        };
        let (block, delay, mtu) =
            (settings.block, settings.delay.map_or("none".into(), time_flag), self.workload.mtu);
        // A verifier's defaults are --hold 2s and --max-age 10s.
        let patience = match (candidate.delay_bound + 2.0).ceil() {
            seconds if seconds > 3.0 && settings.redundancy.is_some() => {
                format!(" --hold {seconds}s --max-age {}s", seconds + 10.0)
            }
            _ => String::new(),
        };
        json!({
            "keygen": format!("sigcast keygen flow {}", scheme_flags(scheme, self.bits)),
            "sign": format!("sigcast sign --key flow.key --block {block} --delay {delay} --mtu {mtu} {own}{shared} {} {}", url(5000), url(5100)),
            "verify": format!("sigcast verify --key flow.pub{patience}{shared} {} {}", url(5100), url(6000)),
        })
    }
}
