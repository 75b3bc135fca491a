//! `sigcast run`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sigcast_io::{console, files, stopping, units};
use sigcast_relay::config::Source;
use sigcast_relay::job::Plan;
use sigcast_relay::keys::SecretKeyReader;
use sigcast_relay::systemd;

use crate::flow::{self, Observers};
use crate::output::Outcome;

#[derive(Args)]
pub struct Run {
    /// The configuration, in TOML. On SIGHUP, it and its keys are read again
    file: PathBuf,
    /// Check the configuration and its keys, and that its files can be written. Open no endpoint
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    observers: Observers,
}

impl Run {
    pub fn run(self) -> Result<Outcome> {
        self.observers.logging.start()?;
        if !self.check {
            self.observers.clock.start()?;
        }
        let mut first = Some(Source::read(&self.file)?);
        if first.as_ref().is_some_and(Source::is_for_logs) {
            return self.sign_logs();
        }
        let mut keys = SecretKeyReader::default();
        keys.only_checks = self.check;
        let mut read = || -> Result<_> {
            let config =
                first.take().map_or_else(|| Source::read(&self.file), Ok)?.flows(&mut keys)?;
            let plan =
                Plan { report: self.observers.report.clone().or(config.report), ..config.plan };
            plan.check().with_context(|| self.file.display().to_string())?;
            Ok((plan, self.observers.metrics.or(config.metrics)))
        };
        let (plan, metrics) = read()?;
        if self.check {
            // An output that exists is appended to, which needs no right to its directory.
            let outputs = Vec::from_iter(plan.outputs().into_iter().filter_map(|it| it.path()));
            let mut made =
                plan.files_written().filter(|path| !(outputs.contains(path) && path.exists()));
            made.try_for_each(files::ensure_writable)?;
            let streams = units::count(plan.routes.len() as u64, "stream");
            console::info(format!("{} is valid: {streams}", self.file.display()));
            return Ok(Outcome::Clean);
        }
        let is_endless = plan.routes.iter().flat_map(|route| &route.from).any(|input| {
            input.path().is_none_or(|path| files::is_stream(path) && !files::is_standard(path))
        });
        let outcome = flow::serve(plan, metrics, &mut || {
            let (plan, new_metrics) = read()?;
            ensure!(new_metrics == metrics, "changing metrics needs a restart");
            Ok(plan)
        })?;
        ensure!(
            !(is_endless && systemd::is_service()) || stopping::is_requested(),
            "the input has ended, and the service fails so that it is started again"
        );
        Ok(outcome)
    }

    fn sign_logs(&self) -> Result<Outcome> {
        let Observers { report, metrics, .. } = &self.observers;
        ensure!(
            report.is_none() && metrics.is_none(),
            "--report and --metrics are for streams, not logs"
        );
        let read = || Source::read(&self.file)?.logs();
        if !self.check {
            return crate::log::sign::follow(&read);
        }
        let logs = read()?.check(&mut SecretKeyReader::default())?.logs.len() as u64;
        console::info(format!("{} is valid: {}", self.file.display(), units::count(logs, "log")));
        Ok(Outcome::Clean)
    }
}
