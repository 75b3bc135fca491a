//! A key's parameters, and where they put the parts of a signature.

use std::ops::Range;

use crate::Error;
use crate::bignum::MAX_BITS;

const LEAST_BITS: usize = 2048;
const LEAST_CHALLENGE_BITS: usize = 128;
/// The first 1,024 usable primes fit 16 bits each, with a wide margin.
const MAX_K: usize = 1024;
const MAX_T: usize = 128;

/// A signature is the challenge, then the t answers y, then the commitments x of all rows but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameters {
    pub(crate) bits: usize,
    pub(crate) k: usize,
    pub(crate) t: usize,
}

/// The k bits of the challenge that one row answers.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    challenge: &'a [u8],
    start: usize,
}

impl Parameters {
    pub(super) fn check(self) -> Result<(), Error> {
        let Self { bits, k, t } = self;
        if !(LEAST_BITS..=MAX_BITS).contains(&bits) || !bits.is_multiple_of(256) {
            let needed = format!("a multiple of 256 from {LEAST_BITS} to {MAX_BITS}");
            Err(Error::out_of_range("the modulus", format!("has {bits} bits, and needs {needed}")))
        } else if k > MAX_K || t > MAX_T {
            Err(Error::out_of_range("k", format!("is at most {MAX_K}, and t at most {MAX_T}")))
        } else if k * t < LEAST_CHALLENGE_BITS {
            let range =
                format!("is {}, and below {LEAST_CHALLENGE_BITS} anyone could forge", k * t);
            Err(Error::out_of_range("k·t", range))
        } else {
            Ok(())
        }
    }

    /// The length of the modulus, and of each x and y, in bytes.
    pub(super) fn width(self) -> usize {
        self.bits / 8
    }

    pub(super) fn challenge(self) -> Range<usize> {
        0..(self.k * self.t).div_ceil(8)
    }

    pub(super) fn answer(self, row: usize) -> Range<usize> {
        let start = self.challenge().end + row * self.width();
        start..start + self.width()
    }

    /// Where the commitment of `row` lies. The first row has none in a signature.
    pub(super) fn commitment(self, row: usize) -> Range<usize> {
        self.answer(self.t + row - 1)
    }

    pub(super) fn commitments(self) -> Range<usize> {
        self.commitment(1).start..self.signature_len()
    }

    pub(super) fn signature_len(self) -> usize {
        self.answer(2 * self.t - 1).start
    }

    pub(super) fn row(self, signature: &[u8], row: usize) -> Row<'_> {
        Row { challenge: &signature[self.challenge()], start: row * self.k }
    }
}

impl Row<'_> {
    /// The challenge bit in `column`, as 0 or 1. Each byte's highest bit comes first.
    #[inline]
    pub(super) fn bit(self, column: usize) -> usize {
        let at = self.start + column;
        usize::from(self.challenge[at / 8] >> (7 - at % 8) & 1)
    }
}
