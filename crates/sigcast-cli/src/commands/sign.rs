//! `sigcast sign`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sigcast::flow::{Degree, MAX_BLOCK, NodeWidth};

use super::Outcome;
use super::flow::{Common, ENDPOINTS};
use crate::endpoint::Endpoint;
use crate::keys;
use crate::relay::{Job, Plan, Route, Signing};
use crate::units::{Limit, parse_limit};

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Sign {
    /// The secret key
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Where the payloads come from
    from: Endpoint,
    /// Where the signed packets go
    #[arg(required = true)]
    to: Vec<Endpoint>,
    /// Most packets in a block; 1 signs each packet
    #[arg(long, value_name = "N", default_value_t = Signing::DEFAULT_BLOCK, value_parser = parse_block)]
    block: usize,
    /// Longest a block stays open; 0 signs whenever the signer is free, none waits for a full block [default: 1ms]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    delay: Option<Limit>,
    /// The tree's degree, or star
    #[arg(long, value_name = "D", default_value = "2", value_parser = parse_degree)]
    degree: Degree,
    /// 32, 20 or 16; narrow nodes fit larger blocks, but let the signer itself equivocate
    #[arg(long, value_name = "N", default_value = "32", value_parser = parse_node_bytes)]
    node_bytes: NodeWidth,
    /// No IP packet sent is larger
    #[arg(long, value_name = "N", default_value_t = Signing::DEFAULT_MTU, value_parser = parse_mtu)]
    mtu: usize,
    #[command(flatten)]
    common: Common,
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        let mut job = Signing::new(keys::read_secret(&self.key)?);
        job.delay = self.delay.map_or(job.delay, |limit| limit.0);
        (job.block, job.degree, job.node_width, job.mtu) =
            (self.block, self.degree, self.node_bytes, self.mtu);
        let route =
            Route { stream: self.common.stream.clone(), from: vec![self.from], to: self.to };
        self.common
            .run(Plan { files_read: vec![self.key], ..Plan::new(Job::Sign(job), vec![route]) })
    }
}

fn parse_block(text: &str) -> Result<usize, String> {
    let block = text.parse().ok().filter(|block| (1..=MAX_BLOCK).contains(block));
    block.ok_or_else(|| format!("a block holds from 1 to {MAX_BLOCK} packets"))
}

fn parse_degree(text: &str) -> Result<Degree, String> {
    let degree =
        if text == "star" { Some(Degree::STAR) } else { text.parse().ok().and_then(Degree::new) };
    degree.ok_or_else(|| "a degree is from 2 to 65535, or star".into())
}

fn parse_node_bytes(text: &str) -> Result<NodeWidth, String> {
    let widths = [NodeWidth::Bytes32, NodeWidth::Bytes20, NodeWidth::Bytes16];
    widths
        .into_iter()
        .find(|width| text.parse() == Ok(width.bytes()))
        .ok_or_else(|| "nodes have 32, 20 or 16 bytes".into())
}

/// The least leaves room for a signature and a piece behind IPv6's headers.
fn parse_mtu(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|mtu| (220..=65_535).contains(mtu))
        .ok_or_else(|| "an MTU is from 220 to 65535 bytes".into())
}
