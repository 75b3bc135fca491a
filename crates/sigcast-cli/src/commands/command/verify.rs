//! `sigcast command verify`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use sigcast::command::{Freshness, Trust};

use crate::command_keys;
use crate::commands::Outcome;
use crate::commands::flow::{ENDPOINTS, Observers};
use crate::endpoint::Endpoint;
use crate::relay::{CommandVerifying, Job, Plan, Route};
use crate::units::{Limit, parse_limit};

const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = ENDPOINTS, group = ArgGroup::new("trusted").required(true).multiple(true))]
pub struct Verify {
    /// A key that may command anything in its schema; repeat it for each
    #[arg(long, value_name = "NAME.pub", group = "trusted")]
    key: Vec<PathBuf>,
    /// A TOML file of keys, each with the values that it may command
    #[arg(long, value_name = "FILE", group = "trusted")]
    trust: Option<PathBuf>,
    /// Signed commands
    from: Endpoint,
    /// Where the JSON objects go
    #[arg(default_value = "lines:-")]
    to: Endpoint,
    /// Another network input with the same commands; the first valid copy wins
    #[arg(long, value_name = "ENDPOINT")]
    also: Vec<Endpoint>,
    /// Commands dated further before or after their arrival are stale [default: 10s live, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    max_age: Option<Limit>,
    /// Ignore this machine's clock; --max-age then counts back from the newest command delivered
    #[arg(long, conflicts_with = "time_server")]
    no_clock: bool,
    /// Deliver no command twice, across a restart or a power cut too, by keeping this file
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Listen without --state, and accept that a restart lets commands be replayed
    #[arg(long, conflicts_with = "state")]
    no_state: bool,
    /// The stream's name, the same at both ends [default: a multicast group's address]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    #[command(flatten)]
    observers: Observers,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let is_live = self.from.url().is_some();
        ensure!(
            !is_live || self.state.is_some() || self.no_state,
            "a live verifier needs --state FILE, or a restart would let commands be replayed; --no-state accepts that"
        );
        let freshness = match self
            .max_age
            .map_or((is_live || self.no_clock).then_some(MAX_AGE), |limit| limit.0)
        {
            Some(lag) if self.no_clock => Freshness::Serials(lag),
            Some(max_age) => Freshness::Clock(max_age),
            None => Freshness::Any,
        };
        self.observers.run(&mut || {
            let mut files_read = self.key.clone();
            let mut keys = self
                .trust
                .as_ref()
                .map_or(Ok(Vec::new()), |file| command_keys::read_trust(file, &mut files_read))?;
            let limited = Vec::from_iter(keys.iter().map(|trust| trust.key().id()));
            for path in &self.key {
                let key = command_keys::read_public(path)?;
                ensure!(
                    !limited.contains(&key.id()),
                    "--key {} would lift the limits that --trust puts on it; leave one out",
                    path.display()
                );
                keys.push(Trust::new(key));
            }
            let from = [&self.from].into_iter().chain(&self.also).cloned().collect();
            let route = Route { stream: self.stream.clone(), from, to: vec![self.to.clone()] };
            let job = CommandVerifying { keys, freshness, state: self.state.clone() };
            Ok(Plan { files_read, ..Plan::new(Job::VerifyCommands(job), vec![route]) })
        })
    }
}
