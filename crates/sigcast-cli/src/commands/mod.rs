//! One file a subcommand: arguments in, calls out.

mod bench;
mod demo;
mod flow;
mod inspect;
mod keygen;
mod sign;
mod verify;

use anyhow::Result;
use clap::{Parser, Subcommand};

const EXIT_STATUS: &str = "\
Exit status:
  0  Nothing was rejected. Loss and duplicates are not rejections
  1  Something arrived and could not be verified
  2  Anything else, including an input with no datagram in it";

/// A public-key signature on every packet of a flow
#[derive(Parser)]
#[command(name = "sigcast", version, after_help = EXIT_STATUS, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send a signed flow over a hostile link on 127.0.0.1, and show what gets through
    Demo,
    /// Make a key: NAME.key signs and NAME.pub verifies
    Keygen(keygen::Keygen),
    /// Sign every datagram from FROM, and pass it to each TO
    Sign(sign::Sign),
    /// Verify every datagram from FROM, and pass the authentic payloads to TO
    Verify(verify::Verify),
    /// Explain a key, a capture or a file of signed lines, without verifying it
    Inspect(inspect::Inspect),
    /// Measure this machine against the baselines
    Bench(bench::Bench),
}

pub enum Outcome {
    Clean,
    Rejections,
}

impl Arguments {
    pub fn run(self) -> Result<Outcome> {
        match self.command {
            Command::Demo => demo::run().map(|()| Outcome::Clean),
            Command::Keygen(keygen) => keygen.run().map(|()| Outcome::Clean),
            Command::Sign(sign) => sign.run(),
            Command::Verify(verify) => verify.run(),
            Command::Inspect(inspect) => inspect.run().map(|()| Outcome::Clean),
            Command::Bench(bench) => bench.run().map(|()| Outcome::Clean),
        }
    }
}

/// Writes a line of data to standard output, where `println!` would panic on a closed pipe.
fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    use std::io::Write;
    writeln!(std::io::stdout(), "{line}")
}
