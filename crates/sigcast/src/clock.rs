//! A clock that ignores brief steps of the host's clock.
//!
//! The host's clock can be set, and is sometimes set wrongly. The time since boot cannot be set, and
//! counts a suspend too. So a step shows as a change in the difference between the two.

use std::time::{Duration, SystemTime};

use crate::Timestamp;

/// A smaller difference is no step: it may come from reading the two clocks in turn.
const NOISE: Duration = Duration::from_millis(10);

/// The time since the host booted, suspends included.
#[inline]
pub fn since_boot() -> Duration {
    // The call fails only for a clock that the system lacks. WebAssembly has none, and signs nothing.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = nix::time::ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default();
    #[cfg(not(any(target_os = "linux", target_os = "android", target_family = "wasm")))]
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
    #[cfg(target_family = "wasm")]
    let time = Duration::ZERO;
    time
}

/// The host's two clocks at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The host's wall clock.
    pub host: Timestamp,
    /// See [`since_boot`].
    pub since_boot: Duration,
}

impl Reading {
    /// Reads both clocks.
    pub fn now() -> Self {
        let read = || Self { host: SystemTime::now().into(), since_boot: since_boot() };
        // A thread that loses its core between the two clocks would see a step.
        let undisturbed = (0..4).find_map(|_| {
            let (before, reading) = (since_boot(), read());
            (reading.since_boot.saturating_sub(before) < NOISE / 2).then_some(reading)
        });
        undisturbed.unwrap_or_else(read)
    }

    /// When the host booted, by its wall clock. Only a step changes this.
    pub fn booted_at(self) -> Timestamp {
        self.host.saturating_sub(self.since_boot)
    }
}

/// The host's time, less any step that has not yet lasted [long enough](Self::SETTLING_TIME).
#[derive(Clone, Debug)]
pub struct SteadyClock {
    booted_at: Timestamp,
    step: Option<Step>,
}

/// A time in which the host's clock is always ahead of the steady clock, or always behind it.
#[derive(Clone, Copy, Debug)]
struct Step {
    /// The time since boot at the step's first reading.
    began: Duration,
    /// The boot time of the reading that was nearest to the steady clock.
    nearest: Timestamp,
}

impl SteadyClock {
    /// How long a step must last to be followed.
    pub const SETTLING_TIME: Duration = Duration::from_secs(180);

    /// Starts at the host's time.
    pub fn new(reading: Reading) -> Self {
        Self { booted_at: reading.booted_at(), step: None }
    }

    /// Takes in a reading, and returns the steady time at its instant.
    ///
    /// The steady clock moves only by the least offset that the host's clock has had throughout. So
    /// a brief step is not followed, even on top of a lasting one.
    pub fn observe(&mut self, reading: Reading) -> Timestamp {
        let (steady, seen) = (self.booted_at, reading.booted_at());
        let same_side = self.step.filter(|step| (step.nearest > steady) == (seen > steady));
        let step = same_side.unwrap_or(Step { began: reading.since_boot, nearest: seen });
        let nearest = if seen > steady { seen.min(step.nearest) } else { seen.max(step.nearest) };
        if !seen.is_within(NOISE, steady)
            && reading.since_boot.saturating_sub(step.began) >= Self::SETTLING_TIME
        {
            self.booted_at = nearest;
            self.step = Some(Step { began: reading.since_boot, nearest: seen });
        } else {
            self.step = Some(Step { nearest, ..step });
        }
        self.step.take_if(|_| seen.is_within(NOISE, self.booted_at));
        self.booted_at.saturating_add(reading.since_boot)
    }

    /// When the host booted, by this clock. The steady time is this plus [`since_boot`].
    pub fn booted_at(&self) -> Timestamp {
        self.booted_at
    }

    /// Whether the host's clock differed from this one in the last reading.
    pub fn is_ignoring_a_step(&self) -> bool {
        self.step.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    /// The host's clock is off by `step(second)`. Returns how far off the steady clock is in each second.
    fn offsets(seconds: i64, step: impl Fn(i64) -> i64) -> Vec<i64> {
        let true_time = |second: i64| 20_000 * DAY + second;
        let reading = |second: i64| Reading {
            host: Timestamp::from_micros(1_000_000 * (true_time(second) + step(second)) as u64),
            since_boot: Duration::from_secs(second as u64),
        };
        let mut clock = SteadyClock::new(reading(0));
        let offset = |second| {
            (clock.observe(reading(second)).as_micros() / 1_000_000) as i64 - true_time(second)
        };
        (0..seconds).map(offset).collect()
    }

    #[test]
    fn a_step_is_followed_only_once_it_has_lasted() {
        for size in [6 * DAY, -DAY, 1, -1] {
            let brief = offsets(1000, |second| if second % 200 > 20 { size } else { 0 });
            assert!(brief.iter().all(|&offset| offset == 0));
            let lasting = offsets(400, |second| if second >= 10 { size } else { 0 });
            assert_eq!((lasting[189], lasting[190], lasting[399]), (0, size, size));
        }
    }

    #[test]
    fn a_brief_step_on_top_of_a_lasting_one_is_not_followed() {
        let found = offsets(600, |second| match second {
            0..10 => 0,
            185..195 => 6 * DAY,
            _ => 30,
        });
        assert_eq!((found.iter().max(), found[599]), (Some(&30), 30));
    }

    #[test]
    fn a_clock_that_is_stepped_again_and_again_is_kept_up_with() {
        let found = offsets(3600, |second| second / 60);
        assert!((3..=6).contains(&(59 - found[3599])), "{}", found[3599]);
    }
}
