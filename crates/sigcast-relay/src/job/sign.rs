//! The settings of each kind of signer, with the defaults of `sigcast sign`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use sigcast::flow::{Degree, NodeWidth, Signer, SignerOptions};
use sigcast::key::SecretKey;
use sigcast::{command, group};
use sigcast_io::Endpoint;

use crate::keys::evolver::Evolver;
use crate::keys::group::Watched;

#[derive(Clone)]
pub struct Signing {
    pub key: SecretKey,
    /// For a forward-secure key.
    pub evolver: Option<Arc<Evolver>>,
    pub blocks: BlockSettings,
    pub mtu: usize,
    /// Whether to sign for every host that can reach a unicast input.
    pub any_source: bool,
    /// The headers of a broker's messages that their proofs cover.
    pub headers: Vec<String>,
}

/// How a signer gathers payloads into blocks.
#[derive(Clone, Copy)]
pub struct BlockSettings {
    pub block: usize,
    pub delay: Option<Duration>,
    pub degree: Degree,
    pub node_width: NodeWidth,
    /// In the detached mode, the loss that manifests must survive.
    pub redundancy: Option<f64>,
    pub announces: bool,
}

#[derive(Clone)]
pub struct CommandSigning {
    pub key: command::SecretKey,
    pub masks: usize,
}

#[derive(Clone)]
pub struct GroupSigning {
    pub member: group::Member,
    pub file: Watched,
    pub mode: group::Mode,
    pub is_behind_nat: bool,
}

impl Signing {
    pub fn new(key: SecretKey, is_detached: bool) -> Self {
        let blocks = BlockSettings::usual(is_detached);
        Self { key, evolver: None, blocks, mtu: 1500, any_source: false, headers: Vec::new() }
    }

    /// Refuses a signature that no datagram could carry.
    pub(super) fn check_room(&self, outputs: &[&Endpoint]) -> Result<()> {
        let advise = |cause| anyhow!("{cause}; add --detached ENDPOINT at both ends");
        let least = Signer::new(&self.key, &self.blocks.options()).map_err(advise)?.least_packet();
        if self.blocks.redundancy.is_some() {
            ensure!(self.mtu >= 560, "--detached needs an MTU of at least 560");
            return Ok(());
        }
        let overhead = outputs.iter().filter_map(|output| output.traits().overhead).max();
        let Some(needed) = overhead.map(|it| least + it).filter(|&needed| needed > self.mtu) else {
            return Ok(());
        };
        let key = self.key.public_key();
        ensure!(
            key.schedule().is_none() || needed > 1500,
            "with this forward-secure key, --mtu must be at least {needed}"
        );
        bail!(
            "a signature of {} bytes ({}) does not fit a datagram under an MTU of {}; add --detached ENDPOINT \
             at both ends. Inline needs jumbo frames, well above --mtu {needed}",
            key.signature_len(),
            key.description(),
            self.mtu
        )
    }
}

impl BlockSettings {
    pub fn usual(is_detached: bool) -> Self {
        Self {
            block: 256,
            // Detached payloads do not wait for their block, so it can stay open until it is full.
            delay: Some(Duration::from_millis(if is_detached { 100 } else { 1 })),
            degree: Degree::BINARY,
            node_width: NodeWidth::Bytes32,
            redundancy: is_detached.then_some(0.1),
            announces: true,
        }
    }

    pub fn options(&self) -> SignerOptions {
        let inline = SignerOptions::new()
            .block(self.block)
            .delay(self.delay)
            .degree(self.degree)
            .node_width(self.node_width)
            .announces(self.announces);
        self.redundancy.into_iter().fold(inline, SignerOptions::detached)
    }
}
