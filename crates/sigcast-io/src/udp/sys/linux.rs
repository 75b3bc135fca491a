//! Linux socket calls that no safe library offers in this form.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::ptr;

use libc::{c_int, cmsghdr, iovec, mmsghdr, sockaddr_storage};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use socket2::{SockAddr, Socket};

use super::{Received, Reply, Train};
use crate::udp::interface::Interface;

pub const TELLS_INTERFACE: bool = true;
/// The setting that caps a receive buffer.
pub const BUFFER_LIMIT: &str = "net.core.rmem_max";
/// Messages in one system call.
const CALL: usize = 32;

/// Room for a packet-info and a segment-size control message, aligned as they must be.
type Control = [u64; 10];

/// Fills slots from the front without waiting, and reports each. Returns whether more may be waiting.
pub fn receive<const SLOT: usize>(
    socket: &Socket,
    slots: &mut [[u8; SLOT]],
    mut report: impl FnMut(Received),
) -> io::Result<bool> {
    // SAFETY: these are plain C structures, for which all zeros is a valid value.
    let (mut headers, mut vectors, mut names): (
        [mmsghdr; CALL],
        [iovec; CALL],
        [libc::sockaddr_in6; CALL],
    ) = unsafe { zeroed() };
    let mut controls = [Control::default(); CALL];
    let count = slots.len().min(CALL);
    let parts = vectors.iter_mut().zip(&mut names).zip(&mut controls);
    for ((header, slot), ((vector, name), control)) in headers.iter_mut().zip(slots).zip(parts) {
        *vector = iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: SLOT };
        let header = &mut header.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (vector, 1);
        (header.msg_namelen, header.msg_name) =
            (size_of_val(name) as _, ptr::from_mut(name).cast());
        (header.msg_controllen, header.msg_control) =
            (size_of_val(control) as _, control.as_mut_ptr().cast());
    }
    // SAFETY: the first `count` headers point at live buffers of the lengths that they state.
    let filled = checked(unsafe {
        libc::recvmmsg(
            socket.as_raw_fd(),
            headers.as_mut_ptr(),
            count as _,
            libc::MSG_DONTWAIT as _,
            ptr::null_mut(),
        )
    })?;
    for (header, name) in headers.iter().zip(&names).take(filled) {
        let len = header.msg_len as usize;
        let mut received = Received {
            len,
            segment: None,
            source: address_in(name),
            destination: None,
            interface: 0,
        };
        // SAFETY: the kernel has just filled this header's control buffer, which is still live.
        unsafe { read_controls(&header.msg_hdr, &mut received) };
        report(received);
    }
    Ok(filled == count)
}

/// # Safety
/// `header` must describe a live control buffer as the kernel filled it.
unsafe fn read_controls(header: &libc::msghdr, received: &mut Received) {
    // SAFETY: the macros stay within the buffer, and a message's level and type fix its data's type.
    // The buffer has room for both messages that the socket asks for, so neither is cut.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(control) = next.as_ref() {
            let data = libc::CMSG_DATA(next);
            match (control.cmsg_level, control.cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    received.segment = Some(data.cast::<c_int>().read_unaligned() as usize);
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    received.destination = Some(info.ipi_addr.s_addr.to_ne_bytes().into());
                    received.interface = info.ipi_ifindex as u32;
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    received.destination =
                        Some(IpAddr::from(info.ipi6_addr.s6_addr).to_canonical());
                    received.interface = info.ipi6_ifindex;
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
}

fn address_in(name: &libc::sockaddr_in6) -> SocketAddr {
    let port = u16::from_be(name.sin6_port);
    if c_int::from(name.sin6_family) == libc::AF_INET {
        // An IPv4 socket address keeps its address where IPv6 keeps the flow label.
        return (Ipv4Addr::from(name.sin6_flowinfo.to_ne_bytes()), port).into();
    }
    let address = SocketAddrV6::new(name.sin6_addr.s6_addr.into(), port, 0, name.sin6_scope_id);
    address.ip().to_ipv4_mapped().map_or(address.into(), |ip| (ip, port).into())
}

/// Sends trains from the front, and returns how many. An error concerns the first.
pub fn send(socket: &Socket, to: &SockAddr, buffer: &[u8], trains: &[Train]) -> io::Result<usize> {
    #[repr(C)]
    struct SegmentSize(cmsghdr, u16);
    // SAFETY: these are plain C structures, for which all zeros is a valid value.
    let (mut headers, mut vectors, mut controls): (
        [mmsghdr; CALL],
        [iovec; CALL],
        [SegmentSize; CALL],
    ) = unsafe { zeroed() };
    for ((header, train), (vector, control)) in
        headers.iter_mut().zip(trains).zip(vectors.iter_mut().zip(&mut controls))
    {
        let bytes = &buffer[train.bytes.clone()];
        *vector = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let header = &mut header.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (vector, 1);
        (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        if bytes.len() > train.segment {
            control.0.cmsg_len = (size_of::<cmsghdr>() + size_of::<u16>()) as _;
            (control.0.cmsg_level, control.0.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
            control.1 = train.segment as u16;
            (header.msg_controllen, header.msg_control) =
                (size_of_val(control) as _, ptr::from_mut(control).cast());
        }
    }
    // SAFETY: that many headers point at live buffers of the lengths that they state, which the
    // kernel only reads.
    checked(unsafe {
        libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), trains.len().min(CALL) as _, 0)
    })
}

/// Sends replies from the front, and returns how many. An error concerns the first.
pub fn send_replies(socket: &Socket, buffer: &[u8], replies: &[Reply]) -> io::Result<usize> {
    /// Either kind of packet info fits behind the header. IPv4's has its source address at byte 4.
    #[repr(C)]
    struct Source(cmsghdr, [u8; 24]);
    // SAFETY: these are plain C structures, for which all zeros is a valid value.
    let (mut headers, mut vectors, mut controls): ([mmsghdr; CALL], [iovec; CALL], [Source; CALL]) =
        unsafe { zeroed() };
    for ((header, reply), (vector, control)) in
        headers.iter_mut().zip(replies).zip(vectors.iter_mut().zip(&mut controls))
    {
        let bytes = &buffer[reply.bytes.clone()];
        *vector = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let header = &mut header.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (vector, 1);
        (header.msg_name, header.msg_namelen) =
            (reply.to.as_ptr().cast_mut().cast(), reply.to.len());
        let (level, kind, len) = match reply.from {
            None => continue,
            Some(IpAddr::V4(ip)) => {
                control.1[4..8].copy_from_slice(&ip.octets());
                (libc::IPPROTO_IP, libc::IP_PKTINFO, size_of::<libc::in_pktinfo>())
            }
            Some(IpAddr::V6(ip)) => {
                control.1[..16].copy_from_slice(&ip.octets());
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, size_of::<libc::in6_pktinfo>())
            }
        };
        (control.0.cmsg_level, control.0.cmsg_type, control.0.cmsg_len) =
            (level, kind, (size_of::<cmsghdr>() + len) as _);
        (header.msg_controllen, header.msg_control) =
            (control.0.cmsg_len as _, ptr::from_mut(control).cast());
    }
    // SAFETY: that many headers point at live buffers of the lengths that they state, which the
    // kernel only reads.
    checked(unsafe {
        libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), replies.len().min(CALL) as _, 0)
    })
}

/// Joins `group` for `sources`, or with none for all. Interface 0 leaves the choice to the routing table.
pub fn join(socket: &Socket, group: IpAddr, sources: &[IpAddr], interface: u32) -> io::Result<()> {
    match sources {
        [] => join_for(socket, group, None, interface),
        _ => sources.iter().try_for_each(|&one| join_for(socket, group, Some(one), interface)),
    }
}

fn join_for(
    socket: &Socket,
    group: IpAddr,
    source: Option<IpAddr>,
    interface: u32,
) -> io::Result<()> {
    let storage = |ip: IpAddr| {
        // SAFETY: the view has exactly the storage's own type.
        unsafe {
            *SockAddr::from(SocketAddr::new(ip, 0)).as_storage().view_as::<sockaddr_storage>()
        }
    };
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    let group = storage(group);
    match source.map(storage) {
        None => {
            let request = libc::group_req { gr_interface: interface, gr_group: group };
            set_option(socket, level, libc::MCAST_JOIN_GROUP, &request)
        }
        Some(source) => {
            let request = libc::group_source_req {
                gsr_interface: interface,
                gsr_group: group,
                gsr_source: source,
            };
            set_option(socket, level, libc::MCAST_JOIN_SOURCE_GROUP, &request)
        }
    }
}

pub fn send_multicast_v4_by(socket: &Socket, interface: &Interface) -> io::Result<()> {
    let any = libc::in_addr { s_addr: 0 };
    let request = libc::ip_mreqn {
        imr_multiaddr: any,
        imr_address: any,
        imr_ifindex: interface.index as c_int,
    };
    set_option(socket, libc::IPPROTO_IP, libc::IP_MULTICAST_IF, &request)
}

pub fn send_unicast_by(socket: &Socket, interface: &Interface) -> io::Result<()> {
    socket.bind_device(Some(interface.name.as_bytes()))
}

/// The first call passes the system's cap, but needs privilege.
pub fn set_receive_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, &(size as c_int))
        .or_else(|_| socket.set_recv_buffer_size(size))
}

pub fn set_send_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_SNDBUFFORCE, &(size as c_int))
        .or_else(|_| socket.set_send_buffer_size(size))
}

/// Linux reports twice what it granted, the rest being for its bookkeeping.
pub fn receive_buffer(socket: &Socket) -> usize {
    socket.recv_buffer_size().unwrap_or(0) / 2
}

/// Has each datagram come with the address and interface that it arrived at.
pub fn tell_destinations(socket: &Socket, is_ipv4: bool) -> io::Result<()> {
    match is_ipv4 {
        true => set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, &1),
        false => set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, &1),
    }
}

/// Has a send fail when the device's queue is full, which the kernel otherwise keeps to itself. What
/// ICMP reports then fails a later send too, until [`take_errors`] has read it.
pub fn tell_errors(socket: &Socket, is_ipv4: bool) -> io::Result<()> {
    match is_ipv4 {
        true => set_option(socket, libc::IPPROTO_IP, libc::IP_RECVERR, &1),
        false => set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, &1),
    }
}

/// Reports what ICMP has said of earlier datagrams, up to a bound.
pub fn take_errors(socket: &Socket, mut report: impl FnMut(io::Error)) {
    let mut controls = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
    for _ in 0..1024 {
        let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
        let Ok(message) = recvmsg::<()>(socket.as_raw_fd(), &mut [], Some(&mut controls), flags)
        else {
            return;
        };
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::Ipv4RecvErr(error, _)
            | ControlMessageOwned::Ipv6RecvErr(error, _) = control
                && error.ee_origin != libc::SO_EE_ORIGIN_LOCAL
            {
                report(io::Error::from_raw_os_error(error.ee_errno as i32));
            }
        }
    }
}

/// Without this a socket also hears groups that only others have joined.
pub fn hear_own_groups_only(socket: &Socket, is_ipv4: bool) -> io::Result<()> {
    match is_ipv4 {
        true => socket.set_multicast_all_v4(false),
        // Older kernels lack it.
        false => socket.set_multicast_all_v6(false).or(Ok(())),
    }
}

/// GRO. A kernel without it delivers datagrams one by one, which works as well.
pub fn accept_trains(socket: &Socket) {
    let _ = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, &1);
}

/// GSO, at `segment` bytes for a send that names no size. A kernel without it would send a train as one datagram.
pub fn can_split_trains(socket: &Socket, segment: usize) -> bool {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, &(segment as c_int)).is_ok()
}

/// The kernel then refuses trains with EINVAL.
#[cfg(test)]
pub fn send_no_checksums(socket: &Socket) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, &1)
}

fn set_option<T: Copy>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    // SAFETY: the kernel reads no more than the stated length of `value`.
    checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            ptr::from_ref(value).cast(),
            size_of::<T>() as _,
        )
    })
    .map(drop)
}

/// Datagrams dropped at this socket, mostly for want of buffer space.
pub fn drops(socket: &Socket) -> io::Result<u32> {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&counters) as libc::socklen_t;
    // SAFETY: the kernel writes no more than `len` bytes, and any bits make a valid counter.
    checked(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            counters.as_mut_ptr().cast(),
            &mut len,
        )
    })?;
    Ok(counters[libc::SK_MEMINFO_DROPS as usize])
}

fn checked(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
