//! The authentic commands of one key that a verifier remembers.

use std::collections::VecDeque;

use hashbrown::HashMap;
use sha2::{Digest, Sha256};
use sigcast_core::command::{Authentic, Code, Serial};
use sigcast_core::replay::{Entry, Floor, HeapWindow};

use crate::flow::Stream;

const DELIVERED: usize = 1 << 16;
/// Refused commands have room of their own, so that replaying them pushes out no delivered one.
const REFUSED: usize = 1 << 15;

type MaskValue = [u8; 16];

/// What tells one authentic command from all others.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) serial: Serial,
    pub(super) mask: MaskValue,

    pub(super) fingerprint: [u8; 8],
}

/// What a command acts on: a digest of its stream and of the values of the fields that make a target.
/// Commands are held to their order only within one target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Target([u8; 16]);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    /// The command is new, or has only been refused.
    Undelivered,
    Delivered,
    /// Another command had its mask.
    ReusedMask,
}

/// What becomes of the oldest commands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retention {
    /// They are forgotten, and the floor rises over them.
    UnderFloor,
    /// They are forgotten, but each target's newest serial is kept, and that refuses them.
    Superseded,
    /// They are kept, since nothing else would refuse a copy.
    Kept,
}

pub(super) struct Seen {
    retention: Retention,
    masks: HashMap<MaskValue, Known>,
    /// This window's floor covers the commands that are forgotten.
    delivered: HeapWindow<Serial, MaskValue, Target>,
    refused: VecDeque<MaskValue>,
    newest_for: HashMap<Target, Serial>,
    /// The newest of all from before the targets were last redefined. It counts for every target.
    newest_for_all: Option<Serial>,

    /// All up to this is refused.
    pub(super) floor: Floor<Serial>,
    pub(super) newest: Option<Serial>,
}

struct Known {
    fingerprint: [u8; 8],
    is_delivered: bool,
}

impl Identity {
    pub(super) fn of(command: &Authentic<'_>) -> Self {
        let Authentic { header, fingerprint, .. } = *command;
        Self { serial: header.serial, mask: header.mask, fingerprint }
    }
}

impl Target {
    /// `fields` are positions in `codes`.
    pub(super) fn of(stream: &Stream, fields: &[usize], codes: &[Code<'_>]) -> Self {
        if fields.is_empty() {
            return Self(stream.subject().as_chunks().0[0]);
        }
        let mut hash = Sha256::new_with_prefix("sigcast/1/command-target\0");
        hash.update(stream.subject());
        for &field in fields {
            let (kind, number, content): (u8, u128, &[u8]) = match codes[field] {
                Code::Absent => (0, 0, &[]),
                Code::Number(number) => (1, number, &[]),
                Code::Content(content) => (2, content.len() as u128, content),
            };
            hash.update([kind]);
            hash.update(number.to_be_bytes());
            hash.update(content);
        }
        Self(hash.finalize().as_chunks().0[0])
    }
}

impl Seen {
    pub(super) fn new(retention: Retention) -> Self {
        let mut delivered = HeapWindow::default();
        delivered.set_room(DELIVERED + 1);
        Self {
            retention,
            // At most half full, the map never has to grow.
            masks: HashMap::with_capacity(2 * (DELIVERED + REFUSED) + 4),
            delivered,
            refused: VecDeque::with_capacity(REFUSED + 1),
            newest_for: HashMap::with_capacity(16),
            newest_for_all: None,
            floor: Floor::default(),
            newest: None,
        }
    }

    /// Call this when other fields make a target. Any earlier command may have been for any new target.
    pub(super) fn redefine_targets(&mut self) {
        self.newest_for = HashMap::with_capacity(2 * DELIVERED + 2);
        self.newest_for_all = self.newest;
    }

    pub(super) fn sighting(&self, command: &Identity) -> Sighting {
        match self.masks.get(&command.mask) {
            Some(known) if known.fingerprint != command.fingerprint => Sighting::ReusedMask,
            Some(known) if known.is_delivered => Sighting::Delivered,
            _ => Sighting::Undelivered,
        }
    }

    /// The serial of a delivered command that comes after this one, for the same target.
    pub(super) fn superseder(&self, serial: Serial, target: &Target) -> Option<Serial> {
        let newest = self.newest_for.get(target).copied().max(self.newest_for_all)?;
        // Two signers can give the same serial, but so does a copy of a command that is forgotten.
        (serial < newest || (serial == newest && self.delivered.floor().covers(serial)))
            .then_some(newest)
    }

    pub(super) fn note_refused(&mut self, command: &Identity) {
        let known = Known { fingerprint: command.fingerprint, is_delivered: false };
        if self.masks.try_insert(command.mask, known).is_err() || self.retention == Retention::Kept
        {
            return;
        }
        self.refused.push_back(command.mask);
        if self.refused.len() > REFUSED
            && let Some(oldest) = self.refused.pop_front()
            && self.masks.get(&oldest).is_some_and(|known| !known.is_delivered)
        {
            self.masks.remove(&oldest);
        }
    }

    pub(super) fn note_delivered(&mut self, command: &Identity, target: Target) {
        let &Identity { serial, mask, fingerprint } = command;
        self.masks.insert(mask, Known { fingerprint, is_delivered: true });
        self.newest = self.newest.max(Some(serial));
        let newest = self.newest_for.entry(target).or_insert(serial);
        *newest = serial.max(*newest);
        if self.retention == Retention::Kept {
            return;
        }
        if self.delivered.entry(serial, mask, || target).is_none() {
            self.forget(Entry { date: serial, name: mask, value: target });
        } else if self.delivered.count() > DELIVERED
            && let Some(oldest) = self.delivered.forget_oldest()
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, forgotten: Entry<Serial, MaskValue, Target>) {
        let Entry { date: serial, name: mask, value: target } = forgotten;
        self.masks.remove(&mask);
        if self.retention == Retention::UnderFloor {
            self.floor.raise(serial);
            if self.newest_for.get(&target) == Some(&serial) {
                self.newest_for.remove(&target);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    fn command(number: usize) -> Identity {
        Identity {
            serial: Serial::new(Timestamp::default(), number as u64),
            mask: (number as u128).to_be_bytes(),
            fingerprint: [0; 8],
        }
    }

    fn target(number: usize) -> Target {
        Target::of(&Stream::named(&number.to_string()), &[], &[])
    }

    /// Each command has a target of its own, and there are ten more than fit.
    fn overfilled(retention: Retention) -> Seen {
        let mut seen = Seen::new(retention);
        (1..=DELIVERED + 10).for_each(|n| seen.note_delivered(&command(n), target(n)));
        seen
    }

    #[test]
    fn a_limit_on_age_bounds_masks_and_targets_and_the_floor_covers_the_rest() {
        let seen = overfilled(Retention::UnderFloor);
        assert_eq!((seen.masks.len(), seen.newest_for.len()), (DELIVERED, DELIVERED));
        assert_eq!(seen.floor.date(), Some(command(10).serial));
    }

    #[test]
    fn with_no_limit_on_age_no_floor_rises_and_a_copy_is_still_known() {
        let seen = overfilled(Retention::Kept);
        assert!(seen.floor.date().is_none() && seen.sighting(&command(1)) == Sighting::Delivered);
        let seen = overfilled(Retention::Superseded);
        assert_eq!((seen.floor.date(), seen.masks.len()), (None, DELIVERED));
        assert!(seen.superseder(command(1).serial, &target(1)).is_some());
        assert!(seen.superseder(command(0).serial, &target(0)).is_none());
    }

    #[test]
    fn refused_commands_are_bounded_and_push_out_no_delivered_one() {
        let mut seen = Seen::new(Retention::UnderFloor);
        seen.note_refused(&command(0));
        seen.note_delivered(&command(0), target(0));
        (1..=2 * REFUSED).for_each(|n| seen.note_refused(&command(n)));
        assert_eq!((seen.masks.len(), seen.floor.date()), (REFUSED + 1, None));
        assert!(seen.sighting(&command(0)) == Sighting::Delivered);
    }
}
