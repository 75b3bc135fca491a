//! IP and UDP. IP's lengths are trusted over the frame's, which may be padded. Checksums are not
//! checked, since offloading leaves wrong ones in most captures.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use etherparse::{
    IpAuthHeaderSlice, IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6Header,
    Ipv6HeaderSlice, Ipv6RawExtHeaderSlice, UdpHeader, UdpHeaderSlice,
};

use super::frame::{Content, Datagram, Dissector, Found, Fragment, Layer, Miss, Place, Rest};
use crate::batch::Addresses;
use crate::damage::{Damage, Opaque};

/// An IP packet, while its chain of headers is followed.
#[derive(Clone, Copy)]
pub(super) struct Packet<'a> {
    /// All that the frame has of it.
    pub(super) bytes: Rest<'a>,
    is_whole: bool,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    /// The byte that names what `payload` is.
    protocol_at: usize,
    pub(super) protocol: IpNumber,
    pub(super) payload: Rest<'a>,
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
    /// Knows a tunnel by its usual port.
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

impl Dissector {
    #[inline]
    pub(super) fn ip(&mut self, rest: Rest<'_>) -> Found {
        self.descend()?;
        // A cut inside the header may have hidden a datagram, unless the protocol is still there.
        let unreadable = |protocol_at: usize| match rest.bytes().get(protocol_at) {
            Some(&protocol) if !self.wants(protocol.into()) => Miss::Other,
            _ => rest.short(),
        };
        let packet = match rest.peek::<1>()?[0] >> 4 {
            4 => {
                let header =
                    Ipv4HeaderSlice::from_slice(rest.bytes()).map_err(|_| unreadable(9))?;
                // Segmentation offload leaves the length zero.
                let len = match header.total_len() {
                    0 => rest.bytes().len(),
                    len => len.into(),
                };
                let addresses = (header.source_addr().into(), header.destination_addr().into());
                let packet = Packet::new(rest, len, addresses, 9, header.slice().len())
                    .map_err(|_| unreadable(9))?;
                if header.is_fragmenting_payload() {
                    let (id, offset) = (header.identification().into(), header.fragments_offset());
                    let place = Place { id, offset, more: header.more_fragments() };
                    return self.fragment(&packet, place, packet.protocol, 0);
                }
                packet
            }
            6 => {
                let header =
                    Ipv6HeaderSlice::from_slice(rest.bytes()).map_err(|_| unreadable(6))?;
                let len = Ipv6Header::LEN + usize::from(header.payload_length());
                let addresses = (header.source_addr().into(), header.destination_addr().into());
                Packet::new(rest, len, addresses, 6, Ipv6Header::LEN)?
            }
            version => return Err(Opaque::IpVersion(version).into()),
        };
        match (self.layer, packet.protocol) {
            (Layer::Udp, IpNumber::UDP) => self.udp(&packet),
            _ => self.follow(packet),
        }
    }

    /// Goes past extension headers, to a fragment or to what the packet carries.
    fn follow(&mut self, mut packet: Packet<'_>) -> Found {
        loop {
            let (bytes, is_ipv6) = (packet.payload.bytes(), packet.source.is_ipv6());
            let len = match packet.protocol {
                IpNumber::AUTHENTICATION_HEADER => {
                    IpAuthHeaderSlice::from_slice(bytes).ok().map(|header| header.slice().len())
                }
                IpNumber::IPV6_FRAGMENTATION_HEADER if is_ipv6 => {
                    match Ipv6FragmentHeaderSlice::from_slice(bytes) {
                        Ok(header) if header.is_fragmenting_payload() => {
                            let (id, offset) = (header.identification(), header.fragment_offset());
                            let place = Place { id, offset, more: header.more_fragments() };
                            let (protocol, len) = (header.next_header(), header.slice().len());
                            return self.fragment(&packet, place, protocol, len);
                        }
                        header => header.ok().map(|header| header.slice().len()),
                    }
                }
                IpNumber::IPV6_HEADER_HOP_BY_HOP
                | IpNumber::IPV6_DESTINATION_OPTIONS
                | IpNumber::IPV6_ROUTE_HEADER
                    if is_ipv6 =>
                {
                    Ipv6RawExtHeaderSlice::from_slice(bytes).ok().map(|header| header.slice().len())
                }
                IpNumber::UDP if self.layer == Layer::Udp => return self.udp(&packet),
                _ if self.layer == Layer::Udp => return self.ip_tunnel(&packet),
                _ => return self.whole_or_inner(&packet),
            };
            let Some(len) = len else {
                return match self.layer {
                    Layer::Ip => packet.whole(),
                    Layer::Udp => Err(packet.payload.short()),
                };
            };
            if packet.protocol == IpNumber::IPV6_ROUTE_HEADER {
                packet.destination =
                    final_destination(&bytes[..len]).map_or(packet.destination, IpAddr::V6);
            }
            (packet.protocol_at, packet.protocol) = (packet.payload.at, bytes[0].into());
            packet.payload = packet.payload.skip(len)?;
        }
    }

    #[inline]
    fn udp(&mut self, packet: &Packet<'_>) -> Found {
        let header = UdpHeaderSlice::from_slice(packet.payload.bytes())
            .map_err(|_| packet.payload.short())?;
        let (at, len) = (packet.payload.at, usize::from(header.length()));
        let datagram = packet.ensure_whole().and_then(|()| {
            let fits = (UdpHeader::LEN..=packet.payload.bytes().len()).contains(&len);
            fits.then(|| Datagram {
                packet: packet.bytes.range(),
                addresses: packet.addresses(header.source_port(), header.destination_port()),
                payload: at + UdpHeader::LEN..at + len,
            })
            .ok_or(Miss::Damaged(Damage::Malformed))
        });
        match UdpTunnel::at(&header) {
            None => datagram.map(Content::Datagram),
            Some(_) => self.datagram_or_inner(packet, datagram),
        }
    }

    /// `header_len` is that of the fragment's own header, which IPv4 does not have.
    fn fragment(
        &self,
        packet: &Packet<'_>,
        place: Place,
        protocol: IpNumber,
        header_len: usize,
    ) -> Found {
        if !self.wants(protocol) {
            return Err(Miss::Other);
        }
        packet.ensure_whole()?;
        let Packet { source, destination, protocol_at, payload, .. } = *packet;
        Ok(Content::Fragment(Fragment {
            packet: packet.bytes.range(),
            source,
            destination,
            place,
            protocol_at,
            protocol,
            headers_end: payload.at,
            data: payload.skip(header_len)?.range(),
        }))
    }

    /// Whether a packet of this protocol may hold a datagram.
    pub(super) fn wants(&self, protocol: IpNumber) -> bool {
        // ICMP, IGMP, TCP, EGP, IGRP, DCCP, RSVP, NHRP, ICMPv6, nothing, EIGRP, OSPF, VRRP, PGM,
        // IS-IS, SCTP, mobility, UDP-Lite, MANET, HIP and pfsync.
        const OTHERS: [u8; 21] = [
            1, 2, 6, 8, 9, 33, 46, 54, 58, 59, 88, 89, 112, 113, 124, 132, 135, 136, 138, 139, 240,
        ];
        self.layer == Layer::Ip || !OTHERS.contains(&protocol.0)
    }
}

impl<'a> Packet<'a> {
    /// `protocol_at` counts from the packet's start.
    #[inline]
    fn new(
        rest: Rest<'a>,
        len: usize,
        (source, destination): (IpAddr, IpAddr),
        protocol_at: usize,
        header_len: usize,
    ) -> Result<Self, Miss> {
        let bytes = rest.limit(len);
        Ok(Self {
            bytes,
            is_whole: bytes.bytes().len() == len,
            source,
            destination,
            protocol_at: rest.at + protocol_at,
            protocol: rest.bytes()[protocol_at].into(),
            payload: bytes.skip(header_len)?,
        })
    }

    #[inline]
    fn ensure_whole(&self) -> Result<(), Miss> {
        if self.is_whole { Ok(()) } else { Err(self.bytes.short()) }
    }

    /// The packet itself as the datagram.
    pub(super) fn whole(&self) -> Found {
        self.ensure_whole()?;
        let (packet, addresses) = (self.bytes.range(), self.addresses(0, 0));
        Ok(Content::Datagram(Datagram { payload: packet.clone(), packet, addresses }))
    }

    #[inline]
    fn addresses(&self, source_port: u16, destination_port: u16) -> Addresses {
        let source = SocketAddr::new(self.source, source_port);
        Addresses { source, destination: SocketAddr::new(self.destination, destination_port) }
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
