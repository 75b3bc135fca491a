//! The thread that makes tokens while the processor is idle.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sigcast::group::Refiller;
use sigcast_io::{console, units};

/// How soon a used token is replaced.
const REST: Duration = Duration::from_millis(10);
const NICENESS: i32 = 19;

/// The thread ends when this is dropped.
pub struct Refilling {
    _running: mpsc::Sender<()>,
}

impl Refilling {
    /// A failure ends it in silence: the signer meets the same one, and reports it.
    pub fn start(refiller: Refiller, mut announces: bool) -> anyhow::Result<Self> {
        let (running, stopped) = mpsc::channel();
        sigcast_io::os::spawn("tokens", move || {
            sigcast_io::os::lower_thread_priority(NICENESS);
            if let Some(device) = refiller.watched_device().filter(|_| announces) {
                console::info(format!("watching {device} for a restored virtual machine"));
            }
            let mut wait = Duration::ZERO;
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                if refiller.tick(units::now()) {
                    console::notice(
                        "the clock jumped or the machine was restored, so all tokens are made anew",
                    );
                }
                let Ok(has_made_one) = refiller.refill(units::now()) else { break };
                wait = if has_made_one { Duration::ZERO } else { REST };
                if !has_made_one && std::mem::take(&mut announces) {
                    console::info(format!(
                        "the pool is full, with {} ready",
                        units::count(refiller.ready(units::now()) as u64, "token")
                    ));
                }
            }
        })?;
        Ok(Self { _running: running })
    }
}
