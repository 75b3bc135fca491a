//! Which network interface a URL means.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{if_indextoname, if_nametoindex};

use super::UdpUrl;

pub struct Interface {
    pub(super) index: u32,
    pub(super) name: String,
}

impl Interface {
    /// The one that the URL names, outright or for a multicast group by its local address.
    pub(super) fn chosen(url: &UdpUrl) -> Result<Option<Self>> {
        let local = url
            .local_address
            .filter(|local| url.address.ip().is_multicast() && !local.is_unspecified());
        Ok(match (&url.interface, local) {
            (Some(name), _) => {
                Some(Self::named(name).with_context(|| format!("there is no interface {name}"))?)
            }
            (None, Some(local)) => Some(
                Self::holding(local)
                    .with_context(|| format!("no interface has the address {local}"))?,
            ),
            (None, None) => None,
        })
    }

    /// For the log: which interface carries a multicast group, and who chose it.
    pub(super) fn describe(chosen: Option<&Self>, group: SocketAddr) -> String {
        let advice = "chosen by the routing table; ?iface=NAME picks another";
        match (chosen, Self::routed_to(group)) {
            (Some(chosen), _) => format!("interface {}", chosen.name),
            (None, Some(routed)) => format!("interface {}, {advice}", routed.name),
            (None, None) => format!("the interface {advice}"),
        }
    }

    #[cfg(any(test, portable, not(target_os = "linux")))]
    pub(super) fn address_v4(&self) -> Option<std::net::Ipv4Addr> {
        let mut own = getifaddrs().ok()?.filter(|entry| entry.interface_name == self.name);
        own.find_map(|entry| Some(entry.address?.as_sockaddr_in()?.ip()))
    }

    fn named(name: &str) -> Option<Self> {
        let index = if_nametoindex(name).ok().or_else(|| name.parse().ok())?;
        let name = if_indextoname(index).ok()?.to_string_lossy().into_owned();
        (!name.is_empty()).then_some(Self { index, name })
    }

    fn holding(wanted: IpAddr) -> Option<Self> {
        let holder = getifaddrs().ok()?.find(|entry| {
            entry.address.is_some_and(|address| match wanted {
                IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|a| a.ip() == ip),
                IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|a| a.ip() == ip),
            })
        })?;
        Self::named(&holder.interface_name)
    }

    /// Connecting a UDP socket looks up the route and sends nothing.
    fn routed_to(destination: SocketAddr) -> Option<Self> {
        let probe = UdpSocket::bind((unspecified_like(destination), 0)).ok()?;
        probe.connect(destination).ok()?;
        Self::holding(probe.local_addr().ok()?.ip())
    }
}

pub(super) fn unspecified_like(address: SocketAddr) -> IpAddr {
    if address.is_ipv4() { [0; 4].into() } else { [0; 16].into() }
}

/// Link-local IPv6 addresses need their interface; the kernel ignores it on others.
pub(super) fn scoped(mut address: SocketAddr, interface: Option<&Interface>) -> SocketAddr {
    if let (SocketAddr::V6(address), Some(interface)) = (&mut address, interface) {
        address.set_scope_id(interface.index);
    }
    address
}
