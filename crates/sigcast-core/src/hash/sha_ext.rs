//! Interleaved SHA-256 with the x86 SHA extensions. One message alone leaves the unit idle for
//! half of each round instruction's latency; a second message fills that gap.
#![allow(unsafe_code)]

use core::arch::x86_64::*;
use core::mem::transmute;

use super::rounds::ROUND_CONSTANTS;
use super::{Chunk, State};
use crate::cpu::prefetch;

#[target_feature(enable = "sha,sse4.1")]
pub(super) fn compress<const LANES: usize>(
    states: &mut [State; LANES],
    inputs: &[&[Chunk]; LANES],
    chunks: usize,
) {
    let big_endian = _mm_set_epi32(0x0c0d0e0f, 0x08090a0b, 0x04050607, 0x00010203);
    // The instructions keep a state in two registers, as (a, b, e, f) and (c, d, g, h).
    let mut abef = [_mm_setzero_si128(); LANES];
    let mut cdgh = [_mm_setzero_si128(); LANES];
    for lane in 0..LANES {
        let [a, b, c, d, e, f, g, h] = states[lane];
        abef[lane] = vector([f, e, b, a]);
        cdgh[lane] = vector([h, g, d, c]);
    }

    for at in 0..chunks {
        let (abef_before, cdgh_before) = (abef, cdgh);
        let mut words = [[_mm_setzero_si128(); 4]; LANES];
        for (quads, input) in words.iter_mut().zip(inputs) {
            // SAFETY: both types are 64 bytes in which every bit pattern is valid.
            *quads = unsafe { transmute::<Chunk, [__m128i; 4]>(input[at]) };
            prefetch(input, at + 3);
            for quad in quads {
                *quad = _mm_shuffle_epi8(*quad, big_endian);
            }
        }
        // Spelled out so that every index is a constant.
        macro_rules! four_rounds {
            ($($step:literal)*) => {$({
                let step: usize = $step;
                let constants = vector(ROUND_CONSTANTS.as_chunks().0[step]);
                for lane in 0..LANES {
                    let w = &mut words[lane];
                    if step >= 4 {
                        let (recent, latest) = (w[(step + 2) % 4], w[(step + 3) % 4]);
                        let partial = _mm_sha256msg1_epu32(w[step % 4], w[(step + 1) % 4]);
                        let partial = _mm_add_epi32(partial, _mm_alignr_epi8::<4>(latest, recent));
                        w[step % 4] = _mm_sha256msg2_epu32(partial, latest);
                    }
                    let keyed = _mm_add_epi32(w[step % 4], constants);
                    cdgh[lane] = _mm_sha256rnds2_epu32(cdgh[lane], abef[lane], keyed);
                    let keyed = _mm_shuffle_epi32::<0b1110>(keyed);
                    abef[lane] = _mm_sha256rnds2_epu32(abef[lane], cdgh[lane], keyed);
                }
            })*};
        }
        four_rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for lane in 0..LANES {
            abef[lane] = _mm_add_epi32(abef[lane], abef_before[lane]);
            cdgh[lane] = _mm_add_epi32(cdgh[lane], cdgh_before[lane]);
        }
    }

    for lane in 0..LANES {
        // SAFETY: both types are 32 bytes in which every bit pattern is valid.
        let [f, e, b, a, h, g, d, c] =
            unsafe { transmute::<[__m128i; 2], State>([abef[lane], cdgh[lane]]) };
        states[lane] = [a, b, c, d, e, f, g, h];
    }
}

#[inline]
fn vector(words: [u32; 4]) -> __m128i {
    // SAFETY: both types are 16 bytes in which every bit pattern is valid.
    unsafe { transmute(words) }
}
