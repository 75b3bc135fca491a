//! What a command acts on. Commands are held to their order only within one target.

use sha2::{Digest, Sha256};

use super::field::Code;
use crate::flow::Stream;

/// A stream, and the values of the fields that make a target, as a digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Target([u8; 16]);

impl Target {
    /// `fields` are positions in `codes`.
    pub(super) fn of(stream: &Stream, fields: &[usize], codes: &[Code<'_>]) -> Self {
        if fields.is_empty() {
            return Self(stream.subject().as_chunks().0[0]);
        }
        let mut hash = Sha256::new_with_prefix("sigcast/1/command-target\0");
        hash.update(stream.subject());
        for &field in fields {
            let (kind, number, content): (u8, u128, &[u8]) = match codes[field] {
                Code::Absent => (0, 0, &[]),
                Code::Number(number) => (1, number, &[]),
                Code::Content(content) => (2, content.len() as u128, content),
            };
            hash.update([kind]);
            hash.update(number.to_be_bytes());
            hash.update(content);
        }
        Self(hash.finalize().as_chunks().0[0])
    }
}
