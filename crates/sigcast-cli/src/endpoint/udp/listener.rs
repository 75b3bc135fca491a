//! One bound socket, joined to its group if it has one.

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use super::UdpUrl;
use super::interface::{Interface, scoped};
use super::sys::{self, Received};
use crate::console;

const DEFAULT_BUFFER: usize = 8 << 20;
/// With less than this, a few milliseconds of delay lose packets of a video stream.
const SMALL_BUFFER: usize = 1 << 20;

pub(super) struct Listener {
    pub(super) socket: Socket,
    pub(super) url: UdpUrl,
    pub(super) address: SocketAddr,
    interface: Option<Interface>,
}

impl Listener {
    pub(super) fn open(url: &UdpUrl) -> Result<Self> {
        let (group, interface) = (url.address.ip(), Interface::chosen(url)?);
        let socket = Socket::new(Domain::for_address(url.address), Type::DGRAM, None)?;
        socket.set_reuse_address(url.reuse.unwrap_or(group.is_multicast()))?;
        let size = url.buffer_size.unwrap_or(DEFAULT_BUFFER);
        sys::set_receive_buffer(&socket, size)?;
        if url.offload.unwrap_or(true) {
            sys::accept_trains(&socket);
        }
        sys::tell_destinations(&socket, group.is_ipv4())?;
        sys::hear_own_groups_only(&socket, group.is_ipv4())?;

        // Binding to the group's own address keeps out other groups on the same port.
        let local = url.local_address.filter(|_| !group.is_multicast()).unwrap_or(group);
        socket
            .bind(&scoped((local, url.address.port()).into(), interface.as_ref()).into())
            .map_err(|error| {
                let advice = match error.kind() {
                    ErrorKind::AddrInUse => "; another program has that port",
                    ErrorKind::AddrNotAvailable => {
                        "; an input's address must be this machine's own, or a multicast group"
                    }
                    ErrorKind::InvalidInput => "; a link-local address needs ?iface=NAME",
                    _ => "",
                };
                anyhow::anyhow!("{error}{advice}{}", url.advice())
            })?;
        if group.is_multicast() {
            sys::join(&socket, group, &url.sources, interface.as_ref().map_or(0, |i| i.index)).context(
                "cannot join the group; choose an interface with ?iface=NAME or ?localaddr=ADDRESS",
            )?;
        }
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        Ok(Self { socket, url: url.clone(), address: (local, port).into(), interface })
    }

    /// A join is no filter: the kernel may still pass other interfaces' copies.
    pub(super) fn wants(&self, received: &Received) -> bool {
        let (url, source) = (&self.url, received.source.ip());
        let interface = self.interface.as_ref().filter(|_| sys::TELLS_INTERFACE);
        interface.is_none_or(|interface| interface.index == received.interface)
            && (url.sources.is_empty() || url.sources.contains(&source))
            && !url.blocked.contains(&source)
    }

    pub(super) fn announce(&self) {
        let Self { socket, url, address, interface } = self;
        for option in url.without_effect(true) {
            console::notice(format!("{url}: {option} has no effect on an input, and is ignored"));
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
        match address.ip().is_multicast() {
            true => {
                let interface = Interface::describe(interface.as_ref(), *address);
                console::info(format!("listening on udp://{address} ({interface})"));
            }
            false => console::info(format!("listening on udp://{address}")),
        }
    }
}
