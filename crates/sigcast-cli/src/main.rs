//! The `sigcast` program.
#![cfg_attr(not(target_os = "linux"), allow(unused, reason = "the tunnel is left out"))]

mod client;
mod clock;
mod command_keys;
mod commands;
mod config;
mod console;
mod endpoint;
mod evolver;
mod files;
mod group;
mod keys;
mod lab;
mod metrics;
mod os;
mod pkcs11;
mod quantity;
mod relay;
mod revocation;
mod service;
mod settings;
mod signals;
mod stopping;
mod systemd;
mod text;
mod tls;
#[cfg(target_os = "linux")]
mod tunnel;
mod units;
mod version;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

fn main() -> ExitCode {
    let status = match run() {
        Ok(_) if signals::has_failed() => ExitCode::from(2),
        Ok(commands::Outcome::Clean) => ExitCode::SUCCESS,
        Ok(commands::Outcome::Rejections) => ExitCode::from(1),
        Err(error) => {
            console::error(format!("{error:#}{}", os::advice(&error)));
            ExitCode::from(2)
        }
    };
    console::flush();
    status
}

fn run() -> Result<commands::Outcome> {
    // First and for every subcommand, since even the arguments may hold a PIN.
    os::forbid_core_dumps().context("cannot forbid core dumps, which would hold secrets")?;
    commands::Arguments::parse().run()
}
