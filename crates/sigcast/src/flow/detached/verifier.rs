//! Matches bare payloads with the digests that verified manifests list.

use std::time::Duration;

use sigcast_core::hash::Digest;
use sigcast_core::manifest::{Listing, Manifest};
use sigcast_core::packet::run::Mark;
use sigcast_core::packet::wire::MAX_PAYLOAD;
use sigcast_core::shard::Shard;
use sigcast_core::{Rejection, Stream, Timestamp};

use super::delivery::Deliveries;
use super::digests::Digests;
use super::listings::{Listed, Listings, MissingManifests};
use super::manifests::{ManifestChecker, Verified};
use super::pending::{Form, PassOver, Pending, PendingPayloads};
use crate::flow::verify::{Arrival, Report, Stamp, Verdict, VerifierState};

const GROUP: usize = 128;
/// How often lanes that junk holds up are looked at again.
const RELEASED_EVERY: Duration = Duration::from_millis(20);

/// The detached mode of [`Receiver`](crate::flow::Receiver), which documents the methods.
#[derive(Default)]
pub(crate) struct DetachedVerifier {
    checker: ManifestChecker,
    listings: Listings,
    missing: MissingManifests,
    pending: PendingPayloads,
    deliveries: Deliveries,
    /// A reading of the stopwatch. A payload that came before it has waited long enough.
    due: Timestamp,
    released_at: Timestamp,
    digests: Digests,
    group: Vec<Digest>,
    arrivals: u64,
    first_manifest_at: Option<Timestamp>,
}

impl DetachedVerifier {
    pub(crate) fn payloads(
        &mut self,
        state: &mut VerifierState,
        arrivals: &[Arrival<'_>],
        mut report: impl Report,
    ) {
        let mut digests = std::mem::take(&mut self.group);
        for group in arrivals.chunks(GROUP) {
            let hashed = self.digests.hash(group.iter().map(|arrival| arrival.datagram));
            hashed.in_streams(group.iter().map(|arrival| arrival.stream)).clone_into(&mut digests);
            for (at, (arrival, digest)) in group.iter().zip(&digests).enumerate() {
                self.poll(state, arrival.time, &mut report);
                self.payload(state, arrival, at, digest, &mut report);
            }
        }
        self.group = digests;
    }

    pub(crate) fn shards(
        &mut self,
        state: &mut VerifierState,
        arrivals: &[Arrival<'_>],
        mut report: impl Report,
    ) {
        for arrival in arrivals {
            self.poll(state, arrival.time, &mut report);
            let read = self.shard(state, arrival, &mut report);
            report(arrival.tag, state.admission.note_shard(read));
        }
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        state: &mut VerifierState,
        now: Timestamp,
        report: &mut impl Report,
    ) {
        if state.stopwatch.advance_within(now, state.options.hold) {
            self.note_time(state, report);
        }
        self.pending.evict(self.arrivals, self.due, |pending, payload| {
            report(pending.tag, self.deliveries.conclude(state, pending, payload))
        });
    }

    pub(crate) fn finish(&mut self, state: &mut VerifierState, report: impl Report) {
        self.end(state, |_| true, report);
    }

    pub(crate) fn stop(&mut self, state: &mut VerifierState, report: impl Report) {
        let is_any_missing = matches!(self.pass_over(state), PassOver::Nothing);
        self.end(state, |pending| pending.is_passed && !is_any_missing, report);
    }

    pub(crate) fn listed_ahead(&self) -> usize {
        self.listings.ahead()
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.pending.len()
    }

    #[inline]
    fn payload(
        &mut self,
        state: &mut VerifierState,
        arrival: &Arrival<'_>,
        at: usize,
        digest: &Digest,
        report: &mut impl Report,
    ) {
        self.arrivals += 1;
        let Arrival { datagram, tag, time, sender, stream, .. } = *arrival;
        if datagram.len() > MAX_PAYLOAD {
            return report(tag, state.admission.reject(Rejection::Malformed));
        }
        let form = Form { digest: *digest, stream, has_line_feed: false };
        // A line may be listed here with its line feed, and somewhere else without.
        let is_own = |(_, distance)| distance == 0 || !arrival.is_line;
        let is_settled = (!arrival.is_line && arrival.other_streams().next().is_none())
            || self.listings.find(digest, &stream).is_some_and(is_own);
        let other_forms = if is_settled { Box::default() } else { self.other_forms(arrival, at) };
        let mut pending = Pending {
            tag,
            sender,
            is_from_known: self.deliveries.knows(sender),
            since: state.stopwatch.reading(),
            arrival: self.arrivals,
            form,
            other_forms,
            listed: None,
            is_forbidden: false,
            is_passed: false,
        };
        let manifest = self.listings.manifest_in_use(stream.hint());
        let found = self.use_listing(state, pending.forms(), time);
        if let Ok((form, listed)) = &found
            && !self.pending.is_occupied_for(&stream, sender)
        {
            let with_line_feed = form.has_line_feed.then(|| [datagram, b"\n"].concat());
            let payload = with_line_feed.as_deref().unwrap_or(datagram);
            return report(tag, self.deliveries.deliver(state, form, listed, sender, payload));
        }
        // Even a surplus copy waits: the next manifest may list the same payload again.
        pending.is_forbidden = matches!(found, Err(Rejection::Forbidden));
        let slot = self.pending.add(pending, datagram, manifest);
        report(tag, Verdict::Waiting);
        if let Ok((form, listed)) = found {
            self.pending.list(slot, form, listed);
            self.release(state, report);
        }
    }

    fn other_forms(&self, arrival: &Arrival<'_>, at: usize) -> Box<[Form]> {
        let mut forms = Vec::new();
        for stream in arrival.other_streams() {
            let digest = self.digests.in_stream(at, &stream);
            forms.push(Form { digest, stream, has_line_feed: false });
        }
        if arrival.is_line {
            let line = [arrival.datagram, b"\n"].concat();
            let form =
                |&stream| Form { digest: Digests::of(&line, &stream), stream, has_line_feed: true };
            forms.extend([&arrival.stream].into_iter().chain(arrival.further).map(form));
        }
        forms.into()
    }

    /// Uses up the nearest listing of any of a payload's forms that is still fresh and trusted.
    #[inline]
    fn use_listing<'a>(
        &mut self,
        state: &mut VerifierState,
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
                (&mut state.keys[listed.key as usize], listed.stamp.signed_at);
            if state.options.is_fresh(signed_at, now)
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
        state: &mut VerifierState,
        arrival: &Arrival<'_>,
        report: &mut impl Report,
    ) -> Result<(), Rejection> {
        let shard = Shard::parse(arrival.datagram)?;
        if !shard.kind().is_detached() {
            return state.read_notice(&shard, arrival).map(drop);
        }
        let verified = self.checker.take(state, &shard, arrival)?;
        for manifest in &verified {
            self.take_manifest(state, manifest, arrival.time);
        }
        if !verified.is_empty() {
            self.release(state, report);
            let options = state.options.clone();
            self.listings.trim(
                |listed| !options.is_fresh(listed.stamp.signed_at, arrival.time),
                |listed, stream| note_absent(state, listed, stream),
            );
        }
        Ok(())
    }

    fn take_manifest(&mut self, state: &mut VerifierState, verified: &Verified, now: Timestamp) {
        let Some(manifest) = verified.manifest() else { return };
        let (key, signed_at) = (verified.key(), manifest.name.id);
        let VerifierState { keys, admission, stopwatch, .. } = state;
        let id = keys[key].id;
        admission.counters.manifests += 1;
        self.missing.note(key, manifest.position, (stopwatch.reading(), self.listings.count()));
        if manifest.holds_marks {
            for (stamp, listing) in stamped(&manifest) {
                if let Some((mark, stream)) = Mark::from_listing(listing.digest)
                    && keys[key].permits(&stream, signed_at).is_ok()
                {
                    admission.note_mark(&id, &stream, &stamp, mark);
                    self.pending.expect_no_more();
                }
            }
            return;
        }
        state.note_signed(key, signed_at, &manifest.signed_message(&id));
        if state.keys[key].is_before_restart(signed_at) {
            return manifest
                .listings()
                .for_each(|listing| self.deliveries.note_before_restart(listing.digest));
        }
        let is_expected = !state.options.throttle
            || signed_at > *self.first_manifest_at.get_or_insert(signed_at)
            || manifest.position.is_some_and(|position| position.block == Some(0));
        let number = state.admission.counters.manifests;
        let listed = stamped(&manifest).map(|(stamp, Listing { stream_hint, digest, .. })| {
            (digest, Listed { key: key as u32, stream_hint, is_expected, manifest: number, stamp })
        });
        self.match_waiting(state, listed, now);
    }

    /// Gives a manifest's listings to the waiting payloads, and keeps the other listings.
    fn match_waiting<'a>(
        &mut self,
        state: &mut VerifierState,
        listings: impl Iterator<Item = (&'a Digest, Listed)>,
        now: Timestamp,
    ) {
        // After the first loss, the payloads take equal listings in their own order of arrival.
        let (mut is_in_step, mut out_of_step) = (true, Vec::new());
        for (digest, listed) in listings {
            let next = is_in_step.then(|| self.pending.next_if(digest)).flatten();
            let Some((slot, form)) = next else {
                is_in_step = false;
                self.listings.push_unused(digest, &listed);
                out_of_step.extend(self.pending.take(digest));
                continue;
            };
            let signer = &mut state.keys[listed.key as usize];
            if signer.permits(&form.stream, listed.stamp.signed_at).is_ok() {
                self.listings.push_used(&listed, &form.stream);
                self.pending.list(slot, form, listed);
            } else {
                self.pending.put_back(slot, true);
            }
        }
        out_of_step.sort_unstable_by_key(|(slot, _)| *slot);
        for (slot, form) in out_of_step {
            match self.use_listing(state, [&form].into_iter(), now) {
                Ok((form, listed)) => self.pending.list(slot, form, listed),
                Err(reason) => self.pending.put_back(slot, reason == Rejection::Forbidden),
            }
        }
    }

    pub(crate) fn note_time(&mut self, state: &mut VerifierState, report: &mut impl Report) {
        self.due = reading_before(state, state.options.hold);
        let altered = self.checker.take_altered(Some(state.stopwatch.reading()));
        state.admission.note_altered_shards(altered);
        let is_due = state.stopwatch.since(self.released_at) >= RELEASED_EVERY;
        if self.pending.holds_up_any() && is_due {
            self.release(state, report);
        }
    }

    fn release(&mut self, state: &mut VerifierState, report: &mut impl Report) {
        let pass_over = self.pass_over(state);
        self.released_at = state.stopwatch.reading();
        self.release_with(state, pass_over, report);
    }

    fn release_with(
        &mut self,
        state: &mut VerifierState,
        pass_over: PassOver,
        report: &mut impl Report,
    ) {
        self.pending.release(pass_over, |digest| self.deliveries.has_delivered(digest));
        self.pending.send_leaving(|pending, payload| {
            report(pending.tag, self.deliveries.conclude(state, pending, payload))
        });
    }

    fn pass_over(&mut self, state: &VerifierState) -> PassOver {
        if self.missing.any(self.due, self.listings.count()) {
            return PassOver::Nothing;
        }
        PassOver::Before(reading_before(state, state.options.hold.map(|hold| hold / 4)))
    }

    /// Delivers every listed payload. Of the rest, gives up the explained and the hopeless.
    fn end(
        &mut self,
        state: &mut VerifierState,
        is_hopeless: impl Fn(&Pending) -> bool,
        mut report: impl Report,
    ) {
        self.release_with(state, PassOver::All, &mut report);
        state.admission.note_altered_shards(self.checker.take_altered(None));
        let is_decided = |it: &Pending| is_hopeless(it) || self.deliveries.explains(it);
        for slot in self.pending.slots_where(is_decided) {
            self.pending.remove(slot, |pending, payload| {
                report(pending.tag, self.deliveries.conclude(state, pending, payload))
            });
        }
        // A stream without payloads may be another verifier's, but a recording without any is not whole.
        if self.arrivals == 0 && state.admission.continuity().is_some_and(|found| found.is_whole())
        {
            self.listings.assume(Stream::unnamed());
        }
        self.listings.expect_no_more(|listed, stream| note_absent(state, listed, stream));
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

/// The stopwatch's reading `wait` ago. With `None`, a reading before which nothing came.
fn reading_before(state: &VerifierState, wait: Option<Duration>) -> Timestamp {
    state.stopwatch.reading().saturating_sub(wait.unwrap_or(Duration::MAX))
}

fn note_absent(state: &mut VerifierState, listed: &Listed, stream: &Stream) {
    state.admission.note_absent(&state.keys[listed.key as usize].id, stream, &listed.stamp);
}
