//! Times the calls in `calls.c` for the benchmark's rows against Intel's libraries.

use std::ffi::c_int;
use std::time::Instant;

use anyhow::{Result, ensure};
use sigcast_lab::bench::intel::{self, Intel};
use sigcast_lab::bench::{Bench, headings};

type Starts = *const *const u8;

unsafe extern "C" {
    safe fn intel_set_up() -> c_int;
    fn intel_hmac(starts: Starts, lens: *const u32, count: usize, tags: *mut [u8; 32]) -> c_int;
    fn intel_ed25519(
        starts: Starts,
        lens: *const u32,
        count: usize,
        signatures: *mut [u8; 64],
        signs: c_int,
    ) -> c_int;
}

struct Libraries;

impl Intel for Libraries {
    fn hmac(&mut self, messages: &[Vec<u8>]) -> Result<f64> {
        let mut tags = vec![[0; 32]; messages.len()];
        // SAFETY: each list has one item for each message.
        time(messages, |starts, lens| unsafe {
            intel_hmac(starts, lens, messages.len(), tags.as_mut_ptr())
        })
    }

    fn ed25519(&mut self, messages: &[Vec<u8>]) -> Result<[f64; 2]> {
        let mut signatures = vec![[0; 64]; messages.len()];
        let mut run = |signs| {
            // SAFETY: each list has one item for each message.
            time(messages, |starts, lens| unsafe {
                intel_ed25519(starts, lens, messages.len(), signatures.as_mut_ptr(), signs)
            })
        };
        Ok([run(1)?, run(0)?])
    }
}

/// The seconds for each message.
fn time(messages: &[Vec<u8>], call: impl FnOnce(Starts, *const u32) -> c_int) -> Result<f64> {
    let (starts, lens): (Vec<_>, Vec<_>) =
        messages.iter().map(|message| (message.as_ptr(), message.len() as u32)).unzip();
    let began = Instant::now();
    ensure!(call(starts.as_ptr(), lens.as_ptr()) == 0, "a call to Intel's library has failed");
    Ok(began.elapsed().as_secs_f64() / messages.len() as f64)
}

fn main() -> Result<()> {
    ensure!(intel_set_up() == 0, "Intel's libraries do not run on this processor");
    println!("{}", headings());
    let report = &mut |row| {
        println!("{row}");
        Ok(())
    };
    intel::rows(&mut Libraries, &mut Bench { is_quick: false, report })
}
