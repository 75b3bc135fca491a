//! This process's time: the host's, a time server's, or one that stays steady while the host's steps.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use sigcast::Timestamp;
use sigcast::clock::since_boot;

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
