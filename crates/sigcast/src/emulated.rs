//! Four or eight lanes in ordinary code, so that the tests run the vector algorithms on any processor.
//!
//! Where the hardware would silently cut a factor or a product short, these lanes panic.

use std::array::from_fn;
use std::io::Write;
use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

use sigcast_core::lanes::{
    FACTOR_BITS, HALF_BITS, Ifma, Job, Lanes, MAX_LANES, Multiplier, OneLane, Row, Vectors,
};

#[derive(Clone, Copy)]
pub(crate) struct Emulated<const N: usize>([OneLane; N]);

#[derive(Clone, Copy)]
pub(crate) enum Kernel {
    OneLane,
    Emulated,
    EmulatedFour,
    Hardware(Vectors),
}

impl Kernel {
    /// The kernels of eight lanes that run here.
    pub(crate) fn wide() -> Vec<Self> {
        static NOTICE: std::sync::Once = std::sync::Once::new();
        if Ifma::detect().is_none() {
            // Written past the test harness's capture, so that an untested kernel is noticed.
            let text = "the IFMA lanes are tested in emulation only; see SIGCAST_IFMA";
            NOTICE.call_once(|| writeln!(std::io::stderr(), "{text}").unwrap());
        }
        [Self::Emulated]
            .into_iter()
            .chain(Ifma::detect().map(Vectors::Ifma).map(Self::Hardware))
            .collect()
    }

    pub(crate) fn all() -> Vec<Self> {
        [Self::OneLane, Self::Emulated, Self::EmulatedFour]
            .into_iter()
            .chain(Vectors::all().map(Self::Hardware))
            .collect()
    }

    pub(crate) fn run<J: Job>(self, job: J) -> J::Output {
        match self {
            Self::OneLane => job.run::<OneLane>(),
            Self::Emulated => job.run::<Emulated<MAX_LANES>>(),
            Self::EmulatedFour => job.run::<Emulated<4>>(),
            Self::Hardware(vectors) => vectors.run(job),
        }
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*; $($shift:ident::$shift_method:ident),*) => {
        $(impl<const N: usize> $operator for Emulated<N> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|lane| self.0[lane].$method(other.0[lane])))
            }
        })*
        $(impl<const N: usize> $shift<usize> for Emulated<N> {
            type Output = Self;

            #[inline(never)]
            fn $shift_method(self, bits: usize) -> Self {
                assert!(bits < 64);
                Self(self.0.map(|word| word.$shift_method(bits)))
            }
        })*
    };
}
operators!(Add::add, Sub::sub, BitAnd::bitand, BitOr::bitor, BitXor::bitxor; Shl::shl, Shr::shr);

impl<const N: usize> Lanes for Emulated<N> {
    const COUNT: usize = N;

    fn from_words(words: Row) -> Self {
        Self(from_fn(|lane| Wrapping(words[lane])))
    }

    fn words(self) -> Row {
        from_fn(|lane| self.0[lane % N].0)
    }
}

impl<const N: usize> Emulated<N> {
    #[inline(never)]
    fn multiply(
        self,
        one: Self,
        other: Self,
        add: impl Fn(OneLane, OneLane, OneLane) -> OneLane,
    ) -> Self {
        assert!(one.0.iter().chain(&other.0).all(|factor| factor.0 >> FACTOR_BITS == 0));
        Self(from_fn(|lane| add(self.0[lane], one.0[lane], other.0[lane])))
    }
}

impl<const N: usize> Multiplier for Emulated<N> {
    const EXCESS: [u64; 2] = [0x1234 << 48, 0x5678 << 48];

    /// It rounds up, which makes the low halves as negative as any rounding mode can.
    #[inline(never)]
    fn add_halves(mut sums: [Self; 2], one: Self, other: Self) -> [Self; 2] {
        for lane in 0..N {
            let product = u128::from(one.0[lane].0) * u128::from(other.0[lane].0);
            assert!(product < 1 << 103 && (one.0[lane] | other.0[lane]).0 >> FACTOR_BITS == 0);
            let high = product.div_ceil(1 << HALF_BITS);
            let halves = [product.wrapping_sub(high << HALF_BITS), high];
            for ((sum, half), excess) in sums.iter_mut().zip(halves).zip(Self::EXCESS) {
                sum.0[lane] += Wrapping(half as u64) + Wrapping(excess);
            }
        }
        sums
    }

    fn add_low(self, one: Self, other: Self) -> Self {
        self.multiply(one, other, OneLane::add_low)
    }

    fn add_high(self, one: Self, other: Self) -> Self {
        self.multiply(one, other, OneLane::add_high)
    }

    #[inline(never)]
    fn look_up(self, table: &[Row; 2]) -> Self {
        Self(self.0.map(|position| position.look_up(table)))
    }
}
