//! What operators ask of a running program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use sigcast_io::{console, os, stopping};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::systemd;

/// A signal this long after the first is not that one sent twice, but someone who has lost patience.
const INSISTING: Duration = Duration::from_secs(1);

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub enum Signal {
    Stop,
    Reload,
}

/// Calls `handle` on a thread of its own. Unless it `can_reload`, SIGHUP means that the terminal has gone,
/// and stays ignored if it is, as under `nohup`.
pub fn listen(can_reload: bool, mut handle: impl FnMut(Signal) + Send + 'static) -> Result<()> {
    let hangup = (can_reload || !os::ignores_hangup()).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))
        .context("cannot handle signals")?;
    // Past a limit on a file's size, a write then fails with a message.
    signal_hook::flag::register(SIGXFSZ, std::sync::Arc::default())
        .context("cannot handle signals")?;
    let mut first_stop = None;
    os::spawn("signals", move || {
        for signal in &mut signals {
            if signal == SIGHUP && can_reload {
                handle(Signal::Reload);
            } else if first_stop.get_or_insert_with(Instant::now).elapsed() < INSISTING {
                stopping::request();
                handle(Signal::Stop);
            } else {
                console::error("stopped without finishing; an output may be blocked");
                console::flush();
                std::process::exit(2);
            }
        }
    })
    .map(drop)
}

/// Stops the program from any thread as SIGTERM would, but with the status of a failure.
pub fn fail(why: impl std::fmt::Display) {
    console::error(why);
    HAS_FAILED.store(true, Ordering::Relaxed);
    let _ = signal_hook::low_level::raise(SIGTERM);
}

pub fn has_failed() -> bool {
    HAS_FAILED.load(Ordering::Relaxed)
}

/// Tells systemd when `reload` begins and ends, and the user if it is refused, which is the inner error.
pub fn reloading(reload: impl FnOnce() -> Result<Result<()>>) -> Result<()> {
    let _ = NotifyState::monotonic_usec_now()
        .and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
    let refusal = reload()?.err().inspect(console::not_reloaded);
    // Whoever has asked reads the log next.
    if systemd::is_service() {
        console::flush();
    }
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    systemd::answer_reload(refusal);
    Ok(())
}
