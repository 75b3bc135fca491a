//! Reads a log's signatures block by block, and finds its way past damage. It verifies nothing.

use std::io::{self, Read, SeekFrom};

use memchr::memmem;

use super::Signatures;
use super::head::{Head, MAGIC, MAX_LINES, MAX_PART, Seed, Unreadable};
use crate::bytes::Reader;
use crate::hash::Digest;

/// Holds the longest block and the start of the next.
const LONGEST: usize = 2 * MAX_PART + 32 * MAX_LINES + 1024;
const BUFFER: usize = 3 * LONGEST;

/// A place in the signatures. Several can take turns at one source.
#[derive(Default)]
pub(super) struct Records {
    buffer: Vec<u8>,
    /// Where the buffer starts in the signatures, and how much of it has been read.
    offset: u64,
    taken: usize,
    has_ended: bool,
    has_skipped: bool,
}

#[allow(clippy::large_enum_variant, reason = "nearly every record is a block")]
pub(super) enum Record<'a> {
    Block(Block<'a>),
    Junk,
    /// The signatures end inside the block that starts at this offset, as after a crash.
    Torn(u64),
}

pub(super) struct Block<'a> {
    pub(super) head: Head,
    pub(super) seed: Seed,
    pub(super) digests: &'a [Digest],
}

impl Records {
    /// Another reader at the same place.
    pub(super) fn fork(&self) -> Self {
        Self { offset: self.offset + self.taken as u64, ..Self::default() }
    }

    pub(super) fn next(&mut self, source: &mut dyn Signatures) -> io::Result<Option<Record<'_>>> {
        self.fill(source)?;
        let (rest, at) = (&self.buffer[self.taken..], self.offset + self.taken as u64);
        if std::mem::take(&mut self.has_skipped) {
            return Ok(Some(Record::Junk));
        }
        if rest.is_empty() {
            return Ok(None);
        }
        let mut input = Reader(rest);
        let block = Block::read(&mut input);
        if block.is_ok() && input.0.iter().zip(MAGIC).all(|(found, wanted)| found == wanted) {
            self.taken += rest.len() - input.0.len();
            return Ok(block.ok().map(Record::Block));
        }
        // A length may be wrong, or bytes may be gone, so the next block may start anywhere.
        let next = memmem::find(&rest[1..], MAGIC).map(|at| at + 1);
        self.taken += next.unwrap_or(rest.len() - if self.has_ended { 0 } else { MAGIC.len() });
        self.has_skipped = block.is_ok();
        Ok(Some(match block {
            Ok(block) => Record::Block(block),
            Err(Unreadable::Short) if next.is_none() => Record::Torn(at),
            Err(_) => Record::Junk,
        }))
    }

    fn fill(&mut self, source: &mut dyn Signatures) -> io::Result<()> {
        if self.buffer.len() - self.taken < LONGEST && !self.has_ended {
            self.buffer.drain(..self.taken);
            self.offset += std::mem::take(&mut self.taken) as u64;
            source.seek(SeekFrom::Start(self.offset + self.buffer.len() as u64))?;
            let room = BUFFER - self.buffer.len();
            self.buffer.reserve_exact(room);
            self.has_ended = source.take(room as u64).read_to_end(&mut self.buffer)? < room;
        }
        Ok(())
    }
}

impl<'a> Block<'a> {
    fn read(input: &mut Reader<'a>) -> Result<Self, Unreadable> {
        let head = Head::read(input)?;
        let count = usize::from(head.fields.count);
        let seed = if count > 0 { input.take() } else { Some(Seed::default()) };
        let (seed, digests) = seed.zip(input.slice(32 * count)).ok_or(Unreadable::Short)?;
        Ok(Self { head, seed, digests: digests.as_chunks().0 })
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.head.encode());
        if !self.digests.is_empty() {
            out.extend(self.seed);
            out.extend_from_slice(self.digests.as_flattened());
        }
    }
}

impl Head {
    /// The last head that can be read in a log's signatures. Nothing is verified.
    pub fn last_in(signatures: &mut dyn Signatures) -> io::Result<Option<Self>> {
        let (mut records, mut last) = (Records::default(), None);
        while let Some(record) = records.next(signatures)? {
            if let Record::Block(block) = record {
                last = Some(block.head);
            }
        }
        Ok(last)
    }
}
