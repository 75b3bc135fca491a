//! Ranges of inner addresses, and the addresses of an inner packet.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

/// Each device has an address of its own in this subnet.
pub const LINK_LOCAL: Prefix =
    Prefix(IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10)));

/// A subnet, or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix(IpNet);

/// The addresses in an IP packet's header.
pub struct Addresses {
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl Prefix {
    /// The subnet that holds `address`. A `len` beyond the address's own stands for that.
    pub fn around(address: IpAddr, len: u8) -> Self {
        Self(IpNet::new(address, len).unwrap_or(address.into()).trunc())
    }

    pub(crate) fn single(address: IpAddr) -> Self {
        Self::around(address, u8::MAX)
    }

    pub fn first(self) -> IpAddr {
        self.0.addr()
    }

    pub fn last(self) -> IpAddr {
        self.0.broadcast()
    }

    pub fn bits(self) -> u8 {
        self.0.prefix_len()
    }

    pub(crate) fn is_single(self) -> bool {
        self.bits() == self.0.max_prefix_len()
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    /// Of two prefixes that overlap, one holds all of the other.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.contains(other.first()) || other.contains(self.first())
    }
}

impl Addresses {
    pub fn of(packet: &[u8]) -> Option<Self> {
        fn at<const N: usize>(packet: &[u8], start: usize) -> Option<IpAddr>
        where
            IpAddr: From<[u8; N]>,
        {
            Some((*packet.get(start..)?.first_chunk::<N>()?).into())
        }
        match packet.first()? >> 4 {
            4 => Some(Self { source: at::<4>(packet, 12)?, destination: at::<4>(packet, 16)? }),
            6 => Some(Self { source: at::<16>(packet, 8)?, destination: at::<16>(packet, 24)? }),
            _ => None,
        }
    }

    pub fn is_for_everyone(&self) -> bool {
        self.destination.is_multicast() || self.destination == Ipv4Addr::BROADCAST
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_single() { self.first().fmt(f) } else { self.0.fmt(f) }
    }
}
