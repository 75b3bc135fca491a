//! The values that options allow, spelled the same as flags and in a file.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use sigcast::Timestamp;
use sigcast::flow::{Degree, MAX_BLOCK, NodeWidth};
use sigcast_io::quantity;
use toml::value::{Datetime, Offset};

pub fn parse_block(text: &str) -> Result<usize, String> {
    within(text, 1..=MAX_BLOCK, &format!("a block holds from 1 to {MAX_BLOCK} packets"))
}

pub fn parse_degree(text: &str) -> Result<Degree, String> {
    let degree =
        if text == "star" { Some(Degree::STAR) } else { text.parse().ok().and_then(Degree::new) };
    degree.ok_or_else(|| "a degree is from 2 to 65535, or star".into())
}

pub fn parse_node_bytes(text: &str) -> Result<NodeWidth, String> {
    text.parse().ok().and_then(NodeWidth::new).ok_or_else(|| "nodes have 32, 20 or 16 bytes".into())
}

/// The least MTU leaves room for a signature and a piece behind IPv6's headers.
pub fn parse_mtu(text: &str) -> Result<usize, String> {
    within(text, 220..=65_535, "an MTU is from 220 to 65535 bytes")
}

pub fn parse_threads(text: &str) -> Result<usize, String> {
    within(text, 1..=256, "there are from 1 to 256 threads")
}

pub fn parse_redundancy(text: &str) -> Result<f64, String> {
    let range = "the share of datagrams that may be lost is from 0 to 50%, written as 20% or 0.2";
    let share = quantity::parse_ratio(text).ok();
    share.filter(|share| (0.0..=0.5).contains(share)).ok_or_else(|| range.into())
}

/// A port alone means loopback.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr, String> {
    let port =
        text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
    let on_loopback = port.map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| {
        "write a port for 127.0.0.1, or ADDRESS:PORT, with an IPv6 address in [brackets]".into()
    })
}

pub fn parse_window(text: &str) -> Result<usize, String> {
    within(text, 1..=16, "a window is from 1 to 16 bits wide")
}

pub fn parse_level(text: &str) -> Result<usize, String> {
    within(text, 1..=128, "a level is from 1 to 128")
}

pub fn parse_strength(text: &str) -> Result<u32, String> {
    within(text, 1..=256, "a strength is a number of bits, from 1 to 256")
}

/// A hash or a nonce.
pub fn parse_hex(text: &str) -> Result<[u8; 32], String> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(text.trim(), &mut bytes)
        .map_err(|_| "32 bytes are needed, as 64 hexadecimal digits and nothing else")?;
    Ok(bytes)
}

/// The bound keeps sums with the present time from overflowing.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let time = sigcast_io::quantity::parse_duration(text)?;
    let is_within = (0.001..=100.0 * 365.25 * 86_400.0).contains(&time.as_secs_f64());
    is_within.then_some(time).ok_or_else(|| "a time from 1ms to 100 years is needed".into())
}

/// Whether a forward-secure key's periods are announced.
pub fn parse_period_key(text: &str) -> Result<bool, String> {
    match text {
        "announced" => Ok(true),
        "inline" => Ok(false),
        _ => Err("a period's key is announced, or inline in each packet".into()),
    }
}

/// A day alone is in UTC, and means `time_of_day`.
pub fn parse_date(text: &str, time_of_day: &str) -> Result<Timestamp, String> {
    let wrong =
        || "write a day as 2027-01-31, or a time with its zone as 2027-01-31T12:00:00Z".to_owned();
    let (date, time, minutes) = match text.parse().map_err(|_| wrong())? {
        Datetime { date: Some(date), time: None, .. } => (date, time_of_day.into(), 0),
        Datetime { date: Some(date), time: Some(time), offset: Some(offset) } => {
            let (second, nanosecond) = (time.second.unwrap_or(0), time.nanosecond.unwrap_or(0));
            let time = format!("{:02}:{:02}:{second:02}.{nanosecond:09}", time.hour, time.minute);
            (date, time, if let Offset::Custom { minutes } = offset { minutes } else { 0 })
        }
        _ => return Err(wrong()),
    };
    let local = humantime::parse_rfc3339(&format!("{date}T{time}Z")).map_err(|_| wrong())?;
    let zone = Duration::from_secs(60 * u64::from(minutes.unsigned_abs()));
    Ok(if minutes < 0 { local + zone } else { local - zone }.into())
}

/// Parses a whole number. `rule` says the range in words, and is the error.
fn within<T: FromStr + PartialOrd>(
    text: &str,
    range: RangeInclusive<T>,
    rule: &str,
) -> Result<T, String> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| rule.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redundancy_is_a_share_of_at_most_a_half() {
        assert_eq!(["20%", " 20 % ", "0.2", "2e-1"].map(parse_redundancy), [const { Ok(0.2) }; 4]);
        assert_eq!(parse_redundancy("0"), Ok(0.0));
        assert!(["51%", "20", "-1%", "nan"].iter().all(|text| parse_redundancy(text).is_err()));
    }

    #[test]
    fn dates_need_a_zone_unless_they_are_whole_days() {
        let date = |text| parse_date(text, "23:59:59.999999").map(sigcast_io::units::date);
        assert_eq!(date("2027-01-31").unwrap(), "2027-01-31T23:59:59.999999Z");
        assert_eq!(date("2027-01-31 12:00:00+02:30").unwrap(), "2027-01-31T09:30:00.000000Z");
        assert_eq!(date("2027-01-31T23:00:00.5-02:00").unwrap(), "2027-02-01T01:00:00.500000Z");
        for ambiguous in ["2027-01-31T12:00:00", "01/02/2027", "12:00:00", "2027-02-30"] {
            assert!(date(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
