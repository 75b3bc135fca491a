//! Checks a file of evidence as a third party does: under a trust list, and perhaps with a receipt
//! that dates it. The file may be of a [packet](flow::Evidence) or of a [log's line](log::Evidence).

use std::time::Duration;

use crate::flow::{self, NodeWidth, Rejection};
use crate::key::{KeyId, PublicKey};
use crate::receipt::{self, Receipt, Request};
use crate::trust::{Keys, List};
use crate::{Timestamp, log};

/// The longest payload, in its smallest pieces, takes about 6 MiB.
pub const MAX_EVIDENCE: usize = 16 << 20;

/// A receipt is timely up to this long after the end of the packet's period, when its seal is due.
const TIMELY_WITHIN: Duration = Duration::from_secs(3600);
/// How far the signer's clock may be ahead of the receipt server's.
const SKEW: Duration = Duration::from_secs(60);

/// What evidence proves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proved {
    /// The key that has signed.
    pub key: PublicKey,
    /// The name of the stream or the log.
    pub stream: String,
    /// When it was signed, by the signer's own clock.
    pub signed_at: Timestamp,
    /// The payload, or the line with its line feed.
    pub payload: Vec<u8>,
    /// Where the payload stands.
    pub subject: Subject,
    /// What the receipt shows, if one was given.
    pub dating: Option<Dating>,
    /// When a theft of the key was declared, if its period is revoked and only the receipt saves it.
    pub precedes_theft: Option<Timestamp>,
}

/// Where a payload stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// In a flow.
    Packet {
        /// The payload's number in its stream.
        sequence: u32,
        /// The narrowest hash that the proof rests on.
        node_width: NodeWidth,
        /// Whether a seal lists it, for a receipt to date.
        is_sealed: bool,
    },
    /// In a log.
    Line {
        /// The file's number among the log's rotations.
        file: u64,
        /// The line's number in that file.
        line: u64,
        /// Whether the signer was not running when the line was written.
        is_late: bool,
    },
}

/// What a receipt shows of a payload's age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dating {
    /// The time that the signer claims.
    pub signed_at: Timestamp,
    /// The payload was signed by this time.
    pub received_at: Timestamp,
    /// Whether the receipt bears out the signer's claim.
    pub is_timely: bool,
}

/// Why a file proves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The file is no evidence.
    Unsigned,
    /// The file is cut, damaged or of a later version.
    Malformed,
    /// The file names this key, which is not trusted.
    UnknownKey(KeyId),
    /// The file was altered or forged.
    Forged(Rejection),
    /// A receipt was given, but the packet has no seal for it to date.
    Unsealed,
    /// The receipt does not hold for this evidence.
    Receipt(receipt::Refusal),
    /// The key is not trusted for this stream.
    Forbidden(String),
    /// The key is not trusted at the payload's date.
    OutsideDates,
    /// This key is wholly revoked.
    Revoked(KeyId),
    /// The payload's period is revoked, and no receipt was given.
    RevokedPeriod,
    /// The period is revoked, and the receipt does not bear out the payload's date.
    Untimely(Dating),
    /// The period is revoked, and the revocation has no date that a receipt could precede.
    Undeclared,
    /// The period is revoked, and the receipt came after the theft was declared at this time.
    AfterTheft(Timestamp),
}

/// Checks evidence under a list's keys, limits and revocations. `receipt` is the file of a receipt for
/// the packet's seal or for the line's evidence, with the key of the server that gave it.
pub fn verify(
    file: &[u8],
    list: &List,
    receipt: Option<(&[u8], &PublicKey)>,
) -> Result<Proved, Refusal> {
    let keys = Keys::from(list);
    let named = |id| keys.get(id).ok_or(Refusal::UnknownKey(id));
    let (mut proved, dated) = match (log::Evidence::parse(file), flow::Evidence::parse(file)) {
        (Ok(line), _) => (prove_line(&line, named(line.head().key())?)?, Some(Request::hash(file))),
        (_, Ok(packet)) => prove_packet(&packet, named(packet.key())?)?,
        (Err(Rejection::Unsigned), Err(Rejection::Unsigned)) => return Err(Refusal::Unsigned),
        _ => return Err(Refusal::Malformed),
    };
    if let Some((receipt, server)) = receipt {
        let received_at = date(dated.ok_or(Refusal::Unsealed)?, receipt, server, list);
        proved.dating = Some(Dating::new(&proved, received_at.map_err(Refusal::Receipt)?));
    }
    proved.precedes_theft = weigh(&proved, list)?;
    Ok(proved)
}

/// Also returns the hash of the last seal, which is what a receipt dates.
fn prove_packet(
    evidence: &flow::Evidence<'_>,
    key: &PublicKey,
) -> Result<(Proved, Option<[u8; 32]>), Refusal> {
    let statement = evidence.verify(key).map_err(Refusal::Forged)?;
    let seal = statement.seals().last().map(Request::hash);
    let (sequence, node_width) = (statement.sequence(), statement.node_width());
    let subject = Subject::Packet { sequence, node_width, is_sealed: seal.is_some() };
    let (signed_at, payload) = (statement.signed_at(), statement.payload());
    Ok((Proved::new(key, evidence.stream(), signed_at, payload, subject), seal))
}

fn prove_line(evidence: &log::Evidence, key: &PublicKey) -> Result<Proved, Refusal> {
    let (text, head) = (evidence.verify(key).map_err(Refusal::Forged)?, evidence.head());
    let (line, is_late) = (evidence.line(), evidence.is_late());
    let subject = Subject::Line { file: head.file(), line, is_late };
    Ok(Proved::new(key, head.name(), head.signed_at(), text, subject))
}

/// The receipt's time, if `server` gave it for this hash within any limits that the list puts on it.
fn date(
    sha256: [u8; 32],
    file: &[u8],
    server: &PublicKey,
    list: &List,
) -> Result<Timestamp, receipt::Refusal> {
    let ((receipt, _), mut servers) = (Receipt::read(file)?, List::default());
    let entries = list.entries().iter().filter(|entry| entry.key().id() == server.id());
    entries.for_each(|entry| servers.add(entry.clone()));
    // The root key signs lists, and nothing else counts under it.
    if servers.entries().is_empty() && list.edition().is_none_or(|it| it.root != server.id()) {
        servers.add(server.clone());
    }
    list.revocations().iter().for_each(|revocation| servers.revoke(revocation.clone()));
    let (request, time) = (Request::receipt(sha256, receipt.nonce()), receipt.time());
    receipt::Verifier::new(&servers).verify(&[Ok((receipt, request))])[0].map(|()| time)
}

/// Holds a payload against the list's limits and revocations. Returns the date of a theft that it precedes.
fn weigh(proved: &Proved, list: &List) -> Result<Option<Timestamp>, Refusal> {
    let Proved { key, stream, signed_at, dating, .. } = proved;
    let limits: Keys = list.entries().iter().cloned().into();
    limits.check(key.id(), stream, *signed_at).map_err(|reason| match reason {
        Rejection::Forbidden => Refusal::Forbidden(stream.clone()),
        _ => Refusal::OutsideDates,
    })?;
    let thefts =
        list.revoking(key, *signed_at).map(|it| it.theft().filter(|_| key.schedule().is_some()));
    // A whole revocation sorts first, and then one without a date.
    match (thefts.map(|theft| theft.map(|theft| theft.declared_at)).min(), *dating) {
        (None, _) => Ok(None),
        (Some(None), _) => Err(Refusal::Revoked(key.id())),
        (_, None) => Err(Refusal::RevokedPeriod),
        (_, Some(dating)) if !dating.is_timely => Err(Refusal::Untimely(dating)),
        (Some(Some(None)), _) => Err(Refusal::Undeclared),
        (Some(Some(Some(declared))), Some(dating)) if dating.received_at < declared => {
            Ok(Some(declared))
        }
        (Some(Some(Some(declared))), _) => Err(Refusal::AfterTheft(declared)),
    }
}

impl Proved {
    fn new(
        key: &PublicKey,
        stream: &str,
        signed_at: Timestamp,
        payload: &[u8],
        subject: Subject,
    ) -> Self {
        let (key, stream, payload) = (key.clone(), stream.into(), payload.into());
        Self { key, stream, signed_at, payload, subject, dating: None, precedes_theft: None }
    }
}

impl Dating {
    fn new(&Proved { ref key, signed_at, .. }: &Proved, received_at: Timestamp) -> Self {
        let schedule = key.schedule();
        let period_end = schedule.and_then(|it| Some(it.start_of(it.period_at(signed_at)? + 1)));
        let last = period_end.unwrap_or(signed_at).saturating_add(TIMELY_WITHIN);
        let is_timely = (signed_at.saturating_sub(SKEW)..=last).contains(&received_at);
        Self { signed_at, received_at, is_timely }
    }
}

impl Refusal {
    /// The reason in lower case, as reports spell it.
    pub fn name(&self) -> &'static str {
        let reason = match self {
            Self::Receipt(refusal) => return refusal.name(),
            Self::Forged(reason) => *reason,
            Self::Unsigned => Rejection::Unsigned,
            Self::Malformed => Rejection::Malformed,
            Self::UnknownKey(_) => Rejection::UnknownKey,
            Self::Unsealed => Rejection::Unverifiable,
            Self::Forbidden(_) => Rejection::Forbidden,
            _ => Rejection::OutsideValidity,
        };
        reason.name()
    }
}
