//! From the device to the peers.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use sigcast::Error;
use sigcast::group::Signer;
use sigcast_io::os::lock;
use sigcast_io::{Reassembler, Responder, clock, console};

use super::dialer::{Dialer, Task};
use super::join::PROOF;
use super::prefix::{Addresses, LINK_LOCAL};
use super::session::Session;
use super::shared::{Request, Sessions, Shared, TICK};
use crate::group::datagram::Kind;
use crate::group::sign::Signing;

/// Nothing answers a goodbye, so it is repeated against loss.
const GOODBYES: usize = 3;
/// Packets read between two signatures: enough to fill several blocks.
const BURST: usize = 1024;

pub struct Outbound<'a> {
    shared: &'a Shared,
    /// `None` sends packets as they are.
    signing: Option<Signing>,
    fragments: Reassembler,
    wire: Wire,
    /// The sessions that the packet at hand goes to.
    recipients: Vec<Arc<Session>>,
    has_warned: bool,
    has_warned_of_source: bool,
}

struct Wire {
    socket: Responder,
    path_mtu: usize,
    datagram: Vec<u8>,
    packets: u64,
    dropped: u64,
}

impl<'a> Outbound<'a> {
    pub fn new(
        shared: &'a Shared,
        socket: Responder,
        path_mtu: usize,
        signer: Option<Signer>,
    ) -> Result<Self> {
        let wire = Wire { socket, path_mtu, datagram: Vec::new(), packets: 0, dropped: 0 };
        Ok(Self {
            shared,
            signing: signer.map(|signer| Signing::start(signer, true)).transpose()?,
            fragments: Reassembler::default(),
            wire,
            recipients: Vec::new(),
            has_warned: false,
            has_warned_of_source: false,
        })
    }

    pub fn run(mut self) -> Result<()> {
        let (mut packet, mut wait) = (vec![0; 1 << 16], TICK);
        while !self.shared.is_stopping() {
            let mut sources = [self.shared.device.as_fd(), self.shared.waker.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let is_starting = self.dial()?;
            self.publish();
            let watched = usize::from(is_starting || self.is_full());
            let _ = ppoll(&mut sources[watched..], Some(wait.into()), None);
            if sources[1].any() == Some(true) {
                let _ = self.shared.waker.read();
            }
            self.read_requests()?;
            for _ in 0..BURST {
                if is_starting || self.is_full() {
                    break;
                }
                let len = match self.shared.device.recv(&mut packet) {
                    Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => break,
                    len => len.context("cannot read the TUN device")?,
                };
                if let Some(packet) = self.fragments.whole(&packet[..len], clock::now()) {
                    self.shared.early_acks.iter().for_each(|acks| lock(acks).sent(&packet));
                    self.take(&packet)?;
                }
            }
            wait = TICK;
            if let Some(Signing { signer, .. }) = &mut self.signing {
                signer.sign_due(clock::now(), |id, signed| {
                    self.wire.send_signed(self.shared, id, signed)
                })?;
                wait = signer.patience(clock::now()).map_or(TICK, |patience| patience.min(TICK));
            }
        }
        self.flush()?;
        let dialled =
            lock(&self.shared.sessions).dialer.as_ref().and_then(Dialer::session).cloned();
        if let Some(session) = dialled {
            (0..GOODBYES).for_each(|_| _ = self.wire.send(&session, Kind::Goodbye, &[]));
        }
        self.publish();
        Ok(())
    }

    /// Sends what the dialer has due. Returns whether packets should wait for its first session.
    fn dial(&mut self) -> Result<bool> {
        loop {
            let (mut sessions, now) = (lock(&self.shared.sessions), Instant::now());
            let Some(dialer) = &mut sessions.dialer else { return Ok(false) };
            let Some(task) = dialer.next_task(now)? else { return Ok(dialer.is_starting(now)) };
            drop(sessions);
            match task {
                Task::Hello(peer, hello) => self.wire.socket.queue(peer, &hello),
                Task::Keepalive(session) => _ = self.wire.send(&session, Kind::Keepalive, &[]),
                Task::Join(session, mut join) => {
                    self.append_proof(&session, &mut join)?;
                    self.wire.send(&session, Kind::Join, &join);
                }
            }
        }
    }

    /// Shows the other end of `session` that this end is a member.
    fn append_proof(&mut self, session: &Session, message: &mut Vec<u8>) -> Result<()> {
        // Packets that wait go first, so that the proof is all that the next flush emits.
        self.flush()?;
        let Some(Signing { signer, .. }) = &mut self.signing else { return Ok(()) };
        signer.push_bound(&PROOF, 0, &session.sending.binding)?;
        Ok(signer.flush(clock::now(), |_, proof| message.extend_from_slice(proof))?)
    }

    fn is_full(&self) -> bool {
        self.signing.as_ref().is_some_and(|signing| signing.signer.is_full())
    }

    fn take(&mut self, packet: &[u8]) -> Result<()> {
        self.recipients.clear();
        if let Some(addresses) = Addresses::of(packet) {
            self.route(&addresses);
        }
        self.wire.dropped += u64::from(self.recipients.is_empty());
        for session in &self.recipients {
            let Some(Signing { signer, .. }) = &mut self.signing else {
                self.wire.send_packet(Some(session), packet);
                continue;
            };
            match signer.push_bound(packet, session.receiving.id, &session.sending.binding) {
                Err(cause @ (Error::Packet(_) | Error::Backlog)) => {
                    if cause != Error::Backlog && !std::mem::replace(&mut self.has_warned, true) {
                        console::warning(format!("a packet and its like are dropped: {cause}"));
                    }
                    self.wire.dropped += 1;
                }
                other => other?,
            }
        }
        Ok(())
    }

    /// Fills `recipients` with the sessions that a packet of these addresses may go to.
    fn route(&mut self, addresses: &Addresses) {
        let (mut sessions, source) = (lock(&self.shared.sessions), addresses.source);
        let Sessions { dialer, peers } = &mut *sessions;
        match dialer {
            Some(dialer) if dialer.may_send_from(source) => {
                self.recipients.extend(dialer.session().cloned())
            }
            // The kernel sends these on its own as the device comes up, before they can be claimed.
            Some(_) if source.is_unspecified() || LINK_LOCAL.contains(source) => {}
            Some(_) => {
                drop(sessions);
                if !std::mem::replace(&mut self.has_warned_of_source, true) {
                    console::warning(format!(
                        "a packet from {source} and its like are dropped, since the server takes only what this end has claimed; name the network behind it with --subnet"
                    ));
                }
            }
            None if addresses.is_for_everyone() => {
                self.recipients.extend(peers.everyone().cloned())
            }
            None => {
                self.recipients.extend(peers.route(addresses.destination, Instant::now()).cloned())
            }
        }
    }

    fn read_requests(&mut self) -> Result<()> {
        let requests = std::mem::take(&mut *lock(&self.shared.requests));
        for request in requests {
            match request {
                Request::Seen(packet) => {
                    self.signing.iter_mut().for_each(|signing| signing.signer.observe(&packet))
                }
                Request::Send(packet) => self.take(&packet)?,
                Request::Answer(session, answer) => {
                    let mut message = answer.encode();
                    // Only a join whose own proof has verified is admitted, so no outsider causes a signature.
                    if answer.outcome.admits() {
                        self.append_proof(&session, &mut message)?;
                    }
                    self.wire.send(&session, Kind::Answer, &message);
                }
                Request::Switch(keys) => {
                    let (signer, claim_key) = *keys;
                    if let Some(dialer) = &mut lock(&self.shared.sessions).dialer {
                        dialer.switch(claim_key, Instant::now());
                    }
                    self.flush()?;
                    if let Some(signing) = &mut self.signing {
                        signing.switch_to(signer)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(Signing { signer, .. }) = &mut self.signing else { return Ok(()) };
        Ok(signer
            .flush(clock::now(), |id, signed| self.wire.send_signed(self.shared, id, signed))?)
    }

    fn publish(&mut self) {
        self.shared.unsent.fetch_add(self.wire.socket.flush(), Ordering::Relaxed);
        let mut sent = lock(&self.shared.sent);
        (sent.packets, sent.dropped) = (self.wire.packets, self.wire.dropped);
        if let Some(signing) = &self.signing {
            sent.signatures = signing.signatures();
            self.shared.signed_slowly.store(signing.signed_slowly(), Ordering::Relaxed);
        }
    }
}

impl Wire {
    /// The session that receives under `id` may have ended while the packet waited for its signature.
    fn send_signed(&mut self, shared: &Shared, id: u64, signed: &[u8]) {
        let session = lock(&shared.sessions).find(id).cloned();
        self.send_packet(session.as_ref(), signed);
    }

    fn send_packet(&mut self, session: Option<&Arc<Session>>, packet: &[u8]) {
        match session.is_some_and(|session| self.send(session, Kind::Packet, packet)) {
            true => self.packets += 1,
            false => self.dropped += 1,
        }
    }

    /// Returns whether the message could be sealed.
    fn send(&mut self, session: &Session, kind: Kind, message: &[u8]) -> bool {
        let is_ipv4 = session.peer.address().ip().to_canonical().is_ipv4();
        let room = self.path_mtu - if is_ipv4 { 28 } else { 48 };
        let queue = |datagram: &[u8]| self.socket.queue(session.peer, datagram);
        session.seal(kind, message, room, &mut self.datagram, queue).is_ok()
    }
}
