//! `sigcast bench`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use sigcast_io::{console, os};
use sigcast_lab::bench::{self, Row};
use sigcast_relay::keys::{self, SecretKeyReader};

use super::results::ResultFlags;
use crate::output::print;

#[derive(Args)]
pub struct Bench {
    /// The suite to run [default: all]
    suite: Option<Suite>,
    #[command(flatten)]
    results: ResultFlags,
    /// Take a few short samples. This checks that everything runs, and is no measurement
    #[arg(long)]
    quick: bool,
    /// Measure only how much faster this key signs in blocks. It may be in a hardware module
    #[arg(long, value_name = "NAME.key", conflicts_with = "suite")]
    key: Option<PathBuf>,
    /// Read that key's passphrase or PIN from the first line of this file
    #[arg(long, value_name = "FILE", requires = "key")]
    passphrase_file: Option<PathBuf>,
    /// Compare the receipts suite with this Roughtime server, which runs on this host's first core
    #[arg(long, value_name = "127.0.0.1:PORT", requires = "baseline_key")]
    baseline_server: Option<SocketAddr>,
    /// The long-term public key of the server to compare with
    #[arg(long, value_name = "NAME.pub", requires = "baseline_server")]
    baseline_key: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Signing and verifying flows: in the library, in a UDP relay and as a whole program
    Flow,
    /// The detached mode
    Detached,
    /// A thousand streams against one
    Streams,
    /// A live verifier beside a flood of forgeries
    Flood,
    /// Plain logs
    Logs,
    /// The signature schemes, and each extension of eFFS
    Schemes,
    /// The receipt and Roughtime server
    Receipts,
    /// Forward-secure keys
    Forward,
    /// Rapid Authentication of commands
    Command,
    /// Group signatures
    Group,
    /// The papers' sweeps over blocks, degrees, sizes and periods, and documents under Poisson load
    Papers,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        self.results.check(self.key.as_deref())?;
        if cfg!(debug_assertions) {
            console::warning("this is a debug build; measure with `cargo run --release -- bench`");
        }
        let kernel = sigcast::hash_kernel();
        console::info(format!("SHA-256 kernel: {kernel}; ratios are medians of alternating runs"));
        let read = |key: &PathBuf| {
            SecretKeyReader::default().read(key, self.passphrase_file.as_deref(), None)
        };
        let key = self.key.as_ref().map(read).transpose()?;
        let peer_key = self.baseline_key.as_deref().map(keys::read_time_key).transpose()?;
        let peer = self.baseline_server.zip(peer_key);
        if !self.results.json {
            print(bench::headings())?;
        }
        let mut suites = Vec::new();
        let is_chosen = |suite: &&Suite| self.suite.is_none_or(|wanted| wanted == **suite);
        let chosen = Suite::value_variants().iter().filter(is_chosen);
        for suite in chosen.take(if key.is_some() { 1 } else { usize::MAX }) {
            if !os::CAN_PIN && matches!(suite, Suite::Receipts | Suite::Papers) {
                console::notice("a suite that pins a server to a core is left out; it needs Linux");
                continue;
            }
            let mut rows = Vec::new();
            let report = &mut |row: Row| {
                if !self.results.json {
                    print(&row)?;
                }
                rows.push(row);
                Ok(())
            };
            let run = &mut bench::Bench { is_quick: self.quick, report };
            match (&key, suite) {
                (Some(key), _) => bench::key(key, run),
                (_, Suite::Flow) => bench::flow(run),
                (_, Suite::Detached) => bench::detached(run),
                (_, Suite::Streams) => bench::streams(run),
                (_, Suite::Flood) => bench::flood(run),
                (_, Suite::Logs) => bench::logs(run),
                (_, Suite::Forward) => bench::forward(run),
                (_, Suite::Command) => bench::command(run),
                (_, Suite::Group) => bench::group(run),
                (_, Suite::Papers) => bench::papers(run),
                (_, Suite::Schemes) => bench::schemes(run),
                (_, Suite::Receipts) => bench::receipts(peer.clone(), run),
            }?;
            let name =
                suite.to_possible_value().map_or(String::new(), |value| value.get_name().into());
            suites.push((key.as_ref().map_or(name, |key| key.public_key().description()), rows));
        }
        if self.results.json {
            let rows = suites.iter().flat_map(|(_, rows)| rows.iter().map(Row::to_json));
            print(format!("{:#}", serde_json::Value::from_iter(rows)))?;
        }
        self.results.write_page(|| Ok(bench::page(&suites)))
    }
}
