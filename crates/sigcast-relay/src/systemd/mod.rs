//! Lets `systemctl reload` wait for a reload, and fail if that is refused.
//!
//! The asker binds a socket in the unit's runtime directory and sends SIGHUP. The service answers
//! there, with the reason for a refusal or with nothing.

mod hand_over;

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sigcast_io::files;

pub use hand_over::hand_over;

/// A little less than systemd waits.
const TIMEOUT: Duration = Duration::from_secs(80);
const TICK: Duration = Duration::from_millis(100);
const MAX_ANSWER: usize = 4096;

pub fn is_service() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn ask_for_reload(process: u32) -> Result<()> {
    let path =
        socket_path().context("RUNTIME_DIRECTORY is not set; outside a unit, send SIGHUP")?;
    let _ = std::fs::remove_file(&path);
    let socket =
        UnixDatagram::bind(&path).with_context(|| format!("cannot make {}", path.display()))?;
    socket.set_read_timeout(Some(TICK))?;
    let process = Pid::from_raw(process.try_into()?);
    let (began, mut answer) = (Instant::now(), [0; MAX_ANSWER]);
    kill(process, Signal::SIGHUP).context("cannot signal the service")?;
    let len = loop {
        match socket.recv(&mut answer) {
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {
                kill(process, None).context("the service has ended")?;
                ensure!(began.elapsed() < TIMEOUT, "the service does not answer");
            }
            len => break len?,
        }
    };
    ensure!(len == 0, "the service goes on as before: {}", String::from_utf8_lossy(&answer[..len]));
    Ok(())
}

/// After a plain SIGHUP there is nobody to take the answer.
pub(crate) fn answer_reload(refusal: Option<anyhow::Error>) {
    let answer = refusal.map(|cause| format!("{cause:#}")).unwrap_or_default();
    if let (Some(path), Ok(socket)) = (socket_path(), UnixDatagram::unbound()) {
        let answer = &answer.as_bytes()[..answer.len().min(MAX_ANSWER)];
        let _ = socket.set_nonblocking(true).and_then(|()| socket.send_to(answer, path));
    }
}

fn socket_path() -> Option<PathBuf> {
    Some(files::runtime_directory()?.join("reload"))
}
