//! An IP packet: which of its fields change in transit, and which flow it is seen to belong to.

use std::ops::Range;

use super::PacketError::{self, Fragment, Malformed, Routed};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;
const IPV6_HEADER_LEN: usize = 40;
/// IPv4 options that routers leave alone (RFC 2402, appendix A), beside the two of one byte.
const STEADY_OPTIONS: [u8; 5] = [130, 133, 134, 148, 149];
const SOURCE_ROUTES: [u8; 2] = [131, 137];

/// What any observer sees to be one flow. The addresses and the ports have the source first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub(super) addresses: [[u8; 16]; 2],
    pub(super) ports: [[u8; 2]; 2],
    pub(super) protocol: u8,
    pub(super) is_ipv4: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) sequence: u32,
    pub(super) data_len: u32,
    pub(super) acknowledged: Option<u32>,
    pub(super) is_syn: bool,
}

pub(super) struct Outline {
    pub(super) flow: Flow,
    pub(super) segment: Option<Segment>,
}

impl Outline {
    /// Behind a NAT, a new connection on the same ports may be seen as another flow.
    pub(super) fn begins_anew(&self) -> bool {
        self.segment.is_some_and(|segment| segment.is_syn)
    }
}

impl Flow {
    pub(super) fn reversed(mut self) -> Self {
        self.addresses.reverse();
        self.ports.reverse();
        self
    }
}

/// The length that the header states.
pub(super) fn stated_len(packet: &[u8]) -> Option<usize> {
    match *packet {
        [0x45..=0x4f, _, high, low, ..] => Some(u16::from_be_bytes([high, low]).into()),
        [0x60..=0x6f, _, _, _, high, low, ..] => {
            Some(IPV6_HEADER_LEN + usize::from(u16::from_be_bytes([high, low])))
        }
        _ => None,
    }
}

pub(super) fn longest(packet: &[u8]) -> usize {
    usize::from(u16::MAX) + if packet[0] >> 4 == 6 { IPV6_HEADER_LEN } else { 0 }
}

/// Makes the header, which [`make_steady`] has accepted, state the packet's length.
pub(super) fn set_len(packet: &mut [u8]) {
    let len = packet.len();
    if packet[0] >> 4 == 6 {
        return packet[4..6].copy_from_slice(&((len - IPV6_HEADER_LEN) as u16).to_be_bytes());
    }
    packet[2..4].copy_from_slice(&(len as u16).to_be_bytes());
    packet[10..12].fill(0);
    let words = packet[..4 * usize::from(packet[0] & 15)].as_chunks().0.iter();
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    packet[10..12].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
}

/// Zeroes all that may change in transit, and the length, which a trailer changes. `packet` has none.
pub(super) fn make_steady(packet: &mut [u8], is_behind_nat: bool) -> Result<Outline, PacketError> {
    let is_ipv4 = packet.first().is_some_and(|first| first >> 4 == 4);
    let (protocol, at) = if is_ipv4 { steady_ipv4(packet)? } else { steady_ipv6(packet)? };
    let (source, destination) = if is_ipv4 { (12..16, 16..20) } else { (8..24, 24..40) };
    let mut flow = Flow { addresses: [[0; 16]; 2], ports: [[0; 2]; 2], protocol, is_ipv4 };
    for (address, range) in flow.addresses.iter_mut().zip([source.clone(), destination]) {
        address[..range.len()].copy_from_slice(&packet[range]);
    }
    let (header, transport) = packet.split_at_mut(at);
    let is_echo = matches!(
        (protocol, transport.first()),
        (ICMP, Some(0 | 8 | 13 | 14)) | (ICMPV6, Some(128 | 129))
    );
    match (protocol, transport.as_chunks().0) {
        // DCCP, SCTP and UDP-Lite have ports too, and ESP has its SPI there.
        (TCP | UDP | 33 | 50 | 132 | 136, &[from, to, ..]) => flow.ports = [from, to],
        (_, &[_, _, identifier, ..]) if is_echo => flow.ports = [identifier; 2],
        _ => {}
    }
    let segment = (protocol == TCP).then(|| segment(transport)).flatten();
    if is_behind_nat {
        header[source].fill(0);
        if is_ipv4 {
            header[4..6].fill(0);
        }
        steady_behind_nat(protocol, is_echo, transport);
    }
    Ok(Outline { flow, segment })
}

fn steady_ipv4(packet: &mut [u8]) -> Result<(u8, usize), PacketError> {
    let len = 4 * usize::from(packet[0] & 15);
    let header = packet.get_mut(..len).filter(|_| len >= 20).ok_or(Malformed)?;
    if header[6] & 0x3f != 0 || header[7] != 0 {
        return Err(Fragment);
    }
    [1..4, 6..9, 10..12].into_iter().for_each(|field| header[field].fill(0));
    let mut is_routed = false;
    each_option(&mut header[20..], |kind, data| {
        is_routed |= SOURCE_ROUTES.contains(&kind);
        if !STEADY_OPTIONS.contains(&kind) {
            data.fill(0);
        }
    })
    .ok_or(Malformed)?;
    if is_routed { Err(Routed) } else { Ok((header[9], len)) }
}

fn steady_ipv6(packet: &mut [u8]) -> Result<(u8, usize), PacketError> {
    let header =
        packet.get_mut(..IPV6_HEADER_LEN).filter(|header| header[0] >> 4 == 6).ok_or(Malformed)?;
    header[..6].copy_from_slice(&[0x60, 0, 0, 0, 0, 0]);
    header[7] = 0;
    let (mut protocol, mut at) = (header[6], IPV6_HEADER_LEN);
    loop {
        let len = match (protocol, &packet[at..]) {
            (43, _) => return Err(Routed),
            (0 | 60, &[_, len, ..]) => 8 * (usize::from(len) + 1),
            (44, &[_, _, 0, flags, ..]) if flags & 0xf9 == 0 => 8,
            (44, _) => return Err(Fragment),
            (0 | 60, _) => return Err(Malformed),
            _ => return Ok((protocol, at)),
        };
        let extension = packet.get_mut(at..at + len).ok_or(Malformed)?;
        let mut option = 2;
        while protocol != 44 && option < len {
            let kind = extension[option];
            option += 1;
            if kind != 0 {
                let data =
                    option + 1..option + 1 + usize::from(*extension.get(option).ok_or(Malformed)?);
                option = data.end;
                let data = extension.get_mut(data).ok_or(Malformed)?;
                if kind & 0x20 != 0 {
                    data.fill(0);
                }
            }
        }
        (protocol, at) = (extension[0], at + len);
    }
}

fn steady_behind_nat(protocol: u8, is_echo: bool, transport: &mut [u8]) {
    let mut zero =
        |field: Range<usize>| transport.get_mut(field).into_iter().for_each(|bytes| bytes.fill(0));
    match protocol {
        TCP => [0..2, 16..18].into_iter().for_each(&mut zero),
        UDP => [0..2, 6..8].into_iter().for_each(&mut zero),
        ICMP | ICMPV6 => zero(2..if is_echo { 6 } else { 4 }),
        _ => {}
    }
    if protocol == TCP
        && let Some(options) = tcp_header_len(transport).and_then(|len| transport.get_mut(20..len))
    {
        // Options that are malformed are signed as they stand.
        let _ = each_option(options, |kind, data| {
            if kind == 2 && data.len() == 2 {
                data.fill(0);
            }
        });
    }
}

/// Options as IPv4 and TCP have them. `None` where they are malformed.
fn each_option(mut options: &mut [u8], mut visit: impl FnMut(u8, &mut [u8])) -> Option<()> {
    loop {
        let len = match *options {
            [] | [0, ..] => return Some(()),
            [1, ..] => 1,
            [kind, len @ 2..=255, ..] => {
                visit(kind, options.get_mut(2..len.into())?);
                len.into()
            }
            _ => return None,
        };
        options = &mut options[len..];
    }
}

fn tcp_header_len(transport: &[u8]) -> Option<usize> {
    transport.get(12).map(|byte| 4 * usize::from(byte >> 4))
}

fn segment(transport: &[u8]) -> Option<Segment> {
    let &[_, sequence, acknowledged, [_, flags, ..], ..] = transport.as_chunks::<4>().0 else {
        return None;
    };
    Some(Segment {
        sequence: u32::from_be_bytes(sequence),
        data_len: transport.len().checked_sub(tcp_header_len(transport)?)? as u32,
        is_syn: flags & 2 != 0,
        acknowledged: (flags & 0x10 != 0).then_some(u32::from_be_bytes(acknowledged)),
    })
}
