//! Matches bare payloads with the digests that verified manifests list.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::intake::{Intake, Verified};
use super::ledger::Ledger;
use super::listings::{Listed, Listings, MissingManifests};
use super::waiting::{Form, Patience, Pending, WaitingRoom};
use super::{Digests, Listing, Manifest, Shard};
use crate::flow::notices::{Finding, NoticeReader, block_digest};
use crate::flow::stamp::Stamp;
use crate::flow::stopwatch::Stopwatch;
use crate::flow::wire::MAX_PAYLOAD;
use crate::flow::{
    Arrival, Continuity, Counters, KeyCounters, Mark, Rejection, Stream, Trust, Verdict,
    VerifierOptions,
};
use crate::hash::Digest;
use crate::key::KeyId;
use crate::{Error, Timestamp};

const GROUP: usize = 128;
/// How often lanes that junk holds up are looked at again.
const RELEASED_EVERY: Duration = Duration::from_millis(20);

/// The detached mode of a [`Receiver`](crate::flow::Receiver), whose methods describe these.
pub(crate) struct DetachedVerifier {
    options: VerifierOptions,
    intake: Intake,
    notices: NoticeReader,
    listings: Listings,
    missing: MissingManifests,
    room: WaitingRoom,
    ledger: Ledger,
    stopwatch: Stopwatch,
    /// These two are its readings. What came before `due` has waited for long enough.
    due: Timestamp,
    released_at: Timestamp,
    digests: Digests,
    group: Vec<Digest>,
    arrivals: u64,
    manifests: u64,
    first_manifest_at: Option<Timestamp>,
}

impl DetachedVerifier {
    pub(crate) fn new(
        keys: impl IntoIterator<Item = impl Into<Trust>>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        Ok(Self {
            options: options.clone(),
            intake: Intake::new(options),
            notices: NoticeReader::new(options),
            listings: Listings::new(),
            missing: MissingManifests::default(),
            room: WaitingRoom::default(),
            ledger: Ledger::new(keys, options)?,
            stopwatch: Stopwatch::default(),
            due: Timestamp::default(),
            released_at: Timestamp::default(),
            digests: Digests::default(),
            group: Vec::new(),
            arrivals: 0,
            manifests: 0,
            first_manifest_at: None,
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
                self.poll(arrival.time, &mut report);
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
            self.poll(arrival.time, &mut report);
            let verdict = match self.shard(arrival, &mut report) {
                Ok(()) => self.ledger.admission.note_shard(),
                Err(reason) => self.ledger.admission.reject(reason),
            };
            report(arrival.tag, verdict);
        }
    }

    pub(crate) fn expire(&mut self, now: Timestamp, mut report: impl FnMut(u64, Verdict<'_>)) {
        self.stopwatch.advance(now);
        self.note_time(&mut report);
        self.poll(now, report);
    }

    #[inline]
    pub(crate) fn poll(&mut self, now: Timestamp, mut report: impl FnMut(u64, Verdict<'_>)) {
        if self.stopwatch.advance_within(now, self.options.hold) {
            self.note_time(&mut report);
        }
        self.room.evict(self.arrivals, self.due, |pending, payload| {
            report(pending.tag, self.ledger.conclude(pending, payload))
        });
    }

    pub(crate) fn finish(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        self.end(|_| true, report);
    }

    pub(crate) fn stop(&mut self, report: impl FnMut(u64, Verdict<'_>)) {
        let is_any_missing = matches!(self.patience(), Patience::Full);
        self.end(|pending| pending.is_passed && !is_any_missing, report);
    }

    pub(crate) fn take_findings(&mut self, is_end: bool) -> impl Iterator<Item = Finding> {
        self.ledger.admission.audit.take_findings(is_end)
    }

    pub(crate) fn listed_ahead(&self) -> usize {
        self.listings.ahead()
    }

    pub(crate) fn set_keys(
        &mut self,
        keys: impl IntoIterator<Item = impl Into<Trust>>,
    ) -> Result<(), Error> {
        self.ledger.keys.replace(keys)
    }

    pub(crate) fn raise_floor(&mut self, key: KeyId, floor: Timestamp) {
        self.ledger.keys.raise_floor(key, floor);
    }

    pub(crate) fn resume(&mut self, key: KeyId, spans: &[RangeInclusive<Timestamp>]) {
        self.ledger.keys.resume(key, spans);
    }

    pub(crate) fn lost_in(&self, stream: &Stream) -> u64 {
        self.ledger.admission.lost_in(&self.ledger.keys, stream)
    }

    pub(crate) fn continuity(&self) -> Option<Continuity> {
        self.ledger.admission.continuity()
    }

    pub(crate) fn counters_by_key(&self) -> Vec<(KeyId, KeyCounters)> {
        self.ledger.keys.tallies()
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            signature_checks: self.intake.signature_checks(),
            waiting: self.room.len(),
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
        let Arrival { datagram, tag, time, sender, stream, .. } = *arrival;
        if datagram.len() > MAX_PAYLOAD {
            return report(tag, self.ledger.admission.reject(Rejection::Malformed));
        }
        let form = Form { digest: *digest, stream, has_line_feed: false };
        // A line's other form may be the one that is listed here, and this one somewhere else.
        let is_settled = (!arrival.is_line && arrival.other_streams().next().is_none())
            || self
                .listings
                .find(digest, &stream)
                .is_some_and(|(_, distance)| distance == 0 || !arrival.is_line);
        let other_forms = if is_settled { Box::default() } else { self.other_forms(arrival, at) };
        let mut pending = Pending {
            tag,
            sender,
            is_from_known: self.ledger.knows(sender),
            since: self.stopwatch.reading(),
            arrival: self.arrivals,
            form,
            other_forms,
            listed: None,
            is_forbidden: false,
            is_passed: false,
        };
        let manifest = self.listings.manifest_in_use(stream.hint());
        let found = self.use_listing(pending.forms(), time);
        if let Ok((form, listed)) = &found
            && !self.room.is_occupied_for(&stream, sender)
        {
            let with_line_feed = form.has_line_feed.then(|| [datagram, b"\n"].concat());
            let payload = with_line_feed.as_deref().unwrap_or(datagram);
            return report(tag, self.ledger.deliver(form, listed, sender, payload));
        }
        // Even a surplus copy waits: the next manifest may list the same payload again.
        pending.is_forbidden = matches!(found, Err(Rejection::Forbidden));
        let seat = self.room.add(pending, datagram, manifest);
        report(tag, Verdict::Waiting);
        if let Ok((form, listed)) = found {
            self.room.list(seat, form, listed);
            self.release(report);
        }
    }

    fn other_forms(&self, arrival: &Arrival<'_>, at: usize) -> Box<[Form]> {
        let in_streams = arrival.other_streams().map(|stream| Form {
            digest: self.digests.in_stream(at, &stream),
            stream,
            has_line_feed: false,
        });
        let line = arrival.is_line.then(|| [arrival.datagram, b"\n"].concat());
        let as_line = line.iter().flat_map(|line| {
            let form = |stream: &Stream| Form {
                digest: Digests::of(line, stream),
                stream: *stream,
                has_line_feed: true,
            };
            [&arrival.stream].into_iter().chain(arrival.further_streams()).map(form)
        });
        in_streams.chain(as_line).collect()
    }

    /// Uses up the nearest listing of any of a payload's forms that is still fresh and trusted.
    #[inline]
    fn use_listing<'a>(
        &mut self,
        forms: impl Iterator<Item = &'a Form> + Clone,
        now: Timestamp,
    ) -> Result<(Form, Listed), Rejection> {
        let mut refusal = Rejection::Unverifiable;
        loop {
            let find =
                |form: &'a Form| Some((self.listings.find(&form.digest, &form.stream)?, form));
            let nearest = forms.clone().filter_map(find).min_by_key(|((_, distance), _)| *distance);
            let ((number, _), form) = nearest.ok_or(refusal)?;
            let listed = self.listings.take(number);
            let (signer, signed_at) =
                (&mut self.ledger.keys[listed.key as usize], listed.stamp.signed_at);
            if self.options.is_fresh(signed_at, now)
                && Some(signed_at) > signer.floor
                && signer.is_timely(signed_at, now)
            {
                match signer.permits(&form.stream, signed_at) {
                    Ok(()) => {
                        self.listings.note_use(number, &listed, &form.stream);
                        return Ok((*form, listed));
                    }
                    Err(Rejection::Forbidden) => refusal = Rejection::Forbidden,
                    Err(_) => {}
                }
            }
        }
    }

    fn shard(
        &mut self,
        arrival: &Arrival<'_>,
        report: &mut impl FnMut(u64, Verdict<'_>),
    ) -> Result<(), Rejection> {
        let shard = Shard::parse(arrival.datagram)?;
        let Ledger { keys, admission, .. } = &mut self.ledger;
        if !shard.cargo().is_of_manifests() {
            return self.notices.read((keys, &mut admission.audit), &shard, arrival).map(drop);
        }
        let verified = self.intake.take(keys, &shard, arrival, self.stopwatch.reading())?;
        for manifest in &verified {
            self.take_manifest(manifest, arrival.time);
        }
        if !verified.is_empty() {
            self.release(report);
            self.listings.trim(
                |listed| !self.options.is_fresh(listed.stamp.signed_at, arrival.time),
                |listed, stream| self.ledger.note_absent(listed, stream),
            );
        }
        Ok(())
    }

    fn take_manifest(&mut self, verified: &Verified, now: Timestamp) {
        let Some(manifest) = verified.manifest() else { return };
        let (key, signed_at) = (verified.key(), manifest.name.id);
        let Ledger { keys, admission, .. } = &mut self.ledger;
        let id = keys[key].id;
        admission.note_manifest();
        self.manifests += 1;
        self.missing.note(
            key,
            manifest.position,
            (self.stopwatch.reading(), self.listings.count()),
        );
        if manifest.holds_marks {
            for (stamp, listing) in stamped(&manifest) {
                if let Some((mark, stream)) = Mark::from_listing(listing.digest)
                    && keys[key].permits(&stream, signed_at).is_ok()
                {
                    admission.note_mark(&id, &stream, &stamp, mark);
                    self.room.expect_no_more();
                }
            }
            return;
        }
        if keys[key].key.sealer().is_some() {
            admission
                .audit
                .note_block(id, (signed_at, block_digest(&manifest.signed_message(&id))));
        }
        if keys[key].is_before_restart(signed_at) {
            return manifest.listings().for_each(|listing| self.ledger.excuse(listing.digest));
        }
        let is_expected = !self.options.throttle
            || signed_at > *self.first_manifest_at.get_or_insert(signed_at)
            || manifest.position.is_some_and(|position| position.block == Some(0));
        let number = self.manifests;
        let listed = stamped(&manifest).map(|(stamp, Listing { stream_hint, digest, .. })| {
            (digest, Listed { key: key as u32, stream_hint, is_expected, manifest: number, stamp })
        });
        self.match_waiting(listed, now);
    }

    /// Gives a manifest's listings to the payloads that wait, and keeps the rest.
    fn match_waiting<'a>(
        &mut self,
        listings: impl Iterator<Item = (&'a Digest, Listed)>,
        now: Timestamp,
    ) {
        // After the first loss, payloads choose in their own order among equal listings.
        let (mut is_in_step, mut choosers) = (true, Vec::new());
        for (digest, listed) in listings {
            let next = is_in_step.then(|| self.room.next_if(digest)).flatten();
            let Some((seat, form)) = next else {
                is_in_step = false;
                self.listings.push_unused(digest, &listed);
                choosers.extend(self.room.take(digest));
                continue;
            };
            let signer = &mut self.ledger.keys[listed.key as usize];
            if signer.permits(&form.stream, listed.stamp.signed_at).is_ok() {
                self.listings.push_used(&listed, &form.stream);
                self.room.list(seat, form, listed);
            } else {
                self.room.put_back(seat, true);
            }
        }
        choosers.sort_unstable_by_key(|(seat, _)| *seat);
        for (seat, form) in choosers {
            match self.use_listing([&form].into_iter(), now) {
                Ok((form, listed)) => self.room.list(seat, form, listed),
                Err(reason) => self.room.put_back(seat, reason == Rejection::Forbidden),
            }
        }
    }

    fn note_time(&mut self, report: &mut impl FnMut(u64, Verdict<'_>)) {
        self.due = self.reading_before(self.options.hold);
        self.ledger
            .admission
            .note_altered_shards(self.intake.take_altered(Some(self.stopwatch.reading())));
        if self.room.holds_up_any() && self.stopwatch.since(self.released_at) >= RELEASED_EVERY {
            self.release(report);
        }
    }

    fn release(&mut self, report: &mut impl FnMut(u64, Verdict<'_>)) {
        let patience = self.patience();
        self.released_at = self.stopwatch.reading();
        self.release_with(patience, report);
    }

    fn release_with(&mut self, patience: Patience, report: &mut impl FnMut(u64, Verdict<'_>)) {
        self.room.release(patience, |digest| self.ledger.has_delivered(digest));
        self.room.send_leaving(|pending, payload| {
            report(pending.tag, self.ledger.conclude(pending, payload))
        });
    }

    fn patience(&mut self) -> Patience {
        match self.missing.any(self.due, self.listings.count()) {
            true => Patience::Full,
            false => Patience::Until(self.reading_before(self.options.hold.map(|hold| hold / 4))),
        }
    }

    /// With `None`, a reading before which nothing came.
    fn reading_before(&self, wait: Option<Duration>) -> Timestamp {
        self.stopwatch.reading().saturating_sub(wait.unwrap_or(Duration::MAX))
    }

    /// Delivers all that is listed. Of the rest it gives up copies, and what `is_hopeless`.
    fn end(
        &mut self,
        is_hopeless: impl Fn(&Pending) -> bool,
        mut report: impl FnMut(u64, Verdict<'_>),
    ) {
        self.release_with(Patience::Over, &mut report);
        self.ledger.admission.note_altered_shards(self.intake.take_altered(None));
        let decided =
            self.room.seats_where(|pending| is_hopeless(pending) || self.ledger.explains(pending));
        for seat in decided {
            self.room.remove(seat, |pending, payload| {
                report(pending.tag, self.ledger.conclude(pending, payload))
            });
        }
        self.listings.expect_no_more(|listed, stream| self.ledger.note_absent(listed, stream));
    }
}

fn stamped<'a>(manifest: &Manifest<'a>) -> impl Iterator<Item = (Stamp, Listing<'a>)> {
    let Manifest { name, ends_flow, position, count, .. } = *manifest;
    let count = count as u32;
    (0..).zip(manifest.listings()).map(move |(index, listing)| {
        let (sequence, is_last) = (listing.sequence, ends_flow && index + 1 == count);
        (Stamp { signed_at: name.id, sequence, is_last, position, index, count }, listing)
    })
}

impl fmt::Debug for DetachedVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DetachedVerifier")
            .field("counters", &self.counters())
            .finish_non_exhaustive()
    }
}
