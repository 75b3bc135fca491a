//! The server: a short-lived key that the long-term one vouches for, and its replies.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::message::{self, *};
use super::request::PADDED_LEN;
use super::tree::{self, Tree};
use super::{Dialect, Request};
use crate::key::{KeyError, PublicKey, Scheme, SecretKey};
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
        let (mut endorsements, mut signature) = ([[0; 64]; Dialect::ALL.len()], Vec::new());
        for (dialect, endorsement) in Dialect::ALL.into_iter().zip(&mut endorsements) {
            long_term.sign(
                &dialect.delegation_message(&delegation(dialect, online, validity)),
                &mut signature,
            )?;
            endorsement.copy_from_slice(&signature);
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
        let mut certificates = Dialect::ALL.map(|_| Vec::new());
        for ((dialect, signature), certificate) in
            Dialect::ALL.into_iter().zip(endorsements).zip(&mut certificates)
        {
            let delegation = delegation(dialect, key.public_key(), &validity);
            if !long_term.verify(&dialect.delegation_message(&delegation), signature) {
                return Err(KeyError::invalid("key's Roughtime delegation", "does not verify"));
            }
            *certificate = message::nested(&[(SIG, Some(signature)), (DELE, Some(&delegation))]);
        }
        Ok(Self { key, server_id: tree::server_id(long_term.as_bytes()), validity, certificates })
    }

    /// When it answers.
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
    /// It signs once for each dialect and each 512 requests. `radius`, from one second to an hour,
    /// is how wrong `now` may be once it is rounded to a second. Outside its validity it gives [`Error::Expired`].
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
        for dialect in Dialect::ALL {
            let chosen: Vec<_> =
                requests.iter().enumerate().filter(|(_, one)| one.dialect == dialect).collect();
            for batch in chosen.chunks(MAX_BATCH) {
                self.respond_in(dialect, batch, (now, radius), &mut send)?;
            }
        }
        Ok(())
    }

    fn respond_in(
        &self,
        dialect: Dialect,
        batch: &[(usize, &Request)],
        (now, radius): (Timestamp, Duration),
        send: &mut impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        let tree = Tree::new(
            &Vec::from_iter(batch.iter().map(|(_, request)| &request.leaf)),
            dialect.width(),
        );
        let (unit, is_recent) = (dialect.unit(), dialect.is_recent());
        let version = dialect.version().map(u32::to_le_bytes);
        let version = version.as_ref().map(|version| &version[..]);
        let mut versions: Vec<_> = Dialect::ALL.into_iter().filter_map(Dialect::version).collect();
        versions.sort_unstable();
        let versions: Vec<u8> = versions.into_iter().flat_map(u32::to_le_bytes).collect();
        let midpoint = now.as_micros().saturating_add(unit / 2) / unit;
        let response = message::nested(&[
            (VER, version.filter(|_| is_recent)),
            (RADI, Some(&((radius.as_micros() as u64).div_ceil(unit) as u32).to_le_bytes())),
            (MIDP, Some(&midpoint.to_le_bytes())),
            (VERS, is_recent.then_some(&versions)),
            (ROOT, Some(tree.root())),
        ]);
        let (mut signature, mut path, mut reply) =
            (Vec::new(), Vec::new(), Vec::with_capacity(PADDED_LEN));
        self.key.sign(&dialect.response_message(&response), &mut signature)?;

        for (index, (position, request)) in batch.iter().enumerate() {
            tree.write_path(index, &mut path);
            reply.clear();
            message::write(
                &mut reply,
                dialect.is_framed(),
                &[
                    (SIG, Some(&signature)),
                    (VER, version.filter(|_| !is_recent)),
                    (NONC, Some(request.nonce())),
                    (TYPE, is_recent.then_some(&1u32.to_le_bytes())),
                    (PATH, Some(&path)),
                    (SREP, Some(&response)),
                    (CERT, Some(&self.certificates[dialect as usize])),
                    (INDX, Some(&(index as u32).to_le_bytes())),
                ],
            );
            send(*position, &reply);
        }
        Ok(())
    }
}

#[cfg(test)]
impl OnlineKey {
    /// As a thief would use it.
    pub(super) fn at_all_times(self) -> Self {
        Self { validity: Timestamp::default()..=Timestamp::from_micros(u64::MAX), ..self }
    }
}

impl fmt::Debug for OnlineKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnlineKey").field("validity", &self.validity).finish_non_exhaustive()
    }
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
    let why = || {
        KeyError::unsuitable(format!(
            "Roughtime needs an Ed25519 key, and this is {}",
            key.description()
        ))
    };
    (key.scheme() == Scheme::Ed25519).then_some(()).ok_or_else(why)
}
