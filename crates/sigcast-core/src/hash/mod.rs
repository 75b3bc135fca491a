//! Labelled hashes one at a time, and SHA-256 over many messages at once.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod kernel;
#[cfg(target_arch = "x86_64")]
mod rounds;
#[cfg(target_arch = "x86_64")]
mod scheduler;
pub mod sha512;
#[cfg(target_arch = "x86_64")]
mod sha_ext;

use arrayvec::ArrayVec;
use sha2::block_api::compress256;
use sha2::{Digest as _, Sha256};
use shake::{ExtendableOutput, Shake256, Shake256Reader, XofReader};

use kernel::Kernel;

pub type Digest = [u8; 32];
pub type Chunk = [u8; CHUNK];
type State = [u32; 8];

/// SHA-256's own block. "Block" means a group of packets everywhere else in sigcast.
pub const CHUNK: usize = 64;
/// Messages in a batch: enough to pack unequal lengths well, and few enough for the stack.
const BATCH: usize = 128;
/// The least padding: the `0x80` byte and the 64-bit length.
const PADDING: usize = 9;
const INITIAL: State = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

/// Names the SHA-256 code chosen for this processor, for logs and benchmarks.
///
/// The environment variable `SIGCAST_HASH` can name another that the processor supports:
/// `portable`, `avx2`, `sha`, `avx512` or `avx512+sha`. All give the same hashes.
pub fn hash_kernel() -> &'static str {
    Kernel::chosen().name()
}

/// Hashes `label`, a zero byte, then `parts`. Only the last part may vary in length.
pub fn labelled(label: &str, parts: &[&[u8]]) -> Digest {
    let mut hash = Sha256::new_with_prefix(label).chain_update([0]);
    parts.iter().for_each(|part| hash.update(part));
    hash.finalize().into()
}

/// The state after one leading chunk, so that what many messages share is hashed once.
#[derive(Clone, Copy, Default)]
pub struct Prefix(State);

impl Prefix {
    /// Hashes many chunks side by side, and emits their prefixes in order.
    pub fn all(mut chunks: impl Iterator<Item = Chunk>, mut emit: impl FnMut(Self)) {
        loop {
            let mut batch = ArrayVec::<Chunk, BATCH>::new();
            batch.extend(chunks.by_ref().take(BATCH));
            let mut states = ArrayVec::<State, BATCH>::new();
            let mut inputs = ArrayVec::<&[Chunk], BATCH>::new();
            states.extend(batch.iter().map(|_| INITIAL));
            inputs.extend(batch.iter().map(core::slice::from_ref));
            Kernel::chosen().compress_all(&mut states, &mut inputs);
            states.iter().for_each(|state| emit(Self(*state)));
            if !batch.is_full() {
                return;
            }
        }
    }

    /// The prefix of a chunk that holds `label`, padded with zero bytes.
    pub fn labelled(label: &str) -> Self {
        let mut chunk = [0; CHUNK];
        chunk[..label.len()].copy_from_slice(label.as_bytes());
        Self::new(&chunk)
    }

    pub fn new(chunk: &Chunk) -> Self {
        let mut state = INITIAL;
        compress256(&mut state, core::slice::from_ref(chunk));
        Self(state)
    }

    /// The message of this prefix and `body`, with no trailer.
    #[inline]
    pub fn message(self, body: &[u8]) -> Message<'_> {
        Message { prefix: self, body, trailer: Trailer::default() }
    }
}

/// The bytes `prefix || body || trailer`. The body's whole chunks are hashed where they lie.
pub struct Message<'a> {
    pub prefix: Prefix,
    pub body: &'a [u8],
    pub trailer: Trailer,
}

/// A few bytes after a message's body.
#[derive(Clone, Copy, Default)]
pub struct Trailer {
    bytes: [u8; 24],
    len: usize,
}

impl Trailer {
    #[inline]
    pub fn with<const N: usize>(mut self, field: [u8; N]) -> Self {
        self.bytes[self.len..][..N].copy_from_slice(&field);
        self.len += N;
        self
    }
}

/// The end of a message with its padding: one chunk or two.
type Tail = [Chunk; 2];

impl<'a> Message<'a> {
    pub fn digest(&self) -> Digest {
        let mut state = self.prefix.0;
        let mut tail = [[0; CHUNK]; 2];
        let (body, tail_chunks) = self.split(&mut tail);
        if !body.is_empty() {
            compress256(&mut state, body);
        }
        compress256(&mut state, &tail[..tail_chunks]);
        to_digest(&state)
    }

    /// Fills a zeroed tail. Returns the body's whole chunks and the tail's length in chunks.
    #[inline]
    fn split(&self, tail: &mut Tail) -> (&'a [Chunk], usize) {
        let (whole, rest) = self.body.as_chunks();
        let tail = tail.as_flattened_mut();
        tail[..rest.len()].copy_from_slice(rest);
        // Copying all of the trailer's array, zeros included, avoids a call to `memcpy`.
        tail[rest.len()..][..self.trailer.bytes.len()].copy_from_slice(&self.trailer.bytes);
        let end = rest.len() + self.trailer.len;
        tail[end] = 0x80;
        let chunks = (end + PADDING).div_ceil(CHUNK);
        let bits = 8 * (CHUNK + self.body.len() + self.trailer.len) as u64;
        tail[chunks * CHUNK - 8..][..8].copy_from_slice(&bits.to_be_bytes());
        (whole, chunks)
    }
}

/// Hashes messages of any lengths side by side, and emits their digests in order.
pub fn digest_all<'a>(messages: impl Iterator<Item = Message<'a>>, emit: impl FnMut(&Digest)) {
    digest_all_with(Kernel::chosen(), messages, emit);
}

fn digest_all_with<'a>(
    kernel: Kernel,
    mut messages: impl Iterator<Item = Message<'a>>,
    mut emit: impl FnMut(&Digest),
) {
    loop {
        let mut states = ArrayVec::<State, BATCH>::new();
        let mut tails = ArrayVec::<(Tail, usize), BATCH>::new();
        let mut inputs = ArrayVec::<&[Chunk], BATCH>::new();
        for (at, message) in messages.by_ref().take(BATCH).enumerate() {
            tails.push(([[0; CHUNK]; 2], 0));
            let (tail, tail_chunks) = &mut tails[at];
            let body;
            (body, *tail_chunks) = message.split(tail);
            states.push(message.prefix.0);
            inputs.push(body);
        }
        kernel.compress_all(&mut states, &mut inputs);
        inputs.clear();
        inputs.extend(tails.iter().map(|(tail, chunks)| &tail[..*chunks]));
        kernel.compress_all(&mut states, &mut inputs);
        states.iter().for_each(|state| emit(&to_digest(state)));
        if !states.is_full() {
            return;
        }
    }
}

#[inline]
fn to_digest(state: &State) -> Digest {
    let mut digest = [0; 32];
    for (bytes, word) in digest.as_chunks_mut().0.iter_mut().zip(state) {
        *bytes = word.to_be_bytes();
    }
    digest
}

/// SHAKE256, for outputs wider than a digest. Its state is wiped on drop.
pub struct Xof(Shake256Reader);

impl Xof {
    /// Absorbs `label`, a zero byte, then `parts`. Only the last part may vary in length.
    pub fn labelled(label: &str, parts: &[&[u8]]) -> Self {
        let mut hash = Shake256::default();
        [label.as_bytes(), &[0]]
            .iter()
            .chain(parts)
            .for_each(|part| shake::Update::update(&mut hash, part));
        Self(hash.finalize_xof())
    }

    pub fn read(&mut self, bytes: &mut [u8]) {
        self.0.read(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Compares a batch with these body lengths against `sha2`, under every kernel that runs here.
    fn check(rng: &mut fastrand::Rng, lengths: &[usize]) {
        let inputs: Vec<(Vec<u8>, usize)> = lengths
            .iter()
            .map(|&body| {
                let mut bytes = vec![0; CHUNK + body + rng.usize(0..=24)];
                rng.fill(&mut bytes);
                (bytes, body)
            })
            .collect();
        let messages = || {
            inputs.iter().map(|(bytes, body)| {
                let (prefix, rest) = bytes.split_first_chunk().unwrap();
                let (body, trailer) = rest.split_at(*body);
                let trailer = trailer.iter().fold(Trailer::default(), |all, &b| all.with([b]));
                Message { prefix: Prefix::new(prefix), body, trailer }
            })
        };
        let expected: Vec<Digest> = inputs.iter().map(|(b, _)| Sha256::digest(b).into()).collect();
        assert_eq!(messages().map(|m| m.digest()).collect::<Vec<_>>(), expected);
        for kernel in Kernel::supported() {
            let mut found = Vec::new();
            digest_all_with(kernel, messages(), |digest| found.push(*digest));
            assert_eq!(found, expected, "{} on lengths {lengths:?}", kernel.name());
        }
    }

    #[test]
    fn kernels_agree_with_sha2_at_every_length_and_lane_count() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 0..=34 {
            for length in (0..=320).chain([1024, 1316, 1328, 1472]) {
                check(&mut rng, &vec![length; count]);
            }
        }
        for length in 321..=1600 {
            check(&mut rng, &[length; 21]);
        }
        // Written past the test harness's capture, so that an untested kernel is noticed.
        let names: Vec<_> = Kernel::supported().map(Kernel::name).collect();
        writeln!(std::io::stderr(), "hash kernels tested on this processor: {names:?}").unwrap();
    }

    #[test]
    fn prefixes_made_together_equal_those_made_alone() {
        for count in [0, 1, 17, BATCH, BATCH + 5] {
            let (chunks, mut together) = ((0..count).map(|n| [n as u8; CHUNK]), Vec::new());
            Prefix::all(chunks.clone(), |prefix| together.push(prefix.0));
            assert_eq!(together, chunks.map(|chunk| Prefix::new(&chunk).0).collect::<Vec<_>>());
        }
    }

    #[test]
    fn kernels_agree_with_sha2_on_unequal_lengths() {
        let mut rng = fastrand::Rng::with_seed(2);
        for count in (0..=40).chain([BATCH - 1, BATCH, BATCH + 1, 2 * BATCH, 300]) {
            for longest in [1, 70, 200, 1500, 9000] {
                for _ in 0..4 {
                    let lengths: Vec<_> = (0..count).map(|_| rng.usize(0..=longest)).collect();
                    check(&mut rng, &lengths);
                }
            }
        }
    }
}
