//! `sigcast command sign`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sigcast_io::Endpoint;
use sigcast_relay::job::{CommandSigning, Job, Plan, Route};
use sigcast_relay::keys;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Observers;
use crate::output::Outcome;

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Sign {
    /// The secret key, from `sigcast command keygen`
    #[arg(long, value_name = "NAME.key")]
    key: PathBuf,
    /// Where the commands come from. Each line or datagram is one JSON object
    #[arg(value_parser = endpoint::parser())]
    from: Endpoint,
    /// Where the signed commands go
    #[arg(required = true, value_parser = endpoint::parser())]
    to: Vec<Endpoint>,
    /// How many one-time masks to keep ready. A longer burst of commands is signed more slowly
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(..=65_536))]
    masks: u32,
    /// The stream's name, which must be the same at both ends [default: a multicast group's address]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Sign commands from every host that can reach FROM. Without this flag, FROM must be on loopback or have ?sources=
    #[arg(long)]
    any_source: bool,
    #[command(flatten)]
    observers: Observers,
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        self.observers.run(&mut || {
            let open_input = self.from.url().filter(|_| !self.any_source);
            open_input.map_or(Ok(()), |url| url.ensure_known_senders())?;
            let job = CommandSigning {
                key: keys::command::read_secret(&self.key)?,
                masks: self.masks as usize,
            };
            let route = Route {
                stream: self.stream.clone(),
                from: vec![self.from.clone()],
                to: self.to.clone(),
            };
            Ok(Plan {
                files_read: vec![self.key.clone()],
                ..Plan::new(Job::SignCommands(job), vec![route])
            })
        })
    }
}
