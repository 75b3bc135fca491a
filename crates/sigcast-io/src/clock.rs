//! This process's time: the host's, a time server's, or one that stays steady while the host's steps.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use sigcast::Timestamp;
use sigcast::clock::{Reading, SteadyClock, since_boot};

use crate::{console, os, units};

const WATCHED_EVERY: Duration = Duration::from_millis(200);

/// When the host booted, in microseconds since 1970. While it is `BY_HOST`, the time is the host's.
static BOOTED_AT: AtomicU64 = AtomicU64::new(BY_HOST);
const BY_HOST: u64 = u64::MAX;
/// How far two clocks that follow the time server can differ.
static SKEW: OnceLock<Duration> = OnceLock::new();

/// This process's time. It costs one reading of one clock.
pub fn now() -> Timestamp {
    match BOOTED_AT.load(Ordering::Relaxed) {
        BY_HOST => host_time(),
        booted_at => Timestamp::from_micros(booted_at).saturating_add(since_boot()),
    }
}

/// Makes [`now`] count from boot, so that no step of the host's clock moves it. Only the first call
/// does so and returns `true`. That caller then keeps the time right, with [`set_boot_time`].
pub fn count_from_boot(booted_at: Timestamp) -> bool {
    BOOTED_AT
        .compare_exchange(BY_HOST, booted_at.as_micros(), Ordering::Relaxed, Ordering::Relaxed)
        .is_ok()
}

pub fn set_boot_time(booted_at: Timestamp) {
    BOOTED_AT.store(booted_at.as_micros().min(BY_HOST - 1), Ordering::Relaxed);
}

/// The time between two instants, whichever is the earlier.
pub fn distance(one: Timestamp, other: Timestamp) -> Duration {
    Duration::from_micros(one.as_micros().abs_diff(other.as_micros()))
}

pub fn set_clock_skew(skew: Duration) {
    SKEW.get_or_init(|| skew);
}

pub fn clock_skew() -> Option<Duration> {
    SKEW.get().copied()
}

/// The host's wall clock, whatever [`now`] goes by.
pub fn host_time() -> Timestamp {
    SystemTime::now().into()
}

/// From here on, [`now`] follows a step of the host's clock only once that has lasted. It
/// changes nothing where a time server gives the time.
pub fn hold_steady() -> anyhow::Result<()> {
    let mut clock = SteadyClock::new(Reading::now());
    if !count_from_boot(clock.booted_at()) {
        return Ok(());
    }
    os::spawn("clock", move || {
        loop {
            std::thread::sleep(WATCHED_EVERY);
            let (before, reading) = (clock.clone(), Reading::now());
            clock.observe(reading);
            if clock.booted_at() != before.booted_at() {
                set_boot_time(clock.booted_at());
                console::notice(format!(
                    "the host's clock has stayed {}, so this process follows it",
                    describe_step(before.booted_at(), clock.booted_at())
                ));
            } else if clock.is_ignoring_a_step() && !before.is_ignoring_a_step() {
                console::warning(format!(
                    "the host's clock has stepped {}; this process follows it only if that lasts {}",
                    describe_step(clock.booted_at(), reading.booted_at()),
                    units::duration(SteadyClock::SETTLING_TIME)
                ));
            }
        }
    })
    .map(drop)
}

fn describe_step(from: Timestamp, to: Timestamp) -> String {
    let direction = if to > from { "ahead" } else { "back" };
    format!("{} {direction}", units::duration(distance(from, to)))
}
