//! Signs a batch of messages.

use std::fmt;

use sigcast_core::Timestamp;

use super::leaves::{Leaves, Message, Slot};
use super::wire::{self, Blinder, BlockFields, Proof};
use crate::flow::MAX_BLOCK;
use crate::key::SecretKey;
use crate::scheme::Request;
use crate::tree::Tree;
use crate::{Error, random};

/// The last time that a proof's seven bytes can hold, in the year 4253.
const LAST_TIME: Timestamp = Timestamp::from_micros((1 << 56) - 1);

/// Gives each message of a batch its proof, with one signature. It keeps nothing but its buffers, so
/// any number of signers may share a key.
pub struct Signer {
    key: SecretKey,
    leaves: Leaves,
    tree: Tree,
    blinders: Vec<Blinder>,
    proofs: Vec<u8>,
    ends: Vec<usize>,
}

impl Signer {
    /// Any scheme will do. Under a forward-secure key, each proof carries its period's key.
    pub fn new(key: &SecretKey) -> Self {
        let (leaves, tree, blinders, proofs, ends) = Default::default();
        Self { key: key.clone(), leaves, tree, blinders, proofs, ends }
    }

    /// One proof for each message, in order. Each 65,536 messages share a signature.
    ///
    /// A proof has 102 bytes with Ed25519, and 32 more for each doubling of the batch.
    pub fn sign(
        &mut self,
        messages: &[Message<'_>],
        now: Timestamp,
    ) -> Result<impl ExactSizeIterator<Item = &[u8]> + use<'_>, Error> {
        let mut blinders = std::mem::take(&mut self.blinders);
        blinders.resize(messages.len(), Blinder::default());
        random::fill(blinders.as_flattened_mut())?;
        let signed = self.sign_with(messages, &blinders, now);
        self.blinders = blinders;
        signed.map(|()| self.proofs())
    }

    pub(super) fn proofs(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.ends.len()).map(move |at| &self.proofs[start(at)..self.ends[at]])
    }

    pub(super) fn sign_with(
        &mut self,
        messages: &[Message<'_>],
        blinders: &[Blinder],
        now: Timestamp,
    ) -> Result<(), Error> {
        self.proofs.clear();
        self.ends.clear();
        let mut blocks = messages.chunks(MAX_BLOCK).zip(blinders.chunks(MAX_BLOCK));
        blocks.try_for_each(|(messages, blinders)| self.sign_block(messages, blinders, now))
    }

    fn sign_block(
        &mut self,
        messages: &[Message<'_>],
        blinders: &[Blinder],
        now: Timestamp,
    ) -> Result<(), Error> {
        let public = self.key.public_key();
        let dated =
            public.schedule().map(|_| self.key.at(self.key.signing_time(now))).transpose()?;
        let (time, key) = dated.as_ref().map_or((now, &self.key), |dated| (dated.time, &dated.key));
        if time > LAST_TIME {
            return Err(Error::Expired);
        }
        let last = (messages.len() - 1) as u16;
        let fields = BlockFields { last, key_hint: wire::key_hint(public.id()), time };
        let (shape, binding) = (fields.shape(), fields.binding(public.id()));
        let slots = (0..=last).zip(messages).zip(blinders).map(|((index, message), blinder)| {
            Slot { message, prefix: binding.leaves, index, blinder }
        });
        let root = self.tree.build(shape, &binding.context, self.leaves.of(slots.clone()));

        let (mut block, signed) = (fields.encode(), binding.signed_message(&root));
        let start = block.len();
        block.resize(start + public.signature_len(), 0);
        // The blinders are fresh, so this root is never signed again.
        let mut request = [Request::new(&signed, &mut block[start..])];
        key.sign_all(&mut request);
        let [Request { outcome, .. }] = request;
        outcome?;

        for Slot { message, index, blinder, .. } in slots {
            Proof::write_start(&mut self.proofs, message.topic, index, blinder, &block);
            let start = self.proofs.len();
            self.proofs.resize(start + shape.path_len(index.into()), 0);
            self.tree.write_path(shape, index.into(), &mut self.proofs[start..]);
            self.ends.push(self.proofs.len());
        }
        Ok(())
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("key", &self.key).finish_non_exhaustive()
    }
}
