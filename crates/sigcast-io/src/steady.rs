//! The thread that keeps this process's time steady while the host's clock steps.

use std::time::Duration;

use sigcast::Timestamp;
use sigcast::clock::{Reading, SteadyClock};

use crate::clock::{count_from_boot, distance, set_boot_time};
use crate::{console, os, units};

const WATCHED_EVERY: Duration = Duration::from_millis(200);

/// From here on, [`crate::clock::now`] follows a step of the host's clock only once that has lasted. It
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
