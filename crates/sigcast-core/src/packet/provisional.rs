//! Checks a packet's signature to a chosen level, and later to further levels.

use super::Content;
use super::binding::SignedMessage;
use crate::{LevelVerifier, Rejection};

/// The outcome of [`Packet::verify_to`](super::Packet::verify_to).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Checked<'a> {
    /// All levels of the signature hold.
    Full(Content<'a>),
    /// The levels that were asked for hold, and there are more.
    Provisional(Provisional<'a>),
}

/// A packet that is checked in part. Forging it takes about 2^[`strength`](Self::strength) hashes.
#[derive(Clone, Debug)]
pub struct Provisional<'a> {
    pub(super) key: &'a dyn LevelVerifier,
    pub(super) message: SignedMessage,
    pub(super) signature: &'a [u8],
    pub(super) content: Content<'a>,
    pub(super) level: usize,
}

impl<'a> Provisional<'a> {
    /// How many of the key's levels have been checked.
    pub fn level(&self) -> usize {
        self.level
    }

    /// The work of forging the levels checked so far, in bits.
    pub fn strength(&self) -> u32 {
        self.key.strength_at(self.level)
    }

    /// The content, if the check so far has `least` bits of strength or more.
    pub fn content_at_strength(&self, least: u32) -> Option<Content<'a>> {
        (self.strength() >= least).then_some(self.content)
    }

    /// Checks the levels up to `level` that have not been checked yet.
    pub fn raise(self, level: usize) -> Result<Checked<'a>, Rejection> {
        if level >= self.key.levels() {
            return self.complete().map(Checked::Full);
        }
        if level > self.level {
            self.check_to(level)?;
        }
        Ok(Checked::Provisional(Self { level: level.max(self.level), ..self }))
    }

    /// Checks all remaining levels.
    pub fn complete(self) -> Result<Content<'a>, Rejection> {
        self.check_to(self.key.levels()).map(|()| self.content)
    }

    fn check_to(&self, level: usize) -> Result<(), Rejection> {
        let holds = self.key.verify_levels(&self.message, self.signature, self.level..level);
        holds.then_some(()).ok_or(Rejection::BadSignature)
    }
}
