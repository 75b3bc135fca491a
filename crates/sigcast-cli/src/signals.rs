//! What operators ask of a running program.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::console;

/// A signal this long after the first is not that one sent twice, but someone who has lost patience.
const INSISTING: Duration = Duration::from_secs(1);

pub enum Signal {
    Stop,
    Reload,
}

/// Calls `handle` on a thread of its own. Unless it `can_reload`, SIGHUP means that the terminal has gone.
pub fn listen(can_reload: bool, mut handle: impl FnMut(Signal) + Send + 'static) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot handle signals")?;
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

/// Tells systemd when `reload` begins and ends.
pub fn reloading<T>(reload: impl FnOnce() -> T) -> T {
    let _ = NotifyState::monotonic_usec_now()
        .and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
    let outcome = reload();
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    outcome
}
