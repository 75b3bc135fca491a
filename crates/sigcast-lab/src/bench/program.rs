//! The whole program on captures: user time against `openssl speed`, threads, and memory.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use anyhow::{Context, Result};
use sigcast_io::console;

use super::Target::{AtMost, Ratio};
use super::workdir::{MEMORY_LIMIT, Workdir, has_openssl};
use super::{Bench, Measured};

pub(super) fn flow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (count, rounds) = (bench.pick(300_000, 20_000), bench.pick(5, 1));
    let workdir = Workdir::new()?;
    workdir.make_captures("long", count, 1024)?;
    workdir.make_captures("short", count / 10, 1024)?;
    workdir.make_captures("video", count / 10, 1316)?;
    let command = |verb: &str, name: &str| match verb {
        "sign" => format!("sign --key bench.key {name}.pcap out.pcap"),
        _ => format!("verify --key bench.pub {name}-signed.pcap out.pcap"),
    };

    for verb in ["sign", "verify"] {
        let ours = || Ok(workdir.run(&command(verb, "long"))?.user_seconds / count as f64);
        if !has_openssl() {
            console::warning(format!(
                "skipped the {verb} program's row: it needs `openssl` on the PATH"
            ));
            continue;
        }
        let measured = Measured::alternating(rounds, ours, openssl_hmac)?;
        let name = format!("program user time, {verb} 1024 B / openssl speed HMAC");
        bench.time(name, measured, AtMost(1.0))?;
    }
    for verb in ["sign", "verify"] {
        let wall = |flags| {
            Ok(workdir.run(&format!("{} {flags}", command(verb, "video")))?.wall_seconds * 10.0
                / count as f64)
        };
        let measured = Measured::alternating(rounds, || wall("--threads 2"), || wall(""))?;
        bench.time(format!("program wall time, {verb} 1316 B, 2 threads / 1"), measured, Ratio)?;
    }
    for verb in ["sign", "verify"] {
        let peak = |name| Ok(workdir.run(&command(verb, name))?.peak_bytes);
        let measured = Measured::alternating(1, || peak("long"), || peak("short"))?;
        bench.bytes(format!("peak memory, {verb} / a flow a tenth as long"), measured, Ratio)?;
        let measured = Measured::once(measured.ours, MEMORY_LIMIT);
        bench.bytes(format!("peak memory, {verb} / 64 MiB"), measured, AtMost(1.0))?;
    }
    Ok(())
}

impl Workdir {
    /// Writes `NAME.pcap` and `NAME-signed.pcap`.
    fn make_captures(&self, name: &str, count: usize, len: usize) -> Result<()> {
        let (mut rng, mut payload) = (fastrand::Rng::with_seed(3), vec![0; len]);
        let mut raw = BufWriter::new(File::create(self.path("payloads"))?);
        for _ in 0..count {
            rng.fill(&mut payload);
            raw.write_all(&payload)?;
        }
        raw.flush()?;
        self.run(&format!("sign --key bench.key raw:payloads?size={len} {name}-signed.pcap"))?;
        self.run(&format!("verify --key bench.pub {name}-signed.pcap {name}.pcap"))?;
        Ok(fs::remove_file(self.path("payloads"))?)
    }
}

/// User seconds for one HMAC of 1024 bytes.
fn openssl_hmac() -> Result<f64> {
    let arguments = "speed -mr -seconds 1 -bytes 1024 -hmac sha256".split(' ');
    let output = Command::new("openssl").args(arguments).output()?;
    // The machine-readable result is `+F:<index>:<name>:<bytes a second>`.
    let text = String::from_utf8_lossy(&output.stdout);
    let line = text.lines().find(|line| line.starts_with("+F:"));
    let rate = line.and_then(|line| line.rsplit(':').next()?.parse::<f64>().ok());
    Ok(1024.0 / rate.context("`openssl speed -hmac` gave no result; it needs OpenSSL 3")?)
}
