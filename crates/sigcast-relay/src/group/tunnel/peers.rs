//! The clients that a server has admitted, and the inner addresses that each of them holds.
//!
//! An address is leased to the first member that claims it. It passes to another only after its
//! holder has gone and packets for it have stopped, so that none of those can reach the successor.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sigcast::Senders;
use sigcast::key::KeyId;

use super::join::{Claim, Outcome};
use super::listener::issued;
use super::prefix::{LINK_LOCAL, Prefix};
use super::session::Session;

pub const MAX_PEERS: usize = 4096;
pub const MAX_LEASES: usize = 16_384;
/// One host, which may be a NAT with many clients, gets this fraction of either table.
const HOST_SHARE: usize = 4;
/// A client that misses ten keepalives has gone.
pub const SILENCE: Duration = Duration::from_secs(20);
/// How long an address stays unused before it is free: after its holder has vanished, or has said goodbye.
pub const HOLD: Duration = Duration::from_secs(600);
pub const HOLD_AFTER_GOODBYE: Duration = Duration::from_secs(5);

pub struct Peers {
    /// By the id under which each session receives.
    clients: HashMap<u64, Client>,
    /// By their first addresses. None overlaps another.
    leases: BTreeMap<IpAddr, Lease>,
    /// The device's addresses, with the lengths of their networks. `None` where `--peer` names the only peer.
    own: Option<Vec<(IpAddr, u8)>>,
    senders: Senders,
    has_unsaved_leases: bool,
}

/// A join whose proof has verified.
pub struct VerifiedJoin {
    pub session: Arc<Session>,
    pub claims: Vec<Claim>,
    /// `None` under `--unsigned`.
    pub membership: Option<Membership>,
}

#[derive(Clone, Copy)]
pub struct Membership {
    pub group: KeyId,
    pub epoch: u16,
}

/// What outlives a server's restart.
pub struct SavedLease {
    pub claim: Claim,
    /// The lease's holder has said goodbye.
    pub was_given_up: bool,
}

struct Client {
    admitted: VerifiedJoin,
    host: u64,
    heard_at: Instant,
    highest_number: u64,
    /// The client's epoch has ended, or a later session has its addresses. Nothing is sent to it.
    has_lapsed: bool,
}

struct Lease {
    claim: Claim,
    /// The id of the session that the lease's packets go to, while there is one.
    holder: Option<u64>,
    /// The cookie's time of the lease's last session. A join that was held back cannot undo a later one.
    issued: u64,
    host: Option<u64>,
    used_at: Instant,
    hold: Duration,
}

impl Peers {
    /// For a server with these addresses, which held `leases` when it last ran.
    pub fn of_server(own: Vec<(IpAddr, u8)>, leases: Vec<SavedLease>, now: Instant) -> Self {
        let restore = |SavedLease { claim, was_given_up }| {
            let hold = if was_given_up { HOLD_AFTER_GOODBYE } else { HOLD };
            let lease = Lease { claim, holder: None, issued: 0, host: None, used_at: now, hold };
            (claim.prefix.first(), lease)
        };
        let leases = leases.into_iter().map(restore).collect();
        Self { leases, own: Some(own), ..Self::of_one() }
    }

    /// For an end that listens to one address only, and so leases nothing.
    pub fn of_one() -> Self {
        Self {
            clients: HashMap::new(),
            leases: BTreeMap::new(),
            own: None,
            senders: Senders::new(),
            has_unsaved_leases: false,
        }
    }

    /// All of the claims are granted, or none is.
    pub fn admit(&mut self, mut join: VerifiedJoin, now: Instant) -> Outcome {
        if self.own.is_none() {
            join.claims.clear();
        }
        let session = join.session.clone();
        let (id, host) = (session.receiving.id, self.senders.host(session.peer.address().ip()));
        if let Err(refusal) = self.check(&join, host) {
            return refusal;
        }
        self.end_session(id, HOLD, now);
        let (holder, issued) = (Some(id), issued(&session.opening.cookie));
        for &claim in &join.claims {
            let lease = Lease { claim, holder, issued, host: Some(host), used_at: now, hold: HOLD };
            let replaced = self.leases.insert(claim.prefix.first(), lease);
            self.has_unsaved_leases |=
                replaced.as_ref().is_none_or(|lease| lease.claim != claim || lease.hold != HOLD);
            if let Some(earlier) = replaced.and_then(|lease| self.clients.get_mut(&lease.holder?)) {
                earlier.has_lapsed = true;
            }
        }
        let client =
            Client { admitted: join, host, heard_at: now, highest_number: 0, has_lapsed: false };
        self.clients.insert(id, client);
        if self.own.is_some() { Outcome::Admitted } else { Outcome::SolePeer }
    }

    pub fn find(&self, id: u64) -> Option<&Arc<Session>> {
        self.clients.get(&id).map(|client| &client.admitted.session)
    }

    /// Notes an authentic datagram, and returns whether its session is in order. If not, the client
    /// must make another: a datagram that anyone could have forwarded never moves a session.
    pub fn note_datagram(&mut self, id: u64, number: u64, from: SocketAddr, now: Instant) -> bool {
        let is_in_order = |client: &&mut Client| {
            !client.has_lapsed && client.admitted.session.peer.address() == from
        };
        let Some(client) = self.clients.get_mut(&id).filter(is_in_order) else { return false };
        if number > client.highest_number {
            (client.highest_number, client.heard_at) = (number, now);
        }
        true
    }

    pub fn take_goodbye(&mut self, id: u64, now: Instant) {
        self.end_session(id, HOLD_AFTER_GOODBYE, now);
        self.has_unsaved_leases = true;
    }

    /// A session may send from the addresses of its member, even once a later session has them.
    pub fn may_send_from(&self, id: u64, source: IpAddr) -> bool {
        let lease = self.overlapping(Prefix::single(source)).next();
        self.own.is_none()
            || lease.zip(self.clients.get(&id)).is_some_and(|(lease, client)| {
                lease.holder == Some(id) || client.admitted.claims.contains(&lease.claim)
            })
    }

    /// The one session that a packet for `destination` may go to.
    pub fn route(&mut self, destination: IpAddr, now: Instant) -> Option<&Arc<Session>> {
        let (_, lease) = self.leases.range_mut(..=destination).next_back()?;
        if !lease.claim.prefix.contains(destination) {
            return None;
        }
        lease.used_at = now;
        let client = self.clients.get(&lease.holder?).filter(|client| !client.has_lapsed)?;
        Some(&client.admitted.session)
    }

    /// The sessions that are in order.
    pub fn everyone(&self) -> impl Iterator<Item = &Arc<Session>> {
        let clients = self.clients.values().filter(|client| !client.has_lapsed);
        clients.map(|client| &client.admitted.session)
    }

    /// Ends what has run out: epochs, silent sessions and unused leases.
    pub fn review(&mut self, now: Instant, is_trusted: impl Fn(Membership) -> bool) {
        let mut silent = Vec::new();
        for (&id, client) in &mut self.clients {
            client.has_lapsed |= !client.admitted.membership.is_none_or(&is_trusted);
            silent.extend(Some(id).filter(|_| now - client.heard_at > SILENCE));
        }
        silent.into_iter().for_each(|id| self.end_session(id, HOLD, now));
        let before = self.leases.len();
        self.leases.retain(|_, lease| lease.holder.is_some() || now - lease.used_at < lease.hold);
        self.has_unsaved_leases |= self.leases.len() < before;
    }

    /// All leases, if they have changed since the last call.
    pub fn take_unsaved(&mut self) -> Option<Vec<SavedLease>> {
        let save =
            |lease: &Lease| SavedLease { claim: lease.claim, was_given_up: lease.hold != HOLD };
        std::mem::take(&mut self.has_unsaved_leases)
            .then(|| self.leases.values().map(save).collect())
    }

    fn check(&self, join: &VerifiedJoin, host: u64) -> Result<(), Outcome> {
        let VerifiedJoin { session, claims, .. } = join;
        let (id, own) = (session.receiving.id, self.own.as_deref().unwrap_or_default());
        let networks =
            || own.iter().map(|&(address, len)| Prefix::around(address, len)).chain([LINK_LOCAL]);
        for (at, claim) in (0..).zip(claims) {
            let prefix = claim.prefix;
            if claims[..usize::from(at)].iter().any(|earlier| earlier.prefix.overlaps(prefix))
                || !prefix.is_single() && networks().any(|network| network.overlaps(prefix))
            {
                return Err(Outcome::Unfit(at));
            }
            let is_own = |lease: &Lease| {
                lease.claim.prefix == prefix && lease.holder == Some(id)
                    || lease.claim == *claim && lease.issued <= issued(&session.opening.cookie)
            };
            if own.iter().any(|&(address, _)| prefix.contains(address))
                || !self.overlapping(prefix).all(is_own)
            {
                return Err(Outcome::Taken(at));
            }
        }
        let fits = |more: usize, all: usize, of_host: usize, most: usize| {
            more == 0 || all + more <= most && of_host + more <= most / HOST_SHARE
        };
        let new_leases =
            claims.iter().filter(|claim| !self.leases.contains_key(&claim.prefix.first()));
        let leases_of_host = self.leases.values().filter(|lease| lease.host == Some(host)).count();
        let clients_of_host = self.clients.values().filter(|client| client.host == host).count();
        let known = self.find(id);
        let has_room = fits(new_leases.count(), self.leases.len(), leases_of_host, MAX_LEASES)
            && fits(known.is_none().into(), self.clients.len(), clients_of_host, MAX_PEERS);
        // Two sessions could share an id only by a collision, which must not replace the first.
        let is_same = known.is_none_or(|known| known.opening.cookie == session.opening.cookie);
        if has_room && is_same { Ok(()) } else { Err(Outcome::Full) }
    }

    fn overlapping(&self, prefix: Prefix) -> impl Iterator<Item = &Lease> {
        let leases = self.leases.range(..=prefix.last()).rev().map(|(_, lease)| lease);
        leases.take_while(move |lease| lease.claim.prefix.overlaps(prefix))
    }

    /// Ends a session. Its leases wait for their member until they have been unused for `hold`.
    fn end_session(&mut self, id: u64, hold: Duration, now: Instant) {
        let Some(client) = self.clients.remove(&id) else { return };
        for claim in client.admitted.claims {
            let lease = self.leases.get_mut(&claim.prefix.first());
            if let Some(lease) = lease.filter(|lease| lease.holder == Some(id)) {
                (lease.holder, lease.hold, lease.used_at) = (None, hold, now);
            }
        }
    }
}
