//! `sigcast log`

mod results;
pub mod sign;
mod verify;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use sigcast_io::{console, files};
use sigcast_relay::log::check::{self, Logs};

use crate::output::{Outcome, print};
use crate::trust::Trusting;

#[derive(Subcommand)]
pub enum Log {
    /// Sign what is new in a plain log. The signatures go beside it, and the log is never written
    Sign(sign::Sign),
    /// Check a log and its rotated files, and name each changed, inserted, moved or missing line
    Verify(verify::Verify),
    /// Print one line that commits to the whole log so far, to be kept on another host
    Head(Head),
    /// Write the evidence for one line, which tells nothing of any other
    Export(Export),
}

#[derive(Args)]
pub struct Head {
    /// The logs, each with its LOG.sigcast beside it
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    trusting: Trusting,
    /// The file that has the line. It may be a rotated or a compressed one
    log: PathBuf,
    /// The line's number in that file, as `grep -n` shows it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    line: u64,
    /// The evidence file to write, for `sigcast evidence verify`
    out: PathBuf,
    /// The log's signatures, if they are not beside it
    #[arg(long, value_name = "LOG.sigcast")]
    signatures: Option<PathBuf>,
}

impl Log {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Sign(sign) => sign.run(),
            Self::Verify(verify) => verify.run(),
            Self::Head(head) => head.run(),
            Self::Export(export) => export.run(),
        }
    }
}

impl Head {
    fn run(self) -> Result<Outcome> {
        for log in signed(Logs::among(&self.logs, None)?)? {
            print(log.head()?)?;
        }
        Ok(Outcome::Clean)
    }
}

impl Export {
    fn run(self) -> Result<Outcome> {
        let trusted = self.trusting.read(&[])?;
        let inputs = trusted.files.iter().chain([&self.log]).map(PathBuf::as_path);
        files::ensure_distinct(inputs, [&*self.out])?;
        check::ensure_no_log(&self.out)?;
        let keys = trusted.for_stored()?;
        let logs = signed(Logs::among(&[self.log], self.signatures.as_deref())?)?;
        match logs.first().context("there is no log")?.export(&keys, self.line)? {
            Ok(evidence) => {
                crate::evidence::write(&self.out, &evidence.to_bytes())?;
                let (line, out) = (self.line, self.out.display());
                console::info(format!("wrote the evidence for line {line} to {out}"));
                Ok(Outcome::Clean)
            }
            Err(why) => {
                console::error(format!("{why}, so there is no evidence for it"));
                Ok(Outcome::Rejections)
            }
        }
    }
}

fn signed(logs: Logs) -> Result<Vec<check::Log>> {
    logs.unsigned
        .first()
        .map_or(Ok(logs.signed), |file| Err(anyhow::anyhow!(check::no_signatures(file))))
}
