//! A TUN device whose packets cross to one peer in UDP, each with a group's trailer.

mod device;
mod early_ack;
mod inbound;
mod outbound;
mod own;
mod shared;

use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use nix::sys::eventfd::{EfdFlags, EventFd};
use sigcast::group::{Group, Signer, Verifier};

use crate::endpoint::{Peer, Responder, Sink};
use crate::relay::{GroupCounts, Report};
use early_ack::EarlyAcks;
use inbound::{Inbound, Settings};
use outbound::Outbound;
use shared::{Letter, Shared, TICK, lock};

/// Several full blocks, as the kernel counts them.
const SOCKET_BUFFER: usize = 8 << 20;

pub struct Tunnel {
    pub device: Option<String>,
    pub addresses: Vec<(IpAddr, u8)>,
    pub mtu: u16,
    pub path_mtu: usize,
    pub listen: SocketAddr,
    pub peer: Option<SocketAddr>,
    /// With none, the thread that receives checks too.
    pub workers: usize,
    pub acks_early: bool,
    pub is_adaptive: bool,
}

/// A tunnel that is up, as its supervisor sees it.
pub struct Running<'a> {
    shared: &'a Shared,
    inbound: &'a Inbound<'a>,
    socket: &'a Responder,
}

impl Tunnel {
    /// Calls `watch` now and then, until that returns `false` or something fails. With no `keys` nothing is signed.
    pub fn run(
        &self,
        keys: Option<(Signer, Verifier)>,
        evidence: Option<Box<dyn Sink>>,
        mut watch: impl FnMut(&Running<'_>) -> Result<bool>,
    ) -> Result<(Report, Result<()>)> {
        let device = device::open(self.device.as_deref(), &self.addresses, self.mtu)?;
        let socket = Responder::bind(self.listen)
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        let (receiving, sending) =
            (socket.for_bursts(SOCKET_BUFFER)?, socket.for_bursts(SOCKET_BUFFER)?);
        let shared = Shared {
            device,
            peer: Mutex::new(self.peer.map(Peer::at)),
            early_acks: self.acks_early.then(|| EarlyAcks::new().into()),
            own: Mutex::default(),
            sent: Mutex::default(),
            letters: Mutex::default(),
            bell: EventFd::from_flags(EfdFlags::EFD_NONBLOCK)?,
            stops: false.into(),
        };
        let (signer, verifier) = keys.unzip();
        let settings = Settings {
            only_from: self.peer,
            checks_inline: self.workers == 0,
            tells_signer: self.is_adaptive,
        };
        let inbound = Inbound::new(&shared, settings, verifier, evidence);
        let running = Running { shared: &shared, inbound: &inbound, socket: &socket };
        let outcome = std::thread::scope(|scope| {
            let mut threads = vec![
                scope.spawn(|| Outbound::new(&shared, sending, self.path_mtu, signer).run()),
                scope.spawn(|| inbound.receive(receiving)),
            ];
            threads.extend((0..self.workers).map(|_| scope.spawn(|| inbound.work())));
            let mut watched = watch(&running);
            while matches!(watched, Ok(true)) && !threads.iter().any(|thread| thread.is_finished())
            {
                std::thread::sleep(TICK);
                watched = watch(&running);
            }
            shared.stop();
            let ended = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|_| Err(anyhow!("a thread has failed")))
            });
            ended.fold(watched.map(drop), Result::and)
        });
        Ok((running.report(), outcome.and(inbound.finish_evidence())))
    }
}

impl Running<'_> {
    pub fn device(&self) -> Result<String> {
        Ok(self.shared.device.name()?)
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.socket.socket().local_addr()?.as_socket().context("the socket has no address")
    }

    pub fn trust(&self, groups: Vec<Group>) -> Result<()> {
        self.inbound.trust(groups)
    }

    pub fn sign_with(&self, signer: Signer) {
        self.shared.post(Letter::Switch(signer.into()));
    }

    pub fn report(&self) -> Report {
        let (sent, slow) = *lock(&self.shared.sent);
        let group = Some(GroupCounts { slow, is_wrapped: true, tunnel: Some(sent) });
        let mut report =
            Report { group, kernel_drops: self.socket.kernel_drops(), ..Report::default() };
        self.inbound.fill_in(&mut report);
        report
    }
}
