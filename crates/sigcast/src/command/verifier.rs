//! Checks commands, each alone and at once.

use std::fmt;
use std::time::Duration;

use sigcast_core::command::{Authentic, Claim, Serial, Value};

use super::key::PublicKey;
use super::products::Products;
use super::seen::{Identity, Retention, Seen, Sighting, Target};
use super::trust::Trust;
use super::verdict::{Command, Verdict};
use crate::flow::{Rejection, Stream};
use crate::key::KeyId;
use crate::trust::{Keys, Latest};
use crate::{Error, Timestamp};

/// Which commands are too old to obey. None is delivered twice in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// Those dated further than this before or after their arrival.
    Clock(Duration),
    /// Those dated further than this before the newest that their key has had delivered. A command
    /// that is held back, with all after it, can be delivered any time later.
    Serials(Duration),
    /// None, as for a recording. Memory then grows with each command, or under [`Order::Enforced`]
    /// with each target.
    Any,
}

/// Whether a command is delivered after one that was signed later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// A command is [superseded](Verdict::Superseded) by a delivered one with a higher [`Serial`] and the
    /// same key, stream and [target](Trust::target_fields). This is for commands that are obeyed.
    Enforced,
    /// Commands are delivered in any order. This is for reading a recording.
    Ignored,
}

/// Verifies the commands of any number of keys and streams.
pub struct Verifier {
    keys: Vec<Trusted>,
    /// Keys that are not trusted now, in case they come back.
    floors: Vec<(KeyId, Serial)>,
    unsafe_keys: Vec<KeyId>,
    latest: Latest,
    freshness: Freshness,
    order: Order,
}

struct Trusted {
    key: PublicKey,
    /// A command needs one of them.
    grants: Vec<Trust>,
    /// The positions of the fields that make a target.
    target: Vec<usize>,
    hashes: Products,
    seen: Seen,
}

/// The terms on which a datagram is judged.
struct Arrival<'s> {
    stream: &'s Stream,
    /// Empty if only the stream's hash is known.
    stream_name: &'s str,
    time: Timestamp,
    freshness: Freshness,
    order: Order,
    /// Whether the signed list that the keys are from has ended.
    has_ended: bool,
}

impl Verifier {
    /// Hashes all entries of each key's tables, which takes some tens of milliseconds. A key that is given
    /// several times may command what any of them allows.
    ///
    /// [`Order`] is enforced unless `freshness` is [`Freshness::Any`].
    pub fn new(keys: impl Into<Keys<Trust>>, freshness: Freshness) -> Result<Self, Error> {
        let order = if freshness == Freshness::Any { Order::Ignored } else { Order::Enforced };
        Self::with_order(keys, freshness, order)
    }

    /// As [`new`](Self::new), for a device with no limit on age, or a recording that is held to one.
    pub fn with_order(
        keys: impl Into<Keys<Trust>>,
        freshness: Freshness,
        order: Order,
    ) -> Result<Self, Error> {
        let (keys, (floors, unsafe_keys, latest)) = (keys.into(), Default::default());
        keys.ensure_any()?;
        let mut verifier = Self { keys: Vec::new(), floors, unsafe_keys, latest, freshness, order };
        verifier.set_keys(keys);
        Ok(verifier)
    }

    /// Trusts these from now on, which may be none. What has been delivered is not delivered again,
    /// and an unsafe key stays unsafe. A signed list that is older than the last changes nothing.
    pub fn set_keys(&mut self, keys: impl Into<Keys<Trust>>) {
        let keys = keys.into();
        if self.latest.is_past(&keys) {
            return;
        }
        self.latest.take(&keys);
        let retention = match (self.freshness, self.order) {
            (Freshness::Any, Order::Ignored) => Retention::Kept,
            (Freshness::Any, Order::Enforced) => Retention::Superseded,
            _ => Retention::UnderFloor,
        };
        self.keys.iter_mut().for_each(|trusted| trusted.grants.clear());
        for grant in keys.entries {
            match self.keys.iter_mut().find(|trusted| trusted.key.id() == grant.key.id()) {
                Some(trusted) => trusted.grants.push(grant),
                None => self.keys.push(Trusted {
                    key: grant.key.clone(),
                    hashes: Products::of_hashes(&grant.key, None),
                    grants: vec![grant],
                    target: Vec::new(),
                    seen: Seen::new(retention),
                }),
            }
        }
        let withdrawn = self.keys.extract_if(.., |trusted| trusted.grants.is_empty());
        for Trusted { key, seen, .. } in withdrawn {
            self.floors.extend(seen.newest.max(seen.floor.date()).map(|floor| (key.id(), floor)));
        }
        self.keys.iter_mut().for_each(Trusted::define_target);
        for (key, floor) in std::mem::take(&mut self.floors) {
            self.raise_floor(key, floor);
        }
    }

    /// Refuses all of this key's commands up to `floor`, as after a restart.
    pub fn raise_floor(&mut self, key: KeyId, floor: Serial) {
        let trusted = self.keys.iter_mut().find(|trusted| trusted.key.id() == key);
        match (trusted, self.floors.iter_mut().find(|(id, _)| *id == key)) {
            (Some(trusted), _) => trusted.seen.floor.raise(floor),
            (_, Some((_, kept))) => *kept = floor.max(*kept),
            _ => self.floors.push((key, floor)),
        }
    }

    /// Refuses all of this key's commands for good, as after a restart for a key that was
    /// [unsafe](Verdict::UnsafeKey).
    pub fn distrust(&mut self, key: KeyId) {
        if !self.unsafe_keys.contains(&key) {
            self.unsafe_keys.push(key);
        }
    }

    /// `arrived` counts under [`Freshness::Clock`]. Unless that is [`Freshness::Serials`], it also shows whether a
    /// signed trust list has ended.
    pub fn verify<'a>(
        &'a mut self,
        datagram: &'a [u8],
        stream: &Stream,
        arrived: Timestamp,
    ) -> Verdict<'a> {
        self.judge(datagram, stream, "", arrived)
    }

    /// As [`verify`](Self::verify), with the stream's name, which a [limit](Trust::streams) such as `north*` needs.
    pub fn verify_named<'a>(
        &'a mut self,
        datagram: &'a [u8],
        stream: &str,
        arrived: Timestamp,
    ) -> Verdict<'a> {
        self.judge(datagram, &Stream::named(stream), stream, arrived)
    }

    fn judge<'a>(
        &'a mut self,
        datagram: &'a [u8],
        stream: &Stream,
        stream_name: &str,
        time: Timestamp,
    ) -> Verdict<'a> {
        let claim = match Claim::parse(datagram) {
            Ok(claim) => claim,
            Err(reason) => return Verdict::Rejected(reason),
        };
        let (freshness, order) = (self.freshness, self.order);
        // Without a clock, only the commands' own dates show that the list has ended.
        let has_clock = !matches!(freshness, Freshness::Serials(_));
        let now = if has_clock { time } else { claim.header.serial.signed_at() };
        let has_ended = order == Order::Enforced && self.latest.has_ended(now);
        let arrival = Arrival { stream, stream_name, time, freshness, order, has_ended };
        let mut refusal = Rejection::UnknownKey;
        let hint = claim.header.key_hint;
        for trusted in self.keys.iter_mut().filter(|trusted| trusted.key.core().hint() == hint) {
            // The signature comes first, since it is cheap, and so all other verdicts are facts about a real command.
            match trusted.key.core().verify(&claim, stream, &mut trusted.hashes) {
                Ok(ref command) => return trusted.admit(command, &arrival, &mut self.unsafe_keys),
                Err(reason) => refusal = reason,
            }
        }
        Verdict::Rejected(refusal)
    }
}

impl Trusted {
    fn define_target(&mut self) {
        let is_named_by_all =
            |field: &usize| self.grants.iter().all(|grant| grant.target.contains(field));
        let target = Vec::from_iter((0..self.key.schema().fields.len()).filter(is_named_by_all));
        if target != self.target {
            self.target = target;
            self.seen.redefine_targets();
        }
    }

    fn admit<'a>(
        &'a mut self,
        command: &Authentic<'a>,
        arrival: &Arrival<'_>,
        unsafe_keys: &mut Vec<KeyId>,
    ) -> Verdict<'a> {
        let (key, identity) = (self.key.id(), &Identity::of(command));
        if unsafe_keys.contains(&key) {
            return Verdict::UnsafeKey { key };
        }
        match self.seen.sighting(identity) {
            Sighting::Undelivered => {}
            Sighting::Delivered => return Verdict::Duplicate,
            Sighting::ReusedMask => {
                unsafe_keys.push(key);
                return Verdict::UnsafeKey { key };
            }
        }
        let target = Target::of(arrival.stream, &self.target, &command.codes);
        let refusal = (!self.is_fresh(identity.serial, arrival))
            .then_some(Verdict::Rejected(Rejection::Stale))
            .or_else(|| objection(&self.key, &self.grants, command, arrival))
            .or_else(|| {
                let newest = self.seen.superseder(identity.serial, &target)?;
                (arrival.order == Order::Enforced).then_some(Verdict::Superseded { newest })
            });
        if let Some(refusal) = refusal {
            // A refused command has used its mask too.
            self.seen.note_refused(identity);
            return refusal;
        }
        self.seen.note_delivered(identity, target);
        self.hashes.remember();
        Verdict::Delivered(Command { key: &self.key, serial: identity.serial, body: command.body })
    }

    fn is_fresh(&self, serial: Serial, arrival: &Arrival<'_>) -> bool {
        let is_recent = match (arrival.freshness, self.seen.newest) {
            (Freshness::Clock(max_age), _) => serial.signed_at().is_within(max_age, arrival.time),
            (Freshness::Serials(lag), Some(newest)) => {
                newest.signed_at().saturating_since(serial.signed_at()) <= lag
            }
            _ => true,
        };
        is_recent && !self.seen.floor.covers(serial)
    }
}

/// Why none of `grants` allows the command. One grant must allow its date, its stream and all its values.
fn objection<'a>(
    key: &'a PublicKey,
    grants: &[Trust],
    command: &Authentic<'a>,
    arrival: &Arrival<'_>,
) -> Option<Verdict<'a>> {
    let date = command.header.serial.signed_at();
    let current = grants.iter().filter(|grant| grant.scope.covers(date));
    if arrival.has_ended || current.clone().next().is_none() {
        return Some(Verdict::Rejected(Rejection::OutsideValidity));
    }
    let for_stream =
        current.filter(|grant| grant.allows_stream(arrival.stream, arrival.stream_name));
    let Some(objection) = for_stream.map(|grant| grant.objection(&command.codes)).min() else {
        return Some(Verdict::ForbiddenStream);
    };
    objection.map(|at| {
        let field = &key.schema().fields[at];
        let value = field.value(command.codes[at]).unwrap_or(Value::Absent);
        Verdict::Forbidden { field: &field.name, value }
    })
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.keys.iter().map(|trusted| &trusted.key)).finish()
    }
}
