//! `sigcast group sign` and `group verify`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use sigcast::group::Mode;
use sigcast_io::quantity::{Limit, parse_limit};
use sigcast_io::{Endpoint, files};
use sigcast_relay::job::{GroupSigning, GroupVerifying, Job, Plan, Route};
use sigcast_relay::keys::group::Watched;
use sigcast_relay::{keys, settings};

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
            let (member, mode) = (keys::group::read_member(&self.key)?, self.cover.mode(1));
            let job =
                Job::SignForGroup(GroupSigning { member, file, mode, is_behind_nat: self.nat });
            let route =
                Route { stream: None, from: vec![self.from.clone()], to: vec![self.to.clone()] };
            Ok(Plan { files_read: vec![self.key.clone()], ..Plan::new(job, vec![route]) })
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

#[derive(Args)]
pub struct Verify {
    /// A group's public key. Repeat the flag for each group
    #[arg(long, value_name = "group.pub", required = true)]
    key: Vec<PathBuf>,
    /// The signed capture, or - for standard input
    #[arg(value_parser = crate::endpoint::parser())]
    from: Endpoint,
    /// Where the authentic packets go, without their trailers
    #[arg(value_parser = crate::endpoint::parser())]
    to: Option<Endpoint>,
    /// Refuse a packet whose date differs from the time of its capture by more than this [default: 10s for a live pipe, none for files]
    #[arg(long, value_name = "T", value_parser = parse_limit)]
    max_age: Option<Limit>,
    /// Keep the replay protection in this file, so that it survives a restart [default for a live pipe: a file in $XDG_STATE_HOME/sigcast]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Accept packets of an epoch that anyone can sign for since `group revoke --public`. Use this only for a capture that is older than the revocation
    #[arg(long)]
    accept_forgeable: bool,
    /// Read the capture as a tunnel's UDP datagrams, and verify the packets that they carry
    #[arg(long)]
    tunnel: bool,
    /// Write each packet with a trailer, so that it can be verified and opened alone
    #[arg(long, requires = "to")]
    as_evidence: bool,
    /// The number of threads that check signatures [default: one for each core]
    #[arg(long, value_name = "N", value_parser = settings::parse_threads)]
    threads: Option<usize>,
    #[command(flatten)]
    observers: Observers,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        ensure!(
            !self.tunnel || self.from.traits().has_flows,
            "--tunnel reads a capture, and {} is none",
            self.from
        );
        if let Some(to) = self.to.as_ref().and_then(|it| it.path()).filter(|_| !self.as_evidence) {
            ensure!(
                !files::start_holds(to, &["SCG\x01", "SCG\x02"]),
                "{} holds signed packets, which TO would overwrite; verify one capture at a time, and name a new file for the output",
                to.display()
            );
        }
        self.observers.run(&mut || {
            let files = Watched::new(&self.key);
            let files_read = files.paths().to_vec();
            let job = GroupVerifying {
                groups: keys::group::read_groups(&self.key)?,
                files,
                max_age: self.max_age,
                state: self.state.clone(),
                accepts_forgeable: self.accept_forgeable,
                keeps_trailers: self.as_evidence,
                is_wrapped: self.tunnel,
            };
            let to = Vec::from_iter(self.to.clone());
            let route = Route { stream: None, from: vec![self.from.clone()], to };
            let threads = self.threads.unwrap_or_else(crate::cores);
            Ok(Plan { files_read, threads, ..Plan::new(Job::VerifyForGroup(job), vec![route]) })
        })
    }
}
