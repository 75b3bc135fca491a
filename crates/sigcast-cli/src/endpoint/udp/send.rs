//! Sends batches of datagrams, joined into trains (GSO) for as long as that works.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use socket2::{Domain, SockAddr, Socket, Type};

use super::UdpUrl;
use super::interface::{Interface, scoped, unspecified_like};
use super::sys::{self, Train};
use crate::console;
use crate::endpoint::{Ending, Failures, Origin, Sink};

/// ffmpeg's default. The kernel's own, 1, stops at the first router.
const MULTICAST_TTL: u8 = 16;
const FLUSH_BYTES: usize = 256 << 10;
const FLUSH_TRAINS: usize = 256;
/// The kernel's limits on a train. Datagrams past a usual MTU go alone: a train cannot be fragmented.
const MAX_SEGMENTS: usize = 64;
const MAX_TRAIN_BYTES: usize = 65_000;
const MAX_SEGMENT: usize = 1472;

pub(in crate::endpoint) struct UdpSink {
    /// Not connected, so that an ICMP error for one datagram cannot fail the send of another.
    socket: Socket,
    url: UdpUrl,
    destination: SockAddr,
    interface: Option<Interface>,
    offload: bool,
    buffer: Vec<u8>,
    trains: Vec<Train>,
    has_sent: bool,
    failures: Failures,
}

impl UdpSink {
    pub(in crate::endpoint) fn open(url: &UdpUrl, offload: bool) -> Result<Self> {
        Self::try_open(url, offload).with_context(|| format!("cannot send to {url}"))
    }

    fn try_open(url: &UdpUrl, offload: bool) -> Result<Self> {
        let target = url.address;
        let interface = Interface::chosen(url)?;
        let socket = Socket::new(Domain::for_address(target), Type::DGRAM, None)?;
        socket.set_reuse_address(url.reuse.unwrap_or(false))?;
        socket.set_broadcast(url.broadcast)?;
        if let Some(size) = url.buffer_size {
            socket.set_send_buffer_size(size)?;
        }
        let ttl = url.ttl.or(target.ip().is_multicast().then_some(MULTICAST_TTL)).map(u32::from);
        match (ttl, target.is_ipv4(), target.ip().is_multicast()) {
            (Some(ttl), true, true) => socket.set_multicast_ttl_v4(ttl)?,
            (Some(ttl), true, false) => socket.set_ttl_v4(ttl)?,
            (Some(ttl), false, true) => socket.set_multicast_hops_v6(ttl)?,
            (Some(ttl), false, false) => socket.set_unicast_hops_v6(ttl)?,
            (None, ..) => {}
        }
        match url.dscp.map(|dscp| u32::from(dscp) << 2) {
            Some(class) if target.is_ipv4() => socket.set_tos_v4(class)?,
            Some(class) => socket.set_tclass_v6(class)?,
            None => {}
        }
        match &interface {
            Some(chosen) if !target.ip().is_multicast() => sys::send_unicast_by(&socket, chosen)?,
            Some(chosen) if target.is_ipv4() => sys::send_multicast_v4_by(&socket, chosen)?,
            Some(chosen) => socket.set_multicast_if_v6(chosen.index)?,
            None => {}
        }
        let local =
            (url.local_address.unwrap_or(unspecified_like(target)), url.local_port.unwrap_or(0))
                .into();
        socket
            .bind(&scoped(local, interface.as_ref()).into())
            .with_context(|| format!("cannot bind {local}"))?;

        let offload = url.offload.unwrap_or(offload) && sys::can_split_trains(&socket, 0);
        Ok(Self {
            destination: scoped(target, interface.as_ref()).into(),
            socket,
            url: url.clone(),
            interface,
            offload,
            buffer: Vec::new(),
            trains: Vec::new(),
            has_sent: false,
            failures: Failures::default(),
        })
    }

    fn push(&mut self, datagram: &[u8]) {
        let (start, len) = (self.buffer.len(), datagram.len());
        self.buffer.extend_from_slice(datagram);
        match self.trains.last_mut() {
            Some(train) if self.offload && can_extend(train, len) => train.bytes.end += len,
            _ => self.trains.push(Train { bytes: start..start + len, segment: len }),
        }
    }

    fn send_all(&mut self) {
        let mut next = 0;
        while let Some(train) = self.trains.get(next) {
            let error = match sys::send(
                &self.socket,
                &self.destination,
                &self.buffer,
                &self.trains[next..],
            ) {
                Ok(sent) => {
                    next += sent;
                    self.has_sent = true;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            let datagrams = train.bytes.len().div_ceil(train.segment.max(1)).max(1);
            // GSO can pass its probe and still fail on the device or the route.
            if datagrams > 1
                && matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
            {
                console::notice(format!(
                    "{}: segmentation offload failed and is turned off: {error}",
                    self.url
                ));
                self.offload = false;
                self.trains = self.trains[next..].iter().flat_map(uncoupled).collect();
                next = 0;
                continue;
            }
            if self.failures.unsent == 0 {
                console::warning(format!(
                    "cannot send to {}: {error}; such datagrams are counted as unsent",
                    self.url
                ));
            }
            self.failures.unsent += datagrams as u64;
            next += 1;
        }
        self.trains.clear();
        self.buffer.clear();
    }
}

impl Sink for UdpSink {
    fn announce(&self) {
        let url = &self.url;
        for option in url.without_effect(false) {
            console::notice(format!("{url}: {option} has no effect on an output, and is ignored"));
        }
        if url.address.ip().is_multicast() {
            console::info(format!(
                "sending to {url} ({})",
                Interface::describe(self.interface.as_ref(), url.address)
            ));
        }
    }

    fn room(&self, mtu: usize, _: &Origin<'_>) -> usize {
        mtu.saturating_sub(if self.url.address.is_ipv4() { 28 } else { 48 })
    }

    fn write(&mut self, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if datagram.len() > if self.url.address.is_ipv4() { 65_507 } else { 65_527 } {
            self.failures.leave_out(&self.url, "a payload too long for a UDP datagram");
            return Ok(());
        }
        self.push(datagram);
        if self.buffer.len() >= FLUSH_BYTES || self.trains.len() >= FLUSH_TRAINS {
            self.send_all();
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.send_all();
        Ok(())
    }

    fn is_live(&self) -> bool {
        true
    }

    fn failures(&self) -> Failures {
        self.failures
    }

    fn finish(mut self: Box<Self>, _: Ending) -> Result<()> {
        self.send_all();
        if self.failures.unsent > 0 && !self.has_sent {
            bail!(
                "nothing could be sent to {}; check the route, or choose an interface with ?iface=NAME",
                self.url
            );
        }
        Ok(())
    }
}

fn can_extend(train: &Train, len: usize) -> bool {
    (1..=train.segment).contains(&len)
        && train.segment <= MAX_SEGMENT
        && train.bytes.len().is_multiple_of(train.segment)
        && train.bytes.len() + len <= MAX_TRAIN_BYTES.min(MAX_SEGMENTS * train.segment)
}

/// Each datagram of a train, as a train of its own.
fn uncoupled(train: &Train) -> impl Iterator<Item = Train> {
    let (start, end, segment) = (train.bytes.start, train.bytes.end, train.segment);
    (start..end.max(start + 1))
        .step_by(segment.max(1))
        .map(move |at| Train { bytes: at..end.min(at + segment), segment })
}

#[cfg(test)]
#[cfg(all(target_os = "linux", not(portable)))]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use super::*;

    /// Sends a mix of lengths and checks what a plain socket gets. Returns whether GSO is still on.
    fn send_mix(prepare: impl Fn(&UdpSink)) -> bool {
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        receiver.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let mut sink = UdpSink::open(&UdpUrl::new(receiver.local_addr().unwrap()), true).unwrap();
        prepare(&sink);
        let lengths =
            [9, 0, 100, 100, 100, 40, 40, 100, 0, 0, 3000, 3000].into_iter().chain([1; 70]);
        let sent: Vec<Vec<u8>> = lengths.zip(0..).map(|(len, fill)| vec![fill; len]).collect();
        sent.iter().for_each(|datagram| sink.push(datagram));
        assert!(sink.trains.len() < 15);
        sink.send_all();
        for datagram in &sent {
            let mut buffer = [0; 4000];
            let len = receiver.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..len], datagram);
        }
        sink.offload
    }

    #[test]
    fn trains_arrive_as_the_datagrams_they_were() {
        assert!(send_mix(|_| {}));
    }

    #[test]
    fn a_batch_is_sent_again_when_offload_fails_after_its_probe() {
        assert!(!send_mix(|sink| sys::send_no_checksums(&sink.socket).unwrap()));
    }
}
