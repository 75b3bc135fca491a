//! Plain logs: the whole program against `openssl dgst`, its memory, and the size of the signatures.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::key::{ForwardKey, ForwardOptions, Scheme, SecretKey};
use sigcast::log::Signer;
use sigcast_io::console;

use super::Target::{AtMost, Ratio};
use super::workdir::{MEMORY_LIMIT, Usage, Workdir, has_openssl};
use super::{Bench, Measured, Verb};

const VERIFY: &str = "log verify --key bench.pub app.log";

pub fn rows(bench: &mut Bench<'_>) -> Result<()> {
    let (workdir, count) = (Workdir::new()?, bench.pick(1_000_000, 20_000));
    for (len, name) in [(100, "100 B"), (20, "20 B"), (10_000, "10 kB")] {
        let count = count.min(100 * count / len);
        write_log(&workdir, len, 0..count)?;
        if has_openssl() {
            let run = |verb| if verb == Verb::Sign { sign(&workdir) } else { workdir.run(VERIFY) };
            let digest = |_| workdir.run_program(Path::new("openssl"), "dgst -sha256 app.log", 0);
            let each = |usage: Result<Usage>| Ok(usage?.cpu_seconds / count as f64);
            let measured = Measured::both(
                bench.pick(9, 1),
                |verb| each(run(verb)),
                |verb| each(digest(verb)),
            )?;
            let target = if len == 100 { AtMost(2.5) } else { Ratio };
            bench.pair(
                &format!("a log's line of {name}, CPU / openssl dgst"),
                measured,
                [target; 2],
            )?;
        } else {
            console::warning("skipped the times of logs: they need `openssl` on the PATH");
            sign(&workdir)?;
        }
        if len == 100 {
            let mut segments = workdir.path("app.log.sigcast").read_dir()?;
            let bytes = segments.try_fold(0, |sum, it| it?.metadata().map(|it| sum + it.len()))?;
            let measured = Measured::once(bytes as f64 / count as f64, 34.0);
            bench.bytes("signatures for a line / 34 B", measured, AtMost(1.0))?;
        }
    }
    memory_rows(&workdir, 10 * count, bench)?;
    slow_rows(bench)
}

fn memory_rows(workdir: &Workdir, count: usize, bench: &mut Bench<'_>) -> Result<()> {
    let mut report = |work: &str, usage: Usage| {
        let measured = Measured::once(usage.peak_bytes, MEMORY_LIMIT);
        bench.bytes(
            format!("peak memory, ten times the log, {work} / 64 MiB"),
            measured,
            AtMost(1.0),
        )
    };
    write_log(workdir, 100, 0..count)?;
    report("sign", sign(workdir)?)?;
    report("verify", workdir.run(VERIFY)?)?;
    let verify_edited = || workdir.run_program(&std::env::current_exe()?, VERIFY, 1);
    write_log(workdir, 100, (0..count).step_by(2))?;
    report("every other line gone", verify_edited()?)?;
    write_log(workdir, 100, (0..count / 4).chain(3 * count / 4..count))?;
    report("the middle half gone", verify_edited()?)
}

/// What a follower stores in a day, from an hour in virtual time.
fn slow_rows(bench: &mut Bench<'_>) -> Result<()> {
    let (start, seconds) = (Timestamp::from_micros(1 << 50), bench.pick(3600, 120) as u64);
    let plain = SecretKey::generate(Scheme::Ed25519)?;
    // The sealing key signs nothing of a log.
    let options = ForwardOptions::new(Scheme::Ed25519).sealer(None);
    let lifetime = bench.is_quick.then_some(Duration::from_secs(3600));
    let mut forward = ForwardKey::generate(&options.lifetime(lifetime), start, None, &|_| {})?;
    let mut signers = Vec::new();
    for key in [forward.signing_key(), &plain] {
        signers.extend([
            (Signer::new(key, "syslog")?, false, 0),
            (Signer::new(key, "syslog")?, true, 0),
        ]);
    }
    for now in (0..seconds).map(|second| start.saturating_add(Duration::from_secs(second))) {
        for (signer, has_lines, bytes) in &mut signers {
            signer.push(if *has_lines { b"a line\n" } else { b"" });
            *bytes += signer.heartbeat(now)?.len() + signer.sign(now)?.len();
        }
        forward.advance(now)?;
    }
    let rows = [
        ("an idle log, forward-secure", AtMost(1.0)),
        ("a line a second, forward-secure", Ratio),
        ("an idle log, Ed25519", Ratio),
        ("a line a second, Ed25519", Ratio),
    ];
    for ((.., bytes), (name, target)) in signers.into_iter().zip(rows) {
        let measured = Measured::once(bytes as f64 * 86_400.0 / seconds as f64, 3e6);
        bench.bytes(format!("signatures in a day, {name} / 3 MB"), measured, target)?;
    }
    Ok(())
}

fn sign(workdir: &Workdir) -> Result<Usage> {
    let _ = fs::remove_dir_all(workdir.path("app.log.sigcast"));
    workdir.run("log sign --key bench.key app.log")
}

/// Lines of `len` bytes that differ by their numbers.
fn write_log(workdir: &Workdir, len: usize, numbers: impl Iterator<Item = usize>) -> Result<()> {
    let (mut log, rest) =
        (BufWriter::new(File::create(workdir.path("app.log"))?), "x".repeat(len - 11));
    for number in numbers {
        writeln!(log, "{number:09} {rest}")?;
    }
    Ok(log.into_inner()?.sync_all()?)
}
