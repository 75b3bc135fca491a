//! Verifies eFFS signatures. Every input is public, so the timing may depend on any of them.

use std::ops::Range;

use super::layout::{Parameters, Row};
use super::refuse;
use crate::Error;
use crate::bignum::{self, MAX_BITS, Modulus, Number};
use crate::bytes::Reader;
use crate::hash::{self, Digest, Xof};
use crate::scheme::{Verify, factoring_strength};

const VERSION: u8 = 1;
const HEADER_LEN: usize = 7;

pub(crate) struct Public {
    pub(super) parameters: Parameters,
    pub(super) modulus: Modulus,
    pub(super) primes: Vec<u16>,
    /// The largest answer, (n − 1)/2, as bytes.
    largest_answer: Vec<u8>,
    encoded: Vec<u8>,
    digest: Digest,
}

impl Public {
    pub(crate) fn decode(encoded: &[u8]) -> Result<Self, Error> {
        let mut input = Reader(encoded);
        let key = Self::read(&mut input)?;
        input.0.is_empty().then_some(key).ok_or_else(|| refuse("it has surplus bytes"))
    }

    pub(super) fn read(input: &mut Reader<'_>) -> Result<Self, Error> {
        let short = || refuse("it is cut short");
        if input.take().ok_or_else(short)? != [VERSION] {
            return Err(refuse("it is of a version other than 1"));
        }
        let mut field = || input.u16().map(usize::from).ok_or_else(short);
        let parameters = Parameters { bits: field()?, k: field()?, t: field()? };
        parameters.check().map_err(|why| refuse(&why.to_string()))?;
        let modulus = Number::from_bytes(input.slice(parameters.width()).ok_or_else(short)?);
        let primes = (0..parameters.k).map(|_| input.u16()).collect::<Option<_>>();
        Self::new(parameters, modulus, primes.ok_or_else(short)?)
    }

    pub(super) fn new(
        parameters: Parameters,
        modulus: Number,
        primes: Vec<u16>,
    ) -> Result<Self, Error> {
        let modulus = Modulus::new(modulus).filter(|modulus| modulus.value()[0] % 4 == 1);
        let modulus =
            modulus.ok_or_else(|| refuse("its modulus is too short, or not 1 modulo 4"))?;
        let n = modulus.value();
        bignum::check_modulus(n).map_err(refuse)?;
        // A repeated value, or a product of others, would let two challenges share an answer.
        let is_prime = |prime: &u16| bignum::small_primes().binary_search(prime).is_ok();
        if !primes.is_sorted_by(|one, next| one < next) || !primes.iter().all(is_prime) {
            return Err(refuse("its values are not distinct primes in rising order"));
        }
        if !primes.iter().all(|&prime| bignum::jacobi_vartime(prime, n)) {
            return Err(refuse("one of its values has no square root under its modulus"));
        }

        let Parameters { bits, k, t } = parameters;
        let mut encoded = vec![VERSION];
        encoded.extend([bits, k, t].iter().flat_map(|&field| (field as u16).to_be_bytes()));
        encoded.resize(HEADER_LEN + parameters.width(), 0);
        n.write_bytes(&mut encoded[HEADER_LEN..]);
        encoded.extend(primes.iter().flat_map(|prime| prime.to_be_bytes()));
        let mut largest_answer = vec![0; parameters.width()];
        n.shifted_right(1).write_bytes(&mut largest_answer);
        let digest = hash::labelled("sigcast/1/effs-key", &[&encoded]);
        Ok(Self { parameters, modulus, primes, largest_answer, encoded, digest })
    }

    /// Fills `challenge` from the first row's commitment, the other commitments and the message.
    pub(super) fn challenge(
        &self,
        first: &Number,
        others: &[u8],
        message: &[u8],
        challenge: &mut [u8],
    ) {
        let first_bytes = &mut [0; MAX_BITS / 8][..self.parameters.width()];
        first.write_bytes(first_bytes);
        let parts: [&[u8]; 4] = [&self.digest, first_bytes, others, message];
        let digest = hash::labelled("sigcast/1/effs-challenge", &parts);
        match digest.get(..challenge.len()) {
            Some(enough) => challenge.copy_from_slice(enough),
            None => Xof::labelled("sigcast/1/effs-expand", &[&digest]).read(challenge),
        }
        let spare_bits = 8 * challenge.len() - self.parameters.k * self.parameters.t;
        challenge.last_mut().into_iter().for_each(|last| *last &= 0xff << spare_bits);
    }

    /// Checks `rows`. `times_values` multiplies by a row's chosen values, and divides by R.
    pub(super) fn check(
        &self,
        message: &[u8],
        signature: &[u8],
        rows: Range<usize>,
        times_values: impl Fn(&mut Number, Row<'_>),
    ) -> bool {
        let layout = self.parameters;
        let holds = |row: usize| {
            // An answer travels as y·R, so that this takes two Montgomery products and no more.
            let mut z = Number::from_bytes(&signature[layout.answer(row)]);
            self.modulus.square(&mut z);
            times_values(&mut z, layout.row(signature, row));
            if row > 0 {
                return *z == *Number::from_bytes(&signature[layout.commitment(row)]);
            }
            let mut challenge = vec![0; layout.challenge().end];
            self.challenge(&z, &signature[layout.commitments()], message, &mut challenge);
            z.iter().any(|&limb| limb != 0) && challenge == signature[layout.challenge()]
        };
        signature.len() == layout.signature_len()
            && !rows.is_empty()
            && rows.end <= layout.t
            && (rows.start > 0 || self.is_in_range(signature))
            && rows.into_iter().all(holds)
    }

    /// Ranges matter: with y = 0 anyone could sign, and n − y would be a second signature.
    fn is_in_range(&self, signature: &[u8]) -> bool {
        let (layout, is_positive) = (self.parameters, |bytes: &[u8]| bytes.iter().any(|&b| b != 0));
        let modulus = &self.encoded[HEADER_LEN..][..layout.width()];
        let mut answers = (0..layout.t).map(|row| &signature[layout.answer(row)]);
        let mut commitments = signature[layout.commitments()].chunks(layout.width());
        answers.all(|y| is_positive(y) && *y <= *self.largest_answer)
            && commitments.all(|x| is_positive(x) && x < modulus)
    }

    /// The small primes are multiplied as integers, four to a word, and only then under the modulus.
    pub(super) fn times_primes(&self, z: &mut Number, row: Row<'_>) {
        let mut product = Number::new(&[1], 1);
        for (group, primes) in self.primes.chunks(4).enumerate() {
            // A product that is one limb shorter than the modulus is still below it.
            if product.len() == self.modulus.len() - 1 {
                self.modulus.multiply(z, &self.modulus.widen(&product));
                self.modulus.enter_montgomery(z);
                product = Number::new(&[1], 1);
            }
            // A branch on these random bits would be mispredicted half of the time.
            let factor = |(at, &prime): (usize, &u16)| {
                1 + row.bit(4 * group + at) as u64 * u64::from(prime - 1)
            };
            product.scale_vartime(primes.iter().enumerate().map(factor).product());
        }
        self.modulus.multiply(z, &self.modulus.widen(&product));
    }
}

impl Verify for Public {
    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verify_levels(message, signature, 0..self.parameters.t)
    }

    fn verify_levels(&self, message: &[u8], signature: &[u8], levels: Range<usize>) -> bool {
        self.check(message, signature, levels, |z, row| self.times_primes(z, row))
    }

    fn signature_len(&self) -> usize {
        self.parameters.signature_len()
    }

    fn encode(&self) -> &[u8] {
        &self.encoded
    }

    /// A forger guesses the checked rows' bits, and varies an unchecked x until the hash agrees.
    fn strength(&self, level: usize) -> u32 {
        factoring_strength(self.parameters.bits).min((self.parameters.k * level) as u32)
    }

    fn levels(&self) -> usize {
        self.parameters.t
    }

    fn parameters(&self) -> String {
        let Parameters { bits, k, t } = self.parameters;
        format!("({k},{t})-{bits}")
    }
}
