//! Moves a forward-secure key through its periods, on a thread beside the signer.

pub(crate) mod served;
mod store;

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sigcast::Timestamp;
use sigcast::key::{ForwardKey, SecretKey};
use sigcast_io::os::{self, lock};
use sigcast_io::{clock, console, steady, units};

use store::Store;

pub const DEFAULT_MAX_JUMP: Duration = Duration::from_secs(7 * 86_400);
/// A period is given up this long after its end, or a quarter of a period, so that its last block keeps its time.
const GRACE: Duration = Duration::from_millis(200);
/// How soon a suspend, or a step that the clock follows, is noticed.
const TICK: Duration = Duration::from_millis(100);
/// Block times never go back, so after a longer step they would be stale.
const LONGEST_STEP_BACK: Duration = Duration::from_secs(5);
const EARLIEST_WARNING: Duration = Duration::from_secs(7 * 86_400);

/// Stops its thread on drop, and the key then signs nothing.
pub struct Evolver {
    pub key: SecretKey,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    progress: Mutex<Progress>,
    changed: Condvar,
}

struct Progress {
    /// The end of the period after the stored one. No later key is used before the file has moved on.
    usable_until: Timestamp,
    failure: Option<String>,
    is_stopping: bool,
}

/// A forward-secure key with its locked file.
pub struct Evolution {
    key: ForwardKey,
    store: Store,
    max_jump: Duration,
    has_warned: bool,
    latest: Timestamp,
}

impl Evolver {
    /// Locks the file, and catches up with the clock. From then on, a brief step of the host's clock
    /// moves neither the key nor the process's time.
    pub fn start(path: &Path, max_jump: Duration) -> Result<Self> {
        served::ensure_none_left_out(path, &[])?;
        let mut evolution = Evolution::open(path, max_jump)?;
        let usable_until = console::while_waiting("catching up", Duration::from_secs(2), || {
            evolution.step(Duration::ZERO, None)
        })?;
        let progress = Progress { usable_until, failure: None, is_stopping: false };
        let shared = Arc::new(Shared { progress: progress.into(), changed: Condvar::new() });
        let (key, theirs) = (evolution.key.signing_key().clone(), shared.clone());
        let thread = Some(os::spawn("periods", move || evolution.run(&theirs))?);
        Ok(Self { key, shared, thread })
    }

    /// The time by which the key evolves, and so the one by which to date what it signs.
    pub fn signing_time(&self) -> Timestamp {
        clock::now()
    }

    /// The signing time, once the key can sign for it. This waits only if the key is more than a period
    /// behind, as after a suspend. It fails if the key could not evolve.
    pub fn usable_time(&self) -> Result<Timestamp> {
        let Shared { progress, changed } = &*self.shared;
        let mut progress = lock(progress);
        loop {
            match (&progress.failure, self.signing_time()) {
                (Some(cause), _) => return Err(anyhow!("{cause}")),
                (None, now) if now < progress.usable_until => return Ok(now),
                _ => changed.notify_all(),
            }
            progress =
                changed.wait_timeout(progress, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Evolver {
    fn drop(&mut self) {
        lock(&self.shared.progress).is_stopping = true;
        self.shared.changed.notify_all();
        self.thread.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Evolution {
    /// Leaves the key in its stored period.
    pub(crate) fn open(path: &Path, max_jump: Duration) -> Result<Self> {
        steady::hold_steady()?;
        let (store, key) = Store::open(path)?;
        check_time(&key, clock::now(), max_jump).with_context(|| path.display().to_string())?;
        Ok(Self { key, store, max_jump, has_warned: false, latest: Timestamp::default() })
    }

    pub(crate) fn key(&self) -> &ForwardKey {
        &self.key
    }

    pub(crate) fn ensure_plausible(&self, now: Timestamp) -> Result<()> {
        check_jump(&self.key, now, self.max_jump).with_context(|| self.store.name())
    }

    fn run(mut self, Shared { progress, changed }: &Shared) {
        let schedule = self.key.schedule();
        let grace = GRACE.min(schedule.period() / 4);
        loop {
            let outcome = self.step(grace, None);
            let mut progress = lock(progress);
            match outcome {
                Ok(until) => progress.usable_until = until,
                Err(cause) => progress.failure = Some(format!("{cause:#}")),
            }
            changed.notify_all();
            if progress.is_stopping || progress.failure.is_some() {
                return;
            }
            let due = schedule.start_of(self.key.period() + 1).saturating_add(grace);
            drop(changed.wait_timeout(progress, TICK.min(due.saturating_since(clock::now()))));
        }
    }

    /// Catches up with the clock, but not past `limit`. Returns until when the key may be used.
    pub(crate) fn step(&mut self, grace: Duration, limit: Option<Timestamp>) -> Result<Timestamp> {
        let (now, schedule, name) = (clock::now(), self.key.schedule(), self.store.name());
        self.ensure_plausible(now)?;
        self.latest = self.latest.max(now);
        let step_back = self.latest.saturating_since(now);
        ensure!(
            step_back <= LONGEST_STEP_BACK,
            "the clock has gone back by {}, so signing with {name} stops",
            units::duration(step_back)
        );
        let end = schedule.start_of(schedule.periods());
        let time = if now < end { now.saturating_sub(grace) } else { now };
        if self.key.advance(limit.map_or(time, |limit| time.min(limit))).context(name.clone())? {
            self.store
                .replace(&self.key)
                .context("the old period's key could not be erased, so signing stops")?;
        }
        ensure!(now < end, "{name} has come to its end; make a new key");
        let lifetime = end.saturating_since(schedule.start_of(0));
        let left = end.saturating_since(now);
        if left <= EARLIEST_WARNING.min(lifetime / 5) && !self.has_warned {
            self.has_warned = true;
            let (left, end) = (units::duration(left), units::date(end));
            console::warning(format!("{name} ends in {left}, at {end}; make a new key now"));
        }
        Ok(schedule.start_of(self.key.period() + 2).min(end))
    }
}

/// Whether a signer could start with `key` now.
pub fn check_time(key: &ForwardKey, now: Timestamp, max_jump: Duration) -> Result<()> {
    let end = key.schedule().start_of(key.schedule().periods());
    ensure!(
        now < end && key.period() < key.schedule().periods(),
        "the key expired at {}; check the clock, or make a new key and delete this one",
        units::date(end)
    );
    check_jump(key, now, max_jump)
}

fn check_jump(key: &ForwardKey, now: Timestamp, max_jump: Duration) -> Result<()> {
    let (schedule, period) = (key.schedule(), key.period());
    let (start, jump) =
        (schedule.start_of(period), now.saturating_since(schedule.start_of(period + 1)));
    // After a shorter step back, blocks are dated at the start of the period.
    ensure!(
        start.saturating_since(now) <= LONGEST_STEP_BACK,
        "the clock has gone back: it says {}, and the key holds nothing before period {period}, which begins at {}",
        units::date(now),
        units::date(start)
    );
    ensure!(
        jump <= max_jump,
        "the clock is {} past the key's period, and catching up destroys the keys between for good; \
         if it really is {}, raise --max-jump",
        units::duration(jump),
        units::date(now)
    );
    Ok(())
}
