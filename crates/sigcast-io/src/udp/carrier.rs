//! Whether an output's cable is pulled. The kernel then takes each datagram, and drops it without a word.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::interface::Interface;
use super::links::Watch;

/// How often an output without a carrier asks whether its route has moved.
const ASK_EVERY: Duration = Duration::from_secs(1);

/// One for all outputs, of which there may be thousands.
static UNPLUGGED: LazyLock<Mutex<Unplugged>> = LazyLock::new(|| {
    let watch = Watch::new();
    Mutex::new(Unplugged { watch, names: Interface::unplugged().unwrap_or_default(), changes: 1 })
});

struct Unplugged {
    watch: Watch,
    names: HashSet<String>,
    changes: u64,
}

#[derive(Default)]
pub(super) struct Carrier {
    changes_seen: u64,
    /// The interface that lacks it, and when that was found.
    lost: Option<(String, Instant)>,
}

impl Carrier {
    /// Call it several times a second.
    pub(super) fn review(&mut self, chosen: Option<&Interface>, destination: SocketAddr) {
        let all = &mut *UNPLUGGED.lock().unwrap_or_else(PoisonError::into_inner);
        if all.watch.look(!all.names.is_empty()).is_some()
            && let Some(names) = Interface::unplugged().filter(|names| *names != all.names)
        {
            (all.names, all.changes) = (names, all.changes + 1);
        }
        let is_due = self.lost.as_ref().is_some_and(|(_, found)| found.elapsed() > ASK_EVERY);
        if std::mem::replace(&mut self.changes_seen, all.changes) == all.changes && !is_due {
            return;
        }
        let own = || chosen.cloned().or_else(|| Interface::routed_to(destination));
        self.lost = (!all.names.is_empty())
            .then(own)
            .flatten()
            .filter(|own| all.names.contains(&own.name))
            .map(|own| (own.name, Instant::now()));
    }

    /// The name of the interface, while it has no carrier.
    #[inline]
    pub(super) fn lacking(&self) -> Option<&str> {
        self.lost.as_ref().map(|(name, _)| name.as_str())
    }
}
