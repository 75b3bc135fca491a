//! Eight SHA-256 lanes in AVX2 registers, for processors without SHA extensions.
#![allow(unsafe_code)]

use core::arch::x86_64::*;
use core::mem::transmute;

use super::rounds::compress_chunk;
use super::{Chunk, State};

const LANES: usize = 8;

macro_rules! shift {
    ($x:expr, $bits:literal) => {
        _mm256_srli_epi32::<$bits>($x)
    };
}

macro_rules! rotate {
    ($x:expr, $bits:literal) => {
        _mm256_or_si256(shift!($x, $bits), _mm256_slli_epi32::<{ 32 - $bits }>($x))
    };
}

#[target_feature(enable = "avx2")]
pub(super) fn compress(states: &mut [State; LANES], inputs: &[&[Chunk]; LANES], chunks: usize) {
    let big_endian =
        _mm256_broadcastsi128_si256(_mm_set_epi32(0x0c0d0e0f, 0x08090a0b, 0x04050607, 0x00010203));
    // SAFETY: both types are 256 bytes in which every bit pattern is valid.
    let mut state = transpose(unsafe { transmute::<[State; LANES], [__m256i; LANES]>(*states) });

    for at in 0..chunks {
        let mut halves = [[_mm256_setzero_si256(); LANES]; 2];
        for (lane, input) in inputs.iter().enumerate() {
            // SAFETY: both types are 64 bytes in which every bit pattern is valid.
            let [low, high] = unsafe { transmute::<Chunk, [__m256i; 2]>(input[at]) };
            halves[0][lane] = _mm256_shuffle_epi8(low, big_endian);
            halves[1][lane] = _mm256_shuffle_epi8(high, big_endian);
        }
        let mut words = [_mm256_setzero_si256(); 16];
        words[..8].copy_from_slice(&transpose(halves[0]));
        words[8..].copy_from_slice(&transpose(halves[1]));
        compress_chunk!(state, words);
    }

    // SAFETY: both types are 256 bytes in which every bit pattern is valid.
    *states = unsafe { transmute::<[__m256i; LANES], [State; LANES]>(transpose(state)) };
}

/// Transposes 4×4 tiles of words in place, then the tiles themselves.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose(rows: [__m256i; LANES]) -> [__m256i; LANES] {
    let mut tiles = rows;
    for quad in tiles.as_chunks_mut::<4>().0 {
        let [a, b, c, d] = *quad;
        let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        *quad = [
            _mm256_unpacklo_epi64(ab_low, cd_low),
            _mm256_unpackhi_epi64(ab_low, cd_low),
            _mm256_unpacklo_epi64(ab_high, cd_high),
            _mm256_unpackhi_epi64(ab_high, cd_high),
        ];
    }
    let mut columns = tiles;
    for at in 0..4 {
        columns[at] = _mm256_permute2x128_si256::<0x20>(tiles[at], tiles[at + 4]);
        columns[at + 4] = _mm256_permute2x128_si256::<0x31>(tiles[at], tiles[at + 4]);
    }
    columns
}

#[inline]
#[target_feature(enable = "avx2")]
fn add(x: __m256i, y: __m256i) -> __m256i {
    _mm256_add_epi32(x, y)
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat(word: u32) -> __m256i {
    _mm256_set1_epi32(word as i32)
}

#[inline]
#[target_feature(enable = "avx2")]
fn xor3(x: __m256i, y: __m256i, z: __m256i) -> __m256i {
    _mm256_xor_si256(_mm256_xor_si256(x, y), z)
}

#[inline]
#[target_feature(enable = "avx2")]
fn choose(x: __m256i, y: __m256i, z: __m256i) -> __m256i {
    _mm256_xor_si256(_mm256_and_si256(x, _mm256_xor_si256(y, z)), z)
}

/// In this form one round's `x ^ y` is the next round's `y ^ z`.
#[inline]
#[target_feature(enable = "avx2")]
fn majority(x: __m256i, y: __m256i, z: __m256i) -> __m256i {
    _mm256_xor_si256(_mm256_and_si256(_mm256_xor_si256(x, y), _mm256_xor_si256(y, z)), y)
}

#[inline]
#[target_feature(enable = "avx2")]
fn sub(x: __m256i, y: __m256i) -> __m256i {
    _mm256_sub_epi32(x, y)
}

/// Does nothing: without rotate instructions throughput is the limit, so any grouping will do.
#[inline]
fn settled(x: __m256i) -> __m256i {
    x
}
