//! How a signer gathers payloads into blocks, with the defaults of `sigcast sign`.

use std::time::Duration;

use sigcast::flow::{Degree, NodeWidth, SignerOptions};

#[derive(Clone, Copy)]
pub struct Blocking {
    pub block: usize,
    pub delay: Option<Duration>,
    pub degree: Degree,
    pub node_width: NodeWidth,
    /// In the detached mode, the loss that manifests must survive.
    pub redundancy: Option<f64>,
    pub announces: bool,
}

impl Blocking {
    pub(crate) fn has_narrow_nodes(&self) -> bool {
        self.redundancy.is_none() && self.node_width != NodeWidth::Bytes32
    }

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
