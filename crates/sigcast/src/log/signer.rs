//! Signs a log's lines, and keeps its chain unbroken while it is idle or down.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::head::{self, Fields, Head, LineTree, MAX_LINES, MAX_PART, Seed};
use super::lines::LineHasher;
use super::records::Block;
use super::{Fault, Finding, LogFile, Signatures, Summary, Verifier};
use crate::hash::Digest;
use crate::key::{KeyError, PublicKey, SecretKey};
use crate::receipt::{DelegatedKey, Delegation};
use crate::{Error, Timestamp, random};

/// A heartbeat is signed this long before it is due, or half of its interval if that is less.
const MARGIN: Duration = Duration::from_secs(2);

/// Signs one log. Append all that it returns to the log's signatures, in order.
///
/// Before you advance a [forward-secure key](crate::key::ForwardKey) to some time, call
/// [`heartbeat`](Self::heartbeat) with that time, and store the result durably. That includes the
/// first advance after a start. Otherwise the chain has a gap, and fails.
pub struct Signer {
    key: SecretKey,
    /// The key that verifiers trust. It is another than `key`'s own only for a replica.
    trusted: PublicKey,
    delegation: Option<Delegation>,
    name: String,
    log: [u8; 16],
    last: Option<Head>,
    interval: Duration,
    is_late: bool,
    starts_file: bool,
    hasher: LineHasher,
    waiting: VecDeque<Digest>,
    tree: LineTree,
}

/// What a signer has found in the signatures that it goes on from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resumed {
    /// The first thing that is wrong with them.
    pub fault: Option<Fault>,
    /// Cut them to this length before appending, because their last block is half written.
    pub torn_at: Option<u64>,
}

impl Signer {
    /// The longest time between two blocks, unless [`Self::heartbeat_interval`] sets another.
    pub const HEARTBEAT: Duration = Duration::from_secs(60);

    /// Starts a new log. Its `name` has from 1 to 255 bytes, and is signed with every line.
    pub fn new(key: &SecretKey, name: &str) -> Result<Self, Error> {
        if !head::is_name(name) {
            return Err(Error::out_of_range(
                "a log's name",
                "has 1 to 255 bytes, and no zero byte",
            ));
        }
        if key.public_key().signature_len() > MAX_PART {
            return Err(KeyError::unsuitable("a log's signature has at most 128 KiB"));
        }
        Ok(Self {
            key: key.clone(),
            trusted: key.public_key().clone(),
            delegation: None,
            name: name.into(),
            log: random::array()?,
            last: None,
            interval: Self::HEARTBEAT,
            is_late: false,
            starts_file: true,
            hasher: LineHasher::default(),
            waiting: VecDeque::new(),
            tree: LineTree::default(),
        })
    }

    /// Starts the log of a receipt server's replica.
    pub fn delegated(key: &DelegatedKey, name: &str) -> Result<Self, Error> {
        let (trusted, delegation) = (key.long_term_key().clone(), Some(key.delegation().clone()));
        Ok(Self { trusted, delegation, ..Self::new(&key.key, name)? })
    }

    /// How long the log may go without a block. A thief of a forward-secure key can rewrite that far back.
    #[must_use]
    pub fn heartbeat_interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Goes on from earlier signatures, or from their last part. The key may be another than theirs.
    /// Push next the line that follows the [head](Self::head)'s [lines](Head::lines).
    pub fn resume(&mut self, signatures: &mut dyn Signatures) -> io::Result<Resumed> {
        let mut fault = None;
        let summary = self.verifier().partial().verify(signatures, &[], |finding| {
            if let Finding::Fault(found) = finding {
                fault.get_or_insert(found);
            }
            Ok(())
        })?;
        if let Some(head) = summary.head {
            if head.name() != self.name {
                let why = format!("they are the signatures of a log named {:?}", head.name());
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            (self.log, self.starts_file) = (head.fields.log, head.file() == 0);
            self.last = Some(head);
        }
        let fault = fault.filter(|fault| fault.kind != super::FaultKind::NoSignatures);
        Ok(Resumed { fault, torn_at: summary.torn_at })
    }

    /// Compares the log's last file with its part of the signatures, to show what has changed since
    /// and where the unsigned lines begin. Blocks of other keys are taken on trust, so this proves nothing.
    pub fn compare(
        &self,
        signatures: &mut dyn Signatures,
        file: LogFile<'_>,
        report: impl FnMut(Finding) -> io::Result<()>,
    ) -> io::Result<()> {
        self.verifier().partial().verify(signatures, &[file], report).map(|_: Summary| ())
    }

    /// Takes more of the log's text, which may end in the middle of a line. Only 32 bytes are kept for
    /// each line, until it is signed.
    pub fn push(&mut self, text: &[u8]) {
        self.hasher.push(text, &mut self.waiting);
    }

    /// How many whole lines wait to be signed.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Forgets all text that is not signed, so that it can be pushed again.
    pub fn discard(&mut self) {
        (self.hasher, self.waiting) = Default::default();
        self.starts_file = self.last.as_ref().is_none_or(|last| last.file() == 0);
    }

    /// Says whether the lines that are signed from now on were written while nobody was signing.
    pub fn set_late(&mut self, is_late: bool) {
        self.is_late = is_late;
    }

    /// Signs all whole lines that wait. After an error they still wait.
    pub fn sign(&mut self, now: Timestamp) -> Result<Vec<u8>, Error> {
        if self.waiting.is_empty() {
            return Ok(Vec::new());
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let each = waiting.len().div_ceil(waiting.len().div_ceil(MAX_LINES));
        let signed = self.all_or_nothing(|signer, out| {
            if signer.key.public_key().schedule().is_some() && now > signer.due() {
                signer.bridge(now, out)?;
            }
            let mut blocks = waiting.make_contiguous().chunks(each);
            blocks.try_for_each(|digests| signer.append(digests, &random::array()?, now, now, out))
        });
        if signed.is_ok() {
            waiting.clear();
        }
        self.waiting = waiting;
        signed
    }

    /// Signs the rest of the present file, even half a line. What is pushed next is a new file.
    pub fn end_file(&mut self, now: Timestamp) -> Result<Vec<u8>, Error> {
        self.hasher.end_line(&mut self.waiting);
        self.sign(now).inspect(|_| self.starts_file = true)
    }

    /// Signs a block without lines if the chain needs one to last until `now`, and otherwise nothing.
    pub fn heartbeat(&mut self, now: Timestamp) -> Result<Vec<u8>, Error> {
        let (due, soon) = (self.due(), now.saturating_add(MARGIN.min(self.interval / 2)));
        let is_timely = now <= due || self.key.public_key().schedule().is_none();
        let is_possible = is_timely && self.key.can_sign(now);
        // A bridge bears an old time, so a block with the present time follows as soon as it can.
        let is_stale = self.head().is_some_and(|it| !it.signed_at().is_within(self.interval, now));
        self.all_or_nothing(|signer, out| match is_possible {
            true if soon >= due || is_stale => signer.append(&[], &Seed::default(), now, now, out),
            false if soon >= due => signer.bridge(now, out),
            _ => Ok(()),
        })
    }

    /// The last block's head. Keep it on another host, to show later that nothing was cut.
    pub fn head(&self) -> Option<&Head> {
        self.last.as_ref()
    }

    /// The time up to which a forward-secure key may be advanced, once all signatures are stored.
    pub fn due(&self) -> Timestamp {
        self.own_last().map_or_else(Timestamp::default, |last| last.fields.due)
    }

    fn own_last(&self) -> Option<&Head> {
        self.last.as_ref().filter(|last| last.key() == self.trusted.id())
    }

    fn verifier(&self) -> Verifier {
        let mut verifier = Verifier::new([self.trusted.clone()]).replicas();
        verifier.is_signer = true;
        verifier
    }

    /// Promises a block by `now` and a heartbeat, with the oldest period that the key still holds.
    fn bridge(&mut self, now: Timestamp, out: &mut Vec<u8>) -> Result<(), Error> {
        let time = self.own_last().map_or_else(Timestamp::default, Head::signed_at);
        self.append(&[], &Seed::default(), time, now, out)
    }

    fn all_or_nothing(
        &mut self,
        sign: impl FnOnce(&mut Self, &mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let (before, mut out) = ((self.last.clone(), self.starts_file), Vec::new());
        sign(self, &mut out).map(|()| out).inspect_err(|_| (self.last, self.starts_file) = before)
    }

    /// Signs one block. A forward-secure key moves a `time` in an erased period up to its present one.
    pub(super) fn append(
        &mut self,
        digests: &[Digest],
        seed: &Seed,
        time: Timestamp,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (time, key) = match self.key.public_key().schedule() {
            Some(_) => self.key.at(self.key.signing_time(time)).map(|it| (it.time, it.key))?,
            None => (time, self.key.clone()),
        };
        if self.delegation.as_ref().is_some_and(|it| !it.validity().contains(&time)) {
            return Err(Error::Expired);
        }
        let last = self.last.as_ref();
        let (file, first_line) = last.map_or((0, 1), |last| (last.file(), last.fields.next_line()));
        let starts_file = self.starts_file && !digests.is_empty();
        let fields = Fields {
            key: self.trusted.id(),
            log: self.log,
            number: last.map_or(0, |last| last.fields.number + 1),
            previous: last.map_or_else(Digest::default, |last| last.link),
            time,
            due: time.max(self.key.signing_time(now)).saturating_add(self.interval),
            file: file + u64::from(starts_file),
            first_line: if starts_file { 1 } else { first_line },
            count: digests.len() as u16,
            is_late: self.is_late && !digests.is_empty(),
            name: self.name.clone(),
            delegation: self.delegation.clone(),
        };
        let mut head =
            Head::new(fields, |fields, context| self.tree.root(fields, context, seed, digests));
        key.sign(&head.signed_message(), &mut head.signature)?;
        let block = Block { head, seed: *seed, digests };
        block.write(out);
        self.last = Some(block.head);
        self.starts_file &= !starts_file;
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn with_id(self, log: [u8; 16]) -> Self {
        Self { log, ..self }
    }
}

impl std::fmt::Debug for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Signer({:?} with {:?})", self.name, self.trusted)
    }
}
