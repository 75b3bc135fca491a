//! Numbers the senders of datagrams, so that flood budgets and queues can tell them apart.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};

/// Turns source addresses into the numbers that [`Arrival::sender`](crate::flow::Arrival::sender) takes.
///
/// A host is an IPv4 address, or an IPv6 /64, since one machine can choose any address of its /64.
/// The numbers are keyed at random, so a sender cannot choose which other hosts it is confused with.
#[derive(Clone, Debug, Default)]
pub struct Senders {
    key: RandomState,
    last: Option<(IpAddr, u64)>,
}

impl Senders {
    /// Starts with a new random key.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of the host that `address` belongs to, and its port.
    #[inline]
    pub fn of(&mut self, address: SocketAddr) -> (u64, u16) {
        let host = match self.last {
            Some((last, host)) if last == address.ip() => host,
            _ => self.last.insert((address.ip(), self.host(address.ip()))).1,
        };
        (host, address.port())
    }

    /// The host of an address given as text, perhaps with a zone. Other text is a host of its own.
    pub fn named(&self, address: &str) -> u64 {
        let parsed = address.split('%').next().and_then(|address| address.parse().ok());
        parsed.map_or_else(|| self.key.hash_one(address), |address| self.host(address))
    }

    /// The number of the host that `address` belongs to.
    pub fn host(&self, address: IpAddr) -> u64 {
        // A socket for both families shows every IPv4 host within one IPv6 /64.
        match address.to_canonical() {
            IpAddr::V4(address) => self.key.hash_one(address),
            IpAddr::V6(address) => self.key.hash_one(address.to_bits() >> 64),
        }
    }
}

#[test]
fn a_host_is_an_ipv4_address_or_an_ipv6_prefix() {
    let mut senders = Senders::new();
    let mut of = |address: &str| senders.of(address.parse().unwrap());
    assert_eq!(of("[2001:db8::1]:7"), of("[2001:db8::ffff:2]:7"));
    assert_ne!(of("[2001:db8::1]:7").0, of("[2001:db8:0:1::1]:7").0);
    assert_eq!(of("[::ffff:192.0.2.1]:7"), of("192.0.2.1:7"));
    assert_ne!(of("[::ffff:192.0.2.1]:7").0, of("[::ffff:192.0.2.2]:7").0);
    assert_eq!(of("192.0.2.1:8").1, 8);
    assert_eq!(senders.named("fe80::1%eth0"), senders.named("fe80::2"));
    assert_ne!(senders.named("one"), senders.named("other"));
}
