//! `--time-server`: holds this process's clock to a Roughtime server's.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use sigcast::roughtime::Dialect;

use crate::client::{TimeClient, Unanswered};
use crate::{console, keys, units};

const ASKED_EVERY: Duration = Duration::from_secs(300);
/// Each attempt gets a third of this, which caps the round trip and so the width of the bounds.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A clock that is off by 100 parts in a million drifts a second in this time.
const LONGEST_SILENCE: Duration = Duration::from_secs(10_000);
const DRIFT_SECONDS: f64 = 1.0;
/// Roughtime counts whole seconds, so a smaller difference may be only its rounding.
const NOISE_SECONDS: f64 = 1.0;

#[derive(Args)]
pub struct Clock {
    /// Take the time from this Roughtime server, and not from the host alone
    #[arg(long, value_name = "HOST[:PORT]", requires = "time_key")]
    time_server: Option<String>,
    /// That server's long-term key: a file, or the key itself in base64
    #[arg(long, value_name = "NAME.pub", requires = "time_server")]
    time_key: Option<PathBuf>,
}

impl Clock {
    pub fn start(&self) -> Result<()> {
        let Some((server, key)) = self.time_server.as_deref().zip(self.time_key.as_deref()) else {
            return Ok(());
        };
        let (addresses, uses_tcp) = (super::time::resolve(server)?, server.starts_with("tcp://"));
        let client = TimeClient {
            addresses,
            key: keys::read_time_key(key)?,
            dialect: Dialect::Version1,
            uses_tcp,
            timeout: TIMEOUT,
        };
        let error = synchronise(&client)?;
        // The other end is taken to be as far off, the other way.
        units::set_clock_skew(2 * error);
        console::info(format!(
            "the time is that of {server}, to within {}",
            units::duration(error)
        ));
        std::thread::spawn(move || {
            let mut last_heard = Instant::now();
            loop {
                std::thread::sleep(ASKED_EVERY);
                match synchronise(&client) {
                    Ok(_) => last_heard = Instant::now(),
                    Err(cause) if last_heard.elapsed() < LONGEST_SILENCE => {
                        console::warning(format!("{cause:#}"))
                    }
                    Err(cause) => {
                        console::error(format!("{cause:#}, so the clock can no longer be trusted"));
                        let _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
                    }
                }
            }
        });
        Ok(())
    }
}

/// Corrects the clock, and returns how wrong it may be until the next time.
fn synchronise(client: &TimeClient) -> Result<Duration> {
    let (least, most) = match client.ask()? {
        Ok(reading) => reading.offset(),
        Err(Unanswered::Unverified(why)) => bail!("the time server's reply is refused: {why}"),
        Err(Unanswered::Silence(_)) => {
            bail!("the time server does not answer; `sigcast time` helps to find out why")
        }
    };
    let (offset, margin) = ((least + most) / 2.0, (most - least) / 2.0);
    if offset.abs() > NOISE_SECONDS {
        units::correct_clock(offset);
        console::notice(format!("the clock is corrected by {offset:+.1} s, for this process only"));
    }
    Ok(Duration::try_from_secs_f64(margin + NOISE_SECONDS + DRIFT_SECONDS)?)
}
