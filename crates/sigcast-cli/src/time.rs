//! `sigcast time`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;
use sigcast::roughtime::Dialect;
use sigcast_io::{console, units};
use sigcast_relay::receipt::time_server::resolve;
use sigcast_relay::receipt::{Reading, TimeClient, Unanswered};
use sigcast_relay::{keys, settings};

use crate::output::{Outcome, print};

#[derive(Args)]
pub struct Time {
    /// The server's long-term Ed25519 key, as a file or as the key itself in base64 or hexadecimal
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
    /// The Roughtime server, as HOST or HOST:PORT. With tcp:// in front, it is asked over TCP
    server: String,
    /// Ask over TCP
    #[arg(long)]
    tcp: bool,
    /// The version of the protocol
    #[arg(long, default_value = "1")]
    dialect: DialectName,
    /// How long to wait for the server. Three attempts share this time
    #[arg(long, value_name = "T", default_value = "3s", value_parser = settings::parse_timeout)]
    timeout: Duration,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectName {
    /// RFC 10049
    #[value(name = "1")]
    Version1,
    /// Drafts 12 to 19
    #[value(name = "draft-19")]
    Draft19,
    #[value(name = "draft-11")]
    Draft11,
    #[value(name = "draft-8")]
    Draft8,
    Google,
}

impl Time {
    pub fn run(self) -> Result<Outcome> {
        let dialect = match self.dialect {
            DialectName::Version1 => Dialect::Version1,
            DialectName::Draft19 => Dialect::Draft19,
            DialectName::Draft11 => Dialect::Draft11,
            DialectName::Draft8 => Dialect::Draft8,
            DialectName::Google => Dialect::Google,
        };
        let (uses_tcp, server) = (self.tcp || self.server.starts_with("tcp://"), &self.server);
        ensure!(!uses_tcp || dialect != Dialect::Google, "Google's dialect has no form for TCP");
        let (key, addresses) = (keys::read_time_key(Path::new(&self.key))?, resolve(server)?);
        match (TimeClient { addresses, key, dialect, uses_tcp, timeout: self.timeout }).ask()? {
            Ok(reading) => self.show(&reading).map(|()| Outcome::Clean),
            Err(Unanswered::Unverified(why)) => {
                console::error(format!("the reply from {server} is refused: {why}"));
                Ok(Outcome::Rejections)
            }
            Err(Unanswered::Silence(cause)) if cause.kind() == ErrorKind::ConnectionRefused => {
                bail!("nothing listens at {server}")
            }
            Err(Unanswered::Silence(cause)) => {
                let cause = match cause.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                        format!("within {}", units::duration(self.timeout))
                    }
                    _ => format!("({cause})"),
                };
                bail!(
                    "no answer from {server} {cause}; a server is silent if it has another key, or needs another --dialect"
                )
            }
        }
    }

    fn show(&self, reading: &Reading) -> Result<()> {
        let (time, (least, most)) = (reading.time, reading.offset());
        let [midpoint, earliest, latest] =
            [time.midpoint, time.earliest(), time.latest()].map(units::date);
        let (offset, margin) = ((least + most) / 2.0, (most - least) / 2.0);
        if self.json {
            return Ok(print(json!({
                "time": midpoint,
                "earliest": earliest,
                "latest": latest,
                "radius_seconds": time.radius.as_secs_f64(),
                "round_trip_seconds": reading.round_trip.as_secs_f64(),
                "offset_seconds": offset,
                "offset_least_seconds": least,
                "offset_most_seconds": most,
            }))?);
        }
        let verdict = match () {
            () if least > 0.0 => "is behind",
            () if most < 0.0 => "is ahead",
            () => "agrees",
        };
        Ok(print(format!(
            "time    {midpoint}\nbounds  {earliest} to {latest}\noffset  {offset:+.3} s ± {margin:.3} s: the local clock {verdict}"
        ))?)
    }
}
