//! A socket that answers each datagram to its sender, in batched system calls.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use socket2::Socket;

use super::sys::{self, Reply};

/// A datagram that fills a slot may have been cut, and is longer than any request.
const SLOT: usize = 2048;
const SLOTS: usize = 32;
/// About a thousand requests. More would only wait until their clients had given up.
const BUFFER: usize = 2 << 20;

/// A sender, and the local address that it wrote to, where the socket has several.
#[derive(Clone, Copy, PartialEq)]
pub struct Peer {
    address: SocketAddr,
    local: Option<IpAddr>,
}

impl Peer {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, local: None }
    }

    pub fn address(self) -> SocketAddr {
        self.address
    }
}

pub struct Responder {
    socket: Socket,
    slots: Vec<[u8; SLOT]>,
    out: Vec<u8>,
    replies: Vec<Reply>,
}

impl Responder {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = super::unbound(address)?;
        socket.set_nonblocking(true)?;
        sys::set_receive_buffer(&socket, BUFFER)?;
        // A client takes a reply only from the address that it asked.
        if address.ip().is_unspecified() {
            sys::tell_destinations(&socket, address.is_ipv4())?;
        }
        socket.bind(&address.into())?;
        Ok(Self::on(socket))
    }

    fn on(socket: Socket) -> Self {
        Self { socket, slots: vec![[0; SLOT]; SLOTS], out: Vec::new(), replies: Vec::new() }
    }

    /// Makes room for bursts of so many bytes each way, and returns a second handle for another thread.
    pub fn for_bursts(&self, bytes: usize) -> io::Result<Self> {
        sys::set_receive_buffer(&self.socket, bytes)?;
        sys::set_send_buffer(&self.socket, bytes)?;
        self.socket.try_clone().map(Self::on)
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn kernel_drops(&self) -> u64 {
        sys::drops(&self.socket)
    }

    pub fn duplicate(&self) -> io::Result<std::net::UdpSocket> {
        self.socket.try_clone().map(Into::into)
    }

    /// Reports up to `most` datagrams without waiting. Returns whether more may be waiting.
    pub fn receive(
        &mut self,
        mut most: usize,
        mut report: impl FnMut(&[u8], Peer),
    ) -> io::Result<bool> {
        let mut received = arrayvec::ArrayVec::<_, SLOTS>::new();
        while most > 0 {
            let slots = &mut self.slots[..most.min(SLOTS)];
            let outcome = sys::receive(&self.socket, slots, |one| received.push(one));
            most -= received.len();
            for (one, slot) in received.drain(..).zip(&self.slots) {
                report(&slot[..one.len], Peer { address: one.source, local: one.destination });
            }
            match outcome {
                Ok(true) => {}
                Err(cause) if !matches!(cause.kind(), ErrorKind::WouldBlock) => return Err(cause),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn queue(&mut self, peer: Peer, reply: &[u8]) {
        let bytes = self.out.len()..self.out.len() + reply.len();
        self.replies.push(Reply { bytes, to: peer.address.into(), from: peer.local });
        self.out.extend_from_slice(reply);
    }

    /// A reply that the network refuses is dropped, as the network itself might drop it. Returns how many were.
    pub fn flush(&mut self) -> u64 {
        let (mut left, mut unsent) = (&self.replies[..], 0);
        while !left.is_empty() {
            let sent = sys::send_replies(&self.socket, &self.out, left).unwrap_or(0);
            (left, unsent) = (&left[sent.max(1)..], unsent + u64::from(sent == 0));
        }
        self.replies.clear();
        self.out.clear();
        unsent
    }
}
