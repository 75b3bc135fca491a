//! Whether a broker can be reached, as its client reports it and as the user is told.

use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::{console, os};

/// While a broker stays down, the user is reminded this often.
const REMINDER: Duration = Duration::from_secs(60);

pub(super) struct Link {
    pub(super) name: String,
    is_down: AtomicBool,
    warned_at: Mutex<Option<Instant>>,
    /// Messages that came when there was no room, from a broker that cannot be held back.
    pub(super) dropped: AtomicU64,
}

impl Link {
    pub(super) fn new(name: String) -> Self {
        Self { name, is_down: false.into(), warned_at: None.into(), dropped: 0.into() }
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&self, why: impl Display) {
        let mut warned_at = os::lock(&self.warned_at);
        let was_down = self.is_down.swap(true, Ordering::Relaxed);
        if !was_down || warned_at.is_none_or(|time| time.elapsed() > REMINDER) {
            *warned_at = Some(Instant::now());
            console::warning(format!("{}: {why}; trying again", self.name));
        }
    }

    pub(super) fn recover(&self) {
        if self.is_down() && self.is_down.swap(false, Ordering::Relaxed) {
            console::info(format!("{} works again", self.name));
        }
    }
}
