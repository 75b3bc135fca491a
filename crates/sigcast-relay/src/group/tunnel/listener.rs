//! The server's half of a handshake. It keeps nothing for a client until that has proved to be a member.

use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::{constant_time, hmac};
use sigcast::Senders;
use sigcast_io::Peer;

use super::session::{KeyPair, Role, Session};
use crate::group::datagram::{self, Cookie, Opening, PublicKey};

const COOKIE_LIFE: Duration = Duration::from_secs(10);
/// Key exchanges in each second, for one host.
const EXCHANGES_PER_HOST: u8 = 64;
/// Hosts share this many counters, so all exchanges together take under half a core.
const COUNTERS: usize = 128;

pub struct Listener {
    key: KeyPair,
    /// New in each run, so that no join or session outlives a restart.
    cookie_key: hmac::Key,
    started: Instant,
    senders: Senders,
    exchanges: [u8; COUNTERS],
    /// The second since the start that `exchanges` counts.
    second: u64,
}

pub enum Refusal {
    /// The cookie was made for another address, too long ago or not here.
    BadCookie,
    Throttled,
}

impl Listener {
    pub fn new(key: KeyPair, now: Instant) -> Result<Self> {
        let cookie_key =
            hmac::Key::generate(hmac::HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new())?;
        let (senders, exchanges) = (Senders::new(), [0; COUNTERS]);
        Ok(Self { key, cookie_key, started: now, senders, exchanges, second: 0 })
    }

    /// The answer to a hello. Only a client that receives at `peer` can learn its cookie.
    pub fn greet(&self, client_key: &PublicKey, peer: Peer, now: Instant) -> Vec<u8> {
        let issued = (now - self.started).as_nanos() as u64;
        datagram::cookie(client_key, &self.key.public, &self.cookie(issued, client_key, peer))
    }

    /// The session of a join that has come from `peer`.
    pub fn accept(
        &mut self,
        opening: Opening,
        peer: Peer,
        now: Instant,
    ) -> Result<Session, Refusal> {
        let (issued, uptime) = (issued(&opening.cookie), now - self.started);
        let expected = self.cookie(issued, &opening.client_key, peer);
        if constant_time::verify_slices_are_equal(&expected, &opening.cookie).is_err()
            || uptime.saturating_sub(Duration::from_nanos(issued)) > COOKIE_LIFE
        {
            return Err(Refusal::BadCookie);
        }
        if std::mem::replace(&mut self.second, uptime.as_secs()) != self.second {
            self.exchanges.fill(0);
        }
        let count = &mut self.exchanges[self.senders.host(peer.address().ip()) as usize % COUNTERS];
        if *count == EXCHANGES_PER_HOST {
            return Err(Refusal::Throttled);
        }
        *count += 1;
        Session::derive(Role::Server, &self.key, opening, self.key.public, peer)
            .ok_or(Refusal::BadCookie)
    }

    fn cookie(&self, issued: u64, client_key: &PublicKey, peer: Peer) -> Cookie {
        let (issued, address) = (issued.to_be_bytes(), peer.address().to_string());
        let tag =
            hmac::sign(&self.cookie_key, &[&issued[..], client_key, address.as_bytes()].concat());
        let mut cookie = [0; _];
        cookie[..8].copy_from_slice(&issued);
        cookie[8..].copy_from_slice(&tag.as_ref()[..16]);
        cookie
    }
}

/// When a cookie was made, in nanoseconds since the server's start. This orders a client's sessions.
pub fn issued(cookie: &Cookie) -> u64 {
    u64::from_be_bytes(cookie.as_chunks().0[0])
}
