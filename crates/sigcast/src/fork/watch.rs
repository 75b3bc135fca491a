//! Decides when a pool's secrets may also be in a copy of the whole machine, and so must be dropped.

use std::time::Duration;

use super::generation::Generation;
use crate::Timestamp;

/// The least step of the clock that counts as a jump. Threads bring their times a little out of order.
const JUMP: Duration = Duration::from_secs(3);
/// A caller polls if it comes this often, so many times in a row. Any other caller's long pause is
/// no sign of a jump.
const POLL_GAP: Duration = Duration::from_secs(1);
const STEADY_POLLS: u8 = 8;

/// Follows the machine's generation, and the times that a pool's callers bring.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) generation: Generation,
    latest: Option<Timestamp>,
    polls: u8,
    /// How many alarms there have been.
    pub(super) alarms: u64,
    alarms_at_tick: u64,
}

impl Watch {
    /// A pool that holds nothing needs no device.
    pub(super) fn new(capacity: usize) -> Self {
        let generation = (capacity > 0).then(Generation::of_this_machine).unwrap_or_default();
        Self { generation, ..Self::default() }
    }

    /// Whether all secrets made so far must be dropped. Ask before each use of one.
    #[must_use]
    pub(super) fn raises_alarm(&mut self, now: Timestamp) -> bool {
        let is_alarmed = self.generation.has_changed() | self.is_jump(now);
        self.alarms += u64::from(is_alarmed);
        is_alarmed
    }

    /// Notes that the caller has found the pool full.
    pub(super) fn note_poll(&mut self) {
        self.polls = self.polls.saturating_add(1);
    }

    /// Notes the caller's promise to come again soon. Returns whether there was an alarm since the last.
    pub(super) fn note_tick(&mut self) -> bool {
        self.polls = STEADY_POLLS;
        std::mem::replace(&mut self.alarms_at_tick, self.alarms) != self.alarms
    }

    fn is_jump(&mut self, now: Timestamp) -> bool {
        let latest = self.latest.unwrap_or(now);
        let (back, ahead) = (latest.saturating_since(now), now.saturating_since(latest));
        let is_polled = self.polls >= STEADY_POLLS;
        let is_jump = back > JUMP || (is_polled && ahead > JUMP);
        if is_jump || (!is_polled && ahead > POLL_GAP) {
            self.polls = 0;
        }
        self.latest = Some(if is_jump { now } else { now.max(latest) });
        is_jump
    }
}
