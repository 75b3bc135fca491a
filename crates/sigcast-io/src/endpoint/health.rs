//! Whether an output keeps up, and whether its input waits for it.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crate::{console, os, stopping};

/// An output that has taken nothing for this long is stuck.
const STALL: Duration = Duration::from_secs(1);
/// An output works again once it has gone this long without a failure. The time until that is said
/// doubles with each relapse, so that one which fails now and then does not fill the log.
const LEAST_CALM: Duration = Duration::from_secs(1);
const MOST_CALM: Duration = Duration::from_secs(64);

/// How long the input waits for an output that takes nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Patience {
    /// Nothing is dropped, and a file that cannot be written ends the run.
    #[default]
    Endless,
    /// The input waits until the output is stuck, since other outputs wait too.
    Brief,
    /// A live flow never waits.
    None,
}

/// What an output holds that it could not pass on yet.
pub struct Backlog<'a> {
    awaited: Awaited<'a>,
    pub holds_up_input: bool,
    pub retry_after: Duration,
}

enum Awaited<'a> {
    /// It becomes writable when there is room.
    Descriptor(BorrowedFd<'a>),
    Queue(&'a dyn Room),
}

/// A queue that another thread empties.
pub(crate) trait Room {
    /// Waits up to `wait` for room.
    fn wait(&self, wait: Duration);
}

impl<'a> Backlog<'a> {
    pub(crate) fn of(queue: &'a dyn Room, holds_up_input: bool, retry_after: Duration) -> Self {
        Self { awaited: Awaited::Queue(queue), holds_up_input, retry_after }
    }

    /// Whether the output knows which items it holds. See [`Sink::oldest_held`](crate::Sink::oldest_held).
    pub fn is_tracked(&self) -> bool {
        matches!(self.awaited, Awaited::Queue(_))
    }

    /// Waits up to `wait` for room.
    pub fn wait(&self, wait: Duration) {
        let fd = match &self.awaited {
            Awaited::Queue(queue) => return queue.wait(wait),
            Awaited::Descriptor(fd) => fd,
        };
        // A full disk, or a pipe without a reader, is writable all the time.
        if self.retry_after > Duration::from_millis(5) && os::is_writable(fd, Duration::ZERO) {
            std::thread::sleep(Duration::from_millis(1));
        }
        os::is_writable(fd, wait);
    }
}

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) patience: Patience,
    stalled_since: Option<Instant>,
    /// The latest failure, until the output works again.
    failed_at: Option<Instant>,
    has_passed_since: bool,
    recovered_at: Option<Instant>,
    calm: Duration,
    /// How long the present kind of failure takes to show again.
    lag: Duration,
    last_warning: String,
}

impl Health {
    pub(crate) fn new(patience: Patience) -> Self {
        Self { patience, calm: LEAST_CALM, lag: LEAST_CALM, ..Self::default() }
    }

    #[inline]
    pub(crate) fn note_progress(&mut self) {
        (self.stalled_since, self.has_passed_since) = (None, true);
    }

    /// The output takes nothing for now.
    pub(crate) fn note_stall(&mut self) {
        self.stalled_since.get_or_insert_with(Instant::now);
    }

    /// Warns, unless the output is down already, or has lately failed in the same way.
    pub(crate) fn fail(&mut self, warning: impl Display) {
        if self.failed_at.is_none() {
            let is_relapse = self.recovered_at.is_some_and(|time| time.elapsed() < MOST_CALM);
            self.calm = if is_relapse { MOST_CALM.min(2 * self.calm) } else { LEAST_CALM };
            self.last_warning.clear();
        }
        if !self.has_just_failed() {
            self.lag = LEAST_CALM;
            let warning = warning.to_string();
            if warning != self.last_warning {
                console::warning(&warning);
                self.last_warning = warning;
            }
        }
        (self.failed_at, self.has_passed_since) = (Some(Instant::now()), false);
    }

    /// Waits longer for a recovery, after a failure of a kind that takes this long to show.
    pub(crate) fn demand_calm(&mut self, calm: Duration) {
        (self.calm, self.lag) = (self.calm.max(calm), calm);
    }

    /// Says when the output works again. Call this several times a second.
    pub(crate) fn review(&mut self, name: impl Display) {
        if self.has_passed_since && self.failed_at.take_if(|at| at.elapsed() > self.calm).is_some()
        {
            self.recovered_at = Some(Instant::now());
            console::info(format!("{name} works again"));
        }
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failed_at.is_some()
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.stalled_since.is_some_and(|since| since.elapsed() > STALL)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.has_just_failed() || self.is_stuck()
    }

    fn has_just_failed(&self) -> bool {
        self.failed_at.is_some_and(|at| !self.has_passed_since || at.elapsed() <= self.lag)
    }

    pub(crate) fn is_waited_for(&self) -> bool {
        match self.patience {
            Patience::Endless => !(stopping::is_requested() && self.is_stuck()),
            Patience::Brief => !(self.is_failing() || self.is_stuck()),
            Patience::None => false,
        }
    }

    /// A healthy link empties a socket's buffer within a millisecond. A stuck output is tried less often.
    pub(crate) fn backlog<'a>(&self, fd: BorrowedFd<'a>, is_large: bool) -> Backlog<'a> {
        let stalled = self.stalled_since.map_or(Duration::ZERO, |since| since.elapsed());
        let retry_after =
            (stalled / 4).clamp(Duration::from_micros(100), Duration::from_millis(50));
        Backlog {
            awaited: Awaited::Descriptor(fd),
            holds_up_input: is_large && self.is_waited_for(),
            retry_after,
        }
    }
}
