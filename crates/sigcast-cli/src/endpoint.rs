//! Endpoints as arguments.

use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use sigcast_io::Endpoint;

pub const ENDPOINTS: &str = "\
Endpoints:
  udp://HOST:PORT      Unicast or multicast, IPv4 or IPv6, with options as ffmpeg spells them
  rtp://HOST:PORT      The same, with RTCP on the next port and FEC two and four ports on
  PATH or -            A capture: pcap or pcapng, perhaps in gzip, zstd or lz4
  lines:PATH           One message a line; lines:- is standard input or output
  raw:PATH?size=1316   A byte stream cut into payloads, or payloads joined into one
  nats://HOST/SUBJECT  NATS, core or JetStream; ?group=NAME shares the work and keeps its place
  kafka://HOST/TOPIC   Kafka, with ?group=NAME likewise";

/// An endpoint's path need not be UTF-8.
pub fn parser() -> impl TypedValueParser<Value = Endpoint> {
    let parse = |text: OsString| Endpoint::parse(&text).map_err(|error| format!("{error:#}"));
    OsStringValueParser::new().try_map(parse)
}
