//! Finds the UDP datagram, or the whole IP packet, in a frame. IP's lengths are trusted
//! over the frame's, which may be padded, and checksums are not checked, since offloading leaves
//! wrong ones in most captures.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use etherparse::{
    IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6HeaderSlice, UdpHeaderSlice,
};

use crate::endpoint::Damage;

pub(super) const UDP_HEADER_LEN: usize = 8;
pub(super) const IPV6_HEADER_LEN: usize = 40;

/// What counts as a datagram.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::endpoint) enum Layer {
    #[default]
    Udp,
    /// Any IP packet, with its header.
    Ip,
}

/// Offsets count from the frame's start.
pub(super) enum Content {
    Datagram(Datagram),
    Fragment(Fragment),
    Damaged(Damage),
    Other,
    UnknownLink,
}

#[derive(Clone, Copy)]
pub(super) struct Network {
    pub(super) ip_at: usize,
    pub(super) pppoe_length_at: Option<usize>,
}

pub(super) struct Datagram {
    pub(super) network: Network,
    pub(super) source: SocketAddr,
    /// The final one, if a routing header names others on the way.
    pub(super) destination: SocketAddr,
    pub(super) payload: Range<usize>,
}

pub(super) struct Fragment {
    pub(super) network: Network,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) id: u32,
    pub(super) offset: etherparse::IpFragOffset,
    pub(super) more: bool,
    /// The byte that must name `protocol` once the fragment header is gone.
    pub(super) protocol_at: usize,
    pub(super) protocol: IpNumber,
    /// Where the headers that every fragment repeats end.
    pub(super) headers_end: usize,
    pub(super) data: Range<usize>,
}

/// `is_cut` says that the capture kept less of the frame than there was.
#[inline]
pub(super) fn dissect(layer: Layer, link_type: u16, frame: &[u8], is_cut: bool) -> Content {
    let network = match link_type {
        // BSD loopback, in either byte order, and raw IP under its several numbers.
        0 | 108 => Some(plain(4)),
        12 | 14 | 101 | 228 | 229 => Some(plain(0)),
        1 => after_ether_type(frame, 12, 14),
        113 => after_ether_type(frame, 14, 16),
        276 => after_ether_type(frame, 0, 20),
        // PPP, with or without HDLC's address and control bytes; then Cisco's HDLC.
        9 | 50 => after_ppp(frame, if frame.starts_with(&[0xff, 0x03]) { 2 } else { 0 }),
        104 => after_ether_type(frame, 2, 4),
        _ => return Content::UnknownLink,
    };
    network.and_then(|network| dissect_ip(layer, network, frame, is_cut)).unwrap_or(Content::Other)
}

fn plain(ip_at: usize) -> Network {
    Network { ip_at, pppoe_length_at: None }
}

#[inline]
fn after_ether_type(frame: &[u8], mut type_at: usize, mut next_at: usize) -> Option<Network> {
    loop {
        match u16_at(frame, type_at)? {
            0x0800 | 0x86dd => return Some(plain(next_at)),
            // VLAN tags, stacked to any depth.
            0x8100 | 0x88a8 | 0x9100 => (type_at, next_at) = (next_at + 2, next_at + 4),
            // MPLS labels, down to the one marked as the last.
            0x8847 | 0x8848 => {
                let labels = frame.get(next_at..)?.as_chunks::<4>().0;
                return Some(plain(
                    next_at + 4 * (labels.iter().position(|label| label[2] & 1 == 1)? + 1),
                ));
            }
            0x8864 => {
                let network = after_ppp(frame, next_at + 6)?;
                return Some(Network { pppoe_length_at: Some(next_at + 4), ..network });
            }
            _ => return None,
        }
    }
}

fn after_ppp(frame: &[u8], protocol_at: usize) -> Option<Network> {
    match frame.get(protocol_at..)? {
        [0, 0x21 | 0x57, ..] => Some(plain(protocol_at + 2)),
        [0x21 | 0x57, ..] => Some(plain(protocol_at + 1)),
        _ => None,
    }
}

/// An IP packet, while its chain of headers is followed.
struct Packet<'a> {
    layer: Layer,
    frame: &'a [u8],
    is_cut: bool,
    network: Network,
    source: IpAddr,
    destination: IpAddr,
    /// Where the packet ends by its own header, which may be past the frame.
    end: usize,
}

#[inline]
fn dissect_ip(layer: Layer, network: Network, frame: &[u8], is_cut: bool) -> Option<Content> {
    let (at, bytes) = (network.ip_at, frame.get(network.ip_at..)?);
    let packet = |source, destination, end| Packet {
        layer,
        frame,
        is_cut,
        network,
        source,
        destination,
        end,
    };
    let is_wanted = |protocol: IpNumber| layer == Layer::Ip || protocol == IpNumber::UDP;
    // A cut inside the IP header may have hidden a datagram, unless the protocol is still there.
    let unreadable = |protocol_at: usize| {
        let may_be_wanted =
            bytes.get(protocol_at).is_none_or(|&protocol| is_wanted(protocol.into()));
        let damage = if is_cut { Damage::Truncated } else { Damage::Malformed };
        (may_be_wanted && (is_cut || layer == Layer::Ip)).then_some(Content::Damaged(damage))
    };
    match bytes.first().map(|first| first >> 4) {
        Some(4) => {
            let Ok(header) = Ipv4HeaderSlice::from_slice(bytes) else { return unreadable(9) };
            // Segmentation offload leaves the length zero.
            let len = if header.total_len() == 0 { bytes.len() } else { header.total_len().into() };
            let packet =
                packet(header.source_addr().into(), header.destination_addr().into(), at + len);
            let headers_end = at + header.slice().len();
            if !header.is_fragmenting_payload() {
                return packet.follow(at + 9, headers_end);
            }
            let position = (
                header.identification().into(),
                header.fragments_offset(),
                header.more_fragments(),
            );
            is_wanted(header.protocol()).then(|| {
                packet.fragment(position, (at + 9, header.protocol()), headers_end..headers_end)
            })
        }
        Some(6) => {
            let Ok(header) = Ipv6HeaderSlice::from_slice(bytes) else { return unreadable(6) };
            let end = at + IPV6_HEADER_LEN + usize::from(header.payload_length());
            packet(header.source_addr().into(), header.destination_addr().into(), end)
                .follow(at + 6, at + IPV6_HEADER_LEN)
        }
        Some(_) => None,
        None => unreadable(0),
    }
}

impl Packet<'_> {
    #[inline]
    fn follow(mut self, protocol_at: usize, at: usize) -> Option<Content> {
        match (self.layer, self.find(protocol_at, at)) {
            (Layer::Ip, None) => Some(self.whole().unwrap_or_else(Content::Damaged)),
            (_, found) => found,
        }
    }

    #[inline]
    fn find(&mut self, mut protocol_at: usize, mut at: usize) -> Option<Content> {
        loop {
            let protocol = IpNumber(*self.frame.get(protocol_at)?);
            let length_field = self.frame.get(at + 1).map(|&len| usize::from(len));
            let len = match protocol {
                IpNumber::UDP if self.layer == Layer::Udp => {
                    return Some(self.datagram(at).unwrap_or_else(Content::Damaged));
                }
                IpNumber::AUTHENTICATION_HEADER => length_field.map(|len| 4 * (len + 2)),
                _ if self.source.is_ipv4() => return None,
                IpNumber::IPV6_HEADER_HOP_BY_HOP
                | IpNumber::IPV6_DESTINATION_OPTIONS
                | IpNumber::IPV6_ROUTE_HEADER => length_field.map(|len| 8 * (len + 1)),
                IpNumber::IPV6_FRAGMENTATION_HEADER => Some(8),
                _ => return None,
            };
            let Some(header) = len.and_then(|len| self.frame.get(at..at + len)) else {
                return self.is_cut.then_some(Content::Damaged(Damage::Truncated));
            };
            if protocol == IpNumber::IPV6_ROUTE_HEADER {
                self.destination = final_destination(header).map_or(self.destination, IpAddr::V6);
            } else if protocol == IpNumber::IPV6_FRAGMENTATION_HEADER {
                let header = Ipv6FragmentHeaderSlice::from_slice(header).ok()?;
                if header.is_fragmenting_payload() {
                    let position = (
                        header.identification(),
                        header.fragment_offset(),
                        header.more_fragments(),
                    );
                    let inner = header.next_header();
                    return (self.layer == Layer::Ip
                        || matches!(inner, IpNumber::UDP | IpNumber::IPV6_DESTINATION_OPTIONS))
                    .then(|| self.fragment(position, (protocol_at, inner), at..at + 8));
                }
            }
            (protocol_at, at) = (at, at + header.len());
        }
    }

    #[inline]
    fn datagram(&self, at: usize) -> Result<Content, Damage> {
        let bytes = &self.frame[self.rest(at)?];
        let header = UdpHeaderSlice::from_slice(bytes).map_err(|_| Damage::Malformed)?;
        let len = usize::from(header.length());
        if !(UDP_HEADER_LEN..=bytes.len()).contains(&len) {
            return Err(Damage::Malformed);
        }
        Ok(Content::Datagram(Datagram {
            network: self.network,
            source: SocketAddr::new(self.source, header.source_port()),
            destination: SocketAddr::new(self.destination, header.destination_port()),
            payload: at + UDP_HEADER_LEN..at + len,
        }))
    }

    fn whole(&self) -> Result<Content, Damage> {
        Ok(Content::Datagram(Datagram {
            network: self.network,
            source: SocketAddr::new(self.source, 0),
            destination: SocketAddr::new(self.destination, 0),
            payload: self.rest(self.network.ip_at)?,
        }))
    }

    fn fragment(
        &self,
        (id, offset, more): (u32, etherparse::IpFragOffset, bool),
        (protocol_at, protocol): (usize, IpNumber),
        own_header: Range<usize>,
    ) -> Content {
        let Self { network, source, destination, .. } = *self;
        self.rest(own_header.end).map_or_else(Content::Damaged, |data| {
            let headers_end = own_header.start;
            Content::Fragment(Fragment {
                network,
                source,
                destination,
                id,
                offset,
                more,
                protocol_at,
                protocol,
                headers_end,
                data,
            })
        })
    }

    /// From `at` to the packet's end.
    #[inline]
    fn rest(&self, at: usize) -> Result<Range<usize>, Damage> {
        match self.frame.get(at..self.end) {
            Some(_) => Ok(at..self.end),
            None if self.is_cut => Err(Damage::Truncated),
            None => Err(Damage::Malformed),
        }
    }
}

/// UDP's checksum covers the address where the route ends (RFC 8200, section 8.1).
fn final_destination(routing_header: &[u8]) -> Option<Ipv6Addr> {
    let ([_, _, kind, 1..=255, ..], addresses) = routing_header.split_first_chunk::<8>()? else {
        return None;
    };
    let addresses = addresses.as_chunks::<16>().0;
    match kind {
        0 | 2 => addresses.last(),
        4 => addresses.first(),
        _ => None,
    }
    .map(|&address| address.into())
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().map(|&pair| u16::from_be_bytes(pair))
}
