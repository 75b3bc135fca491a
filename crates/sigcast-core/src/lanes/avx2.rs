//! Four lanes in AVX2's registers.
//!
//! The vector type is private, and only [`run`] names it. So its instructions are reached only
//! with an [`Avx2`], which proves that the processor has them.
#![allow(unsafe_code)]

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::{Avx2, FACTOR_BITS, HALF_BITS, Job, Lanes, MAX_LANES, Multiplier, Row, operators};
use crate::cpu::has;

/// From here to twice this, the doubles are the integers, and their bits count up with them.
const INTEGERS: f64 = (1u64 << 52) as f64;
/// From here to twice this, the same holds for the multiples of 2^51.
const MULTIPLES: f64 = (1u128 << (52 + HALF_BITS)) as f64;
/// The middle of the range of [`INTEGERS`], which is a multiple of 2^51.
const MIDDLE: f64 = 1.5 * INTEGERS;

#[derive(Clone, Copy)]
struct Vector(__m256i);

pub(super) fn is_usable() -> bool {
    has!("avx2") && has!("fma")
}

#[inline]
pub(super) fn run<J: Job>(_: Avx2, job: J) -> J::Output {
    #[target_feature(enable = "avx2,fma")]
    fn with_features<J: Job>(job: J) -> J::Output {
        job.run::<Vector>()
    }
    // SAFETY: an `Avx2` is made only after `is_usable` has detected these features.
    unsafe { with_features(job) }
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

    /// Loads pairs of words into the halves of registers, and swaps single words between those.
    #[inline(always)]
    fn transpose<'a>(row_of_lane: impl Fn(usize) -> &'a Row) -> [Self; MAX_LANES] {
        let mut columns = [Self::splat(0); MAX_LANES];
        for (pair, columns) in columns.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            let of = |lane| row_of_lane(lane)[2 * pair..].as_ptr().cast();
            // SAFETY: each load is of two words inside a row. See also the module's comment.
            unsafe {
                let even = _mm256_loadu2_m128i(of(2), of(0));
                let odd = _mm256_loadu2_m128i(of(3), of(1));
                columns[0].0 = _mm256_unpacklo_epi64(even, odd);
                columns[1].0 = _mm256_unpackhi_epi64(even, odd);
            }
        }
        columns
    }
}

impl Multiplier for Vector {
    const EXCESS: [u64; 2] = [MIDDLE.to_bits(), MULTIPLES.to_bits()];

    #[inline(always)]
    fn add_low(self, one: Self, other: Self) -> Self {
        self + one.product(other)[0].low_bits(FACTOR_BITS)
    }

    #[inline(always)]
    fn add_high(self, one: Self, other: Self) -> Self {
        let [low, high] = one.product(other);
        self + high + (low >> FACTOR_BITS)
    }

    #[inline(always)]
    fn add_halves(sums: [Self; 2], one: Self, other: Self) -> [Self; 2] {
        // SAFETY: see the module's comment.
        unsafe { add_halves(sums, one.to_doubles(), other.to_doubles()) }
    }

    #[inline(always)]
    fn look_up(self, table: &[Row; 2]) -> Self {
        // A permutation moves halves of words, and reads three bits of each index.
        let even = self.low_bits(2) << 1;
        let halves = even | even << 32 | Self::splat(1 << 32);
        // SAFETY: the table is 128 bytes in which every bit pattern is valid. See also the module's comment.
        let found = unsafe {
            let mut quarters = transmute::<[Row; 2], [__m256i; 4]>(*table);
            for quarter in &mut quarters {
                *quarter = _mm256_permutevar8x32_epi32(*quarter, halves.0);
            }
            quarters
        };
        let low = (self << 61).select_by_sign(Self(found[1]), Self(found[0]));
        let high = (self << 61).select_by_sign(Self(found[3]), Self(found[2]));
        (self << 60).select_by_sign(high, low)
    }
}

impl Vector {
    /// The product as `low + high · 2^52`, from factors cut in two. `low` may pass 52 bits.
    #[inline(always)]
    fn product(self, other: Self) -> [Self; 2] {
        const CUT: usize = FACTOR_BITS / 2;
        let (a, b, c, d) = (self.low_bits(CUT), self >> CUT, other.low_bits(CUT), other >> CUT);
        let middle = a.times(d) + b.times(c);
        [a.times(c) + (middle.low_bits(CUT) << CUT), b.times(d) + (middle >> CUT)]
    }

    /// Both factors must be below 2^32.
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { _mm256_mul_epu32(self.0, other.0) })
    }

    /// Each word must be below 2^52.
    #[inline(always)]
    fn to_doubles(self) -> __m256d {
        let raised = self | Self::splat(INTEGERS.to_bits());
        // SAFETY: see the module's comment.
        unsafe { _mm256_sub_pd(_mm256_castsi256_pd(raised.0), _mm256_set1_pd(INTEGERS)) }
    }

    /// `chosen` where this value's top bit is set, and `other` in the rest.
    #[inline(always)]
    fn select_by_sign(self, chosen: Self, other: Self) -> Self {
        // SAFETY: all are 32 bytes in which every bit pattern is valid. See also the module's comment.
        unsafe {
            let [mask, chosen, other] =
                transmute::<[__m256i; 3], [__m256d; 3]>([self.0, chosen.0, other.0]);
            Self(_mm256_castpd_si256(_mm256_blendv_pd(other, chosen, mask)))
        }
    }
}

/// Two fused multiplications of doubles (Emmart, Zheng and Weems). The first rounds the product to a
/// multiple of 2^51, and the second gives exactly what that has lost. So the halves add up in every
/// rounding mode. No value is subnormal, so the time depends on none.
///
/// Given intrinsics, the compiler does all multiplications first, and spills each result.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_halves([mut low, mut high]: [Vector; 2], one: __m256d, other: __m256d) -> [Vector; 2] {
    // SAFETY: the instructions use only the registers that are named.
    unsafe {
        asm!(
            "vmovapd {part}, {multiples}",
            "vfmadd231pd {part}, {one}, {other}",
            "vpaddq {high}, {high}, {part}",
            "vsubpd {part}, {raised}, {part}",
            "vfmadd231pd {part}, {one}, {other}",
            "vpaddq {low}, {low}, {part}",
            low = inout(ymm_reg) low.0,
            high = inout(ymm_reg) high.0,
            part = out(ymm_reg) _,
            one = in(ymm_reg) one,
            other = in(ymm_reg) other,
            multiples = in(ymm_reg) _mm256_set1_pd(MULTIPLES),
            raised = in(ymm_reg) _mm256_set1_pd(MULTIPLES + MIDDLE),
            options(nomem, nostack),
        );
    }
    [low, high]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seeded factors at the ends of their range, and where the first rounding is a tie.
    struct Products;

    impl Job for Products {
        type Output = ();

        #[inline(always)]
        fn run<L: Multiplier>(self) {
            let mut rng = fastrand::Rng::with_seed(1);
            for round in 0..4000 {
                let top: u64 = [(1 << 51) + (1 << 18), 1 << FACTOR_BITS][round % 2];
                let mut factor = |_| {
                    let any = [rng.u64(..top), rng.u64(..1 << 26) << 25 | 1 << 25];
                    [0, 1, 1 << 50, (1 << 51) - 1, 1 << 51, top - 1, any[0], any[1]][rng.usize(..8)]
                };
                let (a, b): (Row, Row) =
                    (core::array::from_fn(&mut factor), core::array::from_fn(&mut factor));
                let (one, other, zero) = (L::from_words(a), L::from_words(b), L::splat(0));
                let exact = [zero.add_low(one, other).words(), zero.add_high(one, other).words()];
                let [low, high] = L::add_halves([zero; 2], one, other);
                for lane in 0..L::COUNT {
                    let product = i128::from(a[lane]) * i128::from(b[lane]);
                    let expected = [product % (1 << FACTOR_BITS), product >> FACTOR_BITS];
                    assert_eq!(exact.map(|half| i128::from(half[lane])), expected);
                    let low = i128::from(low.words()[lane].wrapping_sub(L::EXCESS[0]) as i64);
                    let high = i128::from(high.words()[lane].wrapping_sub(L::EXCESS[1]));
                    if round % 2 == 0 {
                        assert!(low.abs() < 1 << HALF_BITS);
                        assert_eq!(low + (high << HALF_BITS), product);
                    }
                }
            }
        }
    }

    /// A program that calls the C library may have changed the mode.
    #[test]
    fn products_are_exact_in_every_rounding_mode() {
        Products.run::<crate::lanes::OneLane>();
        let Some(proof) = Avx2::detect() else { return };
        for mode in [1u32, 2, 3, 0] {
            // SAFETY: only the rounding changes, and until it is restored no result depends on it.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &(0x1f80 | mode << 13), options(nostack)) };
            run(proof, Products);
        }
    }
}
