//! The keys that a verifier is given.

use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use sigcast_core::{KeyId, Rejection, Stream, Timestamp};

use super::{Edition, Revocation, Scope};
use crate::key::PublicKey;
use crate::{Error, OptionError};

/// A key to trust, perhaps only for some streams, or for what it signs between two dates.
///
/// The dates are compared with the time that the signer claims. They limit a stolen key only where
/// what it signs must also be fresh.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trust {
    key: PublicKey,
    pub(crate) scope: Scope,
}

impl Trust {
    /// Trusts `key` at all times, and for all streams.
    pub fn new(key: PublicKey) -> Self {
        Self { key, scope: Scope::default() }
    }

    /// Refuses what was signed before `time`.
    pub fn not_before(mut self, time: Timestamp) -> Self {
        self.scope.dates = time..=*self.scope.dates.end();
        self
    }

    /// Refuses what was signed after `time`.
    pub fn not_after(mut self, time: Timestamp) -> Self {
        self.scope.dates = *self.scope.dates.start()..=time;
        self
    }

    /// Refuses what was signed for any other stream, topic or log, as [`Rejection::Forbidden`]. Each
    /// pattern is a name, or the start of names followed by `*`. In a flow, such a start matches only
    /// the names that [`Keys::naming`] has been given.
    pub fn streams(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.limit_to(patterns);
        self
    }

    /// The trusted key.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// The signing times for which the key is trusted.
    pub fn dates(&self) -> RangeInclusive<Timestamp> {
        self.scope.dates.clone()
    }

    /// The streams for which the key is trusted, as [`Self::streams`] takes them.
    pub fn patterns(&self) -> Vec<String> {
        self.scope.patterns()
    }

    /// Checks a key's entries. One of them must allow both the time and the stream.
    #[inline]
    pub(crate) fn check<'a>(
        entries: impl IntoIterator<Item = &'a Self>,
        signed_at: Timestamp,
        allows: impl Fn(&Scope) -> bool,
    ) -> Result<(), Rejection> {
        let mut refusal = Rejection::UnknownKey;
        for Self { scope, .. } in entries {
            match scope.covers(signed_at) {
                true if allows(scope) => return Ok(()),
                true => refusal = Rejection::Forbidden,
                false if refusal == Rejection::UnknownKey => refusal = Rejection::OutsideValidity,
                false => {}
            }
        }
        Err(refusal)
    }
}

impl From<PublicKey> for Trust {
    fn from(key: PublicKey) -> Self {
        Self::new(key)
    }
}

/// What a verifier trusts. It is made from any collection of keys, or from a [`List`](super::List).
///
/// A verifier remembers the highest serial that it has been given, and ignores the keys of an older
/// list. Once a signed list has ended, a live verifier trusts none of its keys.
#[derive(Clone, Debug)]
pub struct Keys<T = Trust> {
    pub(crate) entries: Vec<T>,
    pub(crate) edition: Option<Edition>,
    /// The entries' dates have been cut by these already. A replica has no entry.
    pub(super) revoked: Arc<[Revocation]>,
}

impl<T, I: IntoIterator<Item: Into<T>>> From<I> for Keys<T> {
    fn from(keys: I) -> Self {
        Self { entries: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl<T> Default for Keys<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), edition: None, revoked: Arc::default() }
    }
}

impl<T> Deref for Keys<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.entries
    }
}

impl<T> Keys<T> {
    /// The signed list that the keys are from.
    pub fn edition(&self) -> Option<Edition> {
        self.edition
    }

    /// Drops the entries for which `keeps` is false.
    pub fn retain(&mut self, keeps: impl FnMut(&T) -> bool) {
        self.entries.retain(keeps);
    }

    /// A signed list may have no key, as after the last one is revoked. Elsewhere that is a mistake.
    pub(crate) fn ensure_any(&self) -> Result<(), Error> {
        let is_meant = !self.entries.is_empty() || self.edition.is_some();
        is_meant.then_some(()).ok_or(OptionError::NoKeys.into())
    }

    pub(crate) fn revokes(&self, replica: KeyId) -> bool {
        self.revoked.iter().any(|revocation| revocation.names(replica))
    }
}

impl Keys {
    /// Lets each key that may sign `name` sign `stream`. Packets carry no names, so a flow's verifier
    /// needs this for a pattern such as `north*`.
    #[must_use]
    pub fn naming(mut self, name: &str, stream: Stream) -> Self {
        self.entries.iter_mut().for_each(|trust| trust.scope.learn(name, stream));
        self
    }

    /// The key with this id, even if it is revoked.
    pub fn get(&self, id: KeyId) -> Option<&PublicKey> {
        self.entries.iter().map(Trust::key).find(|key| key.id() == id)
    }

    /// Whether the key is trusted for what it has signed for this stream, topic or log at this time.
    pub fn check(&self, key: KeyId, stream: &str, signed_at: Timestamp) -> Result<(), Rejection> {
        let entries = self.entries.iter().filter(|trust| trust.key.id() == key);
        Trust::check(entries, signed_at, |scope| scope.allows_name(stream))
    }
}

/// What a verifier remembers of the signed lists that it has been given.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Latest {
    highest: Option<Edition>,
    /// The end of the list in force.
    ends: Option<Timestamp>,
}

impl Latest {
    pub(crate) fn is_past<T>(&self, keys: &Keys<T>) -> bool {
        let both = keys.edition.zip(self.highest);
        both.is_some_and(|(given, seen)| given.root == seen.root && given.serial < seen.serial)
    }

    pub(crate) fn take<T>(&mut self, keys: &Keys<T>) {
        self.highest = keys.edition.or(self.highest);
        self.ends = keys.edition.map(|edition| edition.ends);
    }

    #[inline]
    pub(crate) fn has_ended(&self, now: Timestamp) -> bool {
        self.ends.is_some_and(|ends| now > ends)
    }
}
