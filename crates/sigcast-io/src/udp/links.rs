//! Learns from the kernel when interfaces, addresses and routes change.

use std::time::{Duration, Instant};

/// How soon a change is noticed, and how often all is looked at where the kernel tells of none.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const POLL_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Watch {
    monitor: Option<netlink::Monitor>,
    looked_at: Instant,
    changed_at: Instant,
}

/// The indices of interfaces that were deleted, or moved to another namespace. One that comes
/// back may have its old index, but has lost its groups.
type Deleted = Vec<u32>;

impl Default for Watch {
    fn default() -> Self {
        let now = Instant::now();
        Self { monitor: netlink::Monitor::open(), looked_at: now, changed_at: now }
    }
}

impl Watch {
    /// Whether anything may have changed. While one `is_waiting` for a change, that is said every second.
    #[inline]
    pub(super) fn look(&mut self, is_waiting: bool) -> Option<Deleted> {
        let now = Instant::now();
        if now < self.looked_at + LOOK_EVERY {
            return None;
        }
        self.looked_at = now;
        let is_due = (is_waiting || self.monitor.is_none()) && now >= self.changed_at + POLL_EVERY;
        let told = self.monitor.as_ref().and_then(netlink::Monitor::read);
        told.or(is_due.then(Vec::new)).inspect(|_| self.changed_at = now)
    }
}

pub(super) use netlink::route_to;

#[cfg(all(target_os = "linux", not(portable)))]
mod netlink {
    use std::io::ErrorKind;
    use std::net::IpAddr;

    use netlink_packet_core::{NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload};
    use netlink_packet_route::link::LinkHeader;
    use netlink_packet_route::route::{RouteAttribute, RouteMessage};
    use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
    use netlink_sys::protocols::NETLINK_ROUTE;
    use netlink_sys::{Socket, SocketAddr};

    use super::Deleted;

    /// A router's table may never stop changing.
    const MOST_MESSAGES: usize = 256;

    pub(super) struct Monitor(Socket);

    impl Monitor {
        pub(super) fn open() -> Option<Self> {
            let groups = libc::RTMGRP_LINK
                | libc::RTMGRP_IPV4_IFADDR
                | libc::RTMGRP_IPV4_ROUTE
                | libc::RTMGRP_IPV6_IFADDR
                | libc::RTMGRP_IPV6_ROUTE;
            let mut socket = Socket::new(NETLINK_ROUTE).ok()?;
            socket.bind(&SocketAddr::new(0, groups as u32)).ok()?;
            socket.set_non_blocking(true).ok().map(|()| Self(socket))
        }

        pub(super) fn read(&self) -> Option<Deleted> {
            let mut deleted: Option<Deleted> = None;
            for _ in 0..MOST_MESSAGES {
                let index = match self.0.recv_from_full() {
                    Ok((message, _)) => deleted_by(&message),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    // An overflow is a change too.
                    Err(_) => None,
                };
                deleted.get_or_insert_default().extend(index);
            }
            deleted
        }
    }

    /// A port that leaves its bridge gets the same message, under the bridge's family.
    fn deleted_by(message: &[u8]) -> Option<u32> {
        let message = NetlinkBuffer::new_checked(message).ok()?;
        let link = LinkHeader::parse(message.payload()).ok()?;
        let is_deletion = message.message_type() == libc::RTM_DELLINK;
        (is_deletion && link.interface_family == AddressFamily::Unspec).then_some(link.index)
    }

    /// The index of the interface that the routing table gives for `destination`.
    pub(in super::super) fn route_to(destination: IpAddr) -> Option<u32> {
        let mut question = RouteMessage::default();
        let (header, is_ipv4) = (&mut question.header, destination.is_ipv4());
        header.address_family = if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
        header.destination_prefix_length = if is_ipv4 { 32 } else { 128 };
        question.attributes.push(RouteAttribute::Destination(destination.into()));
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetRoute(question));
        request.header.flags = NLM_F_REQUEST;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);

        // The kernel answers within the send.
        let socket = Socket::new(NETLINK_ROUTE).ok()?;
        socket.set_non_blocking(true).and_then(|()| socket.send(&bytes, 0)).ok()?;
        let answer = NetlinkMessage::deserialize(&socket.recv_from_full().ok()?.0).ok()?;
        let NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route)) = answer.payload
        else {
            return None;
        };
        route.attributes.into_iter().find_map(|attribute| match attribute {
            RouteAttribute::Oif(index) => Some(index),
            _ => None,
        })
    }
}

#[cfg(any(portable, not(target_os = "linux")))]
mod netlink {
    pub(super) enum Monitor {}

    impl Monitor {
        pub(super) fn open() -> Option<Self> {
            None
        }

        pub(super) fn read(&self) -> Option<super::Deleted> {
            None
        }
    }

    pub(in super::super) fn route_to(_: std::net::IpAddr) -> Option<u32> {
        None
    }
}
