//! `sigcast log verify`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use sigcast::Timestamp;
use sigcast::log::{Head, Summary, Verdict, Verifier};
use sigcast::trust::Keys;
use sigcast_io::{clock, console, files, os, quantity, units};
use sigcast_relay::log::check::{self, Log, Logs};
use sigcast_relay::settings;

use super::results::Results;
use crate::output::Outcome;
use crate::trust::Trusting;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    trusting: Trusting,
    /// The log and its rotated files, compressed or not, in any order. Several logs may be mixed
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Let files and signatures from before this time be gone. Give a date, or an age such as 30days
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Verify only the files that are given. An earlier one can then be deleted unseen
    #[arg(long)]
    partial: bool,
    /// A file of lines from `log head`. The signatures must hold each one, which shows if they were cut
    #[arg(long, value_name = "FILE")]
    head: Vec<PathBuf>,
    /// Fail if the last signature is older than this, which shows a cut or a dead signer
    #[arg(long, value_name = "T", value_parser = quantity::parse_duration)]
    max_age: Option<Duration>,
    /// The log's signatures, if they are not beside it
    #[arg(long, value_name = "LOG.sigcast")]
    signatures: Option<PathBuf>,
    /// A file from `sigcast revoke`, or a directory of such files
    #[arg(long, value_name = "PATH")]
    revocation: Vec<PathBuf>,
    /// Also trust the key's replicas, for the issue log of a receipt server
    #[arg(long)]
    trust_replicas: bool,
    /// Print a JSON object for each log
    #[arg(long)]
    json: bool,
    /// Write a verdict for every line to this file, as CSV, or as JSON lines if its name ends in .json
    #[arg(long, value_name = "FILE")]
    verdicts: Option<PathBuf>,
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    // A bare number could be a year.
    let age = text.ends_with(char::is_alphabetic).then(|| quantity::parse_duration(text).ok());
    match age.flatten() {
        Some(age) => Ok(clock::now().saturating_sub(age)),
        None => settings::parse_date(text, "00:00:00")
            .map_err(|why| format!("{why}; or give an age, such as 30days")),
    }
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let trusted = self.trusting.read(&self.revocation)?;
        let inputs = trusted.files.iter().chain(&self.logs).chain(&self.head);
        let is_piped = self.verdicts.as_deref().is_some_and(files::is_standard);
        anyhow::ensure!(
            !(is_piped && self.json),
            "--json and the verdicts cannot share standard output"
        );
        let outputs =
            self.verdicts.as_deref().into_iter().chain((!is_piped).then_some(Path::new("-")));
        files::ensure_distinct(inputs.map(PathBuf::as_path), outputs)?;
        self.verdicts.as_deref().map_or(Ok(()), check::ensure_no_log)?;
        os::raise_file_limit();
        let (verifier, heads) =
            (self.verifier(trusted.for_stored()?), check::read_heads(&self.head)?);
        let Logs { signed, unsigned } = Logs::among(&self.logs, self.signatures.as_deref())?;
        let mut results = Results::new(self.json, self.verdicts.as_deref())?;
        let mut is_intact = unsigned.is_empty();
        for file in &unsigned {
            results.begin(file)?;
            results.complain("no_signatures", &check::no_signatures(file))?;
            results.end(&Summary::default(), false)?;
        }
        for mut log in signed {
            if self.partial {
                log.add_predecessor()?;
            }
            is_intact &= self.verify(&log, &verifier, &heads, &mut results)?;
        }
        results.finish()?;
        Ok(if is_intact { Outcome::Clean } else { Outcome::Rejections })
    }

    fn verifier(&self, trusted: Keys) -> Verifier {
        let verifier = self.since.into_iter().fold(Verifier::new(trusted), Verifier::since);
        let verifier = if self.partial { verifier.partial() } else { verifier };
        if self.trust_replicas { verifier.replicas() } else { verifier }
    }

    fn verify(
        &self,
        log: &Log,
        verifier: &Verifier,
        heads: &[Head],
        results: &mut Results,
    ) -> Result<bool> {
        results.begin(&log.live_path())?;
        let (summary, mut complaints) =
            log.verify_with(verifier, heads, |it| results.add(log, it))?;
        let end = summary.head.as_ref().map(Head::signed_at);
        let age = end.map(|end| clock::now().saturating_since(end));
        if let Some(age) = age.filter(|&age| self.max_age.is_some_and(|most| age > most)) {
            let (directory, age) = (log.directory.display(), units::duration(age));
            let why = "the log was cut, or its signer is not running";
            complaints
                .push(("stale", format!("{directory}: the last signature is {age} old: {why}")));
        }
        complaints.iter().try_for_each(|(name, why)| results.complain(name, why))?;
        let is_intact = summary.is_intact() && complaints.is_empty();
        results.end(&summary, is_intact)?;
        self.summarise(log, &summary, is_intact);
        Ok(is_intact)
    }

    fn summarise(&self, log: &Log, summary: &Summary, is_intact: bool) {
        let name = log.live_path().display().to_string();
        let verified = summary.lines(Verdict::Verified) + summary.lines(Verdict::Late);
        let mut counts = vec![format!("{} verified", units::count(verified, "line"))];
        for verdict in Verdict::ALL.into_iter().skip(1).filter(|&it| summary.lines(it) > 0) {
            let words = if verdict == Verdict::Late {
                "of them signed late".into()
            } else {
                verdict.name().replace('_', " ")
            };
            counts.push(format!("{} {words}", summary.lines(verdict)));
        }
        if summary.missing_files > 0 {
            counts.push(format!("{} missing", units::count(summary.missing_files, "file")));
        }
        if summary.unchecked_files > 0 {
            counts.push(format!(
                "{} not checked",
                units::count(summary.unchecked_files, "other file")
            ));
        }
        let end = summary.head.as_ref().map(|head| units::date(head.signed_at()));
        let span = end.map(|end| match summary.starts_at {
            Some(start) => format!("; signed from {} to {end}", units::date(start)),
            None => format!("; the last signature is from {end}"),
        });
        let (counts, span) = (counts.join(", "), span.unwrap_or_default());
        match is_intact {
            true => console::info(format!("{name} is intact: {counts}{span}")),
            false => console::error(format!("{name} is NOT intact: {counts}{span}")),
        }
        if summary.missing_files > 0 {
            console::notice(format!(
                "give all of the log's files, as in `{name}*`; --since allows for those that retention has deleted"
            ));
        }
        if summary.torn_at.is_some() {
            console::notice(format!(
                "the last signature of {name} is half written, and is ignored"
            ));
        }
        if is_intact && self.head.is_empty() && self.max_age.is_none() {
            console::notice(
                "only --head or --max-age can show whether the log and its signatures once went on after that",
            );
        }
    }
}
