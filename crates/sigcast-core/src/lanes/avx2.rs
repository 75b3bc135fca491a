//! Four lanes in AVX2's registers.
#![allow(unsafe_code)]

use core::arch::x86_64::*;
use core::mem::transmute;

use super::{BitwiseJob, Lanes, Row, operators};
use crate::cpu::has;

#[derive(Clone, Copy)]
struct Vector(__m256i);

/// Hands `job` back if the processor lacks AVX2.
pub(crate) fn run<J: BitwiseJob>(job: J) -> Result<(), J> {
    #[target_feature(enable = "avx2")]
    fn with_features(job: impl BitwiseJob) {
        job.run::<Vector>();
    }
    if !has!("avx2") {
        return Err(job);
    }
    // SAFETY: the processor has the one feature that the function enables.
    unsafe { with_features(job) };
    Ok(())
}

operators! { Vector:
    Add<Self>::add |one, other| _mm256_add_epi64(one, other.0);
    Sub<Self>::sub |one, other| _mm256_sub_epi64(one, other.0);
    BitAnd<Self>::bitand |one, other| _mm256_and_si256(one, other.0);
    BitOr<Self>::bitor |one, other| _mm256_or_si256(one, other.0);
    BitXor<Self>::bitxor |one, other| _mm256_xor_si256(one, other.0);
    Shl<usize>::shl |one, bits| _mm256_sllv_epi64(one, Self::splat(bits as u64).0);
    Shr<usize>::shr |one, bits| _mm256_srlv_epi64(one, Self::splat(bits as u64).0);
}

impl Lanes for Vector {
    const COUNT: usize = 4;

    #[inline(always)]
    fn from_words(words: Row) -> Self {
        // SAFETY: both types are 64 bytes in which every bit pattern is valid.
        Self(unsafe { transmute::<Row, [__m256i; 2]>(words) }[0])
    }

    #[inline(always)]
    fn words(self) -> Row {
        // SAFETY: as above.
        unsafe { transmute::<[__m256i; 2], Row>([self.0; 2]) }
    }
}
