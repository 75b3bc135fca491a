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
    /// The capture to sign, in pcap or pcapng and perhaps compressed, or - for standard input
    #[arg(value_parser = crate::endpoint::parser())]
    from: Endpoint,
    /// The signed capture to write, or - for standard output
    #[arg(value_parser = crate::endpoint::parser())]
    to: Endpoint,
    #[command(flatten)]
    cover: Cover,
    /// Do not sign the fields that a NAT changes on the way out, such as the source's address and port
    #[arg(long)]
    nat: bool,
    #[command(flatten)]
    observers: Observers,
}

/// What one signature covers.
#[derive(Args)]
pub struct Cover {
    /// The most packets of a flow that share one signature, from 1 to 256 [default: 1, or 256 in a tunnel]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    block: Option<u16>,
    /// Sign each packet so that its signature covers a window of N packets of its flow. A verifier then checks fewer signatures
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
