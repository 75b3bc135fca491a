//! Acknowledges TCP data before it is verified, in the name of the local endpoint.
//!
//! The sender then forgets that data. If it fails its check it can never be delivered, so both ends are reset.

use std::net::{IpAddr, SocketAddr};

use etherparse::{PacketBuilder, TcpOptionElement, TcpSlice, TransportSlice};
use hashlink::LruCache;

const MAX_CONNECTIONS: usize = 4096;
const HOP_LIMIT: u8 = 64;

/// The local address, and the remote one.
pub type Ends = (SocketAddr, SocketAddr);

pub struct EarlyAcks {
    connections: LruCache<Ends, Connection>,
    /// Those with data that has not been acknowledged yet.
    due: Vec<Ends>,
}

/// As the local endpoint's own segments show it.
struct Connection {
    /// Its own shift, and whether the other end has offered one too.
    scale: (u8, bool),
    next_sent: u32,
    /// What it has really acknowledged, and what has been in its name.
    acknowledged: u32,
    expected: u32,
    /// The end of its window, which an early ACK never moves.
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
            let shift = window_shift(&tcp);
            // A SYN-ACK has the option only if the SYN had it.
            let scale = (shift.unwrap_or(0), tcp.ack() && shift.is_some());
            let (next_sent, expected) =
                (tcp.sequence_number().wrapping_add(1), tcp.acknowledgment_number());
            self.connections.insert(
                ends,
                Connection {
                    scale,
                    next_sent,
                    acknowledged: expected,
                    expected,
                    edge: None,
                    timestamps: None,
                },
            );
        } else if tcp.rst() {
            self.connections.remove(&ends);
        } else if let Some(connection) = self.connections.get_mut(&ends).filter(|_| tcp.ack()) {
            connection.note(&tcp);
        }
    }

    /// Takes note of a verified packet.
    pub fn delivered(&mut self, packet: &[u8]) {
        if let Some(((remote, local), tcp)) =
            segment(packet).filter(|(_, tcp)| tcp.syn() && tcp.ack())
            && let Some(connection) = self.connections.get_mut(&(local, remote))
        {
            connection.scale.1 = window_shift(&tcp).is_some();
        }
    }

    /// Returns the connection of an unverified packet, if that is the next data within its window.
    pub fn promise(&mut self, packet: &[u8]) -> Option<Ends> {
        let ((remote, local), tcp) = segment(packet)?;
        let (ends, len) = ((local, remote), tcp.payload().len() as u32);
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
        connection.timestamps = connection
            .timestamps
            .zip(timestamps(&tcp))
            .map(|((own, _), (theirs, _))| (own, theirs));
        if !self.due.contains(&ends) {
            self.due.push(ends);
        }
        Some(ends)
    }

    /// One ACK for each connection with new promises.
    pub fn take_due(&mut self) -> Vec<Vec<u8>> {
        self.due
            .drain(..)
            .filter_map(|ends| self.connections.peek(&ends)?.acknowledgement(ends))
            .collect()
    }

    /// A reset for the local endpoint, and one for the remote.
    pub fn break_off(&mut self, (local, remote): Ends) -> Option<[Vec<u8>; 2]> {
        let connection = self.connections.remove(&(local, remote))?;
        let reset = |ends, sequence| {
            let mut packet = Vec::new();
            builder(ends)?
                .tcp(ends.0.port(), ends.1.port(), sequence, 0)
                .rst()
                .write(&mut packet, &[])
                .ok()?;
            Some(packet)
        };
        Some([
            reset((remote, local), connection.acknowledged)?,
            reset((local, remote), connection.next_sent)?,
        ])
    }
}

impl Connection {
    fn shift(&self) -> u8 {
        if self.scale.1 { self.scale.0.min(14) } else { 0 }
    }

    fn note(&mut self, tcp: &TcpSlice<'_>) {
        let (end, acknowledged) = (
            tcp.sequence_number().wrapping_add(tcp.payload().len() as u32 + u32::from(tcp.fin())),
            tcp.acknowledgment_number(),
        );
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
        let (tcp, mut packet) =
            (builder(ends)?.tcp(ends.0.port(), ends.1.port(), self.next_sent, window), Vec::new());
        tcp.ack(self.expected).options(options.as_slice()).ok()?.write(&mut packet, &[]).ok()?;
        Some(packet)
    }
}

/// Its source, its destination and itself.
fn segment(packet: &[u8]) -> Option<(Ends, TcpSlice<'_>)> {
    // A signed packet's header counts the trailer, which is not here.
    let sliced = etherparse::LaxSlicedPacket::from_ip(packet).ok()?;
    let Some(TransportSlice::Tcp(tcp)) = sliced.transport else { return None };
    let (source, destination): (IpAddr, IpAddr) = match sliced.net? {
        etherparse::LaxNetSlice::Ipv4(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        etherparse::LaxNetSlice::Ipv6(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        _ => return None,
    };
    Some((((source, tcp.source_port()).into(), (destination, tcp.destination_port()).into()), tcp))
}

fn builder((from, to): Ends) -> Option<etherparse::PacketBuilderStep<etherparse::IpHeaders>> {
    match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            Some(PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            Some(PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT))
        }
        _ => None,
    }
}

fn window_shift(tcp: &TcpSlice<'_>) -> Option<u8> {
    tcp.options_iterator().find_map(|option| {
        if let Ok(TcpOptionElement::WindowScale(shift)) = option { Some(shift) } else { None }
    })
}

fn timestamps(tcp: &TcpSlice<'_>) -> Option<(u32, u32)> {
    tcp.options_iterator().find_map(|option| {
        if let Ok(TcpOptionElement::Timestamp(own, echo)) = option {
            Some((own, echo))
        } else {
            None
        }
    })
}

fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}
