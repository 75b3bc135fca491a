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
        // The first call passes the system's cap, but needs privilege.
        sys::set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, &(size as i32))
            .or_else(|_| socket.set_recv_buffer_size(size))?;
        if url.offload.unwrap_or(true) {
            // A kernel without GRO delivers datagrams one by one, which works as well.
            let _ = sys::set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, &1);
        }
        // Without these a socket also hears groups and interfaces that only others have joined.
        if group.is_ipv4() {
            sys::set_option(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, &1)?;
            socket.set_multicast_all_v4(false)?;
        } else {
            sys::set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, &1)?;
            let _ = socket.set_multicast_all_v6(false);
        }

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
            let join = |source| {
                sys::join(&socket, group, source, interface.as_ref().map_or(0, |i| i.index))
            };
            match &url.sources[..] {
                [] => join(None),
                sources => sources.iter().try_for_each(|&source| join(Some(source))),
            }
            .context(
                "cannot join the group; choose an interface with ?iface=NAME or ?localaddr=ADDRESS",
            )?;
        }
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        Ok(Self { socket, url: url.clone(), address: (local, port).into(), interface })
    }

    /// A join is no filter: the kernel may still pass other interfaces' copies.
    pub(super) fn wants(&self, received: &Received) -> bool {
        let (url, source) = (&self.url, received.source.ip());
        self.interface.as_ref().is_none_or(|interface| interface.index == received.interface)
            && (url.sources.is_empty() || url.sources.contains(&source))
            && !url.blocked.contains(&source)
    }

    pub(super) fn announce(&self) {
        let Self { socket, url, address, interface } = self;
        for option in url.without_effect(true) {
            console::notice(format!("{url}: {option} has no effect on an input, and is ignored"));
        }
        // Linux reports twice what it granted, the rest being for its bookkeeping.
        let granted = socket.recv_buffer_size().unwrap_or(0) / 2;
        if granted < url.buffer_size.unwrap_or(SMALL_BUFFER) {
            let wanted = url.buffer_size.unwrap_or(DEFAULT_BUFFER);
            console::warning(format!(
                "{url}: the receive buffer holds only {granted} bytes, so bursts may be dropped; \
                 run `sysctl -w net.core.rmem_max={wanted}`"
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
