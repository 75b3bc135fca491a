//! What is hashed and what is signed. Between them they cover every bit of a receipt.

use super::{Delegation, Request};
use crate::Timestamp;
use crate::flow::Degree;
use crate::hash::{self, Digest, Message, Prefix, Trailer};
use crate::key::KeyId;
use crate::tree::{Context, Shape};

/// A signer that could make two documents fit one leaf could backdate one, so nothing is cut off.
const NODE_BYTES: usize = 32;

/// Ends the blinder of a receipt that goes into a signed log. It is signed, so nobody can pass that
/// log off as an unsigned one, and clients need not know of it. The other 192 bits still blind.
pub(super) const LOGGED: &[u8; 8] = b"\0logged\0";

/// What all receipts of a batch share.
#[derive(Clone, Debug)]
pub(super) struct BatchFields {
    pub(super) issuer: KeyId,
    pub(super) time: Timestamp,
    pub(super) degree: Degree,
    pub(super) count: u32,
    pub(super) delegation: Option<Delegation>,
}

/// What is one receipt's own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leaf {
    pub(super) index: u16,
    /// Zero for none.
    pub(super) number: u64,
    pub(super) request: Request,
    /// Only this client learns it, so its neighbours cannot test a guess at its document.
    pub(super) blinder: [u8; 32],
}

pub(super) fn shape(count: u32, degree: Degree) -> Shape {
    Shape::new(count, degree.children().map_or(u32::MAX, u32::from), NODE_BYTES)
}

impl BatchFields {
    pub(super) fn shape(&self) -> Shape {
        shape(self.count, self.degree)
    }

    /// The fields as they stand in a receipt.
    pub(super) fn encode(&self) -> Vec<u8> {
        let delegation = self.delegation.as_ref().map_or(&[][..], Delegation::as_bytes);
        let fields: [&[u8]; 6] = [
            self.issuer.as_bytes(),
            &self.time.as_micros().to_be_bytes(),
            &self.degree.children().unwrap_or(0).to_be_bytes(),
            &((self.count - 1) as u16).to_be_bytes(),
            &(delegation.len() as u32).to_be_bytes(),
            delegation,
        ];
        fields.concat()
    }
}

pub(super) struct Binding {
    digest: Digest,
    pub(super) context: Context,
    leaves: Prefix,
}

impl Binding {
    pub(super) fn new(encoded_batch: &[u8]) -> Self {
        let digest = hash::labelled("sigcast/1/receipt-context", &[encoded_batch]);
        let context = Context::new(digest);
        Self { digest, context, leaves: context.leaf_prefix(&[0; 31]) }
    }

    pub(super) fn leaf<'a>(&self, encoded_leaf: &'a [u8; Leaf::LEN]) -> Message<'a> {
        Message { prefix: self.leaves, body: encoded_leaf, trailer: Trailer::default() }
    }

    pub(super) fn signed_message(&self, root: &Digest) -> Vec<u8> {
        [&b"sigcast/1/receipts\0"[..], &self.digest, root].concat()
    }
}

impl Leaf {
    pub(super) const LEN: usize = 107;

    pub(super) fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = crate::bytes::Writer(&mut bytes);
        out.put([self.request.kind as u8]);
        out.put(self.index.to_be_bytes());
        out.put(self.number.to_be_bytes());
        out.put(self.blinder);
        out.put(self.request.nonce);
        out.put(self.request.sha256);
        bytes
    }
}
