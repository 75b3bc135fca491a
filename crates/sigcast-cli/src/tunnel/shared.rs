//! What a tunnel's threads have in common.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use sigcast::group::Signer;
use tun_rs::SyncDevice;

use super::early_ack::EarlyAcks;
use super::own::Own;
use crate::endpoint::Peer;
use crate::relay::TunnelCounts;

/// The longest that a thread waits before it looks whether to stop.
pub const TICK: Duration = Duration::from_millis(100);
const MAX_LETTERS: usize = 4096;

pub struct Shared {
    pub device: SyncDevice,
    pub peer: Mutex<Option<Peer>>,
    pub early_acks: Option<Mutex<EarlyAcks>>,
    pub own: Mutex<Own>,
    /// With the signatures that found no token ready.
    pub sent: Mutex<(TunnelCounts, u64)>,
    pub letters: Mutex<Vec<Letter>>,
    pub bell: EventFd,
    pub stops: AtomicBool,
}

/// For the thread that signs.
pub enum Letter {
    /// The start of a packet that came in.
    Seen(Vec<u8>),
    Send(Vec<u8>),
    Switch(Box<Signer>),
}

impl Shared {
    pub fn post(&self, letter: Letter) {
        let (mut letters, is_urgent) = (lock(&self.letters), !matches!(letter, Letter::Seen(_)));
        if letters.len() < MAX_LETTERS || matches!(letter, Letter::Switch(_)) {
            letters.push(letter);
        }
        if is_urgent {
            let _ = self.bell.write(1);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stops.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.stops.store(true, Ordering::Relaxed);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
