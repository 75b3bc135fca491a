//! Arithmetic under a public modulus, in 32-bit words, the least significant first.
//!
//! The libraries that need no heap fix a number's length when they are compiled, but here the key
//! gives it. Nothing is secret, so the timing may depend on anything.

use arrayvec::ArrayVec;

pub(crate) type Words<const N: usize> = ArrayVec<u32, N>;

/// From big-endian bytes, a multiple of four of them.
pub(crate) fn words<const N: usize>(bytes: &[u8]) -> Words<N> {
    bytes.as_chunks().0.iter().rev().map(|word| u32::from_be_bytes(*word)).collect()
}

/// Results are as long as the modulus, and below it.
pub(crate) struct Modulus<const N: usize> {
    value: Words<N>,
    /// The negative of the modulus's inverse, modulo 2^32.
    canceller: u32,
}

impl<const N: usize> Modulus<N> {
    /// `bytes` is odd, and has its top bit set.
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let value: Words<N> = words(bytes);
        // Each of Newton's steps doubles the correct bits of the lowest word's inverse.
        let step = |x: u32, _| x.wrapping_mul(2u32.wrapping_sub(value[0].wrapping_mul(x)));
        Self { canceller: (0..4).fold(value[0], step).wrapping_neg(), value }
    }

    pub(crate) fn len(&self) -> usize {
        self.value.len()
    }

    pub(crate) fn one(&self) -> Words<N> {
        (0..self.len()).map(|at| u32::from(at == 0)).collect()
    }

    /// `number · factor`, divided by 2^32 for each of the factor's words, which may be any number.
    pub(crate) fn product(&self, number: &[u32], factor: &[u32]) -> Words<N> {
        let (mut sum, mut top) = (Words::from_iter(self.value.iter().map(|_| 0)), 0);
        for &word in factor {
            let above = u64::from(top) + u64::from(add_multiple(&mut sum, number, word));
            top = self.shift_down(&mut sum, above);
        }
        self.reduce(&mut sum, top);
        sum
    }

    /// Divides by 2^32, `count` times.
    pub(crate) fn divide(&self, number: &mut [u32], count: usize) {
        let top = (0..count).fold(0, |top, _| self.shift_down(number, u64::from(top)));
        self.reduce(number, top);
    }

    /// Multiplies by one word, with no division.
    pub(crate) fn scale(&self, number: &mut [u32], factor: u32) {
        let mut top = 0;
        for word in number.iter_mut() {
            (*word, top) = multiply_add(*word, factor, top, 0);
        }
        // This estimate of the quotient is too low by three at most.
        let last = self.len() - 1;
        let leading = u64::from(top) << 32 | u64::from(number[last]);
        top -= subtract_multiple(
            number,
            &self.value,
            (leading / (u64::from(self.value[last]) + 1)) as u32,
        );
        self.reduce(number, top);
    }

    /// Adds the multiple of the modulus that clears the lowest word, and drops that word. `above` is
    /// what stands over the number's words, before and after.
    #[inline(never)]
    fn shift_down(&self, number: &mut [u32], above: u64) -> u32 {
        let times = number[0].wrapping_mul(self.canceller);
        let (mut cleared, mut carry) = (0, 0);
        let mut below = &mut cleared;
        for ([a, b, c, d], term) in
            number.as_chunks_mut().0.iter_mut().zip(self.value.as_chunks::<4>().0)
        {
            (*below, carry) = multiply_add(term[0], times, *a, carry);
            (*a, carry) = multiply_add(term[1], times, *b, carry);
            (*b, carry) = multiply_add(term[2], times, *c, carry);
            (*c, carry) = multiply_add(term[3], times, *d, carry);
            below = d;
        }
        let above = above + u64::from(carry);
        *below = above as u32;
        (above >> 32) as u32
    }

    fn reduce(&self, number: &mut [u32], mut top: u32) {
        while top > 0 || number.iter().rev().ge(self.value.iter().rev()) {
            top -= subtract_multiple(number, &self.value, 1);
        }
    }
}

/// The low and the high word of `one · other + term + carry`, which a Cortex-M4 gives in one instruction.
#[inline(always)]
fn multiply_add(one: u32, other: u32, term: u32, carry: u32) -> (u32, u32) {
    let sum = u64::from(one) * u64::from(other) + u64::from(term) + u64::from(carry);
    (sum as u32, (sum >> 32) as u32)
}

/// Returns the carry. Every modulus has a multiple of eight words, and nearly all time is spent here.
#[inline(never)]
fn add_multiple(sum: &mut [u32], term: &[u32], times: u32) -> u32 {
    let mut carry = 0;
    for ([a, b, c, d], term) in sum.as_chunks_mut().0.iter_mut().zip(term.as_chunks::<4>().0) {
        (*a, carry) = multiply_add(term[0], times, *a, carry);
        (*b, carry) = multiply_add(term[1], times, *b, carry);
        (*c, carry) = multiply_add(term[2], times, *c, carry);
        (*d, carry) = multiply_add(term[3], times, *d, carry);
    }
    carry
}

/// Returns the borrow.
fn subtract_multiple(difference: &mut [u32], term: &[u32], times: u32) -> u32 {
    let mut borrow = 0;
    for (word, &term) in difference.iter_mut().zip(term) {
        let (low, high) = multiply_add(term, times, borrow, 0);
        let is_under;
        (*word, is_under) = word.overflowing_sub(low);
        borrow = high + u32::from(is_under);
    }
    borrow
}

#[test]
fn results_agree_with_another_library_s_at_the_bounds_of_their_words() {
    use num_bigint::BigUint;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |len: usize| {
        let kinds = rng.usize(1..=4);
        let word = |_| [!0, 0, rng.u32(..), 1 << 31][rng.usize(..kinds)];
        Vec::from_iter((0..len).map(word))
    };
    for round in 0..4000 {
        let (mut value, len) = (draw(8 + round % 3 * 8), 8 + round % 3 * 8);
        (value[0], value[len - 1]) = (value[0] | 1, value[len - 1] | 1 << 31);
        let n = BigUint::new(value);
        let (modulus, x) = (Modulus::<24>::new(&n.to_bytes_be()), BigUint::new(draw(len)) % &n);
        let (mut number, factor, word) = (x.to_u32_digits(), draw(len + round % 5), draw(1)[0]);
        number.resize(len, 0);
        let restores = |result: &[u32], count: usize, wanted: BigUint| {
            let result = BigUint::from_slice(result);
            assert!(result < n && (result << (32 * count)) % &n == wanted % &n, "round {round}");
        };
        let product = modulus.product(&number, &factor);
        restores(&product, factor.len(), &x * BigUint::from_slice(&factor));
        modulus.scale(&mut number, word);
        restores(&number, 0, &x * word);
        modulus.divide(&mut number, round % 40);
        restores(&number, round % 40, &x * word);
    }
}
