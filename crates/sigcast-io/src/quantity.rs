//! Reads durations, rates, sizes and shares as people write them. What could mean two things is refused.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Bits(f64),
    Packets(f64),
}

const MAX_PAYLOAD: f64 = 65_507.0;
/// Every `f64` can be written out in this many characters.
const LONGEST_NUMBER: usize = 330;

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

/// Bits, bytes or packets a second.
pub fn parse_rate(text: &str) -> Result<Rate, String> {
    let (number, unit) = split(text)?;
    let advice = || {
        format!("write {number}Mb/s for bits, {number}MB/s for bytes or {number}pps for packets")
    };
    let Some(amount) = per_second(&unit) else {
        return Err(format!("it does not say what comes each second: {}", advice()));
    };
    let (factor, thing) = prefixed(amount);
    let is_one_case = |is_case: fn(char) -> bool| {
        amount.len() == 2 && unit.chars().filter(char::is_ascii_alphabetic).all(is_case)
    };
    let rate = match (thing, &*thing.to_lowercase()) {
        // Only "mbps" is an idiom.
        ("b", _) if is_one_case(char::is_lowercase) && amount != "kb" && !unit.ends_with("ps") => {
            None
        }
        ("B", _) if is_one_case(char::is_uppercase) => None,
        ("b", _) | (_, "bit" | "bits") => Some(Rate::Bits(number * factor)),
        ("B", _) | (_, "byte" | "bytes") => Some(Rate::Bits(8.0 * number * factor)),
        (_, "" | "p" | "pkt" | "pkts" | "packets" | "req" | "requests") => {
            Some(Rate::Packets(number * factor))
        }
        _ => return Err(format!("{unit} is no unit of rate: {}", advice())),
    };
    match rate.ok_or_else(|| format!("{unit} could be bits or bytes: {}", advice()))? {
        rate @ (Rate::Bits(0.001..=1e13) | Rate::Packets(0.001..=1e9)) => Ok(rate),
        _ => Err("a rate is above zero, and at most 10Tb/s or 1000Mpps".into()),
    }
}

/// Requests a second, where a number alone can mean nothing else.
pub fn parse_frequency(text: &str) -> Result<f64, String> {
    let unit = split(text)?.1;
    let text = if matches!(&*unit, "" | "k" | "K" | "M") {
        format!("{text}/s")
    } else {
        text.replace("rps", "/s")
    };
    match parse_rate(&text) {
        Ok(Rate::Packets(frequency)) => Ok(frequency),
        _ => Err("write the requests in a second, from 0.001 to 1000M: 200, 200/s or 50k".into()),
    }
}

pub fn parse_bytes(text: &str) -> Result<f64, String> {
    let (number, unit) = split(text)?;
    let (factor, thing) = prefixed(&unit);
    let bytes = (number * factor).round();
    match thing {
        "" if factor != 1.0 => Err(format!(
            "it could be decimal or binary: write {number}{unit}B or {number}{}iB",
            unit.to_uppercase()
        )),
        "b" => {
            Err(format!("b is bits, and a size is in bytes: write {number}{}", unit.to_uppercase()))
        }
        "" | "B" | "byte" | "bytes" if bytes <= 1e18 => Ok(bytes),
        _ => Err("write a size such as 1316, 1316B, 1200MB or 4KiB".into()),
    }
}

/// A size in a URL, with ffmpeg's prefixes: `K`, `M` and `G` count in thousands, and with an `i` in 1024s.
pub(crate) fn parse_url_bytes(text: &str) -> Option<usize> {
    let (number, unit) = split(text).ok()?;
    let (factor, rest) = prefixed(&unit);
    matches!(rest, "" | "i").then_some((number * factor) as usize)
}

/// One length, or a range from which lengths are drawn evenly.
pub fn parse_lengths(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (least, most) =
        text.split_once("..").or(text.split_once(['-', '–'])).unwrap_or((text, text));
    match (parse_bytes(least)?, parse_bytes(most)?) {
        (least @ 1.0.., most @ ..=MAX_PAYLOAD) if least <= most => {
            Ok(least as usize..=most as usize)
        }
        _ => Err("a payload has 1 to 65507 bytes: write 1316, or a range such as 64-1518".into()),
    }
}

pub fn parse_share(text: &str) -> Result<f64, String> {
    match parse_ratio(text)? {
        share @ ..=1.0 => Ok(share),
        _ => Err("it is at most 100%".into()),
    }
}

/// A share that may pass the whole.
pub fn parse_ratio(text: &str) -> Result<f64, String> {
    match split(text)? {
        (number, unit) if unit == "%" => Ok(number / 100.0),
        (number @ ..1.0, unit) if unit.is_empty() => Ok(number),
        (number, unit) if unit.is_empty() => {
            Err(format!("it could be {number}% or {}%: write one of those", 100.0 * number))
        }
        _ => Err("write a share such as 5% or 0.05".into()),
    }
}

pub fn parse_count(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    match prefixed(&unit) {
        (factor, "")
            if (1.0..=1e9).contains(&(number * factor)) && (number * factor).fract() < 1e-6 =>
        {
            Ok((number * factor) as u64)
        }
        _ => Err("write a whole number from 1 to 1000M, such as 5000, 100k or 1M".into()),
    }
}

/// The number, and its unit without spaces.
fn split(text: &str) -> Result<(f64, String), String> {
    if text.contains(',') {
        return Err("a comma could mark decimals or thousands: write 1.5 or 1500".into());
    }
    let text = text.trim().replace('_', "");
    let start = |end| Some((text.get(..end)?.parse::<f64>().ok()?, end));
    match (1..=text.len().min(LONGEST_NUMBER)).rev().find_map(start) {
        Some((number, end)) if number.is_finite() && number >= 0.0 => {
            Ok((number, text[end..].split_whitespace().collect()))
        }
        _ => Err("it must start with a number that is not negative".into()),
    }
}

fn per_second(unit: &str) -> Option<&str> {
    ["/s", "/S", "/sec", "/second", "ps", "PS"].into_iter().find_map(|end| unit.strip_suffix(end))
}

/// No quantity here comes in thousandths, so m is M.
fn prefixed(unit: &str) -> (f64, &str) {
    let Some(power) = unit.chars().next().and_then(|first| "kmgt".find(first.to_ascii_lowercase()))
    else {
        return (1.0, unit);
    };
    let (base, rest) =
        unit[1..].strip_prefix('i').map_or((1000f64, &unit[1..]), |rest| (1024.0, rest));
    (base.powi(power as i32 + 1), rest)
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
    fn quantities_are_read_as_people_write_them() {
        for text in [
            "20Mb/s",
            "20 Mbps",
            "20mbps",
            " 20 Mbit/s ",
            "2.5MB/s",
            "2.5 MBps",
            "0.02Gb/s",
            "2e7 b/s",
            "20_000kb/s",
            "20\u{a0}Mb/s",
        ] {
            assert_eq!(parse_rate(text), Ok(Rate::Bits(2e7)), "{text}");
        }
        for text in ["5000pps", "5 kpps", "5000/s", "5k/s", "5000 packets/sec"] {
            assert_eq!(parse_rate(text), Ok(Rate::Packets(5e3)), "{text}");
        }
        assert_eq!(
            ["200", "0.2k", "200/s", "200 rps"].map(parse_frequency),
            [const { Ok(200.0) }; 4]
        );
        assert_eq!(
            ["1200MB", "1.2 GB", "4KiB", "20"].map(parse_bytes),
            [Ok(1.2e9), Ok(1.2e9), Ok(4096.0), Ok(20.0)]
        );
        assert_eq!(["64-1518", "64B..1518B"].map(parse_lengths), [Ok(64..=1518), Ok(64..=1518)]);
        assert_eq!(["5%", "5 %", "0.05"].map(parse_share), [const { Ok(0.05) }; 3]);
        assert_eq!(["1M", "1e6", "1000k"].map(parse_count), [const { Ok(1_000_000) }; 3]);
    }

    #[test]
    fn sizes_in_a_url_have_the_prefixes_of_ffmpeg() {
        let sizes = ["4096", "10M", "8Mi", "1.5k", "M", "ten"].map(parse_url_bytes);
        assert_eq!(sizes, [Some(4096), Some(10_000_000), Some(8 << 20), Some(1500), None, None]);
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_the_reason() {
        for (text, reason) in [
            ("20", "each second"),
            ("20M", "each second"),
            ("20Mb", "each second"),
            ("20mb/s", "bits or bytes"),
            ("20MBPS", "bits or bytes"),
            ("1,500kb/s", "comma"),
            ("0b/s", "above zero"),
            ("nanb/s", "number"),
            ("20 µ/s", "no unit"),
        ] {
            assert!(parse_rate(text).unwrap_err().contains(reason), "{text}");
        }
        assert!(
            parse_bytes("1M").unwrap_err().contains("binary")
                && parse_bytes("12Mb").unwrap_err().contains("bits")
        );
        assert!(
            parse_share("1").unwrap_err().contains("1% or 100%") && parse_share("101%").is_err()
        );
        assert!(
            parse_frequency("20Mb/s").is_err()
                && parse_lengths("9-3").is_err()
                && parse_count("1.5").is_err()
        );
    }
}
