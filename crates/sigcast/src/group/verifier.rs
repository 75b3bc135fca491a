//! Holds packets until their signatures are checked, which the caller can do on any threads.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hashlink::{LinkedHashMap, LruCache};

use super::binding::Binding;
use super::epoch::EpochKey;
use super::ip::{self, Flow};
use super::pending::{Cover, Held, Pending, State};
use super::public::Group;
use super::reuse::{Exposure, SpentTokens};
use super::seen::{Horizon, Mark, Seen};
use super::signature;
use super::trailer::{self, Form, MAX_COUNT, Trailer};
use crate::budget::{Budget, Outcome, Payment, Sender};
use crate::flow::Rejection;
use crate::hash::Digest;
use crate::key::KeyId;
use crate::{Error, Senders, Timestamp};

/// What may wait: for one sender, and for all. Past half a second of checks, a queue only adds delay.
const SENDER_LIMIT: Load = Load { packets: 4096, bytes: 8 << 20, weight: 256 * MAX_COUNT };
const LIMIT: Load = Load { packets: 16_384, bytes: 32 << 20, weight: usize::MAX };
/// A failed check costs the budget of 80 in a flow, which leaves them a tenth of a core.
const SURCHARGE: i64 = 79;
const REMEMBERED: usize = 1024;

type Line = (Sender, Flow);

/// The choices of a [`Verifier`].
#[derive(Clone, Debug)]
pub struct VerifierOptions {
    max_age: Option<Duration>,
    throttles: bool,
    not_before: Timestamp,
    accepts_forgeable: bool,
}

/// Verifies the IP packets of any number of groups.
///
/// [`push`](Self::push) packets, [`run`](Check::run) each [`next_check`](Self::next_check) and hand it
/// to [`complete`](Self::complete), and [`pop`](Self::pop) the verdicts. Each flow keeps its order.
/// The more packets wait, the more of them one check settles.
pub struct Verifier {
    groups: Vec<Group>,
    max_age: Option<Duration>,
    accepts_forgeable: bool,
    /// In the order of their turns.
    busy: LinkedHashMap<Line, Pending>,
    /// Flows with nothing held, but with leaves that a window may yet cover.
    resting: LruCache<Line, Pending>,
    loads: HashMap<Sender, Load>,
    load: Load,
    verdicts: VecDeque<(u64, Verdict)>,
    valid: LruCache<Digest, ()>,
    seen: Seen,
    spent: SpentTokens,
    /// At most one for each epoch.
    exposures: Vec<Exposure>,
    budget: Budget,
    senders: Senders,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    packets: usize,
    bytes: usize,
    weight: usize,
}

/// One signature to check, which takes about two milliseconds. Its packets wait until it is completed.
#[must_use]
pub struct Check {
    ticket: Ticket,
    key: Arc<EpochKey>,
    message: Digest,
    signature: Vec<u8>,
}

/// The outcome of a [`Check`].
#[must_use]
pub struct Checked(Ticket, bool);

struct Ticket {
    line: Line,
    claim: Digest,
    t1: [u8; 48],
    payment: Payment,
    /// A replay earns its sender nothing.
    is_new: bool,
}

/// What a verifier made of one packet.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// Some member sent it, and it is here for the first time.
    Delivered(Delivery),
    /// A copy of one that has been delivered.
    Duplicate,
    /// It could not be verified.
    Rejected(Rejection),
}

/// An authentic packet.
pub struct Delivery {
    signed: Vec<u8>,
    packet: Vec<u8>,
    cover: Option<(Arc<Cover>, u8)>,
    group: KeyId,
    epoch: u16,
    signed_at: Timestamp,
}

impl VerifierOptions {
    /// Refuses what is dated over ten seconds from its arrival, and limits failed checks.
    pub fn live() -> Self {
        Self {
            max_age: Some(Duration::from_secs(10)),
            throttles: true,
            not_before: Timestamp::default(),
            accepts_forgeable: false,
        }
    }

    /// Refuses nothing for its age. Each packet must be pushed with the time at which it was recorded.
    pub fn recorded() -> Self {
        Self { max_age: None, throttles: false, ..Self::live() }
    }

    /// With `None` nothing is refused for its age, and so memory grows with the number of signatures.
    pub fn max_age(self, max_age: Option<Duration>) -> Self {
        Self { max_age, ..self }
    }

    /// Refuses what is dated in an earlier second, which a verifier before a restart may have delivered.
    pub fn not_before(self, not_before: Timestamp) -> Self {
        Self { not_before, ..self }
    }

    /// Takes packets of an epoch that [anyone can sign for](Group::is_forgeable). This is only for a
    /// recording that is known to be older than the public update, and unchanged since.
    pub fn accept_forgeable(self, accepts_forgeable: bool) -> Self {
        Self { accepts_forgeable, ..self }
    }
}

impl Verifier {
    /// Builds each group's tables, which takes some tens of milliseconds.
    pub fn new(
        groups: impl IntoIterator<Item = Group>,
        options: &VerifierOptions,
    ) -> Result<Self, Error> {
        let mut verifier = Self {
            groups: Vec::new(),
            max_age: options.max_age,
            accepts_forgeable: options.accepts_forgeable,
            busy: LinkedHashMap::new(),
            resting: LruCache::new(REMEMBERED),
            loads: HashMap::new(),
            load: Load::default(),
            verdicts: VecDeque::new(),
            valid: LruCache::new(REMEMBERED),
            seen: Seen::default(),
            spent: SpentTokens::new(options.max_age.is_some()),
            exposures: Vec::new(),
            budget: Budget::new(options.throttles),
            senders: Senders::new(),
            scratch: Vec::new(),
        };
        verifier.seen.forget_before(seconds(options.not_before));
        verifier.set_groups(groups).map(|()| verifier)
    }

    /// Trusts these for the packets that come from now on. An older copy of a trusted group changes nothing.
    pub fn set_groups(&mut self, groups: impl IntoIterator<Item = Group>) -> Result<(), Error> {
        let mut trusted = LinkedHashMap::<_, Group>::new();
        for group in groups {
            let known = trusted
                .get(&group.hint())
                .or(self.groups.iter().find(|known| known.id() == group.id()));
            let latest = known.map_or(Ok(&group), |known| known.later(&group))?.clone();
            latest.charter().tables();
            trusted.insert(latest.hint(), latest);
        }
        self.groups = trusted.into_iter().map(|(_, group)| group).collect();
        Ok(())
    }

    /// Takes a whole IP packet, whose verdict will come with its `tag`. `sender` is where it was
    /// received from, so that junk from elsewhere cannot crowd it out.
    ///
    /// A packet that `arrived` after its epoch is refused whatever date it states, since a revoked
    /// member can state any.
    pub fn push(
        &mut self,
        packet: &[u8],
        tag: u64,
        sender: Option<SocketAddr>,
        arrived: Timestamp,
    ) {
        if let Err(reason) = self.hold(packet, tag, self.name(sender), arrived, None) {
            self.verdicts.push_back((tag, Verdict::Rejected(reason)));
        }
    }

    /// As [`push`](Self::push), but a packet that was not signed with this binding is refused as
    /// [`Rejection::WrongStream`]. Each binding has a replay memory of its own, apart from that of `push`.
    pub fn push_bound(
        &mut self,
        packet: &[u8],
        tag: u64,
        sender: Option<SocketAddr>,
        arrived: Timestamp,
        binding: &Binding,
    ) {
        if let Err(reason) = self.hold(packet, tag, self.name(sender), arrived, Some(binding)) {
            self.verdicts.push_back((tag, Verdict::Rejected(reason)));
        }
    }

    /// Whether a packet of that group and epoch could be delivered if it arrived `now`.
    pub fn trusts(&self, group: KeyId, epoch: u16, now: Timestamp) -> bool {
        self.groups.iter().find(|known| known.id() == group).is_some_and(|group| {
            Some(seconds(now)) < group.end_of(epoch) && !self.is_open_to_anyone(group, epoch)
        })
    }

    /// The epochs in which a member has signed twice with one token, in the order of their discovery.
    /// Their packets are refused as [`Rejection::OutsideValidity`] from then on.
    pub fn exposures(&self) -> &[Exposure] {
        &self.exposures
    }

    /// Whether a packet from `sender` would be refused as [`Rejection::Throttled`], until checks complete.
    pub fn is_full(&self, sender: Option<SocketAddr>) -> bool {
        self.has_no_room(self.name(sender))
    }

    /// The next signature to check, with the flows taking turns.
    pub fn next_check(&mut self, now: Timestamp) -> Option<Check> {
        let mut idle = 0;
        while idle < self.busy.len() {
            let line = *self.busy.front()?.0;
            let Some(held) = self.busy.to_back(&line)?.choose() else {
                idle += 1;
                continue;
            };
            let claim = held.claim.id;
            let outcome = if self.valid.contains_key(&claim) {
                Ok(())
            } else if let Some(payment) = self.budget.pay(line.0, now) {
                let (t1, signature) = Trailer::parse(&held.bytes)
                    .map_or(([0; 48], Vec::new()), |trailer| {
                        (trailer.t1(), trailer.signature.into())
                    });
                let is_new = !self.seen.contains(held.mark);
                return Some(Check {
                    ticket: Ticket { line, claim, t1, payment, is_new },
                    key: held.key.clone(),
                    message: held.claim.message,
                    signature,
                });
            } else {
                Err(Rejection::Throttled)
            };
            self.settle(line, &claim, outcome);
            idle = 0;
        }
        None
    }

    /// Takes back a check of this verifier's.
    pub fn complete(
        &mut self,
        Checked(Ticket { line, claim, t1, payment, is_new }, is_valid): Checked,
    ) {
        if is_valid {
            self.valid.insert(claim, ());
            if self.spent.is_reused(&t1, &claim) {
                self.expose(line, &claim);
            }
        }
        if is_valid && is_new {
            self.budget.settle(payment, Outcome::New);
        } else {
            self.budget.settle(payment, Outcome::Wasted { surcharge: SURCHARGE });
        }
        self.settle(line, &claim, is_valid.then_some(()).ok_or(Rejection::BadSignature));
    }

    /// The next verdict and its packet's tag. Take them all after each step, since they are not bounded.
    pub fn pop(&mut self) -> Option<(u64, Verdict)> {
        self.verdicts.pop_front()
    }

    fn hold(
        &mut self,
        packet: &[u8],
        tag: u64,
        sender: Sender,
        arrived: Timestamp,
        binding: Option<&Binding>,
    ) -> Result<(), Rejection> {
        let trailer = Trailer::parse(packet)?;
        let group = self
            .groups
            .iter()
            .find(|group| group.hint() == trailer.stamp.group)
            .ok_or(Rejection::UnknownKey)?;
        let key = trailer.key_in(group)?;
        if trailer.is_late(group, seconds(arrived)) || self.is_open_to_anyone(group, key.number) {
            return Err(Rejection::OutsideValidity);
        }
        if let Some(max_age) = self.max_age {
            let fresh =
                seconds(arrived.saturating_sub(max_age))..=seconds(arrived.saturating_add(max_age));
            if ![trailer.stamp, trailer.own_stamp()]
                .iter()
                .all(|stamp| fresh.contains(&stamp.seconds))
            {
                return Err(Rejection::Stale);
            }
            self.seen.horizon = Some(Horizon {
                oldest_fresh: *fresh.start(),
                present: self.budget.is_limited().then(|| seconds(arrived)),
            });
        }
        let claim = trailer.claim(&mut self.scratch)?;
        if binding
            .is_some_and(|binding| trailer.stamp.tie != Some(binding.tie(&claim.outline.flow)))
        {
            return Err(Rejection::WrongStream);
        }
        let (line, is_windowed) =
            ((sender, claim.outline.flow), matches!(trailer.form, Form::Window { .. }));
        let mark = Mark::of(&trailer, &claim, binding.map(|binding| binding.channel));
        if self.seen.contains(mark) && self.seen.contains(mark.of_signature(&trailer, &claim)) {
            self.verdicts.push_back((tag, Verdict::Duplicate));
            return Ok(());
        }
        if self.has_no_room(sender) {
            if let Some(pending) = self.busy.get_mut(&line).filter(|_| is_windowed) {
                pending.pass_over(claim.leaf);
            }
            return Err(Rejection::Throttled);
        }
        if is_windowed && !trailer::has_room(trailer.packet, group.suite(), trailer.is_bound()) {
            return Err(Rejection::Malformed);
        }
        self.seen.admits(mark)?;
        let is_known = self.valid.contains_key(&claim.id);
        if !self.busy.contains_key(&line) {
            self.busy.insert(line, self.resting.remove(&line).unwrap_or_default());
        }
        let held = self.busy[&line].push((tag, packet), &trailer, key, claim, mark, is_known);
        for load in [&mut self.load, self.loads.entry(sender).or_default()] {
            load.change(held, usize::wrapping_add);
        }
        self.release(line);
        Ok(())
    }

    fn settle(&mut self, line: Line, claim: &Digest, outcome: Result<(), Rejection>) {
        if let Some(pending) = self.busy.get_mut(&line) {
            pending.settle(claim, outcome);
            self.release(line);
        }
    }

    fn release(&mut self, line: Line) {
        while let Some(held) = self.busy[&line].pop() {
            let own = self.loads.entry(line.0).or_default();
            for load in [&mut self.load, own] {
                load.change(&held, usize::wrapping_sub);
            }
            if own.packets == 0 {
                self.loads.remove(&line.0);
            }
            let judged = (held.tag, self.judge(held));
            self.verdicts.push_back(judged);
        }
        if self.busy[&line].is_empty()
            && let Some(mut pending) = self.busy.remove(&line)
            && pending.rest()
        {
            self.resting.insert(line, pending);
        }
    }

    fn judge(&mut self, held: Held) -> Verdict {
        let (cover, trailer) = match (held.state, Trailer::parse(&held.bytes)) {
            (State::Valid(cover), Ok(trailer)) => (cover, trailer),
            (State::Refused(reason), _) => return Verdict::Rejected(reason),
            _ => return Verdict::Rejected(Rejection::Unverifiable),
        };
        if self.is_exposed(held.key.charter.id, held.key.number) {
            return Verdict::Rejected(Rejection::OutsideValidity);
        }
        if let Err(reason) = self.seen.admits(held.mark) {
            return Verdict::Rejected(reason);
        }
        if !self.seen.insert(held.mark) {
            return Verdict::Duplicate;
        }
        self.seen.insert(held.mark.of_signature(&trailer, &held.claim));
        let (mut packet, signed_at) = (trailer.packet.to_vec(), trailer.signed_at());
        ip::set_len(&mut packet);
        Verdict::Delivered(Delivery {
            signed: held.bytes,
            packet,
            cover,
            group: held.key.charter.id,
            epoch: held.key.number,
            signed_at,
        })
    }

    /// The valid signature of `claim` is the second from its token.
    fn expose(&mut self, line: Line, claim: &Digest) {
        if let Some(held) = self.busy.get(&line).and_then(|pending| pending.find(claim))
            && !self.is_exposed(held.key.charter.id, held.key.number)
        {
            let (group, epoch) = (held.key.charter.id, held.key.number);
            self.exposures.push(Exposure { group, epoch, packet: held.bytes.clone() });
        }
    }

    fn is_exposed(&self, group: KeyId, epoch: u16) -> bool {
        self.exposures.iter().any(|exposure| exposure.group == group && exposure.epoch == epoch)
    }

    fn is_open_to_anyone(&self, group: &Group, epoch: u16) -> bool {
        (group.is_forgeable(epoch) && !self.accepts_forgeable) || self.is_exposed(group.id(), epoch)
    }

    fn name(&self, sender: Option<SocketAddr>) -> Sender {
        sender.map_or((0, 0), |sender| (self.senders.host(sender.ip()), sender.port()))
    }

    fn has_no_room(&self, sender: Sender) -> bool {
        self.load.reaches(LIMIT)
            || self.loads.get(&sender).is_some_and(|load| load.reaches(SENDER_LIMIT))
    }
}

impl Load {
    fn change(&mut self, held: &Held, by: fn(usize, usize) -> usize) {
        *self = Self {
            packets: by(self.packets, 1),
            bytes: by(self.bytes, held.bytes.len()),
            weight: by(self.weight, held.weight),
        };
    }

    fn reaches(self, limit: Self) -> bool {
        self.packets >= limit.packets || self.bytes >= limit.bytes || self.weight >= limit.weight
    }
}

impl Check {
    /// Does the work.
    pub fn run(self) -> Checked {
        Checked(self.ticket, signature::verify(&self.key, &self.message, &self.signature))
    }
}

impl Verdict {
    /// `delivered`, another variant's name in lower case, or a rejection's [reason](Rejection::name).
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delivered(_) => "delivered",
            Self::Duplicate => "duplicate",
            Self::Rejected(reason) => reason.name(),
        }
    }
}

impl Delivery {
    /// The IP packet without its trailer.
    pub fn packet(&self) -> &[u8] {
        &self.packet
    }

    /// The packet with a trailer that verifies and opens alone. One that a window has covered gets that
    /// window's signature, since its own was never checked.
    pub fn evidence(&self) -> Vec<u8> {
        let mut evidence = self.signed.clone();
        if let (Some((cover, index)), Ok(own)) = (&self.cover, Trailer::parse(&self.signed)) {
            cover.write(*index, &own, &mut evidence);
        }
        evidence
    }

    /// The id of its sender's group.
    pub fn group(&self) -> KeyId {
        self.group
    }

    /// The epoch of its signature.
    pub fn epoch(&self) -> u16 {
        self.epoch
    }

    /// By its sender's clock, in whole seconds.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }
}

fn seconds(time: Timestamp) -> u64 {
    time.as_micros() / 1_000_000
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.groups).finish()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Delivery({} bytes from {})", self.packet.len(), self.group)
    }
}
