//! Writes times, counts and rates for people to read. [`crate::quantity`] reads what they write.

use std::time::{Duration, UNIX_EPOCH};

use sigcast::Timestamp;

/// The last second that RFC 3339 can express.
const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

/// A duration to three significant digits.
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

/// A time in the form that a flag takes.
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

/// Three significant digits, or all before the point.
pub fn number(value: f64) -> String {
    let magnitude = if value == 0.0 { 2 } else { value.abs().log10().floor() as i32 };
    let decimals = (2 - magnitude).clamp(0, 12) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

pub fn percent(share: f64) -> String {
    // Or 99.99% would read as all.
    if (0.995..1.0).contains(&share) {
        format!("{}%", (1e6 * share).floor() / 1e4)
    } else {
        format!("{}%", number(100.0 * share))
    }
}

pub fn bit_rate(bits: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (factor, prefix) = prefixes.into_iter().find(|it| bits >= it.0).unwrap_or((1.0, ""));
    format!("{} {prefix}b/s", number(bits / factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_shown_at_any_size() {
        assert_eq!(duration(Duration::from_micros(1064)), "1.06 ms");
        assert_eq!(duration(Duration::from_secs(10)), "10 s");
        assert_eq!(date(Timestamp::from_micros(1)), "1970-01-01T00:00:00.000001Z");
        assert_eq!(date(Timestamp::from_micros(u64::MAX)), "9999-12-31T23:59:59.000000Z");
    }

    #[test]
    fn numbers_are_shown_without_false_roundness() {
        assert_eq!([243.9, 0.01234, 2.0, 13_775.2].map(number), ["244", "0.0123", "2", "13775"]);
        assert_eq!([0.99999, 1.0, 0.125].map(percent), ["99.999%", "100%", "12.5%"]);
    }
}
