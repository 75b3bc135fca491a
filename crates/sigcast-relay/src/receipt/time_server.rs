//! Holds this process's clock to a Roughtime server's.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sigcast::Timestamp;
use sigcast::clock::{Reading, since_boot};
use sigcast::roughtime::Dialect;
use sigcast_io::{clock, console, units};

use crate::receipt::{TimeClient, Unanswered};
use crate::{keys, signals};

const USUAL_PORT: u16 = 5319;
const ASKED_EVERY: Duration = Duration::from_secs(300);
const RETRIED_AFTER: Duration = Duration::from_secs(30);
/// How soon a step of the host's clock is noticed, which also bounds the rate of queries.
const WATCHED_EVERY: Duration = Duration::from_secs(1);
/// Each attempt gets a third of this, which caps the round trip and so the width of the bounds.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A clock that is off by 100 parts in a million drifts a second in this time.
const LONGEST_SILENCE: Duration = Duration::from_secs(10_000);
const DRIFT_SECONDS: f64 = 1.0;
/// Roughtime counts whole seconds, so a smaller difference may be only its rounding.
const NOISE_SECONDS: f64 = 1.0;

/// Sets the clock from `server`, and keeps correcting it on a thread of its own.
pub fn follow(server: &str, key: &Path) -> Result<()> {
    let (addresses, uses_tcp) = (resolve(server)?, server.starts_with("tcp://"));
    let (key, dialect) = (keys::read_time_key(key)?, Dialect::Version1);
    let client = TimeClient { addresses, key, dialect, uses_tcp, timeout: TIMEOUT };
    let start = Reading::now();
    let mut synchroniser = Synchroniser { client, booted_at: start.booted_at() };
    clock::count_from_boot(synchroniser.booted_at);
    let error = synchroniser.synchronise()?;
    // The other end is taken to be as far off, the other way.
    clock::set_clock_skew(2 * error);
    console::info(format!("the time is that of {server}, to within {}", units::duration(error)));
    sigcast_io::os::spawn("time", move || synchroniser.run(start)).map(drop)
}

/// The addresses of a server that is written as `HOST` or `HOST:PORT`.
pub fn resolve(server: &str) -> Result<Vec<SocketAddr>> {
    let name = ["udp://", "tcp://"].iter().find_map(|start| server.trim().strip_prefix(start));
    let name = name.unwrap_or(server.trim()).trim_end_matches('/');
    let found = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => (ip, USUAL_PORT).to_socket_addrs().map(Vec::from_iter),
        Err(_) if name.contains(':') => name.to_socket_addrs().map(Vec::from_iter),
        Err(_) => (name, USUAL_PORT).to_socket_addrs().map(Vec::from_iter),
    };
    found.with_context(|| format!("cannot find the server {server}; write HOST or HOST:PORT"))
}

/// The process's time is the server's plus the time since boot. The host's clock has no part in it.
struct Synchroniser {
    client: TimeClient,
    /// When the host booted, by the server's clock.
    booted_at: Timestamp,
}

impl Synchroniser {
    /// `asked` is what the host's clocks said at the last query.
    fn run(mut self, mut asked: Reading) {
        let (mut last_heard, mut pause) = (asked.since_boot, ASKED_EVERY);
        loop {
            std::thread::sleep(WATCHED_EVERY);
            let reading = Reading::now();
            // A step may be right, as after a virtual machine's pause, and only the server can tell.
            let step = clock::distance(asked.booted_at(), reading.booted_at());
            if step.as_secs_f64() <= NOISE_SECONDS && reading.since_boot < asked.since_boot + pause
            {
                continue;
            }
            asked = reading;
            match self.synchronise() {
                Ok(_) => (last_heard, pause) = (reading.since_boot, ASKED_EVERY),
                Err(cause) if reading.since_boot < last_heard + LONGEST_SILENCE => {
                    console::warning(format!("{cause:#}"));
                    pause = RETRIED_AFTER;
                }
                Err(cause) => {
                    signals::fail(format!("{cause:#}, so the clock can no longer be trusted"));
                    pause = RETRIED_AFTER;
                }
            }
        }
    }

    /// Corrects the time, and returns how wrong it may be until the next correction.
    fn synchronise(&mut self) -> Result<Duration> {
        let started = since_boot();
        let (least, most) = match self.client.ask()? {
            Ok(reading) => reading.offset(),
            Err(Unanswered::Unverified(why)) => bail!("the time server's reply is refused: {why}"),
            Err(Unanswered::Silence(_)) => {
                bail!("the time server does not answer; `sigcast time` helps to find out why")
            }
        };
        // The round trip is timed on a clock that stands still in a suspend.
        let was_suspended = since_boot() >= started + 2 * TIMEOUT;
        ensure!(!was_suspended, "this host was suspended while it asked the time server");
        let (offset, margin) = ((least + most) / 2.0, (most - least) / 2.0);
        if offset.abs() > NOISE_SECONDS {
            let micros = self.booted_at.as_micros().saturating_add_signed((offset * 1e6) as i64);
            self.booted_at = Timestamp::from_micros(micros);
            clock::set_boot_time(self.booted_at);
            console::notice(format!(
                "the clock is corrected by {offset:+.1} s, for this process only"
            ));
        }
        Ok(Duration::try_from_secs_f64(margin + NOISE_SECONDS + DRIFT_SECONDS)?)
    }
}
