//! `sigcast command`

mod keygen;
mod sign;
mod verify;

use anyhow::Result;
use clap::Subcommand;

use crate::output::Outcome;

#[derive(Subcommand)]
pub enum Command {
    /// Make a key for one schema, and sign every value that it allows
    Keygen(keygen::Keygen),
    /// Sign each JSON object from FROM at once, and pass it to each TO
    Sign(Box<sign::Sign>),
    /// Verify each command from FROM, and print the authentic ones as JSON
    Verify(Box<verify::Verify>),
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
