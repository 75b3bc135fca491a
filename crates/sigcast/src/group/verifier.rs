//! Holds packets until their signatures are checked, which the caller can do on any threads.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hashlink::{LinkedHashMap, LruCache};

use super::binding::Binding;
use super::epoch::EpochKey;
use super::pending::{Held, State};
use super::public::Group;
use super::queues::{Queues, Source};
use super::reuse::{Exposure, SpentTokens};
use super::seen::{Horizon, Mark, Seen};
use super::trailer::{self, Form, Trailer};
use super::verdict::{Delivery, Verdict};
use super::{debug_as, ip, seconds, signature};
use crate::budget::{self, Budget, Outcome, Payment, Sender};
use crate::flow::Rejection;
use crate::hash::Digest;
use crate::key::KeyId;
use crate::{Error, Senders, Timestamp};

/// A failed check is charged as 80 slow ones of a flow, which leaves them a tenth of a core.
const SURCHARGE: i64 = 79;
const REMEMBERED_CLAIMS: usize = 1024;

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
    options: VerifierOptions,
    queues: Queues,
    verdicts: VecDeque<(u64, Verdict)>,
    /// The claims whose signatures have lately verified.
    valid: LruCache<Digest, ()>,
    seen: Seen,
    spent: SpentTokens,
    /// At most one for each epoch.
    exposures: Vec<Exposure>,
    budget: Budget,
    senders: Senders,
    scratch: Vec<u8>,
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
pub struct Checked {
    ticket: Ticket,
    is_valid: bool,
}

struct Ticket {
    source: Source,
    claim: Digest,
    t1: [u8; 48],
    payment: Payment,
    /// A replay earns its sender nothing.
    is_new: bool,
}

impl VerifierOptions {
    /// Refuses what is dated over ten seconds from its arrival, and limits failed checks.
    pub fn live() -> Self {
        let (max_age, not_before) = (Some(Duration::from_secs(10)), Timestamp::default());
        Self { max_age, throttles: true, not_before, accepts_forgeable: false }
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
            options: options.clone(),
            queues: Queues::new(),
            verdicts: VecDeque::new(),
            valid: LruCache::new(REMEMBERED_CLAIMS),
            seen: Seen::default(),
            spent: SpentTokens::new(options.max_age.is_some()),
            exposures: Vec::new(),
            budget: Budget::new(options.throttles, budget::DEEP),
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
            let earlier = self.groups.iter().find(|known| known.id() == group.id());
            let known = trusted.get(&group.hint()).or(earlier);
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
        self.queues.is_full(self.name(sender))
    }

    /// The next signature to check, with the flows taking turns.
    pub fn next_check(&mut self, now: Timestamp) -> Option<Check> {
        loop {
            let (source, held) = self.queues.choose()?;
            let claim = held.claim.id;
            if self.valid.contains_key(&claim) {
                self.settle(source, &claim, Ok(()));
            } else if let Some(payment) = self.budget.pay(source.sender, now) {
                let parts = |trailer: Trailer<'_>| (trailer.t1(), trailer.signature.into());
                let (t1, signature) =
                    Trailer::parse(&held.bytes).map_or(([0; 48], Vec::new()), parts);
                let is_new = !self.seen.contains(held.mark);
                let ticket = Ticket { source, claim, t1, payment, is_new };
                let (key, message) = (held.key.clone(), held.claim.message);
                return Some(Check { ticket, key, message, signature });
            } else {
                self.settle(source, &claim, Err(Rejection::Throttled));
            }
        }
    }

    /// Takes back a check of this verifier's.
    pub fn complete(&mut self, Checked { ticket, is_valid }: Checked) {
        let Ticket { source, claim, t1, payment, is_new } = ticket;
        if is_valid {
            self.valid.insert(claim, ());
            if self.spent.is_reused(&t1, &claim) {
                self.expose(source, &claim);
            }
        }
        let wasted = Outcome::Wasted { surcharge: SURCHARGE };
        self.budget.settle(payment, if is_valid && is_new { Outcome::New } else { wasted });
        self.settle(source, &claim, is_valid.then_some(()).ok_or(Rejection::BadSignature));
    }

    /// Verifies packets from one sender on this thread, and returns their verdicts in their order. Do
    /// not mix this with [`push`](Self::push): verdicts that were not popped yet are dropped.
    pub fn verify_all<'a>(
        &mut self,
        packets: impl IntoIterator<Item = &'a [u8]>,
        sender: Option<SocketAddr>,
        arrived: Timestamp,
    ) -> Vec<Verdict> {
        self.check_all(arrived);
        self.verdicts.clear();
        for (tag, packet) in (0..).zip(packets) {
            if self.is_full(sender) {
                self.check_all(arrived);
            }
            self.push(packet, tag, sender, arrived);
        }
        self.check_all(arrived);
        let mut verdicts = Vec::from(std::mem::take(&mut self.verdicts));
        verdicts.sort_by_key(|(tag, _)| *tag);
        verdicts.into_iter().map(|(_, verdict)| verdict).collect()
    }

    /// The next verdict and its packet's tag. Take them all after each step, since they are not bounded.
    pub fn pop(&mut self) -> Option<(u64, Verdict)> {
        self.verdicts.pop_front()
    }

    fn check_all(&mut self, now: Timestamp) {
        while let Some(check) = self.next_check(now) {
            self.complete(check.run());
        }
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
        let group = self.groups.iter().find(|group| group.hint() == trailer.stamp.group);
        let group = group.ok_or(Rejection::UnknownKey)?;
        let key = trailer.key_in(group)?;
        if trailer.is_late(group, seconds(arrived)) || self.is_open_to_anyone(group, key.number) {
            return Err(Rejection::OutsideValidity);
        }
        if let Some(max_age) = self.options.max_age {
            let fresh =
                seconds(arrived.saturating_sub(max_age))..=seconds(arrived.saturating_add(max_age));
            let dates = [trailer.stamp.seconds, trailer.own_stamp().seconds];
            if !dates.iter().all(|date| fresh.contains(date)) {
                return Err(Rejection::Stale);
            }
            self.seen.horizon = Some(Horizon {
                oldest_fresh: *fresh.start(),
                present: self.budget.is_limited().then(|| seconds(arrived)),
            });
        }
        let claim = trailer.claim(&mut self.scratch)?;
        let flow = claim.outline.flow;
        if binding.is_some_and(|binding| trailer.stamp.tie != Some(binding.tie(&flow))) {
            return Err(Rejection::WrongStream);
        }
        let source = Source { sender, flow };
        let is_windowed = matches!(trailer.form, Form::Window { .. });
        let mark = Mark::of(&trailer, &claim, binding.map(|binding| binding.channel));
        if self.seen.contains(mark) && self.seen.contains(mark.of_signature(&trailer, &claim)) {
            self.verdicts.push_back((tag, Verdict::Duplicate));
            return Ok(());
        }
        if self.queues.is_full(sender) {
            if let Some(pending) = self.queues.get(&source).filter(|_| is_windowed) {
                pending.pass_over(claim.leaf);
            }
            return Err(Rejection::Throttled);
        }
        if is_windowed && !trailer::has_room(trailer.packet, group.suite(), trailer.is_bound()) {
            return Err(Rejection::Malformed);
        }
        self.seen.admits(mark)?;
        let state =
            if self.valid.contains_key(&claim.id) { State::Valid(None) } else { State::Waiting };
        let (bytes, stamp) = (packet.into(), trailer.stamp);
        let held = Held { tag, bytes, key, stamp, claim, mark, weight: 1, state, window: None };
        self.queues.push(source, held, &trailer);
        self.release(source);
        Ok(())
    }

    fn settle(&mut self, source: Source, claim: &Digest, outcome: Result<(), Rejection>) {
        if let Some(pending) = self.queues.get(&source) {
            pending.settle(claim, outcome);
            self.release(source);
        }
    }

    fn release(&mut self, source: Source) {
        while let Some(held) = self.queues.pop(&source) {
            let judged = (held.tag, self.judge(held));
            self.verdicts.push_back(judged);
        }
    }

    fn judge(&mut self, held: Held) -> Verdict {
        let (cover, trailer) = match (held.state, Trailer::parse(&held.bytes)) {
            (State::Valid(cover), Ok(trailer)) => (cover, trailer),
            (State::Refused(reason), _) => return Verdict::Rejected(reason),
            _ => return Verdict::Rejected(Rejection::Unverifiable),
        };
        let (group, epoch) = (held.key.charter.id, held.key.number);
        if self.is_exposed(group, epoch) {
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
        Verdict::Delivered(Delivery { signed: held.bytes, packet, cover, group, epoch, signed_at })
    }

    /// The valid signature of `claim` is the second from its token.
    fn expose(&mut self, source: Source, claim: &Digest) {
        let held = self.queues.get(&source).and_then(|pending| pending.find(claim));
        let Some(Held { key, bytes, .. }) = held else { return };
        let exposure = Exposure { group: key.charter.id, epoch: key.number, packet: bytes.clone() };
        if !self.is_exposed(exposure.group, exposure.epoch) {
            self.exposures.push(exposure);
        }
    }

    fn is_exposed(&self, group: KeyId, epoch: u16) -> bool {
        self.exposures.iter().any(|exposure| exposure.group == group && exposure.epoch == epoch)
    }

    fn is_open_to_anyone(&self, group: &Group, epoch: u16) -> bool {
        (group.is_forgeable(epoch) && !self.options.accepts_forgeable)
            || self.is_exposed(group.id(), epoch)
    }

    fn name(&self, sender: Option<SocketAddr>) -> Sender {
        sender.map_or((0, 0), |sender| (self.senders.host(sender.ip()), sender.port()))
    }
}

impl Check {
    /// Does the work.
    pub fn run(self) -> Checked {
        let is_valid = signature::verify(&self.key, &self.message, &self.signature);
        Checked { ticket: self.ticket, is_valid }
    }
}

debug_as!(Verifier, |this| "{:?}", this.groups);
