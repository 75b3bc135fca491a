//! Sends batches of datagrams, joined into trains (GSO) for as long as that works.
//!
//! The socket never blocks. What it does not take waits here for a moment, and is then dropped.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use socket2::{SockAddr, Socket};

use super::UdpUrl;

use super::interface::{Carrier, Interface, scoped, unspecified_like};
use super::sys::{self, Train};
use crate::batch::Origin;
use crate::console;
use crate::endpoint::health::{Backlog, Health};
use crate::endpoint::sink::{Ending, Failures, Sink, SinkOptions};

/// ffmpeg's default. The kernel's own, 1, stops at the first router.
const MULTICAST_TTL: u8 = 16;
const FLUSH_BYTES: usize = 256 << 10;
const FLUSH_TRAINS: usize = 256;
/// The kernel's limits on a train. Datagrams past a usual MTU go alone: a train cannot be fragmented.
const MAX_SEGMENTS: usize = 64;
const MAX_TRAIN_BYTES: usize = 65_000;
const MAX_SEGMENT: usize = 1472;

/// A datagram that is not waited for is dropped once it has waited once or twice this long, or when
/// the backlog has this size.
const MAX_WAIT: Duration = Duration::from_millis(250);
const MAX_BACKLOG_BYTES: usize = 8 << 20;
/// How often a failing output looks for its interface.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// ICMP's reports of earlier datagrams can fail a send. After this many in a row it counts as failed itself.
const MAX_RETRIES: usize = 4;
/// Linux queues 208 KiB for a neighbour that does not answer, and drops more without a word. This
/// buffer, which it doubles, fills before that even with a full train, so that the drops are counted here.
const UNICAST_BUFFER: usize = 68 << 10;
/// By then Linux has given up on such a neighbour, and ICMP has said so.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct UdpSink {
    url: UdpUrl,
    /// `None` while the socket cannot be opened again.
    route: Option<OutSocket>,
    looked_at: Option<Instant>,
    wants_offload: bool,
    buffer: Vec<u8>,
    trains: Vec<Train>,
    /// The trains before this one have been dealt with, and those from `untried` on are new.
    next: usize,
    untried: usize,
    /// The trains before this one have been waiting since this time.
    waiting: Option<(usize, Instant)>,
    has_sent: bool,
    /// Whether anything was sent since the last review.
    has_sent_lately: bool,
    /// A send brings ICMP's reports. After the last one, they have to be fetched.
    idle_since: Option<Instant>,
    carrier: Carrier,
    health: Health,
    failures: Failures,
}

/// A socket, and the interface that it is tied to.
struct OutSocket {
    /// Not connected, so that it keeps no address of an interface.
    socket: Socket,
    destination: SockAddr,
    interface: Option<Interface>,
    can_offload: bool,
}

impl OutSocket {
    fn open(url: &UdpUrl, interface: Option<Interface>) -> Result<Self> {
        let target = url.address;
        let socket = super::unbound(target)?;
        socket.set_nonblocking(true)?;
        sys::tell_errors(&socket, target.is_ipv4())?;
        socket.set_reuse_address(url.reuse.unwrap_or(false))?;
        socket.set_broadcast(url.broadcast)?;
        let has_neighbour = !(target.ip().is_multicast() || target.ip().is_loopback());
        if let Some(size) = url.buffer_size.or(has_neighbour.then_some(UNICAST_BUFFER)) {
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
        let local_ip = url.local_address.unwrap_or(unspecified_like(target));
        let local = (local_ip, url.local_port.unwrap_or(0)).into();
        let scoped = |address| SockAddr::from(scoped(address, interface.as_ref()));
        socket.bind(&scoped(local)).with_context(|| format!("cannot bind {local}"))?;

        let can_offload = sys::can_split_trains(&socket, 0);
        Ok(Self { socket, destination: scoped(target), interface, can_offload })
    }
}

impl UdpSink {
    pub(super) fn open(url: &UdpUrl, options: SinkOptions) -> Result<Self> {
        let route = Interface::chosen(url).and_then(|interface| OutSocket::open(url, interface));
        let is_awaited = route.is_err()
            && options.awaits_interface
            && Interface::absence(url, url.local_address).is_some();
        let route = if is_awaited { Ok(None) } else { route.map(Some) };
        Ok(Self {
            route: route.with_context(|| format!("cannot send to {url}"))?,
            url: url.clone(),
            looked_at: None,
            // In a recording, a train of bare payloads could not be taken apart again.
            wants_offload: url.offload.unwrap_or(options.detached.is_none()),
            buffer: Vec::new(),
            trains: Vec::new(),
            next: 0,
            untried: 0,
            waiting: None,
            has_sent: false,
            has_sent_lately: false,
            idle_since: None,
            carrier: Carrier::default(),
            health: Health::new(options.access.patience),
            failures: Failures { may_be_more: true, ..Failures::default() },
        })
    }

    /// A failing output sends one by one, since the kernel would report a train's loss as one datagram's.
    #[inline]
    fn offloads(&self) -> bool {
        self.wants_offload
            && !self.health.is_failing()
            && self.route.as_ref().is_some_and(|it| it.can_offload)
    }

    fn push(&mut self, datagram: &[u8]) {
        let (start, len, offloads) = (self.buffer.len(), datagram.len(), self.offloads());
        self.buffer.extend_from_slice(datagram);
        match self.trains[self.untried..].last_mut() {
            Some(train) if offloads && can_extend(train, len) => train.bytes.end += len,
            _ => self.trains.push(Train { bytes: start..start + len, segment: len }),
        }
    }

    fn send_all(&mut self) {
        let mut retries = 0;
        while self.next < self.trains.len() {
            let trains = &self.trains[self.next..];
            let sent = self.route.as_ref().map_or(Err(ErrorKind::NetworkDown.into()), |route| {
                sys::send(&route.socket, &route.destination, &self.buffer, trains)
            });
            match sent {
                Ok(sent) if self.carrier.lacking().is_some() => {
                    let name = self.carrier.lacking().unwrap_or_default();
                    self.drop_until(self.next + sent, &format!("interface {name} has no carrier"));
                    retries = 0;
                }
                Ok(sent) => {
                    (self.next, self.has_sent, retries) = (self.next + sent, true, 0);
                    self.has_sent_lately = true;
                    self.health.note_progress();
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.hold_back(),
                Err(_) if retries < MAX_RETRIES && self.take_reports() => retries += 1,
                Err(error) => self.handle(&error),
            }
        }
        self.trains.clear();
        self.buffer.clear();
        (self.next, self.untried, self.waiting) = (0, 0, None);
    }

    /// Deals with the train that `error` concerns, or mends the cause.
    fn handle(&mut self, error: &io::Error) {
        let is_of_queue = error.raw_os_error() == Some(libc::ENOBUFS);
        let cause = match if is_of_queue { Ok(false) } else { self.follow_interface() } {
            Ok(true) => return,
            Ok(false) if is_of_queue => "its interface's queue is full".into(),
            Ok(false) => error.to_string(),
            Err(cause) => format!("{cause:#}"),
        };
        // GSO can pass its probe and still fail on the device or the route.
        if datagrams_in(&self.trains[self.next]) > 1
            && matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
            && let Some(route) = &mut self.route
        {
            console::notice(format!(
                "{}: segmentation offload failed and is turned off: {error}",
                self.url
            ));
            route.can_offload = false;
            self.trains = self.trains[self.next..].iter().flat_map(uncoupled).collect();
            (self.next, self.untried, self.waiting) = (0, 0, None);
            return;
        }
        self.drop_until(self.next + 1, &cause);
    }

    /// Opens the socket again if its interface has been made again, and returns whether it has.
    fn follow_interface(&mut self) -> Result<bool> {
        if self.looked_at.is_some_and(|time| time.elapsed() < LOOK_EVERY) {
            return Ok(false);
        }
        self.looked_at = Some(Instant::now());
        let (index, interface) = (|it: &Interface| it.index, Interface::chosen(&self.url)?);
        let found = interface.as_ref().map(index);
        if self.route.as_ref().is_some_and(|route| route.interface.as_ref().map(index) == found) {
            return Ok(false);
        }
        let name = interface.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        // The old socket must give up its port first.
        let had_one = self.route.take().is_some();
        self.route = Some(OutSocket::open(&self.url, interface)?);
        if had_one {
            let url = &self.url;
            console::notice(format!("interface {name} was made again, and {url} is sent on it"));
        }
        Ok(true)
    }

    /// Reads what ICMP has said, and returns whether it has said anything.
    fn take_reports(&mut self) -> bool {
        let Some(route) = &self.route else { return false };
        let (mut has_any, mut lost, mut cause) = (false, 0, None);
        sys::take_errors(&route.socket, |error| {
            has_any = true;
            // A datagram to a closed port has arrived, and a receiver may start at any time.
            if matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) {
                (lost, cause) = (lost + 1, Some(error));
            }
        });
        // Without a carrier they have been counted already.
        if let Some(cause) = cause.filter(|_| self.carrier.lacking().is_none()) {
            self.count_unsent(lost, &cause.to_string());
            self.health.demand_calm(NEIGHBOUR_TIMEOUT);
        }
        has_any
    }

    /// The socket is full. Keeps the rest for the next flush, less what has waited for too long.
    fn hold_back(&mut self) {
        self.take_reports();
        self.health.note_stall();
        let (mut overdue, since) = *self.waiting.get_or_insert((self.trains.len(), Instant::now()));
        let is_full = self.buffer.len() > MAX_BACKLOG_BYTES;
        if (is_full || since.elapsed() > MAX_WAIT) && !self.health.is_waited_for() {
            overdue = if is_full { self.trains.len() } else { overdue };
            self.drop_until(overdue, "the host does not answer, or the link is too slow");
            let start = self.trains.get(self.next).map_or(self.buffer.len(), |it| it.bytes.start);
            self.buffer.drain(..start);
            self.trains.drain(..std::mem::take(&mut self.next));
            for Train { bytes, .. } in &mut self.trains {
                *bytes = bytes.start - start..bytes.end - start;
            }
            self.waiting = Some((self.trains.len(), Instant::now()));
        }
        self.untried = self.trains.len();
    }

    fn drop_until(&mut self, end: usize, cause: &str) {
        if let Some(dropped @ [_, ..]) = self.trains.get(self.next..end) {
            self.count_unsent(dropped.iter().map(datagrams_in).sum(), cause);
            self.next = end;
        }
    }

    fn count_unsent(&mut self, datagrams: u64, cause: &str) {
        self.failures.unsent += datagrams;
        self.health.fail(format_args!(
            "cannot send to {}: {cause}; such datagrams are counted as unsent",
            self.url
        ));
    }
}

impl Sink for UdpSink {
    fn announce(&self) {
        let url = &self.url;
        for option in url.without_effect(false) {
            console::notice(format!("{url}: {option} has no effect on an output, and is ignored"));
        }
        if let Some(ttl) = url.ttl.filter(|_| !url.address.ip().is_multicast()) {
            console::notice(format!(
                "{url}: ttl={ttl} limits these unicast datagrams too, where ffmpeg ignores it"
            ));
        }
        if self.route.is_none() {
            let cause = Interface::absence(url, url.local_address).unwrap_or_default();
            console::warning(format!("cannot send to {url}: {cause}; waiting for it to come"));
        } else if url.address.ip().is_multicast() {
            let interface = self.route.as_ref().and_then(|route| route.interface.as_ref());
            let interface = Interface::describe(interface, url.address);
            console::info(format!("sending to {url} ({interface})"));
        }
    }

    fn secure(&mut self) -> Result<()> {
        let missed = self.failures.unsent;
        anyhow::ensure!(
            missed == 0,
            "{} has missed {}",
            self.url,
            crate::units::count(missed, "datagram")
        );
        Ok(())
    }

    fn room(&self, mtu: usize, _: &Origin<'_>) -> usize {
        mtu.saturating_sub(self.url.overhead())
    }

    fn write(&mut self, _: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        if datagram.len() > if self.url.address.is_ipv4() { 65_507 } else { 65_527 } {
            self.failures.leave_out(&self.url, "a payload too long for a UDP datagram");
            return Ok(());
        }
        self.push(datagram);
        let new = &self.trains[self.untried..];
        if new.len() >= FLUSH_TRAINS || self.buffer.len() - new[0].bytes.start >= FLUSH_BYTES {
            self.send_all();
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.send_all();
        Ok(())
    }

    fn backlog(&self) -> Option<Backlog<'_>> {
        let route = self.route.as_ref().filter(|_| self.next < self.untried)?;
        Some(self.health.backlog(route.socket.as_fd(), true))
    }

    fn review(&mut self) {
        if std::mem::take(&mut self.has_sent_lately) {
            self.idle_since = Some(Instant::now());
        } else if self.idle_since.take_if(|since| since.elapsed() > NEIGHBOUR_TIMEOUT).is_some() {
            self.take_reports();
        }
        if let Some(route) = self.route.as_ref().filter(|_| !self.url.address.ip().is_loopback()) {
            self.carrier.review(route.interface.as_ref(), self.url.address);
        }
        self.health.review(&self.url);
    }

    fn drain(&mut self) -> Result<()> {
        self.send_all();
        while let Some(backlog) = self.backlog() {
            backlog.wait(LOOK_EVERY);
            self.send_all();
        }
        self.take_reports();
        Ok(())
    }

    fn is_live(&self) -> bool {
        true
    }

    fn failures(&self) -> Failures {
        Failures { down: (self.route.is_none() || self.health.is_down()).into(), ..self.failures }
    }

    fn finish(mut self: Box<Self>, _: Ending) -> Result<()> {
        self.drain()?;
        ensure!(
            self.failures.unsent == 0 || self.has_sent,
            "nothing could be sent to {}; check the route, or choose an interface with ?iface=NAME",
            self.url
        );
        Ok(())
    }
}

fn datagrams_in(train: &Train) -> u64 {
    train.bytes.len().div_ceil(train.segment.max(1)).max(1) as u64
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
    use crate::{Access, Carries, Patience};

    /// Sends a mix of lengths and checks what a plain socket gets. Returns whether GSO is still on.
    fn send_mix(prepare: impl Fn(&UdpSink)) -> bool {
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        receiver.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let access = Access { patience: Patience::None, ..Access::WHOLE };
        let url = UdpUrl::new(receiver.local_addr().unwrap());
        let mut sink = UdpSink::open(&url, SinkOptions::new(Carries::Packets, access)).unwrap();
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
        sink.offloads()
    }

    #[test]
    fn trains_arrive_as_the_datagrams_they_were() {
        assert!(send_mix(|_| {}));
    }

    #[test]
    fn a_batch_is_sent_again_when_offload_fails_after_its_probe() {
        assert!(!send_mix(
            |sink| sys::send_no_checksums(&sink.route.as_ref().unwrap().socket).unwrap()
        ));
    }
}
