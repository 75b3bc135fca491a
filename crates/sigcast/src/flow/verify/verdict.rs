//! The verdict that each datagram gets, and the counters of those verdicts.

use sigcast_core::{KeyId, Rejection, Stream, Timestamp};

use crate::flow::forward::SealCounters;

/// What a verifier made of one datagram.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// An authentic payload, for the first time.
    Delivered(Delivery<'a>),
    /// An authentic piece of a payload that is not complete yet.
    Piece,
    /// An authentic copy of what has been accepted before. Nothing is delivered again.
    Duplicate,
    /// The datagram waits for its manifest or its period's announcement. Another verdict follows.
    Waiting,
    /// A datagram of a manifest, an announcement or a seal, taken in or not needed.
    Shard,
    /// The datagram is not verified, and has changed nothing that would stop the genuine packet.
    Rejected(Rejection),
    /// An authentic [`Mark`](crate::flow::Mark) of a stream's start or end. It has no payload.
    Mark,
    /// The datagram is authentic, but may have been delivered
    /// [before a restart](crate::flow::Receiver::resume).
    BeforeRestart,
}

/// The caller's function, which takes each verdict with the number that names its datagram.
pub(crate) trait Report: FnMut(u64, Verdict<'_>) {}
impl<F: FnMut(u64, Verdict<'_>)> Report for F {}

/// An authentic payload and what is known about it.
#[derive(Debug)]
pub struct Delivery<'a> {
    pub(crate) payload: &'a [u8],
    pub(crate) key: &'a KeyId,
    pub(crate) stream: &'a Stream,
    pub(crate) sequence: u32,
    pub(crate) signed_at: Timestamp,
}

impl Verdict<'_> {
    /// The variant's name in lower case, or for a rejection its [reason](Rejection::name).
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate => "duplicate",
            Self::Piece => "piece",
            Self::Waiting => "waiting",
            Self::Shard => "shard",
            Self::Rejected(reason) => reason.name(),
            Self::Mark => "mark",
            Self::BeforeRestart => "before_restart",
        }
    }
}

impl<'a> Delivery<'a> {
    /// The bytes that the signer was given.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// The trusted key that signed the payload.
    pub fn key(&self) -> KeyId {
        *self.key
    }

    /// The stream that the payload was signed for.
    pub fn stream(&self) -> Stream {
        *self.stream
    }

    /// The payload's number in its stream. It starts from zero in each run.
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    /// When the packet's block was closed, by the signer's clock.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }
}

/// A verifier's totals. Each datagram is counted under its [`Verdict`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Payloads delivered.
    pub delivered: u64,
    /// Authentic pieces, other than the one that completed each payload.
    pub pieces: u64,
    /// Datagrams that repeated an earlier one.
    pub duplicate: u64,
    pub(crate) rejected: [u64; Rejection::ALL.len()],
    /// Payloads that are waiting for their manifest or announcement.
    pub waiting: u64,
    /// Datagrams of the manifest stream that were not rejected.
    pub shards: u64,
    /// Authentic packets that mark a stream's start or end.
    pub marks: u64,
    /// Authentic datagrams that may have been delivered before a restart, and were not delivered now.
    pub before_restart: u64,
    /// Manifests verified.
    pub manifests: u64,
    pub(crate) missing: u64,
    /// Payloads of which some pieces have come, but not all.
    pub incomplete: u64,
    /// Signatures checked, valid or not.
    pub signature_checks: u64,
    /// The earliest and latest signing times among authentic packets.
    pub signed_span: Option<(Timestamp, Timestamp)>,
    /// Whether the latest authentic block is marked as the end of its flow, and its last packet
    /// has come. If not, a tail may be missing.
    pub ended: bool,
    /// What the seals of forward-secure keys have shown.
    pub seals: SealCounters,
}

impl Counters {
    /// Datagrams given to the verifier, except [`shards`](Self::shards) and [`marks`](Self::marks).
    pub fn received(&self) -> u64 {
        let authentic = self.delivered + self.pieces + self.duplicate + self.before_restart;
        authentic + self.waiting + self.rejected.iter().sum::<u64>()
    }

    /// Datagrams refused for `reason`.
    pub fn rejected(&self, reason: Rejection) -> u64 {
        self.rejected[reason as usize]
    }

    /// Payloads that are missing between those that came, are incomplete, or are listed in a
    /// manifest and never came. The count falls again when a late payload arrives.
    pub fn lost(&self) -> u64 {
        self.missing + self.incomplete
    }
}
