//! The thread that makes a signer's masks or tokens ahead of their use.

use std::thread::JoinHandle;

use anyhow::Result;
use sigcast::Error;
use sigcast::command::{PoolEvent, Refiller};
use sigcast_io::{clock, console, os, units};

/// A kind of one-time secret.
pub(crate) struct Secrets {
    noun: &'static str,
    niceness: i32,
}

/// Where both threads share a core, a command goes before a mask.
pub(crate) const MASKS: Secrets = Secrets { noun: "mask", niceness: 10 };
/// Tokens are made only while the processor is idle.
pub(crate) const TOKENS: Secrets = Secrets { noun: "token", niceness: 19 };

impl Secrets {
    /// Starts a thread that ends with its signer, or when a secret cannot be made. If it `announces`,
    /// it tells the user when the pool is full.
    pub(crate) fn keep_full(
        self,
        refiller: Refiller,
        announces: bool,
    ) -> Result<JoinHandle<Result<(), Error>>> {
        let Self { noun, niceness } = self;
        if let Some(device) = refiller.watched_device().filter(|_| announces) {
            console::info(format!("watching {device} for a restored virtual machine"));
        }
        os::spawn(&format!("{noun}s"), move || {
            os::lower_thread_priority(niceness);
            refiller.keep_full(clock::now, |event| match event {
                PoolEvent::Full(ready) if announces => console::info(format!(
                    "the pool is full, with {} ready",
                    units::count(ready as u64, noun)
                )),
                PoolEvent::Full(_) => {}
                PoolEvent::Emptied => console::notice(format!(
                    "the clock jumped or the machine was restored, so all {noun}s are made anew"
                )),
            })
        })
    }
}
