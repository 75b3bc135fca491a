//! The bytes of a manifest, as `docs/formats/detached.md` specifies them.

use crate::bytes::{Reader, Writer};
use crate::hash::{self, Digest};
use crate::packet::run::{Position, SaltLayout};
use crate::packet::wire::BlockName;
use crate::{KeyId, RootVerifier, Timestamp};

const END: u8 = 1;
const MARKS: u8 = 2;
const SIGNED_LABEL: &[u8; 19] = b"sigcast/1/manifest\0";

/// One payload in a manifest.
pub struct Listing<'a> {
    pub stream_hint: u8,
    pub sequence: u32,
    pub digest: &'a Digest,
}

/// A well-formed manifest. It is only a claim until [`Manifest::is_signed_by`] says otherwise.
pub struct Manifest<'a> {
    pub name: BlockName,
    pub key_hint: u8,
    pub ends_flow: bool,
    /// The listings are start or end marks, and not the digests of payloads.
    pub holds_marks: bool,
    pub position: Option<Position>,
    pub count: usize,
    ranges: &'a [u8],
    body: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Manifest<'a> {
    /// Writes a manifest of at least one listing and at most 65,536, all but its signature.
    /// Returns the message to sign.
    #[cfg(feature = "alloc")]
    pub fn compose(
        id: &KeyId,
        block: &crate::packet::wire::BlockFields,
        holds_marks: bool,
        listings: impl ExactSizeIterator<Item = Listing<'a>>,
        out: &mut alloc::vec::Vec<u8>,
    ) -> [u8; 83] {
        let (name, ends_flow) = (block.name, block.ends_flow);
        out.clear();
        let flags = if ends_flow { END } else { 0 } | if holds_marks { MARKS } else { 0 };
        let version = if block.version == crate::packet::wire::Version::One { 1 } else { 2 };
        out.extend([version, flags, id.hint()]);
        out.extend(crate::bytes::u56(name.id.as_micros()));
        out.extend(name.salt);
        out.extend(((listings.len() - 1) as u16).to_be_bytes());
        // Payloads that follow each other in one stream share a range's header.
        let (mut expected, mut length_at, mut others) = (None, 0, 0u16);
        for Listing { stream_hint, sequence, digest } in listings {
            if expected == Some((stream_hint, sequence)) {
                others += 1;
                out[length_at..][..2].copy_from_slice(&others.to_be_bytes());
            } else {
                out.push(stream_hint);
                out.extend(sequence.to_be_bytes());
                (length_at, others) = (out.len(), 0);
                out.extend([0; 2]);
            }
            expected = Some((stream_hint, sequence.wrapping_add(1)));
            out.extend_from_slice(digest);
        }
        signed_message(id, out)
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let ([version @ 1, flags @ 0..=1, key_hint] | [version @ 2, flags @ 0..=3, key_hint]) =
            input.take()?
        else {
            return None;
        };
        let name = BlockName { id: Timestamp::from_micros(input.u56()?), salt: input.take()? };
        let count = usize::from(input.u16()?) + 1;
        let (mut unread, mut expected, ranges) = (count, None, input.0);
        while unread > 0 {
            let (stream_hint, first, digests) = read_range(&mut input)?;
            // A range that continues the one before would give the manifest a second encoding.
            if expected == Some((stream_hint, first)) {
                return None;
            }
            expected = Some((stream_hint, first.wrapping_add(digests.len() as u32)));
            unread = unread.checked_sub(digests.len())?;
        }
        let signature = input.0;
        let (ranges, body) =
            (&ranges[..ranges.len() - signature.len()], &bytes[..bytes.len() - signature.len()]);
        let position = (version == 2).then(|| SaltLayout::Wide.read(&name.salt));
        let (ends_flow, holds_marks) = (flags & END != 0, flags & MARKS != 0);
        Some(Self {
            name,
            key_hint,
            ends_flow,
            holds_marks,
            position,
            count,
            ranges,
            body,
            signature,
        })
    }

    pub fn signed_message(&self, key: &KeyId) -> [u8; 83] {
        signed_message(key, self.body)
    }

    #[must_use]
    pub fn is_signed_by(&self, key: &dyn RootVerifier) -> bool {
        let message = || self.signed_message(&key.id());
        self.key_hint == key.id().hint()
            && self.signature.len() == key.signature_len()
            && key.verify_root(self.name.id, &message(), self.signature).is_ok()
    }

    pub fn listings(&self) -> impl Iterator<Item = Listing<'a>> {
        let mut input = Reader(self.ranges);
        let ranges = core::iter::from_fn(move || read_range(&mut input));
        ranges.flat_map(|(stream_hint, first, digests)| {
            (0..).zip(digests).map(move |(at, digest)| {
                let sequence = first.wrapping_add(at);
                Listing { stream_hint, sequence, digest }
            })
        })
    }
}

fn read_range<'a>(input: &mut Reader<'a>) -> Option<(u8, u32, &'a [Digest])> {
    let ([stream_hint], first, len) = (input.take()?, input.u32()?, usize::from(input.u16()?) + 1);
    Some((stream_hint, first, input.slice(len * size_of::<Digest>())?.as_chunks().0))
}

fn signed_message(key: &KeyId, body: &[u8]) -> [u8; 83] {
    let mut message = [0; 83];
    let mut out = Writer(&mut message);
    out.put(*SIGNED_LABEL);
    out.put(*key.as_bytes());
    out.put(hash::labelled("sigcast/1/manifest-body", &[body]));
    message
}
