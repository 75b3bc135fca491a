//! Ranges of inner addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Each device has an address of its own in it.
pub const LINK_LOCAL: Prefix =
    Prefix { first: IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), len: 10 };

/// A subnet, or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    first: IpAddr,
    len: u8,
}

/// The addresses in an IP packet's header.
pub struct Addresses {
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl Prefix {
    /// The subnet that holds `address`. A `len` beyond the address's own stands for that.
    pub fn around(address: IpAddr, len: u8) -> Self {
        let len = len.min(bits(address));
        let first = match address {
            IpAddr::V4(address) => {
                Ipv4Addr::from(address.to_bits() & !(host_mask(32 - len) as u32)).into()
            }
            IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() & !host_mask(128 - len)).into(),
        };
        Self { first, len }
    }

    pub(crate) fn single(address: IpAddr) -> Self {
        Self::around(address, u8::MAX)
    }

    pub fn first(self) -> IpAddr {
        self.first
    }

    pub fn last(self) -> IpAddr {
        match self.first {
            IpAddr::V4(first) => {
                Ipv4Addr::from(first.to_bits() | host_mask(32 - self.len) as u32).into()
            }
            IpAddr::V6(first) => Ipv6Addr::from(first.to_bits() | host_mask(128 - self.len)).into(),
        }
    }

    pub fn bits(self) -> u8 {
        self.len
    }

    pub(crate) fn is_single(self) -> bool {
        self.len == bits(self.first)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        Self::around(address, self.len) == self
    }

    /// Of two prefixes that overlap, one holds all of the other.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.contains(other.first) || other.contains(self.first)
    }
}

impl Addresses {
    pub fn of(packet: &[u8]) -> Option<Self> {
        fn at<const N: usize>(packet: &[u8], start: usize) -> Option<[u8; N]> {
            packet.get(start..)?.first_chunk().copied()
        }
        Some(match packet.first()? >> 4 {
            4 => Self {
                source: at::<4>(packet, 12)?.into(),
                destination: at::<4>(packet, 16)?.into(),
            },
            6 => Self {
                source: at::<16>(packet, 8)?.into(),
                destination: at::<16>(packet, 24)?.into(),
            },
            _ => return None,
        })
    }

    pub fn is_for_everyone(&self) -> bool {
        self.destination.is_multicast() || self.destination == Ipv4Addr::BROADCAST
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_single() {
            true => write!(f, "{}", self.first),
            false => write!(f, "{}/{}", self.first, self.len),
        }
    }
}

fn bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

fn host_mask(host_bits: u8) -> u128 {
    !u128::MAX.checked_shl(host_bits.into()).unwrap_or(0)
}
