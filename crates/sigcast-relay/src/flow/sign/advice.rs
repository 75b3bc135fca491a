//! What a signer tells its user about the costs of their choices.

use std::time::{Duration, Instant};

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{NodeWidth, Outbound, Signer, Stream};
use sigcast_io::{LEAST_OVERHEAD, console};

use crate::job::{BlockSettings, Signing};

/// Tells the user, once, what the MTU costs.
pub(super) struct Advice {
    blocks: BlockSettings,
    least_slack: usize,
    told_of_blocks: bool,
    told_of_pieces: bool,
}

impl Advice {
    pub(super) fn new(blocks: BlockSettings) -> Self {
        Self { blocks, least_slack: usize::MAX, told_of_blocks: false, told_of_pieces: false }
    }

    #[inline]
    pub(super) fn consider(&mut self, signer: &Signer, len: usize, room: usize) {
        let slack = room.saturating_sub(len);
        if slack >= self.least_slack {
            return;
        }
        self.least_slack = slack;
        let detached = "--detached leaves payloads as they are and signs them in full blocks";
        let (fits, block) = (signer.block_capacity(len, room), self.blocks.block);
        if fits == 0 && !std::mem::replace(&mut self.told_of_pieces, true) {
            console::notice(format!(
                "a payload of {len} bytes leaves no room for a signature under the MTU, and travels in pieces; {detached}"
            ));
        } else if (1..block).contains(&fits) && !std::mem::replace(&mut self.told_of_blocks, true) {
            let is_narrowest = self.blocks.node_width == NodeWidth::Bytes16;
            let narrower = if is_narrowest { "" } else { "--node-bytes 16 fits more, and " };
            console::notice(format!(
                "with payloads of {len} bytes a block holds only {fits}, not {block}, which costs more for each; \
                 {narrower}{detached}"
            ));
        }
    }
}

/// Measures the time to hash and sign the costliest block. What it signs is thrown away.
pub fn block_work(job: &Signing) -> Result<Duration> {
    let mut signer = Signer::new(&job.key, &job.blocks.options())?;
    let mut outbound =
        Outbound::new(Stream::named("sigcast calibration"), job.mtu.max(signer.least_packet()));
    // The most packets that a block can have, at the longest length that leaves room for them.
    let room = job.mtu.saturating_sub(LEAST_OVERHEAD);
    let count = signer.block_capacity(0, room).max(1);
    let len = (0..room).take_while(|&len| signer.block_capacity(len, room) >= count).count();
    let (payload, sample) = (vec![0; len], count.min(1024));
    let mut time_block = || {
        let started = Instant::now();
        (0..sample).try_for_each(|_| signer.push(&mut outbound, &payload, Timestamp::default()))?;
        signer.flush(Timestamp::default());
        signer.drain(|_| {}).map(|()| started.elapsed())
    };
    let mut times = [time_block()?, time_block()?, time_block()?];
    times.sort();
    Ok(times[1].mul_f64(count as f64 / sample as f64))
}
