//! One bound socket, joined to its group if it has one. The socket follows an interface that is made again.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use socket2::Socket;

use super::interface::{Interface, scoped};
use super::sys::{self, Received};
use super::{UdpUrl, unbound};
use crate::{console, os};

const DEFAULT_BUFFER: usize = 8 << 20;
/// With less than this, a few milliseconds of delay lose packets of a video stream.
const SMALL_BUFFER: usize = 1 << 20;

pub(super) struct Listener {
    pub(super) socket: Socket,
    pub(super) url: UdpUrl,
    pub(super) address: SocketAddr,
    /// The interface that the URL names, on which alone the socket hears.
    chosen: Option<Interface>,
    /// The interface that the socket depends on: the chosen one, the group's by the routing table, or
    /// the one that holds the address.
    carrier: Option<Interface>,
    /// The socket belongs to an interface that has been deleted.
    is_stale: bool,
    pub(super) is_down: bool,
    drops_of_closed: u64,
}

impl Listener {
    pub(super) fn open(url: &UdpUrl) -> Result<Self> {
        let (chosen, address) = (Interface::chosen(url)?, url.bound());
        let carrier = chosen.clone().or_else(|| Interface::usual_for(address));
        let socket = bind(url, address, carrier.as_ref())?;
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        Ok(Self { chosen, carrier, ..Self::on(socket, url, (address.ip(), port).into()) })
    }

    fn on(socket: Socket, url: &UdpUrl, address: SocketAddr) -> Self {
        Self {
            socket,
            url: url.clone(),
            address,
            chosen: None,
            carrier: None,
            is_stale: false,
            is_down: false,
            drops_of_closed: 0,
        }
    }

    /// Makes a listener that hears nothing until its interface comes. `None` if something else is wrong.
    pub(super) fn awaiting(url: &UdpUrl) -> Option<Self> {
        let address = url.bound();
        Interface::absence(url, Some(address.ip()))?;
        let socket = unbound(address).ok()?;
        let carrier = Some(Interface { index: 0, name: String::new() });
        Some(Self { carrier, is_stale: true, is_down: true, ..Self::on(socket, url, address) })
    }

    /// A join is no filter: the kernel may still pass other interfaces' copies.
    pub(super) fn wants(&self, received: &Received) -> bool {
        let (url, source) = (&self.url, received.source.ip());
        let interface = self.chosen.as_ref().filter(|_| sys::TELLS_INTERFACE);
        interface.is_none_or(|interface| interface.index == received.interface)
            && (url.sources.is_empty() || url.sources.contains(&source))
            && !url.blocked.contains(&source)
    }

    pub(super) fn kernel_drops(&self) -> u64 {
        self.drops_of_closed + sys::drops(&self.socket)
    }

    /// Whether the socket has yet to be mended.
    pub(super) fn is_waiting(&self) -> bool {
        self.is_down || self.is_stale
    }

    pub(super) fn note_deleted(&mut self, indices: &[u32]) {
        self.is_stale |= self.carrier.as_ref().is_some_and(|it| indices.contains(&it.index));
    }

    /// Looks at the interface after a change, where `running` names those that are up. Returns whether
    /// the socket was replaced.
    pub(super) fn follow(&mut self, running: &HashSet<String>) -> bool {
        let Some(old) = self.carrier.clone() else { return false };
        let mut is_replaced = false;
        let outcome = self.find_carrier().and_then(|carrier| {
            self.is_stale |= carrier.index != old.index;
            // What has arrived is read first.
            if self.is_stale && !os::is_readable(&self.socket, Duration::ZERO) {
                self.replace_socket(&carrier, &mut is_replaced)?;
            }
            if !self.is_stale {
                self.carrier = Some(carrier.clone());
            }
            ensure!(running.contains(&carrier.name), "interface {} is down", carrier.name);
            Ok(carrier)
        });
        let (url, was_down) = (&self.url, std::mem::replace(&mut self.is_down, outcome.is_err()));
        match outcome {
            Err(_) if was_down => {}
            Err(cause) => console::warning(format!(
                "cannot receive from {url}: {cause:#}; waiting for it to come back"
            )),
            Ok(new) if new.name != old.name && old.index != 0 => console::warning(format!(
                "{url} is now received on interface {}, and no longer on {}",
                new.name, old.name
            )),
            Ok(new) if was_down => {
                console::info(format!("{url} works again, on interface {}", new.name))
            }
            Ok(new) if is_replaced => console::warning(format!(
                "interface {} was deleted and made again; {url} works again",
                new.name
            )),
            Ok(_) => {}
        }
        is_replaced
    }

    fn find_carrier(&self) -> Result<Interface> {
        let usual = || Interface::usual_for(self.address);
        Interface::chosen(&self.url)?.or_else(usual).with_context(|| match self.address.ip() {
            group if group.is_multicast() => format!("no interface has a route to {group}"),
            local => format!("no interface has the address {local}"),
        })
    }

    fn replace_socket(&mut self, carrier: &Interface, is_replaced: &mut bool) -> Result<()> {
        // The old socket must give up the port first.
        let stand_in = unbound(self.address)?;
        self.drops_of_closed = self.kernel_drops();
        (self.socket, *is_replaced) = (stand_in, true);
        self.socket = bind(&self.url, self.address, Some(carrier))?;
        self.chosen = Interface::chosen(&self.url)?.map(|_| carrier.clone());
        (self.carrier, self.is_stale) = (Some(carrier.clone()), false);
        Ok(())
    }

    pub(super) fn announce(&self) {
        let Self { socket, url, address, chosen, .. } = self;
        for option in url.without_effect(true) {
            console::notice(format!("{url}: {option} has no effect on an input, and is ignored"));
        }
        if let Some(Err(cause)) = self.is_down.then(|| self.find_carrier()) {
            return console::warning(format!(
                "cannot receive from {url}: {cause:#}; waiting for it to come"
            ));
        }
        let granted = sys::receive_buffer(socket);
        if granted < url.buffer_size.unwrap_or(SMALL_BUFFER) {
            let wanted = url.buffer_size.unwrap_or(DEFAULT_BUFFER);
            console::warning(format!(
                "{url}: the receive buffer holds only {granted} bytes, so bursts may be dropped; \
                 run `sysctl -w {}={wanted}`",
                sys::BUFFER_LIMIT
            ));
        }
        let describe = || format!(" ({})", Interface::describe(chosen.as_ref(), *address));
        let interface = address.ip().is_multicast().then(describe).unwrap_or_default();
        console::info(format!("listening on udp://{address}{interface}"));
    }
}

fn bind(url: &UdpUrl, address: SocketAddr, interface: Option<&Interface>) -> Result<Socket> {
    let (socket, ip) = (unbound(address)?, address.ip());
    socket.set_reuse_address(url.reuse.unwrap_or(ip.is_multicast()))?;
    sys::set_receive_buffer(&socket, url.buffer_size.unwrap_or(DEFAULT_BUFFER))?;
    if url.offload.unwrap_or(true) {
        sys::accept_trains(&socket);
    }
    sys::tell_destinations(&socket, ip.is_ipv4())?;
    // A socket on one unicast address hears no group anyway, and QEMU lacks this option.
    if ip.is_multicast() || ip.is_unspecified() {
        sys::hear_own_groups_only(&socket, ip.is_ipv4())?;
    }

    // Binding to the group's own address keeps out other groups on the same port.
    socket.bind(&scoped(address, interface).into()).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "; another program has that port",
            ErrorKind::AddrNotAvailable => {
                "; an input's address must be this machine's own, or a multicast group"
            }
            ErrorKind::InvalidInput => "; a link-local address needs ?iface=NAME",
            ErrorKind::PermissionDenied => "; a port below 1024 needs CAP_NET_BIND_SERVICE",
            _ => "",
        };
        anyhow!("{error}{advice}{}", url.advice())
    })?;
    if ip.is_multicast() {
        let joined = sys::join(&socket, ip, &url.sources, interface.map_or(0, |it| it.index));
        joined.map_err(|error| explain_join(url, error))?;
    }
    Ok(socket)
}

fn explain_join(url: &UdpUrl, error: io::Error) -> anyhow::Error {
    let setting =
        if url.address.is_ipv4() { "net.ipv4.igmp_max_msf" } else { "net.ipv6.mld_max_msf" };
    let advice = match (error.raw_os_error(), url.sources.len()) {
        (Some(libc::ENOBUFS), sources @ 2..) => format!(
            "the kernel allows fewer than {sources} sources for a group; run `sysctl -w {setting}={sources}`"
        ),
        (Some(libc::ENOBUFS | libc::ENOMEM), _) => {
            "raise the kernel's limits net.ipv4.igmp_max_memberships and net.core.optmem_max".into()
        }
        _ => "choose an interface with ?iface=NAME or ?localaddr=ADDRESS".into(),
    };
    anyhow::Error::new(error).context(format!("cannot join the group; {advice}"))
}
