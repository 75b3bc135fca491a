//! `sigcast sign`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use sigcast::flow::{Degree, NodeWidth};
use sigcast_io::Endpoint;
use sigcast_io::units::{Limit, parse_limit};
use sigcast_relay::job::{Blocking, Job, Plan, Route, Signing};
use sigcast_relay::keys::SecretKeyReader;
use sigcast_relay::settings;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Common;
use crate::output::Outcome;

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Sign {
    /// The secret key: a file, or a PKCS#11 URI
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// The file whose first line is the key's passphrase or PIN [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Where the payloads come from
    #[arg(value_parser = endpoint::parser())]
    from: Endpoint,
    /// Where the signed packets go
    #[arg(required = true, value_parser = endpoint::parser())]
    to: Vec<Endpoint>,
    /// Most packets in a block; 1 signs each packet [default: 256, or what fits]
    #[arg(long, value_name = "N", value_parser = settings::parse_block)]
    block: Option<usize>,
    /// Longest a block stays open; 0 signs whenever the signer is free, none waits for a full block [default: 1ms; detached 100ms]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    delay: Option<Limit>,
    /// The tree's degree, or star [default: 2]
    #[arg(long, value_name = "D", value_parser = settings::parse_degree)]
    degree: Option<Degree>,
    /// 32, 20 or 16; narrow nodes fit larger blocks, but let the signer itself equivocate [default: 32]
    #[arg(long, value_name = "N", value_parser = settings::parse_node_bytes)]
    node_bytes: Option<NodeWidth>,
    /// No signed IP packet is larger [default: 1500]
    #[arg(long, value_name = "N", value_parser = settings::parse_mtu)]
    mtu: Option<usize>,
    /// The share of datagrams that may be lost while manifests still arrive [default: 10%]
    #[arg(long, value_name = "LOSS", requires = "detached", value_parser = settings::parse_redundancy)]
    redundancy: Option<f64>,
    /// For an eFFS key: each bit more signs faster, and takes twice the memory [default: 10]
    #[arg(long, value_name = "BITS", value_parser = settings::parse_window)]
    effs_window: Option<usize>,
    /// For a forward-secure key: announced, or inline in each packet [default: announced]
    #[arg(long, value_name = "HOW", value_parser = settings::parse_period_key)]
    period_key: Option<bool>,
    /// For a forward-secure key: the most downtime that it catches up with [default: 7d]
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    max_jump: Option<Duration>,
    /// Sign for every host that can reach FROM; without it, a unicast FROM is on loopback or has ?sources=
    #[arg(long)]
    any_source: bool,
    #[command(flatten)]
    common: Common,
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        let mut keys = SecretKeyReader::default();
        self.common.run(&mut || {
            let (key, evolver) = keys.read_for_flow(
                &self.key,
                self.passphrase_file.as_deref(),
                (self.effs_window, self.max_jump),
            )?;
            let defaults = Signing::new(key, !self.common.detached.is_empty());
            let usual = defaults.blocking;
            let blocking = Blocking {
                block: self.block.unwrap_or(usual.block),
                delay: self.delay.map_or(usual.delay, |limit| limit.0),
                degree: self.degree.unwrap_or(usual.degree),
                node_width: self.node_bytes.unwrap_or(usual.node_width),
                redundancy: self.redundancy.or(usual.redundancy),
                announces: self.period_key.unwrap_or(usual.announces),
            };
            let (mtu, any_source) = (self.mtu.unwrap_or(defaults.mtu), self.any_source);
            let job = Signing { blocking, mtu, evolver, any_source, ..defaults };
            let route = Route {
                stream: self.common.stream.first().cloned(),
                from: vec![self.from.clone()],
                to: self.to.clone(),
            };
            let files_read = [&self.key]
                .into_iter()
                .chain(&self.passphrase_file)
                .chain(&keys.pin_file)
                .cloned()
                .collect();
            Ok(Plan { files_read, ..Plan::new(Job::Sign(job), vec![route]) })
        })
    }
}
