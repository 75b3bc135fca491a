//! Which UDP datagrams are taken for tunnels, and opened.

use std::collections::HashMap;
use std::net::SocketAddr;

use etherparse::UdpHeaderSlice;

const MAX_TUNNEL_ENDS: usize = 4096;

/// A tunnel's other traffic is harmless only at an address where its own datagrams are not signed.
#[derive(Default)]
pub(super) struct TunnelEnds {
    is_signed: HashMap<SocketAddr, Option<bool>>,
    /// An address at which that was learned too late.
    pub(super) misread: Option<SocketAddr>,
}

impl TunnelEnds {
    pub(super) fn note_signed(&mut self, end: SocketAddr) {
        if self.entry(end).is_some_and(|known| known.replace(true) == Some(false)) {
            self.misread = Some(end);
        }
    }

    pub(super) fn passes_over(&mut self, end: SocketAddr) -> bool {
        self.entry(end).is_some_and(|is_signed| !*is_signed.get_or_insert(false))
    }

    fn entry(&mut self, end: SocketAddr) -> Option<&mut Option<bool>> {
        let has_room = self.is_signed.len() < MAX_TUNNEL_ENDS || self.is_signed.contains_key(&end);
        has_room.then(|| self.is_signed.entry(end).or_default())
    }
}

#[derive(Clone, Copy)]
pub(super) enum UdpTunnel {
    Vxlan,
    VxlanGpe,
    Geneve,
    Tzsp,
    Gre,
    Mpls,
    Gtp,
    Amt,
}

impl UdpTunnel {
    /// By its usual port.
    #[inline]
    pub(super) fn at(header: &UdpHeaderSlice<'_>) -> Option<Self> {
        Some(match header.destination_port() {
            4789 | 8472 => Self::Vxlan,
            4790 => Self::VxlanGpe,
            6081 => Self::Geneve,
            37_008 => Self::Tzsp,
            4754 => Self::Gre,
            6635 => Self::Mpls,
            2152 => Self::Gtp,
            _ if header.source_port() == 2268 => Self::Amt,
            _ => return None,
        })
    }
}
