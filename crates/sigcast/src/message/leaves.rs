//! What a proof vouches for, and how that is hashed into a leaf.

use std::sync::LazyLock;

use super::wire::Blinder;
use crate::hash::{self, Digest, Prefix};

static PAYLOADS: LazyLock<Prefix> = LazyLock::new(|| Prefix::labelled("sigcast/1/message-payload"));

/// Buffers that one batch has grown past this are given back.
const KEPT_BYTES: usize = 1 << 20;

/// The parts of a message that its proof covers. Signer and verifier must give the same ones.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message<'a> {
    pub(super) topic: &'a str,
    key: Option<&'a [u8]>,
    headers: &'a [(&'a str, &'a [u8])],
    payload: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// A message with no key, and no header that is signed.
    pub fn new(topic: &'a str, payload: &'a [u8]) -> Self {
        Self { payload: Some(payload), ..Self::tombstone(topic) }
    }

    /// A message without a payload, which in Kafka deletes its key. That is not an empty payload.
    pub fn tombstone(topic: &'a str) -> Self {
        Self { topic, key: None, headers: &[], payload: None }
    }

    /// Covers Kafka's record key, if there is one.
    pub fn key(self, key: Option<&'a [u8]>) -> Self {
        Self { key, ..self }
    }

    /// Covers these headers. Their order counts only among those of one name.
    pub fn headers(self, headers: &'a [(&'a str, &'a [u8])]) -> Self {
        Self { headers, ..self }
    }

    fn write_fields(&self, payload: &Digest, out: &mut Vec<u8>) {
        let mut field = |label: u8, value: &[u8]| {
            out.push(label);
            // Lengths are short nearly always, and each 64 bytes of a leaf cost one more round.
            match u8::try_from(value.len()) {
                Ok(len) if len < u8::MAX => out.push(len),
                _ => out.extend([u8::MAX].into_iter().chain((value.len() as u64).to_be_bytes())),
            }
            out.extend_from_slice(value);
        };
        field(b't', self.topic.as_bytes());
        self.key.into_iter().for_each(|key| field(b'k', key));
        let mut headers = self.headers.to_vec();
        headers.sort_by_key(|(name, _)| *name);
        for (name, value) in headers {
            field(b'n', name.as_bytes());
            field(b'v', value);
        }
        self.payload.into_iter().for_each(|_| field(b'p', payload));
    }
}

/// A message in its place in a block.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) message: &'a Message<'a>,
    pub(super) prefix: Prefix,
    pub(super) index: u16,
    pub(super) blinder: &'a Blinder,
}

/// Buffers that are reused from one batch to the next.
#[derive(Default)]
pub(super) struct Leaves {
    payloads: Vec<Digest>,
    bodies: Vec<u8>,
    /// Each leaf's prefix, and the end of its body.
    ends: Vec<(Prefix, usize)>,
}

impl Leaves {
    /// Hashes the payloads side by side, and returns what is to be hashed for each leaf.
    pub(super) fn of<'a>(
        &mut self,
        slots: impl Iterator<Item = Slot<'a>> + Clone,
    ) -> impl Iterator<Item = hash::Message<'_>> {
        if self.bodies.capacity() > KEPT_BYTES {
            *self = Self::default();
        }
        let (Self { payloads, bodies, ends }, prefix) = (self, *PAYLOADS);
        payloads.clear();
        bodies.clear();
        ends.clear();
        let unhashed = slots.clone().map(|slot| slot.message.payload.unwrap_or_default());
        hash::digest_all(unhashed.map(|it| prefix.message(it)), |digest| payloads.push(*digest));
        for (slot, payload) in slots.zip(&*payloads) {
            bodies.extend_from_slice(&slot.index.to_be_bytes());
            bodies.extend_from_slice(slot.blinder);
            slot.message.write_fields(payload, bodies);
            ends.push((slot.prefix, bodies.len()));
        }
        let (bodies, mut start) = (&*bodies, 0);
        ends.iter()
            .map(move |&(it, end)| it.message(&bodies[std::mem::replace(&mut start, end)..end]))
    }
}
