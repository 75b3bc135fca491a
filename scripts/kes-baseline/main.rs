//! The slowest update of a forward-secure key of 128 periods, against kes-summed-ed25519's.

use anyhow::{Result, anyhow};
use kes_summed_ed25519::kes::Sum7Kes;
use kes_summed_ed25519::traits::KesSk;
use sigcast_lab::bench::forward::{worst_optisum_update, worst_update};

const PERIODS: u32 = 128;
const LIVES: usize = 7;
const TARGET: f64 = 20.0;

fn main() -> Result<()> {
    let new_key = || {
        let mut buffer = vec![0; Sum7Kes::SIZE + 4];
        // The key wipes its buffer when it is dropped, so its bytes are copied first.
        let bytes = Sum7Kes::keygen(&mut buffer, &mut [1; 32]).0.as_bytes().to_vec();
        Ok(bytes)
    };
    let theirs = worst_update(PERIODS, LIVES, new_key, |bytes, _| {
        let mut key = Sum7Kes::from_bytes(bytes).map_err(|cause| anyhow!("{cause:?}"))?;
        let outcome = key.update().map_err(|cause| anyhow!("{cause:?}"));
        std::mem::forget(key);
        outcome
    })?;
    let ours = worst_optisum_update(PERIODS, false, LIVES)?;
    let (ratio, met) = (theirs / ours, if theirs / ours >= TARGET { "met" } else { "MISSED" });
    println!("worst update, {PERIODS} periods / kes-summed-ed25519");
    println!("sigcast {:.1} µs, baseline {:.1} µs", 1e6 * ours, 1e6 * theirs);
    println!("ratio {ratio:.3}; {TARGET} times as fast: {met}");
    Ok(())
}
