//! The bytes of a seal, as `docs/formats/forward.md` specifies them.

use sha2::{Digest as _, Sha256};
use sigcast_core::Timestamp;
use sigcast_core::bytes::Reader;
use sigcast_core::hash::{self, Digest};
use sigcast_core::tree::{Context, Shape, Tree};

use crate::Error;
use crate::key::{PublicKey, SecretKey};

const VERSION: u8 = 1;
/// This limit keeps a seal's shards within one burst that a socket's buffer holds.
pub(super) const MAX_BLOCKS: usize = 1024;
const ENTRY_LEN: usize = 40;

/// A block's id, and the digest of what was signed for it.
pub(crate) type SealEntry = (Timestamp, Digest);

/// A block's digest covers its signed message, since a signature need not bind one message.
pub(crate) fn block_digest(signed_message: &[u8]) -> Digest {
    hash::labelled("sigcast/1/sealed-block", &[signed_message])
}

/// A seal's place in the chain of one run of a signer.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) run: [u8; 16],
    pub(super) number: u32,
    /// The previous seal's hash, or zeros in a run's first seal.
    pub(super) previous: Digest,
}

/// A well-formed seal. It is only a claim until [`Seal::is_signed_by`] says otherwise.
pub(crate) struct Seal<'a> {
    pub(super) link: Link,
    pub(crate) container: u64,
    header: &'a [u8],
    entries: &'a [[u8; ENTRY_LEN]],
    signature: &'a [u8],
    bytes: &'a [u8],
}

impl<'a> Seal<'a> {
    /// Writes a seal of one entry or more. `sealer` is the sealing key of period `container`.
    pub(super) fn compose(
        owner: &PublicKey,
        sealer: &SecretKey,
        link: Link,
        container: u64,
        entries: &[SealEntry],
    ) -> Result<Vec<u8>, Error> {
        let (mut header, mut list) = (vec![VERSION], Vec::new());
        header.extend(link.run);
        header.extend(link.number.to_be_bytes());
        header.extend(link.previous);
        header.extend((container as u32).to_be_bytes());
        header.extend((entries.len() as u16).to_be_bytes());
        for (id, digest) in entries {
            list.extend(id.as_micros().to_be_bytes());
            list.extend(digest);
        }
        let mut signature = Vec::new();
        sealer.sign(&signed_message(owner, &header, list.as_chunks().0), &mut signature)?;
        Ok([header, list, signature].concat())
    }

    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let [VERSION] = input.take()? else { return None };
        let link = Link { run: input.take()?, number: input.u32()?, previous: input.take()? };
        let (container, count) = (input.u32()?.into(), usize::from(input.u16()?));
        let header = &bytes[..bytes.len() - input.0.len()];
        let list = input.slice(count * ENTRY_LEN).filter(|_| (1..=MAX_BLOCKS).contains(&count))?;
        let (entries, _) = list.as_chunks();
        Some(Self { link, container, header, entries, signature: input.0, bytes })
    }

    /// Checks the seal under its own period's sealing key, which a later theft cannot reach.
    #[must_use]
    pub(crate) fn is_signed_by(&self, owner: &PublicKey) -> bool {
        let Some((schedule, sealer)) = owner.schedule().zip(owner.sealer()) else { return false };
        let message = || signed_message(owner, self.header, self.entries);
        self.entries().all(|(id, _)| schedule.period_at(id) == Some(self.container))
            && sealer.verify_at(schedule.start_of(self.container), &message(), self.signature)
    }

    /// The sealed blocks, in the order in which they were sent.
    pub(crate) fn entries(&self) -> impl Iterator<Item = SealEntry> + Clone + use<'a> {
        self.entries.iter().filter_map(|entry| {
            let mut input = Reader(entry);
            Some((Timestamp::from_micros(input.u64()?), input.take()?))
        })
    }

    pub(crate) fn follows(&self, before: &Seal<'_>) -> bool {
        self.link.previous == before.hash()
    }

    /// The seal's SHA-256 without a label, as a receipt has it.
    pub(super) fn hash(&self) -> Digest {
        Sha256::digest(self.bytes).into()
    }
}

fn signed_message(owner: &PublicKey, header: &[u8], entries: &[[u8; ENTRY_LEN]]) -> Vec<u8> {
    let context = Context::new(hash::labelled("sigcast/1/seal-context", &[header]));
    let prefix = context.leaf_prefix(&[0; 31]);
    let leaves = entries.iter().map(|body| prefix.message(body));
    let root = Tree::default().build(Shape::new(entries.len() as u32, 2, 32), &context, leaves);
    [&b"sigcast/1/seal\0"[..], owner.id().as_bytes(), header, &root].concat()
}
