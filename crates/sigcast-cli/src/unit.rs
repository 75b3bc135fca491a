//! `sigcast unit`: what the systemd units run beside their service.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use sigcast_relay::systemd;

#[derive(Subcommand)]
pub enum Unit {
    /// Run as root, to let the service read root's files that its arguments name, or that a TOML file among them names
    HandOver {
        #[arg(value_name = "ARGUMENT", trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<PathBuf>,
    },
    /// Send the service SIGHUP, wait for its reload, and fail if that is refused
    Reload {
        #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
        process: u32,
    },
}

impl Unit {
    pub fn run(self) -> Result<()> {
        match self {
            Self::HandOver { arguments } => systemd::hand_over(&arguments),
            Self::Reload { process } => systemd::ask_for_reload(process),
        }
    }
}
