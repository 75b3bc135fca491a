//! Sixteen SHA-256 lanes in AVX-512 registers.
#![allow(unsafe_code)]

use core::arch::x86_64::*;
use core::mem::transmute;

use super::rounds::compress_chunk;
use super::{Chunk, State};
use crate::cpu::prefetch;

const LANES: usize = 16;

macro_rules! rotate {
    ($x:expr, $bits:literal) => {
        _mm512_ror_epi32::<$bits>($x)
    };
}

macro_rules! shift {
    ($x:expr, $bits:literal) => {
        _mm512_srli_epi32::<$bits>($x)
    };
}

#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn compress(states: &mut [State; LANES], inputs: &[&[Chunk]; LANES], chunks: usize) {
    let big_endian = _mm512_set4_epi32(0x0c0d0e0f, 0x08090a0b, 0x04050607, 0x00010203);
    let mut rows = [_mm512_setzero_si512(); LANES];
    for (row, state) in rows.iter_mut().zip(&*states) {
        // SAFETY: both types are 32 bytes in which every bit pattern is valid.
        *row = _mm512_zextsi256_si512(unsafe { transmute::<State, __m256i>(*state) });
    }
    let [a, b, c, d, e, f, g, h, ..] = transpose(rows);
    let mut state = [a, b, c, d, e, f, g, h];

    for at in 0..chunks {
        for (row, input) in rows.iter_mut().zip(inputs) {
            // SAFETY: both types are 64 bytes in which every bit pattern is valid.
            let bytes = unsafe { transmute::<Chunk, __m512i>(input[at]) };
            *row = _mm512_shuffle_epi8(bytes, big_endian);
            // Sixteen short streams are more than the hardware prefetcher follows.
            prefetch(input, at + 2);
        }
        let mut words = transpose(rows);
        compress_chunk!(state, words);
    }

    rows[..8].copy_from_slice(&state);
    for (state, row) in states.iter_mut().zip(transpose(rows)) {
        // SAFETY: both types are 32 bytes in which every bit pattern is valid.
        *state = unsafe { transmute::<__m256i, State>(_mm512_castsi512_si256(row)) };
    }
}

/// Transposes 4×4 tiles of words in place, then the tiles themselves.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(rows: [__m512i; LANES]) -> [__m512i; LANES] {
    let mut tiles = rows;
    for quad in tiles.as_chunks_mut::<4>().0 {
        let [a, b, c, d] = *quad;
        let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
        *quad = [
            _mm512_unpacklo_epi64(ab_low, cd_low),
            _mm512_unpackhi_epi64(ab_low, cd_low),
            _mm512_unpacklo_epi64(ab_high, cd_high),
            _mm512_unpackhi_epi64(ab_high, cd_high),
        ];
    }
    const EVEN: i32 = 0b10_00_10_00;
    const ODD: i32 = 0b11_01_11_01;
    let mut columns = tiles;
    for at in 0..4 {
        let [a, b, c, d] = [tiles[at], tiles[at + 4], tiles[at + 8], tiles[at + 12]];
        let ab = (_mm512_shuffle_i32x4::<EVEN>(a, b), _mm512_shuffle_i32x4::<ODD>(a, b));
        let cd = (_mm512_shuffle_i32x4::<EVEN>(c, d), _mm512_shuffle_i32x4::<ODD>(c, d));
        columns[at] = _mm512_shuffle_i32x4::<EVEN>(ab.0, cd.0);
        columns[at + 4] = _mm512_shuffle_i32x4::<EVEN>(ab.1, cd.1);
        columns[at + 8] = _mm512_shuffle_i32x4::<ODD>(ab.0, cd.0);
        columns[at + 12] = _mm512_shuffle_i32x4::<ODD>(ab.1, cd.1);
    }
    columns
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add(x: __m512i, y: __m512i) -> __m512i {
    _mm512_add_epi32(x, y)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(word: u32) -> __m512i {
    _mm512_set1_epi32(word as i32)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn xor3(x: __m512i, y: __m512i, z: __m512i) -> __m512i {
    _mm512_ternarylogic_epi32::<0x96>(x, y, z)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn choose(x: __m512i, y: __m512i, z: __m512i) -> __m512i {
    _mm512_ternarylogic_epi32::<0xca>(x, y, z)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn majority(x: __m512i, y: __m512i, z: __m512i) -> __m512i {
    _mm512_ternarylogic_epi32::<0xe8>(x, y, z)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn sub(x: __m512i, y: __m512i) -> __m512i {
    _mm512_sub_epi32(x, y)
}

/// Keeps the compiler from regrouping a sum, which puts the round constant on the critical path.
#[inline]
#[target_feature(enable = "avx512f")]
fn settled(mut x: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment, and does nothing.
    unsafe {
        core::arch::asm!("/* {0} */", inout(zmm_reg) x, options(pure, nomem, nostack, preserves_flags))
    };
    x
}
