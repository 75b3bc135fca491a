//! A group's public key, and the updates that carry it on.

use std::sync::{Arc, Mutex, PoisonError};

use hashlink::LruCache;

use super::charter::{Charter, Suite};
use super::epoch::{Change, Epoch, EpochKey};
use super::{FileKind, GroupError, VERSION, damaged, debug_as, time_of, with_signature};
use crate::bytes::Reader;
use crate::curve::{G1, Scalar};
use crate::hash::{self, Digest};
use crate::key::{KeyId, SecretKey};
use crate::{Error, Timestamp};

const GROUP: FileKind = FileKind { label: "SIGCAST GROUP", content: "a group's public key" };
const CREDENTIALS: FileKind =
    FileKind { label: "SIGCAST GROUP CREDENTIALS", content: "a group's update" };
const SIGNED_AS: &[u8] = b"sigcast/1/group\0";
const MAX_EPOCHS: usize = 1 << 14;
const CACHED_KEYS: usize = 16;
pub(super) const TAG_LEN: usize = 16;

/// A tag that only its member and the issuer can place, and that member's A.
pub(super) type Entry = [u8; TAG_LEN + 48];

/// All that verifies a group's packets, in every epoch so far. Clones are cheap.
#[derive(Clone)]
pub struct Group(Arc<Inner>);

struct Inner {
    bytes: Vec<u8>,
    charter: Arc<Charter>,
    epochs: Vec<Epoch>,
    /// For each epoch, the first second in which it is void.
    ends: Vec<u64>,
    keys: Mutex<LruCache<u16, Arc<EpochKey>>>,
}

/// A [`Group`] with what its members need to reach its present epoch. None of it is secret.
#[derive(Clone)]
pub struct Update {
    pub(super) group: Group,
    /// Of the last reissue, in rising order.
    pub(super) entries: Arc<[Entry]>,
}

impl Group {
    /// Reads `group.pub`, or the same in an update or a reply to a request.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        GROUP.read(file, Self::decode)
    }

    /// The content of `group.pub`.
    pub fn to_pem(&self) -> String {
        GROUP.write(self.as_bytes())
    }

    /// The group's identifier, which is the same in every epoch.
    pub fn id(&self) -> KeyId {
        self.0.charter.id
    }

    /// The latest epoch, counted from zero.
    pub fn epoch(&self) -> u16 {
        (self.0.epochs.len() - 1) as u16
    }

    /// When the latest epoch began.
    pub fn epoch_start(&self) -> Timestamp {
        time_of(self.0.epochs[usize::from(self.epoch())].start)
    }

    /// From when that epoch's packets are refused, if it has an end yet.
    pub fn epoch_end(&self, epoch: u16) -> Option<Timestamp> {
        self.end_of(epoch).filter(|_| epoch < self.epoch()).map(time_of)
    }

    /// Whether a public update has let anyone sign for that epoch. Its packets then prove nothing,
    /// unless they are known to have been recorded before.
    pub fn is_forgeable(&self, epoch: u16) -> bool {
        let next = self.0.epochs.get(usize::from(epoch) + 1);
        matches!(next, Some(Epoch { change: Change::Public { .. }, .. }))
    }

    /// How many trustees open a packet.
    pub fn threshold(&self) -> u8 {
        self.0.charter.threshold
    }

    /// How many trustees the group has.
    pub fn trustees(&self) -> u8 {
        self.0.charter.trustees.len() as u8
    }

    /// The form of the group's signatures.
    pub fn suite(&self) -> Suite {
        self.0.charter.suite
    }

    /// The later of two copies of one group, so that an old update takes no revocation back.
    pub fn later<'a>(&'a self, other: &'a Self) -> Result<&'a Self, Error> {
        if other.id() != self.id() {
            return Err(GroupError::OtherGroup(other.id(), self.id()).into());
        }
        if let Some(at) = self.epochs().iter().zip(other.epochs()).position(|(one, two)| one != two)
        {
            return Err(GroupError::ConflictingEpochs(at).into());
        }
        Ok(if other.epoch() > self.epoch() { other } else { self })
    }

    pub(super) fn signed(charter: &[u8], epochs: &[Epoch], key: &SecretKey) -> Result<Self, Error> {
        if epochs.len() > MAX_EPOCHS {
            let range = format!("has at most {MAX_EPOCHS} epochs; make a new one");
            return Err(Error::out_of_range("a group", range));
        }
        let mut bytes = [charter, &(epochs.len() as u16).to_be_bytes()].concat();
        bytes.extend(epochs.iter().flat_map(Epoch::encode));
        Self::decode(&with_signature(SIGNED_AS, bytes, key)?).ok_or(Error::Signing)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (signed, signature) = bytes.split_last_chunk::<64>()?;
        let mut input = Reader(signed);
        let charter = Charter::read(&mut input)?;
        let count = input.u16().filter(|&count| usize::from(count) <= MAX_EPOCHS)?;
        let epochs = (0..count).map(|_| Epoch::read(&mut input)).collect::<Option<Vec<_>>>()?;
        let mut ends = vec![u64::MAX; epochs.len()];
        for at in (1..epochs.len()).rev() {
            ends[at - 1] = ends[at].min(epochs[at].cutoff());
        }
        let is_valid = input.0.is_empty()
            && matches!(epochs.first()?.change, Change::Reissue { .. })
            && charter.issuer.verify(&[SIGNED_AS, signed].concat(), signature);
        let keys = Mutex::new(LruCache::new(CACHED_KEYS));
        let inner = Inner { bytes: bytes.into(), charter: charter.into(), epochs, ends, keys };
        is_valid.then(|| Self(inner.into()))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(super) fn charter(&self) -> &Charter {
        &self.0.charter
    }

    pub(super) fn epochs(&self) -> &[Epoch] {
        &self.0.epochs
    }

    pub(super) fn hint(&self) -> [u8; 8] {
        self.id().as_bytes().as_chunks().0[0]
    }

    /// `None` for an epoch that this copy does not know.
    pub(super) fn end_of(&self, epoch: u16) -> Option<u64> {
        self.0.ends.get(usize::from(epoch)).copied()
    }

    pub(super) fn key(&self, number: u16) -> Option<Arc<EpochKey>> {
        let mut keys = self.0.keys.lock().unwrap_or_else(PoisonError::into_inner);
        if !keys.contains_key(&number) {
            let epoch = self.0.epochs.get(usize::from(number))?;
            keys.insert(number, EpochKey::new(&self.0.charter, number, epoch)?.into());
        }
        keys.get(&number).cloned()
    }

    /// The epoch that chose the γ of this one, which the group knows.
    pub(super) fn last_reissue(&self, epoch: u16) -> u16 {
        let is_reissue =
            |at: &u16| matches!(self.0.epochs[usize::from(*at)].change, Change::Reissue { .. });
        (0..=epoch).rev().find(is_reissue).unwrap_or(0)
    }

    /// An epoch's key, after checking each public update that has led to it.
    pub(super) fn audited_key(&self, epoch: u16) -> Option<Arc<EpochKey>> {
        self.end_of(epoch)?;
        let first = self.last_reissue(epoch);
        (first + 1..=epoch).try_fold(self.key(first)?, |earlier, next| {
            self.key(next).filter(|key| key.follows(&earlier))
        })
    }
}

impl Update {
    /// Reads what [`Self::to_pem`] wrote.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let group = Group::parse(file)?;
        let entries: Arc<[Entry]> = CREDENTIALS.read(file, |bytes| {
            let (entries, rest) = bytes.strip_prefix(&[VERSION])?.as_chunks();
            rest.is_empty().then(|| entries.into())
        })?;
        match group.epochs()[usize::from(group.last_reissue(group.epoch()))].change {
            Change::Reissue { credentials, .. } if credentials == digest_of(&entries) => {
                Ok(Self { group, entries })
            }
            _ => Err(damaged(CREDENTIALS.content)),
        }
    }

    /// The group's key, and 87 bytes for each member.
    pub fn to_pem(&self) -> String {
        self.group.to_pem()
            + &CREDENTIALS.write(&[&[VERSION], self.entries.as_flattened()].concat())
    }

    /// The part that verifiers need.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The A that the last reissue gave to the member with this x.
    pub(super) fn find(&self, x: Scalar) -> Option<G1> {
        let tag = tag(x, self.group.last_reissue(self.group.epoch()));
        let at = self.entries.binary_search_by(|entry| entry[..TAG_LEN].cmp(&tag)).ok()?;
        G1::decode(self.entries[at].last_chunk()?)
    }
}

pub(super) fn digest_of(entries: &[Entry]) -> Digest {
    hash::labelled("sigcast/1/group-credentials", &[entries.as_flattened()])
}

pub(super) fn tag(x: Scalar, epoch: u16) -> [u8; TAG_LEN] {
    hash::labelled("sigcast/1/group-tag", &[&x.encode(), &epoch.to_be_bytes()]).as_chunks().0[0]
}

debug_as!(Group, |this| "Group({}, epoch {})", this.id(), this.epoch());
debug_as!(Update, |this| "Update({:?})", this.group);
