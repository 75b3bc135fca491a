//! `sigcast revoke`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use sigcast::Timestamp;

use crate::revocation::Revocation;
use crate::{console, files, keys, settings, units};

/// A running signer's file still holds a period for a moment after its end.
const ERASED_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(group = ArgGroup::new("from").required(true))]
pub struct Revoke {
    /// The forward-secure key, public or secret
    #[arg(long, value_name = "NAME.pub")]
    key: PathBuf,
    /// The number of the first period that a thief may hold
    #[arg(long, value_name = "I", group = "from", value_parser = parse_period)]
    period: Option<u64>,
    /// The earliest that the key may have been stolen: a day, a time with its zone, or now
    #[arg(long, value_name = "TIME", group = "from", value_parser = parse_time)]
    time: Option<Timestamp>,
    /// The file to write [default: NAME.revoked]
    out: Option<PathBuf>,
}

fn parse_period(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "this is a period's number, counted from 0; --time takes a time")
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    if text == "now" { Ok(units::now()) } else { settings::parse_date(text, "00:00:00") }
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let (key, stored) = match keys::read_forward(&self.key)? {
            Some(secret) => (secret.public_key().clone(), secret.period()),
            None => (keys::read_public(&self.key)?, u64::MAX),
        };
        let schedule = key.schedule().with_context(|| format!("{} has no periods: only a forward-secure key has; stop trusting it, or give it a not_after", self.key.display()))?;
        let at_time = |time: Timestamp| {
            Some(
                schedule
                    .period_at(time.saturating_sub(ERASED_WITHIN).max(schedule.start_of(0)))?
                    .min(stored),
            )
        };
        let period = self
            .period
            .or(self.time.and_then(at_time))
            .filter(|&period| period < schedule.periods());
        let period = period.with_context(|| {
            format!("that is after the key's last period, {}", schedule.periods() - 1)
        })?;
        let out = self.out.unwrap_or_else(|| self.key.with_extension("revoked"));
        ensure!(
            out.symlink_metadata().is_err(),
            "{} exists; choose another name, and verifiers obey the earliest",
            out.display()
        );
        files::create_durably(
            &out,
            format!("{}\n", serde_json::to_string(&Revocation::new(&key, period))?).as_bytes(),
            0o666,
        )?;
        console::info(format!(
            "{} revokes key {} from period {period}, which begins at {}; give it to verifiers as --revocation",
            out.display(),
            key.id(),
            units::date(schedule.start_of(period))
        ));
        Ok(())
    }
}
