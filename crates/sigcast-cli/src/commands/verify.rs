//! `sigcast verify`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::flow::{Common, ENDPOINTS};
use crate::endpoint::Endpoint;
use crate::keys;
use crate::relay::{Job, Plan, Route, Verifying};
use crate::units::{Limit, parse_limit};

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Verify {
    /// A trusted public key; repeat it for each
    #[arg(long, value_name = "NAME.pub", required = true)]
    key: Vec<PathBuf>,
    /// Where the signed packets come from
    from: Endpoint,
    /// Where the authentic payloads go; without it they are only counted
    to: Option<Endpoint>,
    /// Packets dated further before or after their arrival are stale [default: 10s live, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    max_age: Option<Limit>,
    /// Keep replay protection across a restart in this file
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let keys = self.key.iter().map(|path| keys::read_public(path)).collect::<Result<_>>()?;
        let job =
            Verifying { max_age: self.max_age, state: self.state.clone(), ..Verifying::new(keys) };
        let route = Route {
            stream: self.common.stream.clone(),
            from: vec![self.from],
            to: Vec::from_iter(self.to),
        };
        let plan = Plan::new(Job::Verify(job), vec![route]);
        self.common.run(Plan {
            files_read: self.key,
            files_written: Vec::from_iter(self.state),
            ..plan
        })
    }
}
