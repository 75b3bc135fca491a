//! The choices of a signer.

use std::time::Duration;

use sigcast_core::packet::{Degree, NodeWidth};

/// When a [`Signer`](super::Signer) closes a block, and what tree it builds.
///
/// | Mode | `block` | `delay` |
/// |---|---|---|
/// | Sign each packet | 1 | any |
/// | Fixed count | N | `None` |
/// | Fixed delay | the most | `Some(T)` |
/// | Continuous | the most | `Some(Duration::ZERO)` |
#[derive(Clone, Debug)]
#[must_use]
pub struct SignerOptions {
    pub(super) block: usize,
    pub(super) delay: Option<Duration>,
    pub(super) degree: Degree,
    pub(super) node_width: NodeWidth,
    pub(super) detached: Option<f64>,
    pub(super) announces: bool,
    pub(super) spread: bool,
}

impl SignerOptions {
    /// Binary trees of 32-byte nodes over up to 256 packets, open for 1 ms at most.
    pub fn new() -> Self {
        Self {
            block: 256,
            delay: Some(Duration::from_millis(1)),
            degree: Degree::BINARY,
            node_width: NodeWidth::Bytes32,
            detached: None,
            announces: true,
            spread: true,
        }
    }

    /// The most packets in a block, from 1 to [`MAX_BLOCK`](crate::flow::MAX_BLOCK).
    pub fn block(self, block: usize) -> Self {
        Self { block, ..self }
    }

    /// A block that is not full closes once this long has passed since the last one closed. So
    /// after a quiet spell a packet leaves at once. With `None` it waits until it is full.
    pub fn delay(self, delay: Option<Duration>) -> Self {
        Self { delay, ..self }
    }

    /// The degree of the tree.
    pub fn degree(self, degree: Degree) -> Self {
        Self { degree, ..self }
    }

    /// The width of the tree's nodes.
    pub fn node_width(self, node_width: NodeWidth) -> Self {
        Self { node_width, ..self }
    }

    /// Whether a forward-secure key's periods are announced in datagrams of their own, which is the
    /// default, or each packet carries its period's key and path. A manifest always carries them.
    pub fn announces(self, announces: bool) -> Self {
        Self { announces, ..self }
    }

    /// Leaves payloads alone: the caller sends them as they are, and the signer's packets are the
    /// shards of a manifest for each block. Degree and node width then play no part.
    ///
    /// Manifests get the parity to survive the random loss of this share of datagrams, from 0 to 0.5.
    pub fn detached(self, loss: f64) -> Self {
        Self { detached: Some(loss), ..self }
    }

    /// Whether manifests' parity and seals leave over the following second, so that they survive
    /// bursts of loss. That is the default. Files and reliable transports gain nothing by it.
    pub fn spread(self, spread: bool) -> Self {
        Self { spread, ..self }
    }
}

impl Default for SignerOptions {
    fn default() -> Self {
        Self::new()
    }
}
