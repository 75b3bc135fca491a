//! SHA-512 over many messages at once. Hashing is most of a Roughtime server's own work.

#[cfg(target_arch = "x86_64")]
mod avx2;

use alloc::vec;
use alloc::vec::Vec;

use sha2::block_api::compress512;

pub type Digest = [u8; 64];
type Chunk = [u8; 128];
type State = [u64; 8];

const INITIAL: State = [
    0x6a09e667f3bcc908,
    0xbb67ae8584caa73b,
    0x3c6ef372fe94f82b,
    0xa54ff53a5f1d36f1,
    0x510e527fade682d1,
    0x9b05688c2b3e6c1f,
    0x1f83d9abfb41bd6b,
    0x5be0cd19137e2179,
];

/// A message with its padding.
#[derive(Clone, Debug)]
pub struct Message(Vec<Chunk>);

impl Message {
    pub fn of(parts: &[&[u8]]) -> Self {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let mut chunks = vec![[0; 128]; (len + 17).div_ceil(128)];
        let (bytes, mut at) = (chunks.as_flattened_mut(), 0);
        for part in parts {
            bytes[at..][..part.len()].copy_from_slice(part);
            at += part.len();
        }
        bytes[len] = 0x80;
        let end = bytes.len();
        bytes[end - 8..].copy_from_slice(&(8 * len as u64).to_be_bytes());
        Self(chunks)
    }

    pub fn digest(&self) -> Digest {
        let mut state = INITIAL;
        compress512(&mut state, &self.0);
        to_digest(&state)
    }
}

/// The messages' digests in order. Neighbours with equally many chunks are hashed side by side.
pub fn digest_all(messages: &[impl core::borrow::Borrow<Message>]) -> Vec<Digest> {
    let mut digests = Vec::with_capacity(messages.len() + 1);
    for alike in messages.chunk_by(|one, next| one.borrow().0.len() == next.borrow().0.len()) {
        let (fours, rest) = alike.as_chunks::<4>();
        for four in fours {
            let four = four.each_ref().map(|message| message.borrow());
            #[cfg(target_arch = "x86_64")]
            if let Some(states) = avx2::compress(four.map(|message| &message.0[..])) {
                digests.extend(states.iter().map(to_digest));
                continue;
            }
            digests.extend(four.map(Message::digest));
        }
        digests.extend(rest.iter().map(|message| message.borrow().digest()));
    }
    digests
}

fn to_digest(state: &State) -> Digest {
    let mut digest = [0; 64];
    digest.copy_from_slice(state.map(u64::to_be_bytes).as_flattened());
    digest
}

#[cfg(test)]
mod tests {
    use sha2::{Digest as _, Sha512};

    use super::*;

    #[test]
    fn digests_agree_with_sha2_at_every_length_and_count() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (len, spread) in
            (0..400).chain([1025, 1037, 2048]).flat_map(|len| [(len, 0), (len, 60)])
        {
            let random = |_| Vec::from_iter((0..len + rng.usize(..=spread)).map(|_| rng.u8(..)));
            let inputs = Vec::from_iter((0..4 + len % 11).map(random));
            let messages = Vec::from_iter(
                inputs.iter().map(|input| Message::of(&[&input[..len / 2], &input[len / 2..]])),
            );
            assert_eq!(
                digest_all(&messages),
                Vec::from_iter(inputs.iter().map(|input| Digest::from(Sha512::digest(input))))
            );
        }
    }
}
