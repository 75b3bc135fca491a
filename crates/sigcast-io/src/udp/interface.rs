//! Which network interface a URL means, and whether its cable is pulled.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_indextoname, if_nametoindex};

use super::UdpUrl;
use super::links::{self, Watch};

#[derive(Clone)]
pub struct Interface {
    pub(super) index: u32,
    pub(super) name: String,
}

impl Interface {
    /// The interface that the URL names, outright or for a multicast group by its local address.
    pub(super) fn chosen(url: &UdpUrl) -> Result<Option<Self>> {
        let is_group = url.address.ip().is_multicast();
        let found = if let Some(name) = &url.interface {
            // The look-up takes a socket, and would call the lack of one a missing interface.
            drop(std::os::unix::net::UnixDatagram::unbound()?);
            Self::named(name).with_context(|| format!("there is no interface {name}"))
        } else if let Some(local) = url.local_address.filter(|ip| is_group && !ip.is_unspecified())
        {
            Self::holding(local).with_context(|| format!("no interface has the address {local}"))
        } else {
            return Ok(None);
        };
        found.map(Some)
    }

    /// What is missing for a socket of this URL at the address `own`, if that may yet come.
    pub(super) fn absence(url: &UdpUrl, own: Option<IpAddr>) -> Option<String> {
        match Self::chosen(url) {
            Err(cause) => (!cause.is::<std::io::Error>()).then(|| cause.to_string()),
            Ok(_) => own
                .filter(|own| !(own.is_multicast() || own.is_loopback() || own.is_unspecified()))
                .filter(|own| Self::holding(*own).is_none())
                .map(|own| format!("no interface has the address {own}")),
        }
    }

    /// The interface on which an input hears by default. `None` if the input hears on all, or only this host.
    pub(super) fn usual_for(input: SocketAddr) -> Option<Self> {
        match input.ip() {
            group if group.is_multicast() => Self::routed_to(input),
            local if local.is_loopback() || local.is_unspecified() => None,
            local => Self::holding(local),
        }
    }

    /// The names of the interfaces that are up, and have a carrier.
    pub(super) fn running() -> Option<HashSet<String>> {
        let is_running = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
        let running = getifaddrs().ok()?.filter(|entry| entry.flags.contains(is_running));
        Some(running.map(|entry| entry.interface_name).collect())
    }

    /// The names of the interfaces that are up, but have no carrier.
    fn unplugged() -> Option<HashSet<String>> {
        // The flag for running follows a carrier's return by up to a second.
        #[cfg(target_os = "linux")]
        let has_carrier = InterfaceFlags::IFF_LOWER_UP;
        #[cfg(not(target_os = "linux"))]
        let has_carrier = InterfaceFlags::IFF_RUNNING;
        let unplugged = getifaddrs().ok()?.filter(|entry| {
            entry.flags & (InterfaceFlags::IFF_UP | has_carrier) == InterfaceFlags::IFF_UP
        });
        Some(unplugged.map(|entry| entry.interface_name).collect())
    }

    /// Says which interface carries a multicast group, and who chose it.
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
        Self::numbered(if_nametoindex(name).ok().or_else(|| name.parse().ok())?)
    }

    fn numbered(index: u32) -> Option<Self> {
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

    fn routed_to(destination: SocketAddr) -> Option<Self> {
        if let Some(index) = links::route_to(destination.ip()) {
            return Self::numbered(index);
        }
        // Connecting a UDP socket looks up the route and sends nothing.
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

/// How often an output without a carrier asks whether its route has moved.
const ASK_EVERY: Duration = Duration::from_secs(1);

/// One for all outputs, of which there may be thousands.
static UNPLUGGED: LazyLock<Mutex<Unplugged>> = LazyLock::new(|| {
    let watch = Watch::default();
    Mutex::new(Unplugged { watch, names: Interface::unplugged().unwrap_or_default(), changes: 1 })
});

struct Unplugged {
    watch: Watch,
    names: HashSet<String>,
    changes: u64,
}

/// Whether an output's cable is pulled. The kernel then takes each datagram, and drops it without a word.
#[derive(Default)]
pub(super) struct Carrier {
    changes_seen: u64,
    /// The interface that lacks a carrier, and when that was found.
    lost: Option<(String, Instant)>,
}

impl Carrier {
    /// Call this several times a second.
    pub(super) fn review(&mut self, chosen: Option<&Interface>, destination: SocketAddr) {
        let all = &mut *crate::os::lock(&UNPLUGGED);
        if all.watch.look(!all.names.is_empty()).is_some()
            && let Some(names) = Interface::unplugged().filter(|names| *names != all.names)
        {
            (all.names, all.changes) = (names, all.changes + 1);
        }
        let is_due = self.lost.as_ref().is_some_and(|(_, found)| found.elapsed() > ASK_EVERY);
        if std::mem::replace(&mut self.changes_seen, all.changes) == all.changes && !is_due {
            return;
        }
        let own = || chosen.cloned().or_else(|| Interface::routed_to(destination));
        let own = if all.names.is_empty() { None } else { own() };
        let unplugged = own.filter(|own| all.names.contains(&own.name));
        self.lost = unplugged.map(|own| (own.name, Instant::now()));
    }

    /// The name of the interface, while it has no carrier.
    #[inline]
    pub(super) fn lacking(&self) -> Option<&str> {
        self.lost.as_ref().map(|(name, _)| name.as_str())
    }
}
