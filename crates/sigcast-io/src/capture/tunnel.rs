//! Tunnels in IP and in UDP, by which a mirror port or an overlay delivers a frame.

use etherparse::{IpNumber, UdpHeader, UdpHeaderSlice};
use sigcast::group::Trailer;

use super::checksum;
use super::field::Rule;
use super::frame::{Content, Datagram, Dissector, Found, Miss, Rest};
use super::ip::{Packet, UdpTunnel};

use crate::damage::{Damage, Opaque};
use crate::endpoint::Tunnels;
use crate::records::kind::is_signed;

impl Dissector {
    /// Reads a UDP datagram to a tunnel's port. One that is no such tunnel is read like any other.
    pub(super) fn datagram_or_inner(
        &mut self,
        packet: &Packet<'_>,
        own: Result<Datagram, Miss>,
    ) -> Found {
        let payload = own.as_ref().ok();
        let payload =
            payload.map(|own| (own.addresses.destination, packet.bytes.part(&own.payload)));
        if let Some((end, _)) = payload.filter(|(_, payload)| is_signed(payload)) {
            self.tunnel_ends.note_signed(end);
            return own.map(Content::Datagram);
        }
        let inner = self.udp_tunnel(packet);
        let is_open = match (&inner, &mut self.tunnels, payload) {
            (Err(Miss::Damaged(Damage::Malformed)), ..) | (_, Tunnels::Closed, _) => false,
            (Err(Miss::Damaged(Damage::NotUnderstood(wrapping))), ..) => {
                *wrapping == Opaque::TooDeep
            }
            (_, Tunnels::OpenForDatagrams, _) => inner.is_ok(),
            (_, Tunnels::UnlessListed(is_listed), Some((to, payload))) => {
                inner.is_ok() && !is_listed(to, payload)
            }
            (Err(Miss::Other) | Ok(Content::Fragment(_)), _, Some((end, _))) => {
                self.tunnel_ends.passes_over(end)
            }
            _ => true,
        };
        if is_open {
            return inner;
        }
        self.fields.clear();
        own.map(Content::Datagram)
    }

    /// Reads a whole IP packet, or the packet inside if a group's trailer belongs to that one.
    pub(super) fn whole_or_inner(&mut self, packet: &Packet<'_>) -> Found {
        let inner = match packet.protocol {
            _ if matches!(self.tunnels, Tunnels::Closed) => return packet.whole(),
            IpNumber::UDP => self.udp_tunnel(packet),
            _ => self.ip_tunnel(packet),
        };
        let has_trailer = |range| Trailer::parse(packet.bytes.part(range)).is_ok();
        if let Ok(Content::Datagram(Datagram { packet: inside, .. })) = &inner
            && has_trailer(inside)
            && (inside.end == packet.bytes.end() || !has_trailer(&packet.bytes.range()))
        {
            return inner;
        }
        self.fields.clear();
        packet.whole()
    }

    pub(super) fn ip_tunnel(&mut self, packet: &Packet<'_>) -> Found {
        let rest = packet.payload;
        let found = match packet.protocol {
            IpNumber::IPV4 | IpNumber::IPV6 => self.ip(rest),
            IpNumber::GRE => self.gre(rest),
            IpNumber::ETHER_IP => self.ethernet(rest.skip(2)?),
            IpNumber::MPLS_IN_IP => self.mpls(rest),
            // Ethernet, as segment routing carries it.
            IpNumber(143) => self.ethernet(rest),
            // A Register message carries a multicast packet to its rendezvous point, unless it is a null one.
            IpNumber::PIM => match rest.peek::<5>()? {
                [0x21, .., flags] if flags & 0x40 == 0 => self.ip(rest.skip(8)?),
                _ => Err(Miss::Other),
            },
            IpNumber::ENCAPSULATING_SECURITY_PAYLOAD => Err(Opaque::Esp.into()),
            protocol if self.wants(protocol) => Err(Opaque::IpProtocol(protocol.0).into()),
            _ => Err(Miss::Other),
        };
        self.cover(Rule::Ip, packet.bytes, found)
    }

    fn udp_tunnel(&mut self, packet: &Packet<'_>) -> Found {
        let header = UdpHeaderSlice::from_slice(packet.payload.bytes())
            .map_err(|_| packet.payload.short())?;
        let datagram = packet.payload.limit(header.length().into());
        let rest = datagram.skip(UdpHeader::LEN)?;
        let found = match (UdpTunnel::at(&header).ok_or(Miss::Other)?, rest.peek::<4>()?) {
            (UdpTunnel::Vxlan, [flags, ..]) if flags & 0x08 != 0 => self.ethernet(rest.skip(8)?),
            (UdpTunnel::VxlanGpe, [_, _, _, next]) => self.next_protocol(next, rest.skip(8)?),
            (UdpTunnel::Geneve, [words @ ..0x40, ..]) => {
                self.inside_gre(rest.word(2)?, rest.skip(8 + 4 * usize::from(words))?)
            }
            (UdpTunnel::Tzsp, [1, 0 | 1, ..]) => self.tzsp(rest),
            (UdpTunnel::Gre, _) => self.gre(rest),
            (UdpTunnel::Mpls, _) => self.mpls(rest),
            (UdpTunnel::Gtp, [0x30..=0x37, 0xff, ..]) => self.gtp(rest),
            (UdpTunnel::Amt, [6, ..]) if !packet.destination.is_multicast() => self.amt(rest),
            _ => Err(Opaque::Tunnel.into()),
        };
        let sum = || checksum::addresses(packet.bytes.bytes(), packet.source, packet.destination);
        let addresses = (header.checksum() != 0).then(|| checksum::fold(sum()));
        let found = self.cover(Rule::Udp { addresses }, datagram, found);
        self.cover(Rule::Ip, packet.bytes, found)
    }

    /// Only the source port marks it, so any flow's datagram could pose as it. It must be exact.
    fn amt(&mut self, rest: Rest<'_>) -> Found {
        match self.ip(rest.skip(2)?) {
            Ok(whole @ Content::Datagram(_)) if whole.packet().end == rest.end() => Ok(whole),
            cut @ Err(Miss::Damaged(Damage::Truncated)) => cut,
            _ => Err(Opaque::Tunnel.into()),
        }
    }

    fn gre(&mut self, rest: Rest<'_>) -> Found {
        const CHECKSUM: u16 = 0x8000;
        const KEY: u16 = 0x2000;
        const SEQUENCE: u16 = 0x1000;
        let (flags, protocol) = (rest.word(0)?, rest.word(2)?);
        // Source routes, and PPTP's version.
        if flags & 0x4007 != 0 {
            return Err(Opaque::Tunnel.into());
        }
        let content =
            rest.skip(4 + 4 * (flags & (CHECKSUM | KEY | SEQUENCE)).count_ones() as usize)?;
        let found = match protocol {
            // ERSPAN's type I has no sequence number, and no header.
            0x88be if flags & SEQUENCE == 0 => self.ethernet(content),
            _ => self.inside_gre(protocol, content),
        };
        if flags & CHECKSUM == 0 { found } else { self.cover(Rule::Gre, rest, found) }
    }

    pub(super) fn inside_gre(&mut self, protocol: u16, rest: Rest<'_>) -> Found {
        match protocol {
            0x88be | 0x22eb => self.erspan(rest),
            // Keep-alives, IS-IS and NHRP.
            0 | 0xfe | 0x2001 => Err(Miss::Other),
            ..0x600 => Err(Opaque::EtherType(protocol).into()),
            _ => self.ether_type(protocol, rest),
        }
    }

    /// Types II and III.
    fn erspan(&mut self, mut rest: Rest<'_>) -> Found {
        // The switch says that it has cut the frame.
        rest.is_cut |= rest.word(2)? & 0x0400 != 0;
        match rest.word(0)? >> 12 {
            1 => self.ethernet(rest.skip(8)?),
            2 => {
                let flags = rest.word(10)?;
                let content = rest.skip(if flags & 1 == 0 { 12 } else { 20 })?;
                match flags >> 10 & 0x1f {
                    0 => self.ethernet(content),
                    2 => self.ip(content),
                    _ => Err(Opaque::Tunnel.into()),
                }
            }
            _ => Err(Opaque::Tunnel.into()),
        }
    }

    /// The network service header.
    pub(super) fn nsh(&mut self, rest: Rest<'_>) -> Found {
        let [_, words, _, next] = rest.peek()?;
        self.next_protocol(next, rest.skip(4 * usize::from(words & 0x3f))?)
    }

    /// As NSH and VXLAN-GPE number them.
    fn next_protocol(&mut self, next: u8, rest: Rest<'_>) -> Found {
        self.descend()?;
        match next {
            1 | 2 => self.ip(rest),
            0 | 3 => self.ethernet(rest),
            4 => self.nsh(rest),
            5 => self.mpls(rest),
            _ => Err(Opaque::Tunnel.into()),
        }
    }

    /// Tags follow the header, up to the one that ends them.
    fn tzsp(&mut self, rest: Rest<'_>) -> Found {
        let mut tags = rest.skip(4)?;
        let frame = loop {
            tags = match tags.peek()? {
                [1, _] => break tags.skip(1)?,
                [0, _] => tags.skip(1)?,
                [_, len] => tags.skip(2 + usize::from(len))?,
            };
        };
        match rest.word(2)? {
            1 => self.ethernet(frame),
            7 => self.ip(frame),
            18 => self.wireless(frame, false),
            119 | 127 => self.prism(frame),
            _ => Err(Opaque::Tunnel.into()),
        }
    }

    /// The user plane of a mobile network. Each extension's last byte says whether another follows.
    fn gtp(&mut self, rest: Rest<'_>) -> Found {
        let (flags, content) = (rest.peek::<1>()?[0], rest.skip(8)?.limit(rest.word(2)?.into()));
        let mut len = if flags & 0x07 == 0 { 0 } else { 4 };
        while flags & 0x04 != 0
            && let [1..=255, words @ 1..=255] = content.skip(len - 1)?.peek()?
        {
            len += 4 * usize::from(words);
        }
        let found = self.ip(content.skip(len)?);
        self.cover(Rule::Length { at: rest.at as u32 + 2 }, content, found)
    }
}
