//! What a tunnel's threads have in common.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use sigcast::group::Signer;
use sigcast_io::os::lock;
use sigcast_io::tun::SyncDevice;

use super::dialer::Dialer;
use super::early_ack::EarlyAcks;
use super::join::{Answer, ClaimKey};
use super::peers::Peers;
use super::session::{Role, Session};
use crate::report::Sent;

/// The longest that a thread waits before it looks whether to stop.
pub const TICK: Duration = Duration::from_millis(100);
const MAX_REQUESTS: usize = 4096;

pub struct Shared {
    pub device: SyncDevice,
    pub sessions: Mutex<Sessions>,
    pub early_acks: Option<Mutex<EarlyAcks>>,
    pub sent: Mutex<Sent>,
    pub signed_slowly: AtomicU64,
    pub requests: Mutex<Vec<Request>>,
    /// Wakes the thread that signs.
    pub waker: EventFd,
    /// Datagrams that the socket refused.
    pub unsent: AtomicU64,
    pub stops: AtomicBool,
}

/// Two ends that name each other as `--peer` each send in the session that they dialled themselves.
pub struct Sessions {
    /// Present with `--peer`. All packets then go there.
    pub dialer: Option<Dialer>,
    /// The clients that have dialled this end.
    pub peers: Peers,
}

/// What the other threads ask of the thread that signs.
pub enum Request {
    /// The start of a packet that came in.
    Seen(Vec<u8>),
    Send(Vec<u8>),
    Answer(Arc<Session>, Answer),
    Switch(Box<(Signer, ClaimKey)>),
}

impl Shared {
    pub fn tell_signer(&self, request: Request) {
        let is_urgent = !matches!(request, Request::Seen(_));
        let mut requests = lock(&self.requests);
        if requests.len() < MAX_REQUESTS || matches!(request, Request::Switch(_)) {
            requests.push(request);
        }
        if is_urgent {
            self.wake_signer();
        }
    }

    /// Tells the dialer, if there is one, and wakes the thread that sends what the dialer has due.
    pub fn tell_dialer(&self, tell: impl FnOnce(&mut Dialer)) {
        if let Some(dialer) = &mut lock(&self.sessions).dialer {
            tell(dialer);
            self.wake_signer();
        }
    }

    fn wake_signer(&self) {
        let _ = self.waker.write(1);
    }

    pub fn is_stopping(&self) -> bool {
        self.stops.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.stops.store(true, Ordering::Relaxed);
    }
}

impl Sessions {
    /// The session that receives under `id`.
    pub fn find(&self, id: u64) -> Option<&Arc<Session>> {
        match Role::of(id) {
            Role::Client => self.peers.find(id),
            Role::Server => self.dialer.as_ref()?.find(id),
        }
    }
}
