//! The `sigcast` program. Arguments come in, and calls to the other crates go out.
#![cfg_attr(not(target_os = "linux"), allow(unused, reason = "the tunnel is left out"))]

mod command;
mod endpoint;
mod evidence;
mod flow;
mod group;
mod help;
mod inspect;
mod keygen;
mod lab;
mod log;
mod output;
mod receipt;
mod revoke;
mod run;
mod sign;
mod time;
mod trust;
mod unit;
mod verify;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use sigcast_io::{console, os};
use sigcast_relay::signals;

use output::Outcome;

const EXIT_STATUS: &str = "\
Exit status:
  0  Nothing was rejected. Loss and duplicates are not rejections
  1  Something arrived and could not be verified
  2  Anything else, including an input with no datagram in it";

/// Put a public-key signature on every packet of a flow
#[derive(Parser)]
#[command(name = "sigcast", version, after_help = EXIT_STATUS, max_term_width = 100)]
enum Command {
    /// Send a signed flow over a hostile link on 127.0.0.1, and show what gets through
    Demo,
    /// Make a key pair, in which NAME.key signs and NAME.pub verifies
    Keygen(keygen::Keygen),
    /// Print the public key that belongs to a secret key
    Pubkey(keygen::Pubkey),
    /// Declare a forward-secure key compromised from some period on
    Revoke(revoke::Revoke),
    /// Say which key may sign what, for a whole fleet of verifiers
    #[command(subcommand)]
    Trust(trust::Trust),
    /// Sign every datagram from FROM, and pass it to each TO
    Sign(Box<sign::Sign>),
    /// Verify every datagram from FROM, and pass the authentic payloads to TO
    Verify(Box<verify::Verify>),
    /// Keep a plain log tamper-evident, and check it with only the public key
    #[command(subcommand)]
    Log(log::Log),
    /// Sign or verify many streams, or sign many logs, in one process, as a TOML file describes
    Run(run::Run),
    /// Prove one packet or one line of a log to a third party
    #[command(subcommand)]
    Evidence(evidence::Evidence),
    /// Issue and check signed receipts and documents
    #[command(subcommand)]
    Receipt(receipt::Receipt),
    /// Sign and verify structured commands, each in microseconds
    #[command(subcommand, name = "command")]
    Rapid(command::Command),
    /// Sign IP packets anonymously for a group, so that only its trustees can name the sender
    #[command(subcommand)]
    Group(group::Group),
    /// Ask a Roughtime server for the time, and compare the local clock
    Time(time::Time),
    /// Explain a key, a capture, signed lines, a receipt or evidence, without verifying it
    Inspect(inspect::Inspect),
    /// Choose parameters from a model, with this machine's costs
    #[command(subcommand)]
    Plan(lab::Plan),
    /// Run the real signers and verifiers in seeded virtual time
    #[command(subcommand)]
    Simulate(lab::Simulate),
    /// Measure this machine against the baselines
    Bench(lab::bench::Bench),
    /// Prepare or reload a service. The systemd units run this
    #[command(subcommand)]
    Unit(unit::Unit),
    /// Write the manual pages
    Man(help::Man),
    /// Print a shell's completion script
    Completions(help::Completions),
}

fn main() -> ExitCode {
    let status = match run() {
        Ok(_) if signals::has_failed() => ExitCode::from(2),
        Ok(Outcome::Clean) => ExitCode::SUCCESS,
        Ok(Outcome::Rejections) => ExitCode::from(1),
        Err(error) => {
            console::error(format!("{error:#}{}", os::advice(&error)));
            ExitCode::from(2)
        }
    };
    console::flush();
    status
}

fn run() -> Result<Outcome> {
    // First and for every subcommand, since even the arguments may hold a PIN.
    os::forbid_core_dumps().context("cannot forbid core dumps, which would hold secrets")?;
    let matches =
        parser().try_get_matches().map_err(help::hint_at_new_name).map_err(help::hide_credentials);
    let command = matches.and_then(|mut matches| Command::from_arg_matches_mut(&mut matches));
    match command.unwrap_or_else(|error| error.exit()) {
        Command::Demo => lab::demo::run().map(|()| Outcome::Clean),
        Command::Keygen(keygen) => keygen.run().map(|()| Outcome::Clean),
        Command::Pubkey(pubkey) => pubkey.run().map(|()| Outcome::Clean),
        Command::Revoke(revoke) => revoke.run().map(|()| Outcome::Clean),
        Command::Trust(trust) => trust.run().map(|()| Outcome::Clean),
        Command::Sign(sign) => sign.run(),
        Command::Verify(verify) => verify.run(),
        Command::Log(log) => log.run(),
        Command::Run(run) => run.run(),
        Command::Evidence(evidence) => evidence.run(),
        Command::Receipt(receipt) => receipt.run(),
        Command::Rapid(command) => command.run(),
        Command::Group(group) => group.run(),
        Command::Time(time) => time.run(),
        Command::Inspect(inspect) => inspect.run().map(|()| Outcome::Clean),
        Command::Plan(plan) => plan.run().map(|()| Outcome::Clean),
        Command::Simulate(simulate) => simulate.run().map(|()| Outcome::Clean),
        Command::Bench(bench) => bench.run().map(|()| Outcome::Clean),
        Command::Unit(unit) => unit.run().map(|()| Outcome::Clean),
        Command::Man(man) => man.run(parser()).map(|()| Outcome::Clean),
        Command::Completions(script) => script.run(parser()).map(|()| Outcome::Clean),
    }
}

fn parser() -> clap::Command {
    help::with_examples(Command::command())
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
