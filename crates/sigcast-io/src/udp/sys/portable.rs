//! One system call a datagram, with no offloads. `linux.rs` says what each function does.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, SockaddrStorage, recvmsg};
use socket2::{InterfaceIndexOrAddress, SockAddr, Socket};

use super::{Received, Reply, Train};
use crate::udp::interface::Interface;

/// A socket there hears only the groups and interfaces that it has joined itself.
pub const TELLS_INTERFACE: bool = false;
pub const BUFFER_LIMIT: &str = "kern.ipc.maxsockbuf";

pub fn receive<const SLOT: usize>(
    socket: &Socket,
    slots: &mut [[u8; SLOT]],
    mut report: impl FnMut(Received),
) -> io::Result<bool> {
    for slot in slots {
        let parts = &mut [IoSliceMut::new(slot)];
        let message =
            recvmsg::<SockaddrStorage>(socket.as_raw_fd(), parts, None, MsgFlags::MSG_DONTWAIT)?;
        let source = message.address.as_ref().and_then(address_in).ok_or(ErrorKind::InvalidData)?;
        let len = message.bytes;
        report(Received { len, segment: None, source, destination: None, interface: 0 });
    }
    Ok(true)
}

fn address_in(name: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = name.as_sockaddr_in().map(|&address| SocketAddr::from(address));
    v4.or_else(|| {
        let v6 = *name.as_sockaddr_in6()?;
        Some(v6.ip().to_ipv4_mapped().map_or(v6.into(), |ip| (ip, v6.port()).into()))
    })
}

/// Without [`can_split_trains`], each train is one datagram.
pub fn send(socket: &Socket, to: &SockAddr, buffer: &[u8], trains: &[Train]) -> io::Result<usize> {
    let Some(train) = trains.first() else { return Ok(0) };
    socket.send_to(&buffer[train.bytes.clone()], to).map(|_| 1)
}

/// The routing table chooses the source address.
pub fn send_replies(socket: &Socket, buffer: &[u8], replies: &[Reply]) -> io::Result<usize> {
    let Some(reply) = replies.first() else { return Ok(0) };
    socket.send_to(&buffer[reply.bytes.clone()], &reply.to).map(|_| 1)
}

/// Joins for all sources, since the listener sorts them anyway.
pub fn join(socket: &Socket, group: IpAddr, _: &[IpAddr], interface: u32) -> io::Result<()> {
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, interface),
    }
}

pub fn send_multicast_v4_by(socket: &Socket, interface: &Interface) -> io::Result<()> {
    socket.set_multicast_if_v4(&interface.address_v4().ok_or(ErrorKind::AddrNotAvailable)?)
}

pub fn send_unicast_by(_: &Socket, _: &Interface) -> io::Result<()> {
    Err(io::Error::other("only Linux takes ?iface= for unicast; use ?localaddr=ADDRESS"))
}

/// These systems refuse a size above their limit, where Linux grants what it can.
pub fn set_receive_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    largest_taken(size, |size| socket.set_recv_buffer_size(size))
}

pub fn set_send_buffer(socket: &Socket, size: usize) -> io::Result<()> {
    largest_taken(size, |size| socket.set_send_buffer_size(size))
}

fn largest_taken(size: usize, set: impl Fn(usize) -> io::Result<()>) -> io::Result<()> {
    set(size)
        .or_else(|error| if size > 1 << 16 { largest_taken(size / 2, set) } else { Err(error) })
}

pub fn receive_buffer(socket: &Socket) -> usize {
    socket.recv_buffer_size().unwrap_or(0)
}

pub fn tell_destinations(_: &Socket, _is_ipv4: bool) -> io::Result<()> {
    Ok(())
}

pub fn tell_errors(_: &Socket, _is_ipv4: bool) -> io::Result<()> {
    Ok(())
}

pub fn take_errors(_: &Socket, _: impl FnMut(io::Error)) {}

pub fn hear_own_groups_only(_: &Socket, _is_ipv4: bool) -> io::Result<()> {
    Ok(())
}

pub fn accept_trains(_: &Socket) {}

pub fn can_split_trains(_: &Socket, _segment: usize) -> bool {
    false
}

pub fn drops(_: &Socket) -> u64 {
    0
}

#[test]
fn datagrams_keep_their_bounds_and_sources() {
    let [from, to] = [(); 2].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let (source, destination) = (from.local_addr().unwrap(), to.local_addr().unwrap().into());
    let (from, to) = (Socket::from(from), Socket::from(to));
    set_receive_buffer(&to, 1 << 30).unwrap();
    let trains = [0..3, 3..3].map(|bytes| Train { segment: bytes.len(), bytes });
    for first in 0..2 {
        assert_eq!(send(&from, &destination, b"one", &trains[first..]).unwrap(), 1);
    }
    send_replies(&from, b"two", &[Reply { bytes: 1..3, to: destination, from: None }]).unwrap();

    let (mut slots, mut seen) = ([[0; 4]; 4], Vec::new());
    let end = receive(&to, &mut slots, |one| seen.push((one.len, one.source)));
    assert_eq!(end.unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(seen, [(3, source), (0, source), (2, source)]);
    assert_eq!(slots.as_flattened(), b"one\0\0\0\0\0wo\0\0\0\0\0\0");
}
