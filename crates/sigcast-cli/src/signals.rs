//! What operators ask of a running program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::console;

/// A signal this long after the first is not that one sent twice, but someone who has lost patience.
const INSISTING: Duration = Duration::from_secs(1);

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub enum Signal {
    Stop,
    Reload,
}

/// Calls `handle` on a thread of its own. Unless it `can_reload`, SIGHUP means that the terminal has gone.
pub fn listen(can_reload: bool, mut handle: impl FnMut(Signal) + Send + 'static) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot handle signals")?;
    // Past a limit on a file's size, a write then fails with a message.
    signal_hook::flag::register(SIGXFSZ, std::sync::Arc::default())
        .context("cannot handle signals")?;
    let mut first_stop = None;
    std::thread::spawn(move || {
        for signal in &mut signals {
            if signal == SIGHUP && can_reload {
                handle(Signal::Reload);
            } else if first_stop.get_or_insert_with(Instant::now).elapsed() < INSISTING {
                handle(Signal::Stop);
            } else {
                console::error("stopped without finishing; an output may be blocked");
                std::process::exit(2);
            }
        }
    });
    Ok(())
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

/// Tells systemd when `reload` begins and ends.
pub fn reloading<T>(reload: impl FnOnce() -> T) -> T {
    let _ = NotifyState::monotonic_usec_now()
        .and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
    let outcome = reload();
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    outcome
}
