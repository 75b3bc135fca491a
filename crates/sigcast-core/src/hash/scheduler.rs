//! Keeps the lanes of a multi-buffer kernel busy with inputs of unequal length.

use super::{Chunk, State};

/// Feeds `kernel` until fewer than `least_busy` inputs are unfinished. Their rest stays in
/// `inputs`, and finished inputs become empty.
///
/// `kernel(states, inputs, n)` compresses the first `n` chunks of every lane.
#[inline]
pub(super) fn run<const LANES: usize>(
    states: &mut [State],
    inputs: &mut [&[Chunk]],
    least_busy: usize,
    kernel: impl Fn(&mut [State; LANES], &[&[Chunk]; LANES], usize),
) {
    if inputs.len() < least_busy {
        return;
    }
    let mut lane_jobs = [0; LANES];
    let mut lane_states = [[0; 8]; LANES];
    let mut lane_inputs: [&[Chunk]; LANES] = [&[]; LANES];
    let (mut busy, mut next) = (0, 0);
    loop {
        while busy < LANES && next < inputs.len() {
            if !inputs[next].is_empty() {
                lane_jobs[busy] = next;
                lane_states[busy] = states[next];
                lane_inputs[busy] = core::mem::take(&mut inputs[next]);
                busy += 1;
            }
            next += 1;
        }
        if busy < least_busy {
            break;
        }
        // Idle lanes hash a busy lane's bytes, and their result is dropped.
        let filler = lane_inputs[0];
        lane_inputs[busy..].fill(filler);
        let chunks = lane_inputs.iter().map(|input| input.len()).min().unwrap_or(0);
        kernel(&mut lane_states, &lane_inputs, chunks);
        for lane in (0..busy).rev() {
            lane_inputs[lane] = &lane_inputs[lane][chunks..];
            if lane_inputs[lane].is_empty() {
                states[lane_jobs[lane]] = lane_states[lane];
                busy -= 1;
                if lane != busy {
                    lane_jobs[lane] = lane_jobs[busy];
                    lane_states[lane] = lane_states[busy];
                    lane_inputs[lane] = lane_inputs[busy];
                }
            }
        }
    }
    for lane in 0..busy {
        states[lane_jobs[lane]] = lane_states[lane];
        inputs[lane_jobs[lane]] = lane_inputs[lane];
    }
}
