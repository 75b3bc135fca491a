//! `sigcast sign`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use sigcast::flow::{Degree, NodeWidth};
use sigcast_io::Endpoint;
use sigcast_io::quantity::{Limit, parse_limit};
use sigcast_relay::job::{BlockSettings, Job, Plan, Route, Signing};
use sigcast_relay::keys::SecretKeyReader;
use sigcast_relay::settings;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Common;
use crate::output::Outcome;

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Sign {
    /// The secret key, as a file or a PKCS#11 URI
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Read the key's passphrase or PIN from the first line of this file [default: ask on the terminal]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Where the payloads come from
    #[arg(value_parser = endpoint::parser())]
    from: Endpoint,
    /// Where the signed packets go
    #[arg(required = true, value_parser = endpoint::parser())]
    to: Vec<Endpoint>,
    /// The most packets in a block. With 1, each packet is signed alone [default: 256, or as many as the MTU allows]
    #[arg(long, value_name = "N", value_parser = settings::parse_block)]
    block: Option<usize>,
    /// The longest time that a block stays open. With 0, a block closes as soon as the signer is free. With `none`, it closes only when it is full [default: 1ms, or 100ms with --detached]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    delay: Option<Limit>,
    /// The number of children of each node in the tree, or `star` for a single level [default: 2]
    #[arg(long, value_name = "D", value_parser = settings::parse_degree)]
    degree: Option<Degree>,
    /// The size of the tree's nodes, which is 32, 20 or 16. Smaller nodes allow larger blocks, but let the signer itself make two payloads fit one signature [default: 32]
    #[arg(long, value_name = "N", value_parser = settings::parse_node_bytes)]
    node_bytes: Option<NodeWidth>,
    /// The size of the largest IP packet that is sent [default: 1500]
    #[arg(long, value_name = "N", value_parser = settings::parse_mtu)]
    mtu: Option<usize>,
    /// The share of datagrams that may be lost without losing a manifest [default: 10%]
    #[arg(long, value_name = "LOSS", requires = "detached", value_parser = settings::parse_redundancy)]
    redundancy: Option<f64>,
    /// The width of an eFFS signer's tables. Each further bit signs faster, and doubles the memory [default: 10]
    #[arg(long, value_name = "BITS", value_parser = settings::parse_window)]
    effs_window: Option<usize>,
    /// How a forward-secure signer sends each period's key: `announced` ahead of time, or `inline` in each packet [default: announced]
    #[arg(long, value_name = "HOW", value_parser = settings::parse_period_key)]
    period_key: Option<bool>,
    /// The longest downtime after which a forward-secure key still advances to the present [default: 7d]
    #[arg(long, value_name = "T", value_parser = settings::parse_timeout)]
    max_jump: Option<Duration>,
    /// Sign datagrams from every host that can reach FROM. Without this flag, a unicast FROM must be on loopback or have ?sources=
    #[arg(long)]
    any_source: bool,
    #[command(flatten)]
    common: Common,
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        let mut keys = SecretKeyReader::default();
        self.common.run(&mut || {
            let passphrase = self.passphrase_file.as_deref();
            let (key, evolver) =
                keys.read_for_flow(&self.key, passphrase, self.effs_window, self.max_jump)?;
            let defaults = Signing::new(key, !self.common.detached.is_empty());
            let usual = defaults.blocks;
            let blocks = BlockSettings {
                block: self.block.unwrap_or(usual.block),
                delay: self.delay.map_or(usual.delay, |limit| limit.0),
                degree: self.degree.unwrap_or(usual.degree),
                node_width: self.node_bytes.unwrap_or(usual.node_width),
                redundancy: self.redundancy.or(usual.redundancy),
                announces: self.period_key.unwrap_or(usual.announces),
            };
            let (mtu, any_source) = (self.mtu.unwrap_or(defaults.mtu), self.any_source);
            let headers = self.common.header.clone();
            let job = Signing { blocks, mtu, evolver, any_source, headers, ..defaults };
            let stream = self.common.stream.first().cloned();
            let route = Route { stream, from: vec![self.from.clone()], to: self.to.clone() };
            let mut files_read = vec![self.key.clone()];
            files_read.extend(self.passphrase_file.iter().chain(&keys.pin_file).cloned());
            Ok(Plan { files_read, ..Plan::new(Job::Sign(job), vec![route]) })
        })
    }
}
