//! `sigcast group sign`

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, value_parser};
use sigcast::group::Mode;
use sigcast_io::Endpoint;
use sigcast_relay::job::{GroupSigning, Job, Plan, Route};
use sigcast_relay::keys;
use sigcast_relay::keys::group::Watched;

use crate::flow::Observers;
use crate::output::Outcome;

#[derive(Args)]
pub struct Sign {
    /// The member's key
    #[arg(long, value_name = "MEMBER.key")]
    key: PathBuf,
    /// A capture: pcap or pcapng, perhaps gzipped; - is standard input
    #[arg(value_parser = crate::endpoint::parser())]
    from: Endpoint,
    /// Where the signed capture goes; - is standard output
    #[arg(value_parser = crate::endpoint::parser())]
    to: Endpoint,
    #[command(flatten)]
    cover: Cover,
    /// Leave unsigned what a NAT changes on the way out, the source's address and port among it
    #[arg(long)]
    nat: bool,
    #[command(flatten)]
    observers: Observers,
}

/// What one signature covers.
#[derive(Args)]
pub struct Cover {
    /// One signature for up to N packets of a flow, from 1 to 256 [default: 1; in a tunnel 256]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    block: Option<u16>,
    /// A signature on each packet that also covers those before it in its flow, so that a verifier checks fewer
    #[arg(long, value_name = "N|adaptive", value_parser = parse_window, conflicts_with = "block")]
    window: Option<Mode>,
}

impl Cover {
    pub fn mode(&self, usual_block: u16) -> Mode {
        self.window.unwrap_or(Mode::Block(self.block.unwrap_or(usual_block).into()))
    }
}

impl Sign {
    pub fn run(self) -> Result<Outcome> {
        self.observers.run(&mut || {
            let file = Watched::new(std::slice::from_ref(&self.key));
            let job = GroupSigning {
                member: keys::group::read_member(&self.key)?,
                file,
                mode: self.cover.mode(1),
                is_behind_nat: self.nat,
            };
            let route =
                Route { stream: None, from: vec![self.from.clone()], to: vec![self.to.clone()] };
            Ok(Plan {
                files_read: vec![self.key.clone()],
                ..Plan::new(Job::SignForGroup(job), vec![route])
            })
        })
    }
}

fn parse_window(text: &str) -> Result<Mode, String> {
    match text.parse() {
        Ok(count @ 1..=256) => Ok(Mode::Window(count)),
        _ if text == "adaptive" => Ok(Mode::Adaptive),
        _ => Err("write a number from 1 to 256, or adaptive".into()),
    }
}
