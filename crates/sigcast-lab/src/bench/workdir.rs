//! Runs whole processes in a directory of their own, and measures them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tempfile::TempDir;

pub(super) const MEMORY_LIMIT: f64 = (64 << 20) as f64;

/// A directory with the key `bench`.
pub(super) struct Workdir(TempDir);

pub(super) struct Usage {
    pub(super) user_seconds: f64,
    /// In the process and in the kernel.
    pub(super) cpu_seconds: f64,
    pub(super) wall_seconds: f64,
    pub(super) peak_bytes: f64,
}

pub(super) fn has_openssl() -> bool {
    Command::new("openssl").arg("version").output().is_ok()
}

impl Workdir {
    pub(super) fn new() -> Result<Self> {
        let workdir = Self(tempfile::tempdir().context("cannot make a temporary directory")?);
        workdir.run("keygen bench").map(|_| workdir)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs this same program, which must succeed.
    pub(super) fn run(&self, arguments: &str) -> Result<Usage> {
        self.run_program(&std::env::current_exe()?, arguments, 0)
    }

    pub(super) fn run_program(
        &self,
        program: &Path,
        arguments: &str,
        status: i32,
    ) -> Result<Usage> {
        let _ = fs::remove_file(self.path("out.pcap"));
        let times = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
            anyhow::Ok(
                [usage.user_time(), usage.system_time()]
                    .map(|it| it.num_microseconds() as f64 / 1e6),
            )
        };
        let ([user_before, system_before], started) = (times()?, Instant::now());
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        // `getrusage` would report this process's own peak, which a child inherits.
        let mut peak_bytes = 0.0;
        while child.try_wait()?.is_none() {
            peak_bytes = peak_memory(child.id()).unwrap_or(peak_bytes);
            std::thread::sleep(Duration::from_millis(1));
        }
        let (wall_seconds, output) = (started.elapsed().as_secs_f64(), child.wait_with_output()?);
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.code() == Some(status),
            "{} {arguments}: {errors}",
            program.display()
        );
        let [user, system] = times()?;
        let user_seconds = user - user_before;
        let cpu_seconds = user_seconds + system - system_before;
        Ok(Usage { user_seconds, cpu_seconds, wall_seconds, peak_bytes })
    }
}

fn peak_memory(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(1024.0 * kibibytes)
}
