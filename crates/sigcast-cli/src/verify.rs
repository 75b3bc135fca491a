//! `sigcast verify`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use sigcast_io::quantity::{self, Limit, parse_limit};
use sigcast_io::{Endpoint, console};
use sigcast_relay::job::{Completeness, Job, Plan, Route, Strength, Verifying};
use sigcast_relay::settings;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Common;
use crate::output::Outcome;
use crate::trust::Trusting;

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Verify {
    #[command(flatten)]
    trusting: Trusting,
    /// Where the signed packets come from
    #[arg(value_parser = endpoint::parser())]
    from: Endpoint,
    /// Where the authentic payloads go. Without TO, they are only counted
    #[arg(value_parser = endpoint::parser())]
    to: Option<Endpoint>,
    /// Another network input that carries the same stream. The first valid copy of a packet is delivered
    #[arg(long, value_name = "ENDPOINT", value_parser = endpoint::parser())]
    also: Vec<Endpoint>,
    /// Refuse a packet whose date differs from its arrival by more than this [default: 10s for sockets and pipes, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    max_age: Option<Limit>,
    /// The longest time that a payload waits for its manifest or announcement [default: 2s for live inputs, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    hold: Option<Limit>,
    /// Accept an extract of signed lines, or a file that is still being written
    #[arg(long)]
    partial: bool,
    /// Fail if a packet of the capture is missing or out of place. Signed lines are always checked in this way
    #[arg(long, conflicts_with = "partial")]
    whole: bool,
    /// Keep the replay protection in this file, so that it survives a restart [default for a live input: a file in $XDG_STATE_HOME/sigcast]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Check only the first L levels of eFFS signatures. This is faster and weaker [default: all]
    #[arg(long, value_name = "L", value_parser = settings::parse_level)]
    level: Option<usize>,
    /// Refuse a key or level with fewer bits of strength. A level below 128 bits needs this flag
    #[arg(long, value_name = "BITS", value_parser = settings::parse_strength)]
    min_strength: Option<u32>,
    /// How far the clock of a forward-secure signer may be from this one [default: 10s, or the bound that --time-server gives]
    #[arg(long, value_name = "T", value_parser = quantity::parse_duration)]
    max_skew: Option<Duration>,
    /// A file from `sigcast revoke`, or a directory of such files. On SIGHUP, it is read again
    #[arg(long, value_name = "PATH")]
    revocation: Vec<PathBuf>,
    /// List each block and seal of a forward-secure key in this file, with its standing, as JSON lines
    #[arg(long, value_name = "FILE")]
    seals: Option<PathBuf>,
    /// Also pass on the packets that fail, and count them. The output is then not authenticated
    #[arg(long)]
    monitor: bool,
    /// List a verdict for each frame in this file. The format is JSON lines if the name ends in .json or .jsonl, and otherwise CSV
    #[arg(long, value_name = "FILE")]
    verdicts: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        self.common.run(&mut || {
            let trusted = self.trusting.read(&self.revocation)?;
            let files_read = trusted.files.clone();
            let job = Verifying {
                strength: Strength { level: self.level, least: self.min_strength },
                max_skew: self.max_skew,
                seals: self.seals.clone(),
                max_age: self.max_age,
                hold: self.hold,
                monitor: self.monitor,
                completeness: Completeness::from_flags(self.partial, self.whole),
                state: self.state.clone(),
                verdicts: self.verdicts.clone(),
                headers: self.common.header.clone(),
                ..Verifying::new(trusted)
            };
            let from = [&self.from].into_iter().chain(&self.also).cloned().collect();
            let stream = self.common.stream.first().cloned();
            let route = Route { stream, from, to: Vec::from_iter(self.to.clone()) };
            let mut plan = Plan { files_read, ..Plan::new(Job::Verify(job), vec![route]) };
            if self.common.detached.is_empty() && sigcast_io::holds_manifests(&self.from) {
                console::notice(format!(
                    "{} holds manifests, and is verified as a detached flow",
                    self.from
                ));
                plan.detached.push(self.from.clone());
            }
            Ok(plan)
        })
    }
}
