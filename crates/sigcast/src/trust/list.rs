//! A trust list, and the keys that it gives each kind of verifier.

use sigcast_core::{KeyId, Timestamp};

use super::{Keys, Revocation, Scope, Trust};
#[cfg(feature = "command")]
use crate::command;
use crate::key::{PublicKey, Schedule};

/// The stream that a key must be trusted for, to issue receipts and documents.
pub const RECEIPTS: &str = "receipts";

/// Keys of every kind with their limits, and the keys that are revoked. A verifier takes `&list`.
#[derive(Clone, Debug, Default)]
pub struct List {
    pub(super) keys: Vec<Trust>,
    #[cfg(feature = "command")]
    pub(super) command_keys: Vec<command::Trust>,
    pub(super) revoked: Vec<Revocation>,
    pub(super) edition: Option<Edition>,
}

/// What a root key has said of a list by signing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edition {
    /// The root key.
    pub root: KeyId,
    /// Each list of a root has a higher one than the last.
    pub serial: u64,
    /// The last instant at which a live verifier trusts the list's keys.
    pub ends: Timestamp,
}

impl List {
    /// Trusts a key of flows, logs, messages and receipts. A key may have several entries.
    pub fn add(&mut self, key: impl Into<Trust>) {
        self.keys.push(key.into());
    }

    /// Trusts a key of commands.
    #[cfg(feature = "command")]
    pub fn add_command_key(&mut self, key: impl Into<command::Trust>) {
        self.command_keys.push(key.into());
    }

    /// A revocation overrides every entry of its key.
    pub fn revoke(&mut self, revocation: Revocation) {
        self.revoked.push(revocation);
    }

    /// The entries as they were added, before any revocation.
    pub fn entries(&self) -> &[Trust] {
        &self.keys
    }

    /// The same for keys of commands.
    #[cfg(feature = "command")]
    pub fn command_entries(&self) -> &[command::Trust] {
        &self.command_keys
    }

    /// All revocations.
    pub fn revocations(&self) -> &[Revocation] {
        &self.revoked
    }

    /// The revocations that refuse what `key` has signed at this time.
    pub fn revoking(
        &self,
        key: &PublicKey,
        signed_at: Timestamp,
    ) -> impl Iterator<Item = &Revocation> {
        let own = self.revoked.iter().filter(|revocation| revocation.names(key.id()));
        own.filter(move |revocation| revocation.start(key.schedule()) <= signed_at)
    }

    /// `None` unless the list was read in its signed form.
    pub fn edition(&self) -> Option<Edition> {
        self.edition
    }

    /// `parts` gives an entry's key, that key's periods, and the entry's scope.
    fn keys<T: Clone>(
        &self,
        entries: &[T],
        parts: fn(&mut T) -> (KeyId, Option<Schedule>, &mut Scope),
    ) -> Keys<T> {
        let mut entries = entries.to_vec();
        // The root key signs lists, and nothing else counts under it.
        entries.retain_mut(|entry| self.edition.is_none_or(|it| it.root != parts(entry).0));
        for (id, schedule, scope) in entries.iter_mut().map(parts) {
            let own = self.revoked.iter().filter(|revocation| revocation.names(id));
            own.for_each(|revocation| scope.end_before(revocation.start(schedule)));
        }
        Keys { entries, edition: self.edition, revoked: self.revoked[..].into() }
    }
}

impl From<&List> for Keys {
    fn from(list: &List) -> Self {
        list.keys(&list.keys, |trust| (trust.key().id(), trust.key().schedule(), &mut trust.scope))
    }
}

#[cfg(feature = "command")]
impl From<&List> for Keys<command::Trust> {
    fn from(list: &List) -> Self {
        list.keys(&list.command_keys, |trust| (trust.key().id(), None, &mut trust.scope))
    }
}
