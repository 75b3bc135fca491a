//! The client: one question, and the checks on its answer.

use std::time::Duration;

use super::message::{self, *};
use super::request::PADDED_LEN;
use super::server::require_ed25519;
use super::{Dialect, Request, tree};
use crate::key::{PublicKey, Scheme};
use crate::{Error, Timestamp, random};

/// A request with a fresh nonce. Make a new one for each attempt.
#[derive(Clone, Debug)]
pub struct Query {
    key: PublicKey,
    packet: Vec<u8>,
    request: Request,
}

/// What a server vouched for: its clock at some moment after the query was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SignedTime {
    /// The server's best guess.
    pub midpoint: Timestamp,
    /// How far from that the true time may have been.
    pub radius: Duration,
}

/// Why a reply proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadReply {
    /// The reply breaks the format, or is of a version that was not asked for.
    #[error("it is no Roughtime reply of the version that was asked for")]
    Malformed,
    /// The trusted key has not vouched for the key that signed.
    #[error("the server does not speak for this key")]
    UnknownKey,
    /// The reply is dated outside the time for which its key was vouched.
    #[error("it is dated outside its key's validity")]
    OutsideValidity,
    /// The reply's signature fails.
    #[error("its signature does not verify")]
    BadSignature,
    /// The reply answers another query.
    #[error("it answers another request")]
    OtherRequest,
}

impl Query {
    /// A query for the server whose long-term Ed25519 key this is.
    pub fn new(key: &PublicKey, dialect: Dialect) -> Result<Self, Error> {
        require_ed25519(key)?;
        let (nonce, version) = (random::array::<64>()?, dialect.version().map(u32::to_le_bytes));
        let (server, zeros) = (tree::server_id(key.as_bytes()), [0; PADDED_LEN]);
        let padded_by = |len: usize| {
            let mut packet = Vec::new();
            let fields = [
                (VER, version.as_ref().map(|version| &version[..])),
                (SRV, (dialect.is_recent() || dialect == Dialect::Draft11).then_some(&server[..])),
                (NONC, Some(&nonce[..dialect.width()])),
                (TYPE, dialect.is_recent().then_some(&zeros[..4])),
                (if dialect.is_framed() { ZZZZ } else { PAD }, Some(&zeros[..len])),
            ];
            message::write(&mut packet, dialect.is_framed(), &fields);
            packet
        };
        // The message, not the packet, is to have the padded length.
        let frame = if dialect.is_framed() { FRAME_LEN } else { 0 };
        let packet = padded_by(PADDED_LEN + frame - padded_by(0).len());
        Self::of_packet(key, dialect, packet).ok_or(Error::Signing)
    }

    pub(super) fn of_packet(key: &PublicKey, dialect: Dialect, packet: Vec<u8>) -> Option<Self> {
        let request = Request::new(dialect, &packet, parse(dialect, &packet)?)?;
        Some(Self { key: key.clone(), packet, request })
    }

    /// The bytes to send, by UDP or TCP.
    pub fn packet(&self) -> &[u8] {
        &self.packet
    }

    /// Checks that the server signed `reply` for this very query.
    pub fn verify(&self, reply: &[u8]) -> Result<SignedTime, BadReply> {
        let (dialect, width) = (self.request.dialect, self.request.dialect.width());
        let reply = Reply::parse(dialect, reply).ok_or(BadReply::Malformed)?;
        let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
        let root = tree::climb(&self.request.covered, reply.index, reply.path, width);
        let is_ours = root.is_some_and(|root| root[..width] == *reply.root)
            && reply.nonce.is_none_or(|nonce| nonce == self.request.nonce());
        require(is_ours, BadReply::OtherRequest)?;
        let delegation = dialect.delegation_message(reply.delegation);
        require(self.key.verify(&delegation, reply.endorsement), BadReply::UnknownKey)?;
        let online = PublicKey::from_bytes(Scheme::Ed25519, reply.online_key)
            .map_err(|_| BadReply::Malformed)?;
        let response = dialect.response_message(reply.response);
        require(online.verify(&response, reply.signature), BadReply::BadSignature)?;
        require(reply.validity.contains(&reply.midpoint), BadReply::OutsideValidity)?;
        let midpoint = reply.midpoint.checked_mul(dialect.unit()).ok_or(BadReply::Malformed)?;
        let radius = Duration::from_micros(u64::from(reply.radius) * dialect.unit());
        Ok(SignedTime { midpoint: Timestamp::from_micros(midpoint), radius })
    }
}

impl SignedTime {
    /// The midpoint less the radius.
    pub fn earliest(&self) -> Timestamp {
        self.midpoint.saturating_sub(self.radius)
    }

    /// The midpoint plus the radius.
    pub fn latest(&self) -> Timestamp {
        self.midpoint.saturating_add(self.radius)
    }
}

fn parse(dialect: Dialect, packet: &[u8]) -> Option<Message<'_>> {
    if dialect.is_framed() { Message::parse_framed(packet) } else { Message::parse(packet) }
}

struct Reply<'a> {
    signature: &'a [u8],
    nonce: Option<&'a [u8]>,
    path: &'a [u8],
    index: u32,
    response: &'a [u8],
    root: &'a [u8],
    midpoint: u64,
    radius: u32,
    endorsement: &'a [u8],
    delegation: &'a [u8],
    online_key: &'a [u8],
    validity: std::ops::RangeInclusive<u64>,
}

impl<'a> Reply<'a> {
    fn parse(dialect: Dialect, packet: &'a [u8]) -> Option<Self> {
        let top = parse(dialect, packet)?;
        let (response, certificate) =
            (Message::parse(top.get(SREP)?)?, Message::parse(top.get(CERT)?)?);
        let delegation = Message::parse(certificate.get(DELE)?)?;
        let version = if dialect.is_recent() { response.u32(VER) } else { top.u32(VER) };
        let is_marked_as_reply =
            top.u32(TYPE) == Some(1) || dialect != Dialect::Version1 && top.get(TYPE).is_none();
        let lists_version = response.versions(VERS).is_some_and(|mut all| {
            all.clone().is_sorted_by(|one, next| one < next) && all.any(|one| Some(one) == version)
        });
        let is_complete = !dialect.is_recent() || (top.get(NONC).is_some() && lists_version);
        (version == dialect.version() && is_marked_as_reply && is_complete).then_some(())?;
        Some(Self {
            signature: top.get(SIG)?,
            nonce: top.get(NONC),
            path: top.get(PATH)?,
            index: top.u32(INDX)?,
            response: top.get(SREP)?,
            root: response.get(ROOT)?,
            midpoint: response.u64(MIDP)?,
            radius: response.u32(RADI).filter(|&radius| radius > 0)?,
            endorsement: certificate.get(SIG)?,
            delegation: certificate.get(DELE)?,
            online_key: delegation.get(PUBK)?,
            validity: delegation.u64(MINT)?..=delegation.u64(MAXT)?,
        })
    }
}
