//! The server: a short-lived key that the long-term one vouches for, and its replies.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::message::{self, *};
use super::request::PADDED_LEN;
use super::tree::{self, Tree};
use super::{Dialect, Request};
use crate::key::{KeyError, PublicKey, Scheme, SecretKey};
use crate::scheme::Check;
use crate::{Error, Timestamp};

/// Google's replies, which have the longest hashes, are then 1008 bytes at most.
const MAX_BATCH: usize = 512;
const MAX_RADIUS: Duration = Duration::from_secs(3600);

/// The long-term key's signature on an online key, for each dialect.
pub(crate) type Endorsements = [[u8; 64]; Dialect::ALL.len()];

/// Answers requests for a limited time, in the name of a long-term key that can stay offline.
#[derive(Clone)]
pub struct OnlineKey {
    key: SecretKey,
    server_id: [u8; 32],
    validity: RangeInclusive<Timestamp>,
    /// Each dialect's CERT.
    certificates: [Vec<u8>; Dialect::ALL.len()],
}

/// Requests of one dialect, with their positions, that share a signature.
struct Batch<'a> {
    dialect: Dialect,
    requests: &'a [(usize, &'a Request)],
    tree: Tree,
    /// The SREP message, which is what is signed.
    response: Vec<u8>,
}

impl OnlineKey {
    /// Makes a new key, and has `long_term`, which must be Ed25519, vouch for it.
    pub fn generate(
        long_term: &SecretKey,
        validity: RangeInclusive<Timestamp>,
    ) -> Result<Self, Error> {
        let key = SecretKey::generate(Scheme::Ed25519)?;
        let endorsements = Self::endorse(long_term, key.public_key(), &validity)?;
        Self::new(long_term.public_key(), key, validity, &endorsements)
    }

    pub(crate) fn endorse(
        long_term: &SecretKey,
        online: &PublicKey,
        validity: &RangeInclusive<Timestamp>,
    ) -> Result<Endorsements, Error> {
        require_ed25519(long_term.public_key()).and(require_ed25519(online))?;
        let vouched =
            |dialect: Dialect| dialect.delegation_message(&delegation(dialect, online, validity));
        let mut endorsements = [[0; 64]; Dialect::ALL.len()];
        for (endorsement, dialect) in endorsements.iter_mut().zip(Dialect::ALL) {
            endorsement.copy_from_slice(&sign(long_term, &vouched(dialect))?);
        }
        Ok(endorsements)
    }

    pub(crate) fn new(
        long_term: &PublicKey,
        key: SecretKey,
        validity: RangeInclusive<Timestamp>,
        endorsements: &Endorsements,
    ) -> Result<Self, Error> {
        require_ed25519(long_term).and(require_ed25519(key.public_key()))?;
        let delegations =
            Dialect::ALL.map(|dialect| delegation(dialect, key.public_key(), &validity));
        let messages =
            Dialect::ALL.map(|dialect| dialect.delegation_message(&delegations[dialect as usize]));
        let signed = messages.iter().zip(endorsements);
        let mut checks =
            Vec::from_iter(signed.map(|(text, signature)| Check::new(text, signature)));
        long_term.verify_all(&mut checks);
        if !checks.iter().all(|check| check.is_valid) {
            return Err(KeyError::invalid("key's Roughtime delegation", "does not verify"));
        }
        let certificates = std::array::from_fn(|at| {
            message::nested(&[(SIG, Some(&endorsements[at])), (DELE, Some(&delegations[at]))])
        });
        Ok(Self { key, server_id: tree::server_id(long_term.as_bytes()), validity, certificates })
    }

    /// The times at which the key answers.
    pub fn validity(&self) -> RangeInclusive<Timestamp> {
        self.validity.clone()
    }

    /// Reads a request that came by UDP. One that gives `None` must get no reply.
    pub fn read_datagram(&self, datagram: &[u8]) -> Option<Request> {
        (datagram.len() >= PADDED_LEN).then(|| Request::parse(datagram, &self.server_id))?
    }

    /// Reads a request that came by TCP, where it needs no padding.
    pub fn read_packet(&self, packet: &[u8]) -> Option<Request> {
        Request::parse(packet, &self.server_id).filter(|request| request.dialect.is_framed())
    }

    /// Calls `send` with each request's position and its reply, which is under 1024 bytes.
    ///
    /// The key signs once for each dialect and each 512 requests. `radius`, from one second to an hour,
    /// is how wrong `now` may be once it is rounded to a second. Outside the key's validity this gives [`Error::Expired`].
    pub fn respond(
        &self,
        requests: &[Request],
        now: Timestamp,
        radius: Duration,
        mut send: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        if !(Duration::from_secs(1)..=MAX_RADIUS).contains(&radius) {
            return Err(Error::out_of_range("a radius", "is from one second to an hour"));
        }
        if !self.validity.contains(&now) {
            return Err(Error::Expired);
        }
        let mut waiting = Vec::from_iter(requests.iter().enumerate());
        waiting.sort_by_key(|(_, request)| request.dialect as usize);
        let runs = waiting.chunk_by(|(_, one), (_, next)| one.dialect == next.dialect);
        for requests in runs.flat_map(|run| run.chunks(MAX_BATCH)) {
            let batch = Batch::new(requests, now, radius);
            let signature = sign(&self.key, &batch.dialect.response_message(&batch.response))?;
            batch.reply(&signature, &self.certificates[batch.dialect as usize], &mut send);
        }
        Ok(())
    }
}

impl<'a> Batch<'a> {
    /// There is at least one request.
    fn new(requests: &'a [(usize, &'a Request)], now: Timestamp, radius: Duration) -> Self {
        let dialect = requests[0].1.dialect;
        let covered = requests.iter().map(|(_, request)| &request.covered[..]);
        let tree = Tree::new(covered, dialect.width());
        let (unit, is_recent) = (dialect.unit(), dialect.is_recent());
        let version = dialect.version().filter(|_| is_recent).map(u32::to_le_bytes);
        let mut versions: Vec<_> = Dialect::ALL.into_iter().filter_map(Dialect::version).collect();
        versions.sort_unstable();
        let versions: Vec<u8> = versions.into_iter().flat_map(u32::to_le_bytes).collect();
        let midpoint = now.as_micros().saturating_add(unit / 2) / unit;
        let response = message::nested(&[
            (VER, version.as_ref().map(|version| &version[..])),
            (RADI, Some(&((radius.as_micros() as u64).div_ceil(unit) as u32).to_le_bytes())),
            (MIDP, Some(&midpoint.to_le_bytes())),
            (VERS, is_recent.then_some(&versions)),
            (ROOT, Some(tree.root())),
        ]);
        Self { dialect, requests, tree, response }
    }

    fn reply(&self, signature: &[u8], certificate: &[u8], send: &mut impl FnMut(usize, &[u8])) {
        let (is_framed, is_recent) = (self.dialect.is_framed(), self.dialect.is_recent());
        let version = self.dialect.version().filter(|_| !is_recent).map(u32::to_le_bytes);
        let (mut path, mut reply) = (Vec::new(), Vec::with_capacity(PADDED_LEN));
        for (index, (position, request)) in self.requests.iter().enumerate() {
            self.tree.write_path(index, &mut path);
            let (kind, index) = (1u32.to_le_bytes(), (index as u32).to_le_bytes());
            let fields = [
                (SIG, Some(signature)),
                (VER, version.as_ref().map(|version| &version[..])),
                (NONC, Some(request.nonce())),
                (TYPE, is_recent.then_some(&kind[..])),
                (PATH, Some(&path[..])),
                (SREP, Some(&self.response[..])),
                (CERT, Some(certificate)),
                (INDX, Some(&index[..])),
            ];
            reply.clear();
            message::write(&mut reply, is_framed, &fields);
            send(*position, &reply);
        }
    }
}

#[cfg(test)]
impl OnlineKey {
    /// The key as a thief would use it.
    pub(super) fn at_all_times(self) -> Self {
        Self { validity: Timestamp::default()..=Timestamp::from_micros(u64::MAX), ..self }
    }
}

impl fmt::Debug for OnlineKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnlineKey").field("validity", &self.validity).finish_non_exhaustive()
    }
}

/// Signs one message at a time, and never in lanes: a client can have a message signed twice.
fn sign(key: &SecretKey, message: &[u8]) -> Result<Vec<u8>, Error> {
    let mut signature = Vec::new();
    key.sign(message, &mut signature).map(|()| signature)
}

/// The DELE message. Its ends are rounded outwards, so that every rounded midpoint lies between.
fn delegation(
    dialect: Dialect,
    online: &PublicKey,
    validity: &RangeInclusive<Timestamp>,
) -> Vec<u8> {
    let (first, last) = (validity.start().as_micros(), validity.end().as_micros());
    message::nested(&[
        (PUBK, Some(online.as_bytes())),
        (MINT, Some(&(first / dialect.unit()).to_le_bytes())),
        (MAXT, Some(&last.div_ceil(dialect.unit()).to_le_bytes())),
    ])
}

pub(super) fn require_ed25519(key: &PublicKey) -> Result<(), Error> {
    if key.scheme() == Scheme::Ed25519 {
        return Ok(());
    }
    let found = key.description();
    Err(KeyError::unsuitable(format!("Roughtime needs an Ed25519 key, and this is {found}")))
}
