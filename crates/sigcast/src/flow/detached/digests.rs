//! The digest under which a manifest lists a payload.
//!
//! The digest covers no salt or position, since the payload carries none, so it is never truncated.
//! The stream is hashed in after the payload, so trying a second stream costs little.

use std::sync::LazyLock;

use sigcast_core::Stream;
use sigcast_core::hash::{self, Digest, Prefix};

static PAYLOAD: LazyLock<Prefix> = LazyLock::new(|| Prefix::labelled("sigcast/1/payload"));
static LISTED: LazyLock<Prefix> = LazyLock::new(|| Prefix::labelled("sigcast/1/listed"));

/// Hashes many payloads side by side, and reuses its buffers.
#[derive(Default)]
pub(crate) struct Digests {
    /// Each input is a payload's hash, followed by a stream's id.
    inputs: Vec<[u8; 63]>,
    listed: Vec<Digest>,
}

impl Digests {
    /// Hashes each payload. [`Self::in_streams`] then gives the digests.
    pub(crate) fn hash<'a>(&mut self, payloads: impl Iterator<Item = &'a [u8]>) -> &mut Self {
        self.inputs.clear();
        let prefix = *PAYLOAD;
        hash::digest_all(payloads.map(|body| prefix.message(body)), |digest| {
            let mut input = [0; 63];
            input[..32].copy_from_slice(digest);
            self.inputs.push(input);
        });
        self
    }

    /// The digest of each payload last hashed, in its stream.
    pub(crate) fn in_streams(&mut self, streams: impl Iterator<Item = Stream>) -> &[Digest] {
        for (input, stream) in self.inputs.iter_mut().zip(streams) {
            input[32..].copy_from_slice(stream.subject());
        }
        self.listed.clear();
        let prefix = *LISTED;
        let messages = self.inputs.iter().map(|body| prefix.message(body));
        hash::digest_all(messages, |digest| self.listed.push(*digest));
        &self.listed
    }

    /// The digest of one payload, hashed on its own.
    pub(crate) fn of(payload: &[u8], stream: &Stream) -> Digest {
        let hash = PAYLOAD.message(payload).digest();
        let body = &[&hash[..], stream.subject()].concat();
        LISTED.message(body).digest()
    }

    /// The digest of payload number `at` in another stream.
    pub(super) fn in_stream(&self, at: usize, stream: &Stream) -> Digest {
        let mut input = self.inputs[at];
        input[32..].copy_from_slice(stream.subject());
        LISTED.message(&input).digest()
    }
}
