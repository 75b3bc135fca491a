//! Ties signed packets to one channel, so that nobody can carry them over to another.

use zeroize::Zeroizing;

use super::debug_as;
use super::ip::Flow;
use crate::hash;

/// What a bound packet's trailer carries. A tie differs for each flow, and so links none to another.
pub(super) type Tie = [u8; 16];

/// A secret that the two ends of one channel share, such as one direction of a tunnel's session.
///
/// A packet from [`Signer::push_bound`](super::Signer::push_bound) passes
/// [`Verifier::push_bound`](super::Verifier::push_bound) only with the same binding. The packet still
/// verifies and opens without one, as evidence must.
#[derive(Clone)]
pub struct Binding {
    secret: Zeroizing<[u8; 32]>,
    /// Names the channel in a verifier's replay memory.
    pub(super) channel: u128,
}

impl Binding {
    /// `secret` must serve no other channel, and both ends must have had a part in choosing it.
    pub fn new(secret: &[u8; 32]) -> Self {
        let name = hash::labelled("sigcast/1/group-channel", &[secret]);
        let channel = u128::from_be_bytes(name.as_chunks().0[0]);
        Self { secret: Zeroizing::new(*secret), channel }
    }

    pub(super) fn tie(&self, flow: &Flow) -> Tie {
        let Flow { addresses, ports, protocol, is_ipv4 } = flow;
        let kind = [if *is_ipv4 { 4 } else { 6 }, *protocol];
        let parts = [&self.secret[..], &kind, addresses.as_flattened(), ports.as_flattened()];
        hash::labelled("sigcast/1/group-tie", &parts).as_chunks().0[0]
    }
}

debug_as!(Binding, |_| "Binding(..)");
