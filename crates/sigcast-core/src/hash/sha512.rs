//! SHA-512 over many messages at once, for Ed25519 and Roughtime.

use sha2::{Digest as _, Sha512};

use crate::lanes::{Job, Lanes, MAX_LANES, Multiplier, Row, Vectors};

pub type Digest = [u8; 64];
/// A message, as parts that are hashed one after the other.
pub type Message<'a> = [&'a [u8]; 3];

const CHUNK: usize = 128;
/// The least padding: the `0x80` byte and the 128-bit length.
const PADDING: usize = 17;

const INITIAL: [u64; 8] = [
    0x6a09e667f3bcc908,
    0xbb67ae8584caa73b,
    0x3c6ef372fe94f82b,
    0xa54ff53a5f1d36f1,
    0x510e527fade682d1,
    0x9b05688c2b3e6c1f,
    0x1f83d9abfb41bd6b,
    0x5be0cd19137e2179,
];

#[rustfmt::skip]
const ROUND_CONSTANTS: [u64; 80] = [
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
];

pub fn digest(message: Message<'_>) -> Digest {
    message.iter().fold(Sha512::new(), Sha512::chain_update).finalize().into()
}

/// Hashes messages side by side, and writes each one's digest. Neighbours should be about equally long.
pub fn digest_all(messages: &[Message<'_>], digests: &mut [Digest]) {
    match Vectors::for_batch(messages.len()) {
        Some(vectors) => vectors.run(Batch { messages, digests }),
        None => digests.iter_mut().zip(messages).for_each(|(place, it)| *place = digest(*it)),
    }
}

struct Batch<'a> {
    messages: &'a [Message<'a>],
    digests: &'a mut [Digest],
}

impl Job for Batch<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Multiplier>(self) {
        let groups = self.messages.chunks(L::COUNT).zip(self.digests.chunks_mut(L::COUNT));
        for (messages, digests) in groups {
            let mut state = L::transpose(|_| &INITIAL);
            let mut chunks = [[[0; MAX_LANES]; 2]; MAX_LANES];
            for number in 0..messages.iter().map(chunk_count).max().unwrap_or(0) {
                for (words, message) in chunks.iter_mut().zip(messages) {
                    read_chunk(message, number, words);
                }
                let halves = [L::transpose(|n| &chunks[n][0]), L::transpose(|n| &chunks[n][1])];
                compress(&mut state, halves);
                for (lane, (digest, message)) in digests.iter_mut().zip(messages).enumerate() {
                    if chunk_count(message) == number + 1 {
                        for (bytes, word) in digest.as_chunks_mut().0.iter_mut().zip(&state) {
                            *bytes = word.words()[lane].to_be_bytes();
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn chunk_count([first, second, third]: &Message<'_>) -> usize {
    (first.len() + second.len() + third.len() + PADDING).div_ceil(CHUNK)
}

/// The words of one chunk of the padded message.
#[inline(always)]
fn read_chunk(message: &Message<'_>, number: usize, words: &mut [Row; 2]) {
    let (mut chunk, start, mut len) = ([0; CHUNK], number * CHUNK, 0);
    for part in message {
        let (from, to) = (start.max(len), (start + CHUNK).min(len + part.len()));
        if from < to {
            chunk[from - start..to - start].copy_from_slice(&part[from - len..to - len]);
        }
        len += part.len();
    }
    if let Some(after) = len.checked_sub(start).and_then(|at| chunk.get_mut(at)) {
        *after = 0x80;
    }
    if number + 1 == chunk_count(message) {
        chunk[CHUNK - 8..].copy_from_slice(&(8 * len as u64).to_be_bytes());
    }
    for (word, bytes) in words.as_flattened_mut().iter_mut().zip(chunk.as_chunks().0) {
        *word = u64::from_be_bytes(*bytes);
    }
}

/// The rounds of FIPS 180-4, section 6.4.2.
#[inline(always)]
fn compress<L: Lanes>(state: &mut [L; 8], mut halves: [[L; 8]; 2]) {
    let (words, mut working) = (halves.as_flattened_mut(), *state);
    for (number, constants) in ROUND_CONSTANTS.as_chunks::<16>().0.iter().enumerate() {
        // Spelled out, so that every index is a constant and the arrays live in registers.
        macro_rules! rounds {
            ($($at:literal)*) => {$(round(&mut working, words, $at, constants[$at], number < 4);)*};
        }
        rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    }
    for (word, worked) in state.iter_mut().zip(working) {
        *word = *word + worked;
    }
}

/// Uses word `at`, and then replaces it with the word for sixteen rounds later, if that is needed.
#[inline(always)]
fn round<L: Lanes>(working: &mut [L; 8], words: &mut [L], at: usize, constant: u64, expands: bool) {
    let [a, b, c, d, e, f, g, h] = *working;
    let sum1 = rotate(e, 14) ^ rotate(e, 18) ^ rotate(e, 41);
    let sum0 = rotate(a, 28) ^ rotate(a, 34) ^ rotate(a, 39);
    let sum = h + words[at] + L::splat(constant) + e.select(f, g) + sum1;
    *working = [sum + (a ^ b).select(c, b) + sum0, a, b, c, d + sum, e, f, g];
    if expands {
        let (early, late) = (words[(at + 1) % 16], words[(at + 14) % 16]);
        let sigma0 = rotate(early, 1) ^ rotate(early, 8) ^ early >> 7;
        let sigma1 = rotate(late, 19) ^ rotate(late, 61) ^ late >> 6;
        words[at] = words[at] + sigma0 + words[(at + 9) % 16] + sigma1;
    }
}

#[inline(always)]
fn rotate<L: Lanes>(word: L, bits: usize) -> L {
    word >> bits | word << (64 - bits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::OneLane;

    #[test]
    fn digests_agree_with_sha2_at_every_length_and_count() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (len, spread) in
            (0..400).chain([1025, 1037, 2048]).flat_map(|len| [(len, 0), (len, 300)])
        {
            let random = |_| Vec::from_iter((0..len + rng.usize(..=spread)).map(|_| rng.u8(..)));
            let inputs = Vec::from_iter((0..len % 19).map(random));
            let (first, second) = (len / 3, len / 2);
            let messages = Vec::from_iter(
                inputs.iter().map(|all| [&all[..first], &all[first..second], &all[second..]]),
            );
            let expected =
                Vec::from_iter(inputs.iter().map(|all| Digest::from(Sha512::digest(all))));
            let check = |hash: &dyn Fn(Batch<'_>)| {
                let mut digests = vec![[0; 64]; messages.len()];
                hash(Batch { messages: &messages, digests: &mut digests });
                assert_eq!(digests, expected);
            };
            check(&|batch| digest_all(batch.messages, batch.digests));
            check(&|batch| batch.run::<OneLane>());
            Vectors::all().for_each(|vectors| check(&|batch| vectors.run(batch)));
        }
    }
}
