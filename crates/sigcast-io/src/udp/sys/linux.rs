//! Linux socket calls that no safe library offers in this form.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::ptr;

use libc::{c_int, cmsghdr, iovec, mmsghdr, sockaddr_in6, sockaddr_storage};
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

/// The messages of one system call: their headers, their vectors, and one more part of each.
type Messages<T> = ([mmsghdr; CALL], [iovec; CALL], [T; CALL]);

/// A control message to send, with room for a segment size or either kind of packet info.
#[repr(C)]
struct SentControl(cmsghdr, [u8; 24]);

/// Fills slots from the front without waiting, and reports each. Returns whether more may be waiting.
pub fn receive<const SLOT: usize>(
    socket: &Socket,
    slots: &mut [[u8; SLOT]],
    mut report: impl FnMut(Received),
) -> io::Result<bool> {
    // SAFETY: these are plain C structures, for which all zeros is a valid value.
    let (mut headers, mut vectors, mut names): Messages<sockaddr_in6> = unsafe { zeroed() };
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
    let (fd, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT as _);
    // SAFETY: the first `count` headers point at live buffers of the lengths that they state.
    let filled =
        unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), count as _, flags, ptr::null_mut()) };
    let filled = checked(filled)?;
    for (header, name) in headers.iter().zip(&names).take(filled) {
        let (len, source) = (header.msg_len as usize, address_in(name));
        let mut received = Received { len, segment: None, source, destination: None, interface: 0 };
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

fn address_in(name: &sockaddr_in6) -> SocketAddr {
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
    send_each(socket, trains, |train, SentControl(header, data)| {
        if train.bytes.len() > train.segment {
            data[..2].copy_from_slice(&(train.segment as u16).to_ne_bytes());
            label::<u16>(header, libc::SOL_UDP, libc::UDP_SEGMENT);
        }
        (&buffer[train.bytes.clone()], to)
    })
}

/// Sends replies from the front, and returns how many. An error concerns the first.
pub fn send_replies(socket: &Socket, buffer: &[u8], replies: &[Reply]) -> io::Result<usize> {
    send_each(socket, replies, |reply, SentControl(header, data)| {
        match reply.from {
            None => {}
            // IPv4's packet info has its source address at byte 4.
            Some(IpAddr::V4(ip)) => {
                data[4..8].copy_from_slice(&ip.octets());
                label::<libc::in_pktinfo>(header, libc::IPPROTO_IP, libc::IP_PKTINFO);
            }
            Some(IpAddr::V6(ip)) => {
                data[..16].copy_from_slice(&ip.octets());
                label::<libc::in6_pktinfo>(header, libc::IPPROTO_IPV6, libc::IPV6_PKTINFO);
            }
        }
        (&buffer[reply.bytes.clone()], &reply.to)
    })
}

/// Makes `header` that of a control message whose data is a `T`.
fn label<T>(header: &mut cmsghdr, level: c_int, kind: c_int) {
    const { assert!(size_of::<cmsghdr>() + size_of::<T>() <= size_of::<SentControl>()) };
    header.cmsg_len = (size_of::<cmsghdr>() + size_of::<T>()) as _;
    (header.cmsg_level, header.cmsg_type) = (level, kind);
}

/// `describe` gives a message's bytes and destination, and may fill its control message.
fn send_each<'a, M>(
    socket: &Socket,
    messages: &'a [M],
    describe: impl Fn(&'a M, &mut SentControl) -> (&'a [u8], &'a SockAddr),
) -> io::Result<usize> {
    // SAFETY: these are plain C structures, for which all zeros is a valid value.
    let (mut headers, mut vectors, mut controls): Messages<SentControl> = unsafe { zeroed() };
    let parts = vectors.iter_mut().zip(&mut controls);
    for ((header, message), (vector, control)) in headers.iter_mut().zip(messages).zip(parts) {
        let (bytes, to) = describe(message, control);
        *vector = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let header = &mut header.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (vector, 1);
        (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        // The kernel ignores a control buffer of no length.
        header.msg_controllen = control.0.cmsg_len as _;
        header.msg_control = ptr::from_mut(control).cast();
    }
    let count = messages.len().min(CALL);
    // SAFETY: `count` headers point at live buffers of the lengths that they state, which the
    // kernel only reads.
    checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count as _, 0) })
}

/// Joins `group` for `sources`, or with none for all. Interface 0 leaves the choice to the routing table.
pub fn join(socket: &Socket, group: IpAddr, sources: &[IpAddr], interface: u32) -> io::Result<()> {
    let storage = |ip: IpAddr| {
        let mut storage = SockAddr::from(SocketAddr::new(ip, 0)).as_storage();
        // SAFETY: the view has exactly the storage's own type.
        unsafe { *storage.view_as::<sockaddr_storage>() }
    };
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    if sources.is_empty() {
        let request = libc::group_req { gr_interface: interface, gr_group: storage(group) };
        return set_option(socket, level, libc::MCAST_JOIN_GROUP, &request);
    }
    sources.iter().try_for_each(|&source| {
        let (gsr_group, gsr_source) = (storage(group), storage(source));
        let request = libc::group_source_req { gsr_interface: interface, gsr_group, gsr_source };
        set_option(socket, level, libc::MCAST_JOIN_SOURCE_GROUP, &request)
    })
}

pub fn send_multicast_v4_by(socket: &Socket, interface: &Interface) -> io::Result<()> {
    let (any, imr_ifindex) = (libc::in_addr { s_addr: 0 }, interface.index as c_int);
    let request = libc::ip_mreqn { imr_multiaddr: any, imr_address: any, imr_ifindex };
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
    let mut controls = nix::cmsg_space!(libc::sock_extended_err, sockaddr_in6);
    let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT);
    for _ in 0..1024 {
        // Given no buffer at all, QEMU reports a success without making the call.
        let mut byte = [0];
        let mut buffers = [io::IoSliceMut::new(&mut byte)];
        let Ok(message) = recvmsg::<()>(fd, &mut buffers, Some(&mut controls), flags) else {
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
    let (value, len) = (ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel reads no more than `len` bytes of `value`.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) }).map(drop)
}

/// Datagrams dropped at this socket, mostly for want of buffer space. Zero if the kernel does not tell.
pub fn drops(socket: &Socket) -> u64 {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&counters) as libc::socklen_t;
    let (fd, place) = (socket.as_raw_fd(), counters.as_mut_ptr().cast());
    // SAFETY: the kernel writes no more than `len` bytes, and any bits make a valid counter.
    let read = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, place, &mut len) };
    checked(read).map_or(0, |_| counters[libc::SK_MEMINFO_DROPS as usize].into())
}

fn checked(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
