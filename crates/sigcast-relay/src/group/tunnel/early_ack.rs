//! Acknowledges TCP data before it is verified, in the name of the local endpoint.
//!
//! The sender then forgets that data. If it fails its check it can never be delivered, so both ends are reset.

use std::net::IpAddr::{V4, V6};
use std::net::SocketAddr;

use etherparse::{
    PacketBuilder, PacketBuilderStep, TcpHeader, TcpOptionElement, TcpSlice, TransportSlice,
};
use hashlink::LruCache;

use super::prefix::Addresses;

const MAX_CONNECTIONS: usize = 4096;
const HOP_LIMIT: u8 = 64;

/// One direction of a TCP connection. A connection is known by the direction from its local end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ends {
    pub from: SocketAddr,
    pub to: SocketAddr,
}

pub struct EarlyAcks {
    connections: LruCache<Ends, Connection>,
    /// The connections with data that has not been acknowledged yet.
    due: Vec<Ends>,
}

/// A connection, as the local endpoint's own segments show it.
struct Connection {
    /// The local end's window shift, which counts only if the other end has offered one too.
    own_shift: u8,
    is_scaled: bool,
    next_sent: u32,
    /// What the local end has really acknowledged, and what has been acknowledged in its name.
    acknowledged: u32,
    expected: u32,
    /// The end of the local window, which an early ACK never moves.
    edge: Option<u32>,
    timestamps: Option<(u32, u32)>,
}

impl EarlyAcks {
    pub fn new() -> Self {
        Self { connections: LruCache::new(MAX_CONNECTIONS), due: Vec::new() }
    }

    /// Takes note of a packet from the local endpoint.
    pub fn sent(&mut self, packet: &[u8]) {
        let Some((ends, tcp)) = segment(packet) else { return };
        if tcp.syn() {
            let (shift, expected) = (window_shift(&tcp), tcp.acknowledgment_number());
            let connection = Connection {
                own_shift: shift.unwrap_or(0),
                // A SYN-ACK has the option only if the SYN had it.
                is_scaled: tcp.ack() && shift.is_some(),
                next_sent: tcp.sequence_number().wrapping_add(1),
                acknowledged: expected,
                expected,
                edge: None,
                timestamps: None,
            };
            self.connections.insert(ends, connection);
        } else if tcp.rst() {
            self.connections.remove(&ends);
        } else if let Some(connection) = self.connections.get_mut(&ends).filter(|_| tcp.ack()) {
            connection.note(&tcp);
        }
    }

    /// Takes note of a verified packet.
    pub fn delivered(&mut self, packet: &[u8]) {
        if let Some((inward, tcp)) = segment(packet).filter(|(_, tcp)| tcp.syn() && tcp.ack())
            && let Some(connection) = self.connections.get_mut(&inward.reversed())
        {
            connection.is_scaled = window_shift(&tcp).is_some();
        }
    }

    /// Returns the connection of an unverified packet, if that is the next data within its window.
    pub fn promise(&mut self, packet: &[u8]) -> Option<Ends> {
        let (inward, tcp) = segment(packet)?;
        let (ends, len) = (inward.reversed(), tcp.payload().len() as u32);
        let connection = self.connections.get_mut(&ends)?;
        let end = connection.expected.wrapping_add(len);
        let is_plain_data =
            len > 0 && tcp.ack() && !(tcp.syn() || tcp.rst() || tcp.fin() || tcp.urg());
        if !is_plain_data
            || tcp.sequence_number() != connection.expected
            || is_before(connection.edge?, end)
        {
            return None;
        }
        connection.expected = end;
        let both = connection.timestamps.zip(timestamps(&tcp));
        connection.timestamps = both.map(|((own, _), (theirs, _))| (own, theirs));
        if !self.due.contains(&ends) {
            self.due.push(ends);
        }
        Some(ends)
    }

    /// One ACK for each connection with new promises.
    pub fn take_due(&mut self) -> Vec<Vec<u8>> {
        let due = self.due.drain(..);
        due.filter_map(|ends| self.connections.peek(&ends)?.acknowledgement(ends)).collect()
    }

    /// A reset for the local endpoint, and one for the remote.
    pub fn break_off(&mut self, ends: Ends) -> Option<[Vec<u8>; 2]> {
        let connection = self.connections.remove(&ends)?;
        let reset = |ends: Ends, sequence| {
            let mut packet = Vec::new();
            ends.segment(sequence, 0)?.rst().write(&mut packet, &[]).ok().map(|()| packet)
        };
        Some([reset(ends.reversed(), connection.acknowledged)?, reset(ends, connection.next_sent)?])
    }
}

impl Connection {
    fn shift(&self) -> u8 {
        if self.is_scaled { self.own_shift.min(14) } else { 0 }
    }

    fn note(&mut self, tcp: &TcpSlice<'_>) {
        let len = tcp.payload().len() as u32 + u32::from(tcp.fin());
        let end = tcp.sequence_number().wrapping_add(len);
        let acknowledged = tcp.acknowledgment_number();
        if is_before(self.next_sent, end) {
            self.next_sent = end;
        }
        if self.edge.is_none() || is_before(self.expected, acknowledged) {
            self.expected = acknowledged;
        }
        self.edge = Some(acknowledged.wrapping_add(u32::from(tcp.window_size()) << self.shift()));
        (self.acknowledged, self.timestamps) = (acknowledged, timestamps(tcp));
    }

    fn acknowledgement(&self, ends: Ends) -> Option<Vec<u8>> {
        let window = u16::try_from(self.edge?.wrapping_sub(self.expected) >> self.shift()).ok()?;
        let options = self.timestamps.map(|(own, theirs)| TcpOptionElement::Timestamp(own, theirs));
        let (tcp, mut packet) = (ends.segment(self.next_sent, window)?, Vec::new());
        tcp.ack(self.expected).options(options.as_slice()).ok()?.write(&mut packet, &[]).ok()?;
        Some(packet)
    }
}

/// The TCP segment in a packet, and its direction.
fn segment(packet: &[u8]) -> Option<(Ends, TcpSlice<'_>)> {
    // A signed packet's header counts the trailer, which is not here.
    let sliced = etherparse::LaxSlicedPacket::from_ip(packet).ok()?;
    let Some(TransportSlice::Tcp(tcp)) = sliced.transport else { return None };
    let Addresses { source, destination } = Addresses::of(packet)?;
    let from = (source, tcp.source_port()).into();
    Some((Ends { from, to: (destination, tcp.destination_port()).into() }, tcp))
}

impl Ends {
    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }

    /// Begins a segment in this direction.
    fn segment(self, sequence: u32, window: u16) -> Option<PacketBuilderStep<TcpHeader>> {
        let ip = match (self.from.ip(), self.to.ip()) {
            (V4(from), V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT),
            (V6(from), V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT),
            _ => return None,
        };
        Some(ip.tcp(self.from.port(), self.to.port(), sequence, window))
    }
}

fn window_shift(tcp: &TcpSlice<'_>) -> Option<u8> {
    tcp.options_iterator().find_map(|option| {
        if let Ok(TcpOptionElement::WindowScale(shift)) = option { Some(shift) } else { None }
    })
}

fn timestamps(tcp: &TcpSlice<'_>) -> Option<(u32, u32)> {
    tcp.options_iterator().find_map(|option| match option {
        Ok(TcpOptionElement::Timestamp(own, echo)) => Some((own, echo)),
        _ => None,
    })
}

fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}
