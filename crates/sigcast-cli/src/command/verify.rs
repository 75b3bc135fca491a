//! `sigcast command verify`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use sigcast::command::Trust;
use sigcast_io::Endpoint;
use sigcast_io::units::{Limit, parse_limit};
use sigcast_relay::job::{CommandVerifying, Job, Plan, Route};
use sigcast_relay::keys;
use sigcast_relay::keys::trust::TrustList;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Observers;
use crate::output::Outcome;

#[derive(Args)]
#[command(after_help = ENDPOINTS, group = ArgGroup::new("trusted").required(true).multiple(true))]
pub struct Verify {
    /// A key that may send any command of its schema. Repeat the flag for each key
    #[arg(long, value_name = "NAME.pub", group = "trusted")]
    key: Vec<PathBuf>,
    /// A trust file, which lists keys in TOML with the values that each may command
    #[arg(long, value_name = "FILE", group = "trusted")]
    trust: Option<PathBuf>,
    /// Where the signed commands come from
    #[arg(value_parser = endpoint::parser())]
    from: Endpoint,
    /// Where the JSON objects go
    #[arg(default_value = "lines:-", value_parser = endpoint::parser())]
    to: Endpoint,
    /// Another network input that carries the same commands. The first valid copy of a command is delivered
    #[arg(long, value_name = "ENDPOINT", value_parser = endpoint::parser())]
    also: Vec<Endpoint>,
    /// Refuse a command whose date differs from its arrival by more than this [default: 10s for sockets and pipes, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    max_age: Option<Limit>,
    /// Ignore this machine's clock. --max-age then counts back from the newest command that was delivered
    #[arg(long, conflicts_with = "time_server")]
    no_clock: bool,
    /// Keep the replay protection in this file, so that no command is delivered twice, even after a restart or a power cut [default for a live input: a file in $XDG_STATE_HOME/sigcast]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Keep no state, and accept that a restart lets commands be replayed
    #[arg(long, conflicts_with = "state")]
    no_state: bool,
    /// The stream's name, which must be the same at both ends. Repeat the flag for a recording of several streams [default: a multicast group's address]
    #[arg(long, value_name = "NAME")]
    stream: Vec<String>,
    /// Wrap each command in an object that also has its signed_at, serial, key_id and stream
    #[arg(long)]
    envelope: bool,
    /// Explain every refusal. Without this flag, only one of each kind is explained in a second
    #[arg(long)]
    log_refusals: bool,
    #[command(flatten)]
    observers: Observers,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        self.observers.run(&mut || {
            let mut files_read = self.key.clone();
            let TrustList { mut keys, lacks_streams } =
                self.trust.as_ref().map_or(Ok(TrustList::default()), |file| {
                    keys::trust::read_trust(file, &mut files_read)
                })?;
            let limited = Vec::from_iter(keys.iter().map(|trust| trust.key().id()));
            for path in &self.key {
                let key = keys::command::read_public(path)?;
                ensure!(
                    !limited.contains(&key.id()),
                    "--key {} would lift the limits that --trust puts on it; leave one out",
                    path.display()
                );
                keys.push(Trust::new(key));
            }
            let from = [&self.from].into_iter().chain(&self.also).cloned().collect();
            let route =
                Route { stream: self.stream.first().cloned(), from, to: vec![self.to.clone()] };
            let job = CommandVerifying {
                keys,
                lacks_streams,
                max_age: self.max_age,
                has_clock: !self.no_clock,
                wants_no_state: self.no_state,
                state: self.state.clone(),
                has_envelope: self.envelope,
                logs_every_refusal: self.log_refusals,
            };
            let further_streams = self.stream.iter().skip(1).cloned().collect();
            Ok(Plan {
                files_read,
                further_streams,
                ..Plan::new(Job::VerifyCommands(job), vec![route])
            })
        })
    }
}
