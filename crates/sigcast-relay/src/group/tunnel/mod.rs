//! A TUN device whose packets cross to its peers in UDP, each with a group's trailer.
//!
//! A client dials a server. Their handshake makes a session, in which each end proves that it is a
//! member and the client claims its inner addresses. Each packet's signature is bound to its session.

mod demux;
mod dialer;
mod early_ack;
mod inbound;
mod join;
mod lease_file;
mod listener;
mod outbound;
mod peers;
mod prefix;
mod session;
mod shared;
#[cfg(test)]
mod tests;

use std::fs::Permissions;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread::Builder;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::sys::eventfd::{EfdFlags, EventFd};
use sigcast::group::{Group, Signer, Verifier};
use sigcast::key::KeyId;
use sigcast_io::os::lock;
use sigcast_io::{
    Access, Carries, Endpoint, Extent, Peer, Responder, Sink, SinkOptions, files, os,
};

pub use join::{ClaimKey, MAX_CLAIMS};
pub use lease_file::LeaseFile;
pub use prefix::Prefix;

use crate::flow::continuation::continue_plainly;
use crate::report::{Report, Subject};
use demux::Demux;
use dialer::Dialer;
use early_ack::EarlyAcks;
use inbound::Inbound;
use listener::Listener;
use outbound::Outbound;
use peers::Peers;
use session::KeyPair;
use shared::{Request, Sessions, Shared, TICK};

/// How soon a client claims an address that was added to its device.
const ADDRESSES_READ_EVERY: Duration = Duration::from_secs(1);
/// Several full blocks, as the kernel counts them.
const SOCKET_BUFFER: usize = 8 << 20;

pub struct Tunnel {
    pub device: Option<String>,
    pub addresses: Vec<(IpAddr, u8)>,
    /// Networks behind a client.
    pub subnets: Vec<Prefix>,
    pub mtu: u16,
    pub path_mtu: usize,
    pub listen: SocketAddr,
    /// With none, this end is a server.
    pub peer: Option<SocketAddr>,
    /// Where a server keeps its leases between runs.
    pub lease_file: Option<PathBuf>,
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
        claim_key: ClaimKey,
        evidence: Option<Box<dyn Sink>>,
        mut watch: impl FnMut(&Running<'_>) -> Result<bool>,
    ) -> Result<(Report, Result<()>)> {
        let device = sigcast_io::tun::open(self.device.as_deref(), &self.addresses, self.mtu)?;
        let socket = Responder::bind(self.listen)
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        let (receiving, sending) =
            (socket.for_bursts(SOCKET_BUFFER)?, socket.for_bursts(SOCKET_BUFFER)?);
        let (lease_file, leases) =
            self.lease_file.clone().map(LeaseFile::open).transpose()?.unzip();
        let (key, now) =
            (lease_file.as_ref().map_or_else(KeyPair::generate, LeaseFile::key)?, Instant::now());
        let peers = match self.peer {
            Some(_) => Peers::of_one(),
            None => Peers::of_server(self.addresses.clone(), leases.unwrap_or_default(), now),
        };
        let dialer = self.peer.map(|peer| Dialer::new(Peer::at(peer), claim_key, now));
        let shared = Shared {
            device,
            sessions: Mutex::new(Sessions { dialer, peers }),
            early_acks: self.acks_early.then(|| EarlyAcks::new().into()),
            sent: Mutex::default(),
            requests: Mutex::default(),
            waker: EventFd::from_flags(EfdFlags::EFD_NONBLOCK)?,
            signed_slowly: 0.into(),
            unsent: 0.into(),
            stops: false.into(),
        };
        let (signer, verifier) = keys.unzip();
        let demux = Demux::new(self.peer, Listener::new(key, now)?);
        let inbound = Inbound::new(&shared, self, demux, verifier, evidence);
        let mut next_reading = now;
        let mut upkeep = || {
            if self.peer.is_some() && Instant::now() >= next_reading {
                self.claim_addresses(&shared);
                next_reading = Instant::now() + ADDRESSES_READ_EVERY;
            }
            inbound.review_peers();
            let unsaved = lock(&shared.sessions).peers.take_unsaved();
            lease_file.as_ref().zip(unsaved).map_or(Ok(()), |(file, leases)| file.save(&leases))
        };
        upkeep()?;
        let running = Running { shared: &shared, inbound: &inbound, socket: &socket };
        let outcome = std::thread::scope(|scope| {
            let outbound = || Outbound::new(&shared, sending, self.path_mtu, signer)?.run();
            let mut started = vec![
                Builder::new().spawn_scoped(scope, outbound),
                Builder::new().spawn_scoped(scope, || inbound.receive(receiving)),
            ];
            let worker = |_| Builder::new().spawn_scoped(scope, || inbound.work());
            started.extend((0..self.workers).map(worker));
            let failure =
                started.iter().find_map(|thread| thread.as_ref().err()).map(os::thread_failure);
            let threads = Vec::from_iter(started.into_iter().flatten());
            let mut watched = failure.map_or_else(|| watch(&running), Err);
            while matches!(watched, Ok(true)) && !threads.iter().any(|thread| thread.is_finished())
            {
                std::thread::sleep(TICK);
                watched = upkeep().and_then(|()| watch(&running));
            }
            shared.stop();
            let ended = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|_| Err(anyhow!("a thread has failed")))
            });
            ended.fold(watched.map(drop), Result::and)
        });
        Ok((running.report(), outcome.and(upkeep()).and(inbound.finish_evidence())))
    }

    /// A client claims what its options name, and whatever other addresses its device has.
    fn claim_addresses(&self, shared: &Shared) {
        let named = self.addresses.iter().map(|&(address, _)| address);
        let found = shared.device.addresses().unwrap_or_default();
        let singles = named.chain(found).map(Prefix::single);
        let wanted = Vec::from_iter(self.subnets.iter().copied().chain(singles));
        if let Some(dialer) = &mut lock(&shared.sessions).dialer {
            dialer.want(&wanted, Instant::now());
        }
    }
}

/// Opens the capture that keeps each verified packet of `groups`, and continues it if it exists.
pub fn open_evidence(path: &Path, groups: &[KeyId]) -> Result<Box<dyn Sink>> {
    let capture = Endpoint::capture(path.to_owned());
    capture.ensure_same_kind(Carries::Ip)?;
    if files::holds_data(path) {
        // Another tunnel's file is neither cut nor moved.
        let file = files::lock_for_appending(path, 0o600)?;
        file.set_permissions(Permissions::from_mode(0o600))
            .with_context(|| format!("cannot keep others from reading {}", path.display()))?;
        continue_plainly(&capture, Carries::Ip, Extent::Whole, |last| {
            let is_own = super::names_any_of(last.body(), groups);
            is_own.then_some(()).ok_or("it is no evidence of a trusted group")
        })?;
    }
    let access = Access { in_place: true, mode: 0o600, ..Access::WHOLE };
    capture.open_sink(SinkOptions::new(Carries::Ip, access))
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

    pub fn sign_with(&self, signer: Signer, claim_key: ClaimKey) {
        self.shared.tell_signer(Request::Switch((signer, claim_key).into()));
    }

    pub fn rotate_evidence(&self) -> Result<()> {
        self.inbound.rotate_evidence()
    }

    pub fn report(&self) -> Report {
        let peers = match &*lock(&self.shared.sessions) {
            Sessions { dialer: Some(dialer), .. } => dialer.session().is_some().into(),
            Sessions { peers, .. } => peers.everyone().count() as u64,
        };
        let sent = Some(*lock(&self.shared.sent));
        let mut report = Report { subject: Subject::Tunnel, sent, peers, ..Report::default() };
        report.signed_slowly = self.shared.signed_slowly.load(Ordering::Relaxed);
        self.inbound.fill_in(&mut report);
        report.misses.kernel_drops = self.socket.kernel_drops();
        report.failures.unsent += self.shared.unsent.load(Ordering::Relaxed);
        report.failures.may_be_more = true;
        report
    }
}
