//! Matches bare payloads with the digests that verified manifests list.

use std::fmt;

use hashlink::LruCache;

use super::queue::DigestQueue;
use super::used::UsedDigests;
use super::waiting::{Guest, WaitingRoom};
use super::{Assembly, Cargo, DECODING_COST, Digests, Manifest, Shard};
use crate::flow::admission::{Admission, Stamp};
use crate::flow::budget::{Budget, Sender};
use crate::flow::keyring::Keyring;
use crate::flow::notices::{Finding, NoticeReader, block_digest};
use crate::flow::replay::Novelty;
use crate::flow::wire::MAX_PAYLOAD;
use crate::flow::{Arrival, Counters, Rejection, Stream, Trust, Verdict, VerifierOptions};
use crate::hash::Digest;
use crate::key::KeyId;
use crate::{Error, Timestamp};

/// Two of the largest manifests. The oldest listing goes first.
const MAX_LISTED: usize = 1 << 17;
const MAX_KNOWN_SENDERS: usize = 16_384;
/// How far one payload moves the position in the manifests, so that a stray copy cannot move it far.
const MAX_ADVANCE: u64 = 8;
const GROUP: usize = 128;

/// The detached mode of a [`Receiver`](crate::flow::Receiver), whose methods describe these.
pub(crate) struct DetachedVerifier {
    keys: Keyring,
    options: VerifierOptions,
    budget: Budget,
    assembly: Assembly,
    notices: NoticeReader,
    /// Listings for which no payload was waiting.
    listed: DigestQueue<Listed>,
    /// For senders whose payloads have been delivered, then for all others, so that junk from
    /// elsewhere pushes out only junk.
    rooms: [WaitingRoom; 2],
    ledger: Ledger,
    digests: Digests,
    group: Vec<Digest>,
    arrivals: u64,
    signature_checks: u64,
}

/// What a verified manifest says of one digest.
#[derive(Clone, Copy)]
struct Listed {
    key: u32,
    stamp: Stamp,
    /// Counts all listings.
    number: u64,
}

/// What deliveries leave behind.
struct Ledger {
    admission: Admission,
    used: UsedDigests,
    known_senders: LruCache<Sender, ()>,
    last_known: Option<Sender>,
    listings: u64,
    /// About the number of the listing that payloads have reached.
    position: u64,
}

impl DetachedVerifier {
    pub(crate) fn new(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self {
            keys: Keyring::new(keys, options)?,
            options: options.clone(),
            budget: Budget::new(options.throttle),
            assembly: Assembly::default(),
            notices: NoticeReader::new(options),
            listed: DigestQueue::new(),
            rooms: [WaitingRoom::new(), WaitingRoom::new()],
            ledger: Ledger {
                admission: Admission::new(),
                used: UsedDigests::default(),
                known_senders: LruCache::new(MAX_KNOWN_SENDERS),
                last_known: None,
                listings: 0,
                position: 0,
            },
            digests: Digests::default(),
            group: Vec::new(),
            arrivals: 0,
            signature_checks: 0,
        })
    }

    pub(crate) fn payloads(
        &mut self,
        arrivals: &[Arrival<'_>],
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        let mut digests = std::mem::take(&mut self.group);
        for group in arrivals.chunks(GROUP) {
            let hashed = self.digests.hash(group.iter().map(|arrival| arrival.datagram));
            hashed.in_streams(group.iter().map(|arrival| arrival.stream)).clone_into(&mut digests);
            for (at, (arrival, digest)) in group.iter().zip(&digests).enumerate() {
                self.expire(arrival.time, &mut report);
                self.payload(arrival, (at, digest), &mut report);
            }
        }
        self.group = digests;
    }

    pub(crate) fn shards(
        &mut self,
        arrivals: &[Arrival<'_>],
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        for arrival in arrivals {
            self.expire(arrival.time, &mut report);
            let verdict = match self.shard(arrival, &mut report) {
                Ok(()) => self.ledger.admission.note_shard(),
                Err(reason) => self.ledger.admission.reject(reason),
            };
            report(arrival.tag, verdict);
        }
    }

    #[inline]
    pub(crate) fn expire(&mut self, now: Timestamp, report: impl FnMut(u64, Verdict<'_>)) {
        let hold = self.options.hold;
        self.give_up(|guest| hold.is_some_and(|hold| !guest.arrived.is_within(hold, now)), report);
    }

    pub(crate) fn finish(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        self.give_up(|_| true, report);
    }

    pub(crate) fn take_findings(&mut self, is_end: bool) -> impl Iterator<Item = Finding> {
        self.ledger.admission.audit.take_findings(is_end)
    }

    pub(crate) fn listed_ahead(&self) -> usize {
        (self.ledger.listings - self.ledger.position) as usize
    }

    pub(crate) fn set_keys(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<Trust>>,
    ) -> Result<(), Error> {
        self.keys.replace(keys)
    }

    pub(crate) fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.keys.raise_floor(key, floor);
    }

    pub(crate) fn lost_in(&self, stream: &Stream) -> u64 {
        self.ledger.admission.lost_in(&self.keys, stream)
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            signature_checks: self.signature_checks,
            waiting: self.rooms.iter().map(WaitingRoom::occupied).sum(),
            ..self.ledger.admission.counters()
        }
    }

    #[inline]
    fn payload(
        &mut self,
        arrival: &Arrival<'_>,
        (at, digest): (usize, &Digest),
        report: &mut impl FnMut(u64, Verdict<'_>),
    ) {
        self.arrivals += 1;
        if arrival.datagram.len() > MAX_PAYLOAD {
            return report(arrival.tag, self.ledger.admission.reject(Rejection::Malformed));
        }
        let (mut stream, mut other_digest) = (arrival.stream, None);
        let found = self.consume(digest, arrival.time).or_else(|| {
            stream = arrival.other_stream()?;
            let digest = *other_digest.insert(self.digests.in_stream(at, &stream));
            self.consume(&digest, arrival.time)
        });
        if let Some(listed) = found {
            let (digest, payload) = (other_digest.as_ref().unwrap_or(digest), arrival.datagram);
            return report(
                arrival.tag,
                self.ledger.deliver(
                    &self.keys,
                    (&listed, digest),
                    arrival.sender,
                    &stream,
                    payload,
                ),
            );
        }
        // Even a surplus copy waits: the next manifest may list the same payload again.
        let Arrival { tag, time, sender, .. } = *arrival;
        let guest = Guest {
            tag,
            arrived: time,
            number: self.arrivals,
            digests: [Some(*digest), other_digest],
            sender,
        };
        let room = &mut self.rooms[usize::from(!self.ledger.knows(sender))];
        room.seat(guest, [arrival.stream, stream], arrival.datagram);
        report(arrival.tag, Verdict::Waiting);
    }

    /// Uses up the oldest listing of `digest` that is still fresh and trusted.
    #[inline]
    fn consume(&mut self, digest: &Digest, now: Timestamp) -> Option<Listed> {
        loop {
            let listed = self.listed.take(digest)?;
            let signer = &self.keys[listed.key as usize];
            if self.options.is_fresh(listed.stamp.signed_at, now)
                && Some(listed.stamp.signed_at) > signer.floor
                && signer.check(listed.stamp.signed_at).is_ok()
                && signer.is_timely(listed.stamp.signed_at, now)
            {
                return Some(listed);
            }
        }
    }

    fn shard(
        &mut self,
        arrival: &Arrival<'_>,
        report: &mut impl FnMut(u64, Verdict<'_>),
    ) -> Result<(), Rejection> {
        let shard = Shard::parse(arrival.datagram)?;
        if shard.cargo() != Cargo::Manifest {
            return self
                .notices
                .read((&self.keys, &mut self.ledger.admission.audit), &shard, arrival)
                .map(drop);
        }
        let (name, hint) = (shard.layout.name, shard.key_hint());
        self.keys.first_hinted(hint, name.id)?;
        if !self.options.is_fresh(name.id, arrival.time) {
            return Err(Rejection::Stale);
        }
        let hinted = |novelty| {
            let keys = &self.keys;
            keys.hinted(hint, name.id)
                .filter(move |&key| keys[key].replay.check(&name, 0) == novelty)
        };
        let was_accepted = hinted(Novelty::Seen).next().is_some();
        if hinted(Novelty::New).next().is_none() {
            return if was_accepted { Ok(()) } else { Err(Rejection::Stale) };
        }
        if !self.assembly.add(&shard) {
            return Ok(());
        }

        let Some(payment) = self.budget.pay(arrival.sender, arrival.time) else {
            return if was_accepted { Ok(()) } else { Err(Rejection::Throttled) };
        };
        let surcharge = if self.assembly.needs_decoding() { DECODING_COST } else { 0 };
        let manifest = self
            .assembly
            .restore()
            .and_then(Manifest::parse)
            .filter(|manifest| manifest.name == name);
        let signed = manifest.ok_or(Rejection::Malformed).and_then(|manifest| {
            let mut tried = hinted(Novelty::New).inspect(|_| self.signature_checks += 1);
            Ok((
                tried
                    .find(|&key| manifest.is_signed_by(&self.keys[key].key))
                    .ok_or(Rejection::BadSignature)?,
                manifest,
            ))
        });
        let (key, manifest) = match signed {
            Ok(signed) => signed,
            Err(reason) => {
                self.budget.blame(arrival.sender, surcharge);
                // Two keys share the hint, and these are spare shards of the other's manifest.
                return if was_accepted { Ok(()) } else { Err(reason) };
            }
        };
        self.budget.reward(arrival.sender, payment);

        if !self.keys[key].is_timely(name.id, arrival.time) {
            return Err(Rejection::Stale);
        }

        // From here on the manifest is authentic, and can never add its digests again.
        self.keys[key].replay.mark(&name, 0);
        self.ledger.admission.note_manifest();
        if self.keys[key].key.sealer().is_some() {
            let id = self.keys[key].id;
            self.ledger
                .admission
                .audit
                .note_block(id, (name.id, block_digest(&manifest.signed_message(&id))));
        }
        while self
            .listed
            .oldest()
            .is_some_and(|oldest| !self.options.is_fresh(oldest.stamp.signed_at, arrival.time))
        {
            self.listed.pop_oldest();
        }
        for (at, listing) in (1..).zip(manifest.listings()) {
            let is_last = manifest.ends_flow && at == manifest.count;
            let stamp = Stamp { sequence: listing.sequence, signed_at: name.id, is_last };
            self.ledger.listings += 1;
            let listed = Listed { key: key as u32, stamp, number: self.ledger.listings };
            let is_used = self.rooms.iter_mut().any(|room| {
                room.release(listing.digest, |guest, stream, payload| {
                    report(
                        guest.tag,
                        self.ledger.deliver(
                            &self.keys,
                            (&listed, listing.digest),
                            guest.sender,
                            stream,
                            payload,
                        ),
                    );
                })
            });
            if !is_used {
                if self.listed.len() == MAX_LISTED {
                    self.listed.pop_oldest();
                }
                self.listed.push(listing.digest, listed);
            }
        }
        self.ledger.position =
            self.ledger.position.max(self.ledger.listings.saturating_sub(MAX_LISTED as u64));
        Ok(())
    }

    #[inline]
    fn give_up(
        &mut self,
        has_waited_enough: impl Fn(&Guest) -> bool,
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        let Ledger { admission, used, .. } = &mut self.ledger;
        for room in &mut self.rooms {
            while let Some(guest) = room.evict(self.arrivals, &has_waited_enough) {
                let is_surplus = guest.digests.iter().flatten().any(|digest| used.contains(digest));
                report(
                    guest.tag,
                    if is_surplus {
                        admission.repeat()
                    } else {
                        admission.reject(Rejection::Unverifiable)
                    },
                );
            }
        }
    }
}

impl Ledger {
    /// Only for a payload that has just used up this listing of its digest.
    #[inline]
    fn deliver<'a>(
        &mut self,
        keys: &'a Keyring,
        (listed, digest): (&Listed, &Digest),
        sender: Sender,
        stream: &'a Stream,
        payload: &'a [u8],
    ) -> Verdict<'a> {
        self.used.push(digest);
        self.position += listed.number.saturating_sub(self.position).min(MAX_ADVANCE);
        if self.last_known.replace(sender) != Some(sender) {
            self.known_senders.insert(sender, ());
        }
        self.admission.deliver(&keys[listed.key as usize].id, stream, listed.stamp, payload)
    }

    #[inline]
    fn knows(&self, sender: Sender) -> bool {
        self.last_known == Some(sender) || self.known_senders.peek(&sender).is_some()
    }
}

impl fmt::Debug for DetachedVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DetachedVerifier")
            .field("counters", &self.counters())
            .finish_non_exhaustive()
    }
}
