//! Signs one batch.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::binding::{self, BatchFields, Binding, LOGGED, Leaf};
use super::proof::Shared;
use super::{DelegatedKey, Delegation, Receipt, Request};
use crate::flow::{Degree, MAX_BLOCK};
use crate::key::{KeyId, SecretKey};
use crate::tree::Tree;
use crate::{Error, Timestamp, random};

/// Wide trees send every client many hashes, and their batches are kept small enough for this.
const MAX_PATH_BYTES: usize = 8 << 10;

/// Turns a batch of requests into their receipts, with one signature. An issuer keeps no state.
#[derive(Clone, Debug)]
#[must_use]
pub struct Issuer {
    key: SecretKey,
    long_term: KeyId,
    delegation: Option<Delegation>,
    degree: Degree,
    capacity: usize,
    is_logged: bool,
}

impl Issuer {
    /// Signs binary trees with the long-term key itself.
    pub fn new(key: &SecretKey) -> Self {
        let (long_term, degree) = (key.public_key().id(), Degree::BINARY);
        let capacity = MAX_BLOCK;
        Self { key: key.clone(), long_term, delegation: None, degree, capacity, is_logged: false }
    }

    /// Signs binary trees as a replica.
    pub fn delegated(key: &DelegatedKey) -> Self {
        Self {
            long_term: key.long_term_key().id(),
            delegation: Some(key.delegation().clone()),
            ..Self::new(&key.key)
        }
    }

    /// The degree of the tree. [`Degree::STAR`] is the paper's simple batching.
    pub fn degree(self, degree: Degree) -> Self {
        let fits =
            |&count: &usize| binding::shape(count as u32, degree).path_len(0) <= MAX_PATH_BYTES;
        Self { degree, capacity: (1..=self.capacity).take_while(fits).count(), ..self }
    }

    /// Gives each request a signature of its own, as a server without batching does.
    pub fn unbatched(self) -> Self {
        Self { capacity: 1, ..self }
    }

    /// Makes each receipt [say](Receipt::is_logged) that it goes into a signed log.
    pub fn logged(self) -> Self {
        Self { is_logged: true, ..self }
    }

    /// The most requests in a batch: 65,536, or as many as keep a path within 8 KiB.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether `now` lies within the issuer's delegation, if there is one.
    pub fn can_sign(&self, now: Timestamp) -> bool {
        self.delegation.as_ref().is_none_or(|delegation| delegation.validity().contains(&now))
    }

    /// The receipts of up to [`capacity`](Self::capacity) requests, in their order.
    ///
    /// With a `first_number` they are numbered from it, and the caller sees that none is used twice.
    /// Outside the delegation this gives [`Error::Expired`].
    pub fn sign(
        &self,
        requests: &[Request],
        first_number: Option<NonZeroU64>,
        now: Timestamp,
    ) -> Result<Vec<Receipt>, Error> {
        let mut blinders = vec![[0; 32]; requests.len().min(self.capacity)];
        random::fill(blinders.as_flattened_mut())?;
        for blinder in blinders.iter_mut().filter(|_| self.is_logged) {
            blinder[32 - LOGGED.len()..].copy_from_slice(LOGGED);
        }
        self.sign_with(requests, first_number, &blinders, now)
    }

    pub(super) fn sign_with(
        &self,
        requests: &[Request],
        first_number: Option<NonZeroU64>,
        blinders: &[[u8; 32]],
        now: Timestamp,
    ) -> Result<Vec<Receipt>, Error> {
        if requests.len() > self.capacity {
            let range = format!("holds at most {} requests", self.capacity);
            return Err(Error::out_of_range("a batch", range));
        }
        if first_number.is_some_and(|first| first.checked_add(requests.len() as u64).is_none()) {
            return Err(Error::out_of_range("the numbers", "have run out"));
        }
        if !self.can_sign(now) {
            return Err(Error::Expired);
        }
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let leaves =
            (0..=u16::MAX).zip(requests).zip(blinders).map(|((index, &request), &blinder)| {
                let number = first_number.map_or(0, |first| first.get() + u64::from(index));
                Leaf { index, number, request, blinder }
            });
        let (count, delegation) = (requests.len() as u32, self.delegation.clone());
        let (issuer, degree) = (self.long_term, self.degree);
        let fields = BatchFields { issuer, time: now, degree, count, delegation };
        let (shape, encoded) = (fields.shape(), fields.encode());
        let binding = Binding::new(&encoded);
        let encoded_leaves = Vec::from_iter(leaves.clone().map(|leaf| leaf.encode()));
        let messages = encoded_leaves.iter().map(|leaf| binding.leaf(leaf));
        let (mut tree, mut signature) = (Tree::default(), Vec::new());
        let root = tree.build(shape, &binding.context, messages);
        self.key.sign(&binding.signed_message(&root), &mut signature)?;

        let batch = Arc::new(Shared { fields, encoded, signature });
        let receipt = |leaf: Leaf| {
            let mut path = vec![0; shape.path_len(leaf.index.into())];
            tree.write_path(shape, leaf.index.into(), &mut path);
            Receipt { batch: batch.clone(), leaf, path }
        };
        Ok(leaves.map(receipt).collect())
    }
}
