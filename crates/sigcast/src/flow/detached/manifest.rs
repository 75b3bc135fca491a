//! The bytes of a manifest, as `docs/formats/detached.md` specifies them.

use crate::bytes::{Reader, u56};
use crate::flow::run::{Position, SaltLayout};
use crate::flow::wire::{BlockFields, BlockName, Version};
use crate::hash::{self, Digest};
use crate::key::{KeyId, PublicKey, SecretKey};
use crate::{Error, Timestamp};

const END: u8 = 1;
const MARKS: u8 = 2;
const SIGNED_LABEL: &[u8; 19] = b"sigcast/1/manifest\0";

/// One payload in a manifest.
pub(in crate::flow) struct Listing<'a> {
    pub(in crate::flow) stream_hint: u8,
    pub(in crate::flow) sequence: u32,
    pub(in crate::flow) digest: &'a Digest,
}

/// A well-formed manifest. It is only a claim until [`Manifest::is_signed_by`] says otherwise.
pub(in crate::flow) struct Manifest<'a> {
    pub(in crate::flow) name: BlockName,
    pub(in crate::flow) key_hint: u8,
    pub(in crate::flow) ends_flow: bool,
    /// Its listings are marks, and no payloads' digests.
    pub(in crate::flow) holds_marks: bool,
    pub(in crate::flow) position: Option<Position>,
    pub(in crate::flow) count: usize,
    runs: &'a [u8],
    body: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Manifest<'a> {
    /// Writes and signs a manifest of at least one listing and at most 65,536. Returns what was signed.
    pub(in crate::flow) fn compose(
        key: &SecretKey,
        &BlockFields { name, ends_flow, version, .. }: &BlockFields,
        holds_marks: bool,
        listings: impl ExactSizeIterator<Item = Listing<'a>>,
        signature: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<[u8; 83], Error> {
        let id = key.public_key().id();
        out.clear();
        let flags = if ends_flow { END } else { 0 } | if holds_marks { MARKS } else { 0 };
        out.extend([if version == Version::One { 1 } else { 2 }, flags, id.as_bytes()[0]]);
        out.extend(u56(name.id.as_micros()));
        out.extend(name.salt);
        out.extend(((listings.len() - 1) as u16).to_be_bytes());
        // Payloads that follow each other in one stream share a run's header.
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
        let message = signed_message(&id, out);
        key.sign(&message, signature)?;
        out.extend_from_slice(signature);
        Ok(message)
    }

    pub(in crate::flow) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let ([version @ 1, flags @ 0..=1, key_hint] | [version @ 2, flags @ 0..=3, key_hint]) =
            input.take()?
        else {
            return None;
        };
        let name = BlockName { id: Timestamp::from_micros(input.u56()?), salt: input.take()? };
        let count = usize::from(input.u16()?) + 1;
        let (mut unread, mut expected, runs) = (count, None, input.0);
        while unread > 0 {
            let (stream_hint, first, digests) = read_run(&mut input)?;
            // A run that continues the one before would give the manifest a second encoding.
            if expected.replace((stream_hint, first.wrapping_add(digests.len() as u32)))
                == Some((stream_hint, first))
            {
                return None;
            }
            unread = unread.checked_sub(digests.len())?;
        }
        let signature = input.0;
        let (runs, body) =
            (&runs[..runs.len() - signature.len()], &bytes[..bytes.len() - signature.len()]);
        let position = (version == 2).then(|| SaltLayout::Wide.read(&name.salt));
        let (ends_flow, holds_marks) = (flags & END != 0, flags & MARKS != 0);
        Some(Self {
            name,
            key_hint,
            ends_flow,
            holds_marks,
            position,
            count,
            runs,
            body,
            signature,
        })
    }

    pub(in crate::flow) fn signed_message(&self, key: &KeyId) -> [u8; 83] {
        signed_message(key, self.body)
    }

    #[must_use]
    pub(in crate::flow) fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.key_hint == key.id().as_bytes()[0]
            && self.signature.len() == key.signature_len()
            && key.verify_at(self.name.id, &signed_message(&key.id(), self.body), self.signature)
    }

    pub(in crate::flow) fn listings(&self) -> impl Iterator<Item = Listing<'a>> {
        let mut input = Reader(self.runs);
        std::iter::from_fn(move || read_run(&mut input)).flat_map(
            |(stream_hint, first, digests)| {
                (0..).zip(digests).map(move |(at, digest)| Listing {
                    stream_hint,
                    sequence: first.wrapping_add(at),
                    digest,
                })
            },
        )
    }
}

fn read_run<'a>(input: &mut Reader<'a>) -> Option<(u8, u32, &'a [Digest])> {
    let ([stream_hint], first, len) = (input.take()?, input.u32()?, usize::from(input.u16()?) + 1);
    Some((stream_hint, first, input.slice(len * size_of::<Digest>())?.as_chunks().0))
}

fn signed_message(key: &KeyId, body: &[u8]) -> [u8; 83] {
    let mut message = [0; 83];
    let mut out = crate::bytes::Writer(&mut message);
    out.put(*SIGNED_LABEL);
    out.put(*key.as_bytes());
    out.put(hash::labelled("sigcast/1/manifest-body", &[body]));
    message
}
