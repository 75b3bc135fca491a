//! The socket calls that differ between Linux and other systems.

#[cfg(all(target_os = "linux", not(portable)))]
mod linux;
#[cfg(any(test, portable, not(target_os = "linux")))]
#[cfg_attr(test, allow(dead_code))]
mod portable;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use socket2::SockAddr;

#[cfg(all(target_os = "linux", not(portable)))]
pub use linux::*;
#[cfg(any(portable, not(target_os = "linux")))]
pub use portable::*;

/// One datagram, or several of `segment` bytes each (the last may be shorter) that the kernel joined.
pub struct Received {
    pub len: usize,
    pub segment: Option<usize>,
    pub source: SocketAddr,
    pub destination: Option<IpAddr>,
    pub interface: u32,
}

/// Datagrams of `segment` bytes each, of which the last may be shorter, for the kernel to split.
pub struct Train {
    pub bytes: Range<usize>,
    pub segment: usize,
}

/// One datagram for an address of its own, perhaps from a chosen local one.
pub struct Reply {
    pub bytes: Range<usize>,
    pub to: SockAddr,
    #[cfg_attr(any(portable, not(target_os = "linux")), allow(dead_code))]
    pub from: Option<IpAddr>,
}
