//! Cuts text into lines, and gives each a digest that does not depend on its place.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::sync::LazyLock;

use memchr::{memchr, memchr_iter};
use sha2::{Digest as _, Sha256};

use crate::hash::{self, CHUNK, Digest, Prefix};

const LABEL: &str = "sigcast/1/log-line";
/// The text that is read at once: enough long lines to fill the lanes, and still within the cache.
const READ: usize = 256 << 10;

static PREFIX: LazyLock<Prefix> = LazyLock::new(|| Prefix::labelled(LABEL));

/// Takes text in pieces of any size. A line includes its line feed, and may be of any length.
#[derive(Default)]
pub(super) struct LineHasher {
    unended: Option<Sha256>,
}

pub(super) struct LineReader<'a> {
    text: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    hasher: LineHasher,
    has_ended: bool,
    pub(super) digests: VecDeque<Digest>,
}

pub(super) fn digest(line: &[u8]) -> Digest {
    PREFIX.message(line).digest()
}

/// Enough of a digest to tell lines apart where a mistake can only misname a fault.
pub(super) fn short(digest: &Digest) -> u64 {
    u64::from_le_bytes(digest.as_chunks().0[0])
}

impl LineHasher {
    pub(super) fn push(&mut self, mut text: &[u8], digests: &mut VecDeque<Digest>) {
        if let Some(unended) = &mut self.unended {
            let Some(end) = memchr(b'\n', text) else { return unended.update(text) };
            unended.update(&text[..=end]);
            text = &text[end + 1..];
            self.end_line(digests);
        }
        let (prefix, mut start) = (*PREFIX, 0);
        let lines = memchr_iter(b'\n', text);
        let lines = lines.map(|end| prefix.message(&text[mem::replace(&mut start, end + 1)..=end]));
        hash::digest_all(lines, |digest| digests.push_back(*digest));
        if start < text.len() {
            let hash = Sha256::new_with_prefix(LABEL).chain_update(&[0; CHUNK][LABEL.len()..]);
            self.unended = Some(hash.chain_update(&text[start..]));
        }
    }

    /// Takes what follows the last line feed as a line.
    pub(super) fn end_line(&mut self, digests: &mut VecDeque<Digest>) {
        digests.extend(self.unended.take().map(|hash| Digest::from(hash.finalize())));
    }
}

impl<'a> LineReader<'a> {
    pub(super) fn new(text: Box<dyn Read + 'a>) -> Self {
        let (hasher, has_ended, digests) = Default::default();
        Self { text, buffer: vec![0; READ], hasher, has_ended, digests }
    }

    /// Reads until there are `least` digests, or the text ends.
    pub(super) fn fill(&mut self, least: usize) -> io::Result<()> {
        while self.digests.len() < least && !self.has_ended {
            match self.text.read(&mut self.buffer) {
                Ok(0) => {
                    self.hasher.end_line(&mut self.digests);
                    self.has_ended = true;
                }
                Ok(len) => self.hasher.push(&self.buffer[..len], &mut self.digests),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}
