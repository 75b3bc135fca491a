//! `sigcast revoke`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use sigcast::Timestamp;
use sigcast::key::Schedule;
use sigcast_io::{clock, console, files, units};
use sigcast_relay::trust::revocation::RevocationFile;
use sigcast_relay::{keys, settings};

/// A running signer's file still holds a period for a moment after its end.
const ERASED_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(group = ArgGroup::new("from").required(true))]
pub struct Revoke {
    /// The forward-secure key. The public key is enough with --from-period or --signer-was-running; --time alone needs the secret key's file
    #[arg(long, value_name = "NAME.pub|NAME.key")]
    key: PathBuf,
    /// The number of the first period that a thief may hold
    #[arg(long, value_name = "I", group = "from", value_parser = parse_period)]
    from_period: Option<u64>,
    /// The earliest time at which the key may have been stolen. Give a date, a time with its zone, or `now`
    #[arg(long, value_name = "TIME", group = "from", value_parser = parse_time)]
    time: Option<Theft>,
    /// State that a signer was running with the key at that time, so that the key's file held no older period
    #[arg(long, conflicts_with = "from_period")]
    signer_was_running: bool,
    /// The file to write [default: NAME.revoked]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Theft {
    Now,
    At(Timestamp),
}

/// What a secret key's file shows.
#[derive(Clone, Copy)]
struct KeyFile {
    period: u64,
    modified: Timestamp,
}

fn parse_period(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "this is a period's number, counted from 0; --time takes a time")
}

fn parse_time(text: &str) -> Result<Theft, String> {
    match text {
        "now" => Ok(Theft::Now),
        _ => settings::parse_date(text, "00:00:00").map(Theft::At),
    }
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let (key, file) = match keys::read_forward(&self.key)? {
            Some(secret) => {
                let modified = self.key.metadata()?.modified()?.into();
                (secret.public_key().clone(), Some(KeyFile { period: secret.period(), modified }))
            }
            None => (keys::read_public(&self.key)?, None),
        };
        let schedule = key.schedule().with_context(|| format!("{} has no periods: only a forward-secure key has; stop trusting it, or put it under [[revoked]] in a trust list", self.key.display()))?;
        let period = match self.time {
            Some(theft) => Some(self.period_held_at(theft, schedule, file)?),
            None => self.from_period,
        };
        let period = period.filter(|&period| period < schedule.periods()).with_context(|| {
            format!("that is after the key's last period, {}", schedule.periods() - 1)
        })?;
        let out = self.out.unwrap_or_else(|| self.key.with_extension("revoked"));
        ensure!(
            out.symlink_metadata().is_err(),
            "{} exists; choose another name, and verifiers obey the earliest",
            out.display()
        );
        let line = serde_json::to_string(&RevocationFile::new(&key, period))? + "\n";
        files::create_durably(&out, line.as_bytes(), 0o666)?;
        console::info(format!(
            "{} revokes key {} from period {period}, which begins at {}; give it to verifiers as --revocation",
            out.display(),
            key.id(),
            units::date(schedule.start_of(period))
        ));
        Ok(())
    }

    /// The earliest period that the key's file held at the theft. The clock alone cannot tell, since
    /// a key that no signer runs stays in the period in which the last one stopped.
    fn period_held_at(
        &self,
        theft: Theft,
        schedule: Schedule,
        file: Option<KeyFile>,
    ) -> Result<u64> {
        let time = match theft {
            Theft::Now => clock::now(),
            Theft::At(time) => time,
        };
        let lagging = time.saturating_sub(ERASED_WITHIN).max(schedule.start_of(0));
        let by_clock = schedule.period_at(lagging).unwrap_or(schedule.periods());
        let is_unchanged_since = |file: KeyFile| {
            // A copy of the file has a later date than its content, so its period counts too.
            file.period < by_clock
                || (schedule.start_of(file.period) <= time && file.modified <= time)
        };
        let name = self.key.display();
        match file {
            Some(file) if self.signer_was_running || by_clock == 0 || is_unchanged_since(file) => {
                Ok(by_clock.min(file.period))
            }
            Some(_) => bail!(
                "{name} has changed since that time, so it does not show which period was stolen; \
                 give --signer-was-running if a signer was running then, and otherwise --from-period \
                 with the period in which it had stopped, or --from-period 0 if you do not know"
            ),
            None if self.signer_was_running => Ok(by_clock),
            None => bail!(
                "--time does not show which period was stolen, since a key stays in the period in \
                 which its signer stopped; give the secret key's file as --key, or --from-period, or \
                 --signer-was-running if a signer was running at that time"
            ),
        }
    }
}
