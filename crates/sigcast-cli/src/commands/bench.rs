//! `sigcast bench`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::print;
use crate::keys::{self, SecretKeyReader};
use crate::lab::bench::{self, Effort, Row};
use crate::{console, units};

#[derive(Args)]
pub struct Bench {
    /// The suite to run [default: all]
    suite: Option<Suite>,
    /// Print the rows as a JSON list
    #[arg(long)]
    json: bool,
    /// Take few and short samples: a check that all runs, not a measurement
    #[arg(long)]
    quick: bool,
    /// Measure only what blocks gain for this key, such as one in a hardware module
    #[arg(long, value_name = "NAME.key", conflicts_with = "suite")]
    key: Option<PathBuf>,
    /// The file whose first line is that key's passphrase or PIN
    #[arg(long, value_name = "FILE", requires = "key")]
    passphrase_file: Option<PathBuf>,
    /// For receipts: another Roughtime server to compare with, on this host's first core
    #[arg(long, value_name = "127.0.0.1:PORT", requires = "peer_key")]
    peer: Option<SocketAddr>,
    /// That server's long-term key
    #[arg(long, value_name = "KEY", requires = "peer")]
    peer_key: Option<PathBuf>,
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
}

impl Bench {
    pub fn run(self) -> Result<()> {
        if cfg!(debug_assertions) {
            console::warning("this is a debug build; measure with `cargo run --release -- bench`");
        }
        console::info(format!(
            "SHA-256 kernel: {}; ratios are medians of alternating runs",
            sigcast::hash_kernel()
        ));
        let effort = if self.quick { Effort::Quick } else { Effort::Full };
        let read = |key: &PathBuf| {
            SecretKeyReader::default().read(key, self.passphrase_file.as_deref(), None)
        };
        let key = self.key.as_ref().map(read).transpose()?;
        let peer = self.peer.zip(self.peer_key.as_deref().map(keys::read_time_key).transpose()?);
        let mut rows = Vec::new();
        if !self.json {
            print(format!(
                "{:<66} {:>9} {:>9} {:>7}  target",
                "work / baseline", "sigcast", "baseline", "ratio"
            ))?;
        }
        let mut report = |row: Row| {
            rows.push(row.to_json());
            if !self.json {
                print(table_line(&row))?;
            }
            Ok(())
        };
        if let Some(key) = &key {
            bench::key(key, effort, &mut report)?;
        }
        for suite in Suite::value_variants()
            .iter()
            .filter(|&&suite| key.is_none() && self.suite.is_none_or(|wanted| wanted == suite))
        {
            match suite {
                Suite::Flow => bench::flow(effort, &mut report)?,
                Suite::Detached => bench::detached(effort, &mut report)?,
                Suite::Streams => bench::streams(effort, &mut report)?,
                Suite::Flood => bench::flood(effort, &mut report)?,
                Suite::Forward => bench::forward(effort, &mut report)?,
                Suite::Command => bench::command(effort, &mut report)?,
                Suite::Group => bench::group(effort, &mut report)?,
                Suite::Schemes => bench::schemes(effort, &mut report)?,
                Suite::Receipts => bench::receipts(effort, peer.clone(), &mut report)?,
            }
        }
        if self.json {
            print(format!("{:#}", serde_json::Value::from(rows)))?;
        }
        Ok(())
    }
}

fn table_line(row: &Row) -> String {
    let show = |value: f64| match row.unit {
        bench::Unit::Seconds => units::duration(std::time::Duration::from_secs_f64(value)),
        bench::Unit::Count => value.to_string(),
        bench::Unit::PerSecond => format!("{value:.0}/s"),
        bench::Unit::Bytes if value < 1e4 => format!("{value} B"),
        bench::Unit::Bytes if value < 1e6 => format!("{:.1} KiB", value / 1024.0),
        bench::Unit::Bytes => format!("{:.1} MiB", value / f64::from(1 << 20)),
    };
    let (ours, baseline) = (show(row.measured.ours), show(row.measured.baseline));
    format!("{:<66} {ours:>9} {baseline:>9} {:>7.3}  {}", row.name, row.ratio(), row.verdict())
}
