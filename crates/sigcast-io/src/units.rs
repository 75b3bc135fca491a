//! Times and counts, as people write and read them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sigcast::Timestamp;
use sigcast::clock::since_boot;

/// The last second that RFC 3339 can express.
const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

/// When the host booted, in microseconds since 1970. While it is `BY_HOST`, the time is the host's.
static BOOTED_AT: AtomicU64 = AtomicU64::new(BY_HOST);
const BY_HOST: u64 = u64::MAX;
/// How far two clocks that follow the time server can differ.
static SKEW: OnceLock<Duration> = OnceLock::new();

/// This process's time. It costs one reading of one clock.
pub fn now() -> Timestamp {
    match BOOTED_AT.load(Ordering::Relaxed) {
        BY_HOST => SystemTime::now().into(),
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

/// A duration that can be switched off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(pub Option<Duration>);

pub fn parse_limit(text: &str) -> Result<Limit, String> {
    match text.trim() {
        "none" | "off" => Ok(Limit(None)),
        text => parse_duration(text).map(|duration| Limit(Some(duration))),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => Ok(Duration::ZERO),
        Ok(1e-9..) => Err(format!("the unit is missing: write {text}ms, {text}s or {text}h")),
        _ if text.ends_with('M') => Err("M could be minutes or months: write min or months".into()),
        _ if text.contains(',') => {
            Err("a comma could mark decimals or thousands: write 1.5ms or 1500ms".into())
        }
        _ => humantime::parse_duration(&text.replace('\u{3bc}', "u"))
            .map_err(|_| "write a time such as 250us, 1.5ms, 10s or 2h".into()),
    }
}

/// Three significant digits.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (value, unit) = match seconds {
        ..1e-6 => (seconds * 1e9, "ns"),
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    let rounded: f64 = format!("{value:.decimals$}").parse().unwrap_or(value);
    format!("{rounded} {unit}")
}

pub fn seconds(seconds: f64) -> String {
    Duration::try_from_secs_f64(seconds).map_or("no end".into(), duration)
}

/// As a flag takes it.
pub fn seconds_flag(time: f64) -> String {
    seconds(time).replace(' ', "").replace('µ', "u")
}

/// RFC 3339, in UTC.
pub fn date(time: Timestamp) -> String {
    let since_1970 = Duration::from_micros(time.as_micros()).min(END_OF_9999);
    humantime::format_rfc3339_micros(UNIX_EPOCH + since_1970).to_string()
}

/// "1 packet", "2 packets".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, micros) in [
            ("0", 0),
            ("250us", 250),
            ("250µs", 250),
            ("250μs", 250),
            ("1.5ms", 1500),
            ("2 s", 2_000_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        assert_eq!(parse_limit("none"), Ok(Limit(None)));
        assert!(parse_duration("5").unwrap_err().contains("5ms"));
        for text in ["", "-1s", "fast", "1,5ms", "5M", "99999999999999999999999s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_shown_at_any_size() {
        assert_eq!(duration(Duration::from_micros(1064)), "1.06 ms");
        assert_eq!(duration(Duration::from_secs(10)), "10 s");
        assert_eq!(date(Timestamp::from_micros(1)), "1970-01-01T00:00:00.000001Z");
        assert_eq!(date(Timestamp::from_micros(u64::MAX)), "9999-12-31T23:59:59.000000Z");
    }
}
