//! The `sigcast` program.

mod client;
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
mod pkcs11;
mod quantity;
mod relay;
mod revocation;
mod service;
mod settings;
mod signals;
mod text;
mod tls;
mod tunnel;
mod units;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Arguments::parse().run() {
        Ok(commands::Outcome::Clean) => ExitCode::SUCCESS,
        Ok(commands::Outcome::Rejections) => ExitCode::from(1),
        Err(error) => {
            console::error(format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}
