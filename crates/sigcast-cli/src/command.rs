//! `sigcast command`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use sigcast::command::{Schema, SecretKey};
use sigcast_io::console::{self, Progress};
use sigcast_io::quantity::{Limit, parse_limit};
use sigcast_io::{Endpoint, text};
use sigcast_relay::Pool;
use sigcast_relay::job::{CommandSigning, CommandVerifying, Job, Plan, Route};
use sigcast_relay::keys::{self, NewPair};
use sigcast_relay::trust::Sources;

use crate::endpoint::{self, ENDPOINTS};
use crate::flow::Observers;
use crate::output::Outcome;
use crate::trust::Trusting;

#[derive(Subcommand)]
pub enum Command {
    /// Make a key for one schema, and sign every value that it allows
    Keygen(Keygen),
    /// Sign each JSON object from FROM at once, and pass it to each TO
    Sign(Box<Sign>),
    /// Verify each command from FROM, and print the authentic ones as JSON
    Verify(Box<Verify>),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Keygen(keygen) => keygen.run().map(|()| Outcome::Clean),
            Self::Sign(sign) => sign.run(),
            Self::Verify(verify) => verify.run(),
        }
    }
}

#[derive(Args)]
pub struct Keygen {
    /// The name of the two files, without .key or .pub
    name: PathBuf,
    /// A TOML file that describes the fields of a command
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,
    /// The size of the modulus, from 2048 to 4096 in steps of 256
    #[arg(long, value_name = "N", default_value_t = 3072)]
    bits: usize,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        ensure!(
            (2048..=4096).contains(&self.bits) && self.bits.is_multiple_of(256),
            "--bits is from 2048 to 4096, in steps of 256"
        );
        let file = sigcast_relay::version::SCHEMA.read(&self.schema)?;
        let schema = text::decode(&file)
            .and_then(|text| Ok(Schema::parse(&text)?))
            .with_context(|| self.schema.display().to_string())?;
        let (pair, entries) = (NewPair::named(&self.name)?, schema.table_entries());
        let megabytes = (entries * self.bits as u64 / 8) as f64 / f64::from(1 << 20);
        console::info(format!("the tables have {entries} entries, and take {megabytes:.1} MiB"));

        let (pool, progress) = (Pool::of_all_cores()?, Progress::start(entries, "entries"));
        let key = pool.run(|| {
            SecretKey::generate(schema, self.bits, Some(&pool), &|done| progress.reach(done))
        })?;
        drop(progress);
        let public = key.public_key();
        let title = format!("command-{} key {}", public.bits(), public.id());
        pair.write(&title, key.to_pem()?.expose(), &public.to_pem())
    }
}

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
            if !self.any_source {
                self.from.ensure_known_senders()?;
            }
            let key = keys::command::read_secret(&self.key)?;
            let job = Job::SignCommands(CommandSigning { key, masks: self.masks as usize });
            let from = vec![self.from.clone()];
            let route = Route { stream: self.stream.clone(), from, to: self.to.clone() };
            Ok(Plan { files_read: vec![self.key.clone()], ..Plan::new(job, vec![route]) })
        })
    }
}

#[derive(Args)]
#[command(after_help = ENDPOINTS)]
pub struct Verify {
    #[command(flatten)]
    trusting: Trusting,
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
            let trusted = Sources { are_for_commands: true, ..self.trusting.sources() }.read()?;
            let files_read = trusted.files.clone();
            let from = [&self.from].into_iter().chain(&self.also).cloned().collect();
            let route =
                Route { stream: self.stream.first().cloned(), from, to: vec![self.to.clone()] };
            let job = Job::VerifyCommands(CommandVerifying {
                trusted,
                max_age: self.max_age,
                has_clock: !self.no_clock,
                wants_no_state: self.no_state,
                state: self.state.clone(),
                has_envelope: self.envelope,
                logs_every_refusal: self.log_refusals,
            });
            let further_streams = self.stream.iter().skip(1).cloned().collect();
            Ok(Plan { files_read, further_streams, ..Plan::new(job, vec![route]) })
        })
    }
}
