//! Holds payloads that wait for their manifest, or for an earlier payload of their stream.
//!
//! The payloads of one stream from one host form a lane, and leave it in order of arrival. Junk
//! must not hold a lane up, so a payload is passed over once its manifest should have come.

use std::collections::VecDeque;

use hashbrown::HashMap;
use sigcast_core::hash::Digest;
use sigcast_core::{Stream, Timestamp};

use super::buffers::SpareBuffers;
use super::index::DigestIndex;
use super::listings::Listed;
use crate::budget::Sender;

/// Known senders and all others each get these limits on payloads and bytes, so that junk from
/// elsewhere pushes out only junk. Past any of the three limits the oldest payload is given up.
const MAX_PAYLOADS: usize = 1 << 14;
const MAX_BYTES: usize = 12 << 20;
const MAX_LATER_ARRIVALS: u64 = 1 << 16;
/// A streak is this many new payloads with consecutive listings. They cannot all have taken the
/// listings of identical lost payloads. Streaks are sought only near the head of a lane.
const STREAK: usize = 4;
const STREAK_SOUGHT_IN: usize = 32;

/// One way in which a payload may have been listed.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub(super) digest: Digest,
    pub(super) stream: Stream,
    /// The payload was signed with a line feed at its end.
    pub(super) has_line_feed: bool,
}

/// What is known of a payload beside its bytes.
pub(super) struct Pending {
    pub(super) tag: u64,
    pub(super) sender: Sender,
    pub(super) is_from_known: bool,
    /// The reading of the verifier's stopwatch when the payload came.
    pub(super) since: Timestamp,
    /// The payload's number among all arrivals, including those that did not wait.
    pub(super) arrival: u64,
    /// The first form to look for. Once the payload is listed, the form that was listed.
    pub(super) form: Form,
    pub(super) other_forms: Box<[Form]>,
    pub(super) listed: Option<Listed>,
    /// The payload was listed by a key that is not trusted for its stream.
    pub(super) is_forbidden: bool,
    /// Later payloads of the same lane have left before this one.
    pub(super) is_passed: bool,
}

/// Which unlisted payloads are passed over, so that they stop holding up their lane.
#[derive(Clone, Copy)]
pub(super) enum PassOver {
    /// No payload, because a manifest is missing and may still be repaired.
    Nothing,
    /// Payloads that came before this stopwatch reading, a streak, or the lane's horizon.
    Before(Timestamp),
    /// Every unlisted payload.
    All,
}

#[derive(Default)]
pub(super) struct PendingPayloads {
    /// The payloads in order of arrival. An emptied slot stays until it reaches the front.
    slots: VecDeque<Slot>,
    first: u64,
    /// The unlisted payloads in the slots before `indexed`. Without loss this index stays empty.
    unlisted: DigestIndex,
    indexed: u64,
    /// The slot after the one that was last taken for a listing.
    after_taken: u64,
    /// The same payload has come from two senders, as in a feed that is sent over two paths.
    has_two_senders: bool,
    lanes: HashMap<u64, Lane>,
    /// Lanes with a listed payload in them.
    ready_lanes: Vec<u64>,
    /// Listed payloads that no lane holds back.
    leaving: Vec<u64>,
    /// The load of unknown senders, and then that of known senders.
    loads: [Load; 2],
    spares: SpareBuffers,
}

struct Slot {
    pending: Pending,
    /// `None` once the payload has left.
    payload: Option<Vec<u8>>,
    lane: u64,
    next_in_lane: u64,
}

#[derive(Default)]
struct Lane {
    head: u64,
    tail: u64,
    listed: usize,
    is_ready: bool,
    /// The newest manifest that has listed a payload of the lane, and the first slot it listed.
    manifest: u64,
    first_listed: u64,
    /// Two manifests have listed only payloads from this slot on. One manifest is not enough: it
    /// could have matched a later payload that is identical to a lost one.
    horizon: u64,
    /// The signer has marked an end behind the horizon.
    is_ended: bool,
}

#[derive(Default)]
struct Load {
    payloads: usize,
    bytes: usize,
    /// No slot before this one holds a payload of this load.
    oldest: u64,
}

impl Pending {
    pub(super) fn forms(&self) -> impl Iterator<Item = &Form> + Clone {
        [&self.form].into_iter().chain(&self.other_forms)
    }
}

impl PendingPayloads {
    pub(super) fn len(&self) -> u64 {
        self.loads.iter().map(|load| load.payloads as u64).sum()
    }

    /// Whether a payload from `sender` would have to wait behind another.
    #[inline]
    pub(super) fn is_occupied_for(&self, stream: &Stream, sender: Sender) -> bool {
        !self.lanes.is_empty() && self.lanes.contains_key(&lane_of(stream, sender))
    }

    pub(super) fn holds_up_any(&self) -> bool {
        !self.ready_lanes.is_empty()
    }

    /// Adds a payload and returns its slot. `manifest` is the newest that its stream has used.
    #[inline]
    pub(super) fn add(&mut self, pending: Pending, payload: &[u8], manifest: u64) -> u64 {
        let (slot, name) = (self.end(), lane_of(&pending.form.stream, pending.sender));
        let new = Lane { head: slot, tail: slot, manifest, ..Lane::default() };
        let before = std::mem::replace(&mut self.lanes.entry(name).or_insert(new).tail, slot);
        let kept = self.spares.copy_of(payload);
        let load = &mut self.loads[usize::from(pending.is_from_known)];
        (load.payloads, load.bytes) = (load.payloads + 1, load.bytes + kept.capacity());
        // Grow by an eighth: a ring comes to use all its pages, so a doubling would last for good.
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve_exact(self.slots.len() / 8 + 64);
        }
        self.slots.push_back(Slot { pending, payload: Some(kept), lane: name, next_in_lane: slot });
        self.slot(before).next_in_lane = slot;
        slot
    }

    /// Takes the oldest unlisted payload if it has this digest. This fast path needs no index.
    #[inline]
    pub(super) fn next_if(&mut self, digest: &Digest) -> Option<(u64, Form)> {
        self.indexed = self.indexed.max(self.first);
        while self.unlisted.is_empty()
            && let Some(slot) = self.slots.get((self.indexed - self.first) as usize)
        {
            if slot.is_unlisted() {
                let form = slot.pending.forms().find(|form| form.digest == *digest)?;
                self.indexed += 1;
                self.after_taken = self.indexed;
                return Some((self.indexed - 1, *form));
            }
            self.indexed += 1;
        }
        None
    }

    /// Takes the oldest unlisted payload with this digest. With two senders that may be a copy, so
    /// the payload that best follows the last is taken. No payload is taken twice.
    pub(super) fn take(&mut self, digest: &Digest) -> Option<(u64, Form)> {
        for slot in self.indexed.max(self.first)..self.end() {
            self.index(slot);
        }
        self.indexed = self.end();
        let slot =
            self.unlisted.near(digest, if self.has_two_senders { self.after_taken } else { 0 })?;
        self.after_taken = slot + 1;
        let form = *self.slot(slot).pending.forms().find(|form| form.digest == *digest)?;
        self.unindex(slot);
        Some((slot, form))
    }

    /// Puts back a payload that was taken for a listing that it cannot have.
    pub(super) fn put_back(&mut self, slot: u64, is_forbidden: bool) {
        self.slot(slot).pending.is_forbidden |= is_forbidden;
        self.index(slot);
    }

    /// Gives a payload its listing. The listings of one manifest must be given in slot order.
    #[inline]
    pub(super) fn list(&mut self, slot: u64, form: Form, listed: Listed) {
        let Slot { pending, lane: name, .. } = &mut self.slots[(slot - self.first) as usize];
        (pending.form, pending.listed) = (form, Some(listed));
        let Some(lane) = self.lanes.get_mut(name).filter(|_| !pending.is_passed) else {
            return self.leaving.push(slot);
        };
        lane.listed += 1;
        if listed.stamp.is_last {
            (lane.horizon, lane.is_ended) = (lane.horizon.max(slot), true);
        } else if listed.manifest > lane.manifest {
            let before = std::mem::replace(&mut lane.first_listed, slot);
            (lane.manifest, lane.is_ended) = (listed.manifest, false);
            lane.horizon = lane.horizon.max(before.min(slot));
        }
        if !std::mem::replace(&mut lane.is_ready, true) {
            self.ready_lanes.push(*name);
        }
    }

    /// Releases each listed payload that nothing holds up. [`Self::send_leaving`] hands them over.
    ///
    /// A repeated payload may hold a lost copy's listing, so it says nothing of earlier payloads.
    pub(super) fn release(
        &mut self,
        pass_over: PassOver,
        mut is_repeat: impl FnMut(&Digest) -> bool,
    ) {
        for name in std::mem::take(&mut self.ready_lanes) {
            self.advance_lane(name, |_, _, _| false);
            while let PassOver::Before(_) = pass_over
                && let Some(streak) = self.streak_in(name, &mut is_repeat)
            {
                self.advance_lane(name, |_, number, _| number < streak);
            }
            let horizon = self.lanes.get(&name).filter(|lane| {
                let at_horizon = || &self.slots[(lane.horizon - self.first) as usize].pending.form;
                matches!(pass_over, PassOver::Before(_))
                    && lane.horizon > lane.head
                    && (lane.is_ended || !is_repeat(&at_horizon().digest))
            });
            let horizon = horizon.map_or(0, |lane| lane.horizon);
            self.advance_lane(name, |lane, number, slot| match pass_over {
                _ if lane.listed == 0 => false,
                PassOver::Nothing => false,
                PassOver::Before(reading) => number < horizon || slot.pending.since < reading,
                PassOver::All => true,
            });
            if let Some(lane) = self.lanes.get_mut(&name) {
                lane.is_ready = lane.listed > 0;
                self.ready_lanes.extend(lane.is_ready.then_some(name));
            }
        }
    }

    /// The first slot of a streak near the head of a lane.
    fn streak_in(&self, name: u64, mut is_repeat: impl FnMut(&Digest) -> bool) -> Option<u64> {
        let lane = self.lanes.get(&name).filter(|lane| lane.listed >= STREAK)?;
        let slot = |number: u64| &self.slots[(number - self.first) as usize];
        let next = |&number: &u64| (number != lane.tail).then(|| slot(number).next_in_lane);
        let mut streak = Vec::<(u64, u32, &Digest)>::with_capacity(STREAK);
        for number in std::iter::successors(Some(lane.head), next).take(STREAK_SOUGHT_IN) {
            let Pending { listed, form: Form { digest, .. }, .. } = &slot(number).pending;
            let Some(sequence) = listed.map(|listed| listed.stamp.sequence) else { continue };
            let follows = streak.last().is_none_or(|last| last.1.wrapping_add(1) == sequence);
            if !follows || streak.iter().any(|(.., earlier)| *earlier == digest) {
                streak.clear();
            }
            streak.extend((!is_repeat(digest)).then_some((number, sequence, digest)));
            if streak.len() == STREAK {
                return Some(streak[0].0);
            }
        }
        None
    }

    /// Hands over the oldest payloads, listed or not, while there are too many or they came before
    /// the reading `due`. `arrivals` counts all payloads so far.
    #[inline]
    pub(super) fn evict(
        &mut self,
        arrivals: u64,
        due: Timestamp,
        mut leave: impl FnMut(&Pending, &mut Vec<u8>),
    ) {
        while let Some(slot) = self.next_to_evict(arrivals, due) {
            self.remove(slot, &mut leave);
        }
    }

    /// The slots of the payloads that wait, and for which `is_wanted` holds.
    pub(super) fn slots_where(&self, mut is_wanted: impl FnMut(&Pending) -> bool) -> Vec<u64> {
        let slots = (self.first..).zip(&self.slots).filter(|(_, slot)| slot.payload.is_some());
        slots.filter(|(_, slot)| is_wanted(&slot.pending)).map(|(number, _)| number).collect()
    }

    /// Notes that the signer has marked an end: no manifest will come for what holds up a lane.
    pub(super) fn expect_no_more(&mut self) {
        for name in &self.ready_lanes {
            if let Some(lane) = self.lanes.get_mut(name) {
                (lane.horizon, lane.is_ended) = (lane.tail, true);
            }
        }
    }

    #[inline]
    fn next_to_evict(&mut self, arrivals: u64, due: Timestamp) -> Option<u64> {
        let front = &self.slots.front()?.pending;
        if front.since < due || arrivals - front.arrival > MAX_LATER_ARRIVALS {
            return Some(self.first);
        }
        let is_full = |load: &Load| load.payloads > MAX_PAYLOADS || load.bytes > MAX_BYTES;
        let class = self.loads.iter().position(is_full)?;
        let oldest = (self.loads[class].oldest.max(self.first)..self.end()).find(|slot| {
            let Slot { pending, payload, .. } = &self.slots[(slot - self.first) as usize];
            payload.is_some() && usize::from(pending.is_from_known) == class
        })?;
        self.loads[class].oldest = oldest;
        Some(oldest)
    }

    /// Hands over one payload, with the listed ones that it has held up.
    #[cold]
    pub(super) fn remove(&mut self, slot: u64, leave: impl FnMut(&Pending, &mut Vec<u8>)) {
        let name = self.slot(slot).lane;
        self.advance_lane(name, |_, number, _| number <= slot);
        if self.slot(slot).is_unlisted() {
            self.unindex(slot);
            self.leaving.push(slot);
        }
        self.send_leaving(leave);
    }

    /// Takes payloads off the front of a lane while they are listed or `may_pass` allows it.
    fn advance_lane(&mut self, name: u64, may_pass: impl Fn(&Lane, u64, &Slot) -> bool) {
        let Some(lane) = self.lanes.get_mut(&name) else { return };
        loop {
            let slot = &mut self.slots[(lane.head - self.first) as usize];
            if slot.pending.listed.is_some() {
                lane.listed -= 1;
                self.leaving.push(lane.head);
            } else if may_pass(lane, lane.head, slot) {
                slot.pending.is_passed = true;
            } else {
                return;
            }
            if lane.head == lane.tail {
                break;
            }
            lane.head = slot.next_in_lane;
        }
        if self.lanes.remove(&name).is_some_and(|lane| lane.is_ready) {
            self.ready_lanes.retain(|&ready| ready != name);
        }
    }

    /// Hands over the released payloads, in order of arrival.
    pub(super) fn send_leaving(&mut self, mut leave: impl FnMut(&Pending, &mut Vec<u8>)) {
        self.leaving.sort_unstable();
        for number in self.leaving.drain(..) {
            let Slot { pending, payload, .. } = &mut self.slots[(number - self.first) as usize];
            let Some(mut payload) = payload.take() else { continue };
            let load = &mut self.loads[usize::from(pending.is_from_known)];
            (load.payloads, load.bytes) = (load.payloads - 1, load.bytes - payload.capacity());
            leave(pending, &mut payload);
            self.spares.keep(payload);
        }
        let left = self.slots.iter().take_while(|slot| slot.payload.is_none()).count();
        self.slots.drain(..left);
        self.first += left as u64;
    }

    fn index(&mut self, number: u64) {
        let slot = &self.slots[(number - self.first) as usize];
        if slot.is_unlisted() {
            for form in slot.pending.forms() {
                let earlier = self.unlisted.insert(&form.digest, number);
                let copy = earlier.map(|at| &self.slots[(at - self.first) as usize].pending);
                self.has_two_senders |= copy.is_some_and(|copy| copy.sender != slot.pending.sender);
            }
        }
    }

    fn unindex(&mut self, number: u64) {
        let forms = self.slots[(number - self.first) as usize].pending.forms();
        forms.for_each(|form| self.unlisted.remove(&form.digest, number));
    }

    #[inline]
    fn slot(&mut self, number: u64) -> &mut Slot {
        &mut self.slots[(number - self.first) as usize]
    }

    #[inline]
    fn end(&self) -> u64 {
        self.first + self.slots.len() as u64
    }
}

impl Slot {
    #[inline]
    fn is_unlisted(&self) -> bool {
        self.payload.is_some() && self.pending.listed.is_none()
    }
}

/// A lane's name. If two lanes collide, their payloads merely wait in one queue.
#[inline]
fn lane_of(stream: &Stream, (host, _): Sender) -> u64 {
    u64::from_ne_bytes(stream.subject().as_chunks().0[0]) ^ host
}
