//! The check of an eFFS signature, as `docs/formats/effs.md` specifies it. Each platform brings its
//! own arithmetic. Every input is public, so the timing may depend on any of them.

use core::fmt;
use core::ops::Range;

use crate::bytes::Reader;
use crate::hash::{self, Digest, Xof};

pub const LEAST_BITS: usize = 2048;
pub const MAX_BITS: usize = 8192;
pub const LEAST_CHALLENGE_BITS: usize = 128;
/// The first 1,024 usable primes fit 16 bits each, with a wide margin.
pub const MAX_K: usize = 1024;
pub const MAX_T: usize = 128;

const VERSION: u8 = 1;
const HEADER_LEN: usize = 7;

/// A signature is the challenge, then the t answers y, then the commitments x of all rows but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub bits: usize,
    pub k: usize,
    pub t: usize,
}

/// The k bits of the challenge that one row answers.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    challenge: &'a [u8],
    start: usize,
}

/// Why bytes or parameters make no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The modulus would have this many bits.
    Bits(usize),
    TooManyValues,
    /// The challenge would have only this many bits.
    WeakChallenge(usize),
    Encoding(&'static str),
}

/// A public key in the bytes `B`. The costly tests of its modulus and its primes are left to its owner.
pub struct Key<B> {
    parameters: Parameters,
    encoded: B,
    digest: Digest,
}

impl Parameters {
    /// Reads the start of a key.
    pub fn read(encoded: &[u8]) -> Result<Self, Fault> {
        let (mut input, short) = (Reader(encoded), Fault::Encoding("it is cut short"));
        if input.take().ok_or(short)? != [VERSION] {
            return Err(Fault::Encoding("it is of a version other than 1"));
        }
        let mut field = || input.u16().map(usize::from).ok_or(short);
        let parameters = Self { bits: field()?, k: field()?, t: field()? };
        parameters.check()?;
        (encoded.len() >= parameters.key_len()).then_some(parameters).ok_or(short)
    }

    pub fn check(self) -> Result<(), Fault> {
        let Self { bits, k, t } = self;
        if !(LEAST_BITS..=MAX_BITS).contains(&bits) || !bits.is_multiple_of(256) {
            Err(Fault::Bits(bits))
        } else if k > MAX_K || t > MAX_T {
            Err(Fault::TooManyValues)
        } else if k * t < LEAST_CHALLENGE_BITS {
            Err(Fault::WeakChallenge(k * t))
        } else {
            Ok(())
        }
    }

    /// A key's bytes before its modulus, which its primes follow.
    pub fn header(self) -> impl Iterator<Item = u8> {
        let fields = [self.bits, self.k, self.t].map(|field| (field as u16).to_be_bytes());
        [VERSION].into_iter().chain(fields.into_iter().flatten())
    }

    pub fn key_len(self) -> usize {
        HEADER_LEN + self.width() + 2 * self.k
    }

    /// The length of the modulus, and of each x and y, in bytes.
    #[inline]
    pub fn width(self) -> usize {
        self.bits / 8
    }

    #[inline]
    pub fn challenge(self) -> Range<usize> {
        0..(self.k * self.t).div_ceil(8)
    }

    #[inline]
    pub fn answer(self, row: usize) -> Range<usize> {
        let start = self.challenge().end + row * self.width();
        start..start + self.width()
    }

    /// Where the commitment of `row` lies. The first row has none in a signature.
    #[inline]
    pub fn commitment(self, row: usize) -> Range<usize> {
        self.answer(self.t + row - 1)
    }

    #[inline]
    pub fn commitments(self) -> Range<usize> {
        self.commitment(1).start..self.signature_len()
    }

    #[inline]
    pub fn signature_len(self) -> usize {
        self.answer(2 * self.t - 1).start
    }

    #[inline]
    pub fn row(self, signature: &[u8], row: usize) -> Row<'_> {
        Row { challenge: &signature[self.challenge()], start: row * self.k }
    }
}

impl Row<'_> {
    /// The challenge bit in `column`, as 0 or 1. Each byte's highest bit comes first.
    #[inline]
    pub fn bit(self, column: usize) -> usize {
        let at = self.start + column;
        usize::from(self.challenge[at / 8] >> (7 - at % 8) & 1)
    }
}

impl<B: AsRef<[u8]>> Key<B> {
    pub fn parse(encoded: B) -> Result<Self, Fault> {
        let parameters = Parameters::read(encoded.as_ref())?;
        let digest = hash::labelled("sigcast/1/effs-key", &[encoded.as_ref()]);
        let key = Self { parameters, encoded, digest };
        let flaw = match key.modulus() {
            _ if key.as_bytes().len() > parameters.key_len() => "it has surplus bytes",
            [top, .., low] if top >> 7 == 0 || low % 4 != 1 => {
                "its modulus is too short, or not 1 modulo 4"
            }
            // A repeated value would let two challenges share an answer.
            _ if !key.primes().is_sorted_by(|one, next| one < next) => {
                "its values are not distinct primes in rising order"
            }
            _ => return Ok(key),
        };
        Err(Fault::Encoding(flaw))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.encoded.as_ref()
    }

    pub fn parameters(&self) -> Parameters {
        self.parameters
    }

    /// Big-endian, with its top bit set.
    pub fn modulus(&self) -> &[u8] {
        &self.as_bytes()[HEADER_LEN..][..self.parameters.width()]
    }

    /// The public values, one for each column.
    pub fn primes(&self) -> impl Iterator<Item = u16> {
        let pairs = self.as_bytes()[HEADER_LEN + self.parameters.width()..].as_chunks().0;
        pairs.iter().map(|pair| u16::from_be_bytes(*pair))
    }

    /// The challenge's bytes, from the first row's commitment, the other commitments and the message.
    pub fn challenge(
        &self,
        first: &[u8],
        others: &[u8],
        message: &[u8],
    ) -> impl Iterator<Item = u8> + use<B> {
        let parts = [&self.digest, first, others, message];
        let digest = hash::labelled("sigcast/1/effs-challenge", &parts);
        let (bits, len) = (self.parameters.k * self.parameters.t, self.parameters.challenge().end);
        let mut longer =
            (len > digest.len()).then(|| Xof::labelled("sigcast/1/effs-expand", &[&digest]));
        (0..len).map(move |at| {
            let mut byte = [0];
            match &mut longer {
                Some(longer) => longer.read(&mut byte),
                None => byte[0] = digest[at],
            }
            byte[0] & 0xff << (8 * (at + 1)).saturating_sub(bits)
        })
    }

    /// Checks `rows`. A pass counts only if all earlier rows have passed.
    ///
    /// `commit` gets an answer Y, and writes (Y/R)² times the row's chosen values under the modulus,
    /// where R is 2 to the power of the modulus's bits. Both numbers are big-endian.
    pub fn verify(
        &self,
        message: &[u8],
        signature: &[u8],
        rows: Range<usize>,
        mut commit: impl FnMut(&[u8], Row<'_>, &mut [u8]),
    ) -> bool {
        let layout = self.parameters;
        let z = &mut [0; MAX_BITS / 8][..layout.width()];
        let holds = |row: usize| {
            commit(&signature[layout.answer(row)], layout.row(signature, row), z);
            if row > 0 {
                return *z == signature[layout.commitment(row)];
            }
            let challenge = self.challenge(z, &signature[layout.commitments()], message);
            is_positive(z) && challenge.eq(signature[layout.challenge()].iter().copied())
        };
        signature.len() == layout.signature_len()
            && !rows.is_empty()
            && rows.end <= layout.t
            && (rows.start > 0 || self.is_in_range(signature))
            && rows.into_iter().all(holds)
    }

    /// Ranges matter: with y = 0 anyone could sign, and n − y would be a second signature.
    fn is_in_range(&self, signature: &[u8]) -> bool {
        let (layout, modulus) = (self.parameters, self.modulus());
        let half = [0].iter().chain(modulus).zip(modulus).map(|(high, low)| high << 7 | low >> 1);
        let mut answers = (0..layout.t).map(|row| &signature[layout.answer(row)]);
        let mut commitments = signature[layout.commitments()].chunks(layout.width());
        answers.all(|y| is_positive(y) && y.iter().copied().le(half.clone()))
            && commitments.all(|x| is_positive(x) && x < modulus)
    }
}

fn is_positive(number: &[u8]) -> bool {
    number.iter().any(|&byte| byte != 0)
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits(bits) => write!(
                f,
                "has {bits} bits, and needs a multiple of 256 from {LEAST_BITS} to {MAX_BITS}"
            ),
            Self::TooManyValues => write!(f, "is at most {MAX_K}, and t at most {MAX_T}"),
            Self::WeakChallenge(bits) => {
                write!(f, "is {bits}, and below {LEAST_CHALLENGE_BITS} anyone could forge")
            }
            Self::Encoding(flaw) => f.write_str(flaw),
        }
    }
}
