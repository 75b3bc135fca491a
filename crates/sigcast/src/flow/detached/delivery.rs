//! Gives each payload of a detached flow its final verdict, and remembers what was delivered.

use hashlink::LruCache;
use sigcast_core::Rejection;
use sigcast_core::hash::Digest;

use super::listings::Listed;
use super::pending::{Form, Pending};
use super::used::UsedDigests;
use crate::budget::Sender;
use crate::flow::verify::{Flaw, Verdict, VerifierState};

const MAX_KNOWN_SENDERS: usize = 16_384;

pub(super) struct Deliveries {
    used: UsedDigests,
    /// The digests that were listed by manifests from before a restart.
    before_restart: UsedDigests,
    /// The senders whose payloads have been delivered.
    known_senders: LruCache<Sender, ()>,
    last_known: Option<Sender>,
}

impl Deliveries {
    pub(super) fn new() -> Self {
        Self {
            used: UsedDigests::default(),
            before_restart: UsedDigests::default(),
            known_senders: LruCache::new(MAX_KNOWN_SENDERS),
            last_known: None,
        }
    }

    #[inline]
    pub(super) fn knows(&self, sender: Sender) -> bool {
        self.last_known == Some(sender) || self.known_senders.peek(&sender).is_some()
    }

    pub(super) fn has_delivered(&mut self, digest: &Digest) -> bool {
        self.used.contains(digest)
    }

    pub(super) fn note_before_restart(&mut self, digest: &Digest) {
        self.before_restart.push(digest);
    }

    /// Delivers a payload. The caller must have used up `listed` for this payload.
    #[inline]
    pub(super) fn deliver<'a>(
        &mut self,
        state: &'a mut VerifierState,
        form: &'a Form,
        listed: &Listed,
        sender: Sender,
        payload: &'a [u8],
    ) -> Verdict<'a> {
        let signer = &mut state.keys[listed.key as usize];
        // The key may have been withdrawn while the payload waited behind another.
        if let Err(reason) = signer.permits(&form.stream, listed.stamp.signed_at) {
            return state.admission.reject(reason);
        }
        self.used.push(&form.digest);
        if self.last_known.replace(sender) != Some(sender) {
            self.known_senders.insert(sender, ());
        }
        state.admission.deliver(signer, &form.stream, &listed.stamp, payload)
    }

    /// The verdict of a payload that waits no longer.
    #[inline]
    pub(super) fn conclude<'a>(
        &mut self,
        state: &'a mut VerifierState,
        pending: &'a Pending,
        payload: &'a mut Vec<u8>,
    ) -> Verdict<'a> {
        let Some(listed) = &pending.listed else { return self.give_up(state, pending) };
        if pending.is_passed {
            state.admission.note_flaw(&pending.form.stream, Flaw::Early(listed.stamp.sequence));
        }
        payload.extend(pending.form.has_line_feed.then_some(b'\n'));
        self.deliver(state, &pending.form, listed, pending.sender, payload)
    }

    /// Whether an unlisted payload is known to be forbidden, a copy, or from before a restart.
    pub(super) fn explains(&mut self, pending: &Pending) -> bool {
        let mut is_known =
            |digest| self.used.contains(digest) || self.before_restart.contains(digest);
        pending.is_forbidden || pending.forms().any(|form| is_known(&form.digest))
    }

    fn give_up(&mut self, state: &mut VerifierState, pending: &Pending) -> Verdict<'static> {
        if pending.is_forbidden {
            state.admission.reject(Rejection::Forbidden)
        } else if pending.forms().any(|form| self.before_restart.contains(&form.digest)) {
            state.admission.note_before_restart()
        } else if let Some(form) = pending.forms().find(|form| self.used.contains(&form.digest)) {
            state.admission.note_flaw(&form.stream, Flaw::Surplus);
            state.admission.repeat()
        } else {
            state.admission.reject(Rejection::Unverifiable)
        }
    }
}
