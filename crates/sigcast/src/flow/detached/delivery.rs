//! Gives each payload of a detached flow its final verdict, and remembers what was delivered.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hashlink::LruCache;
use sigcast_core::Rejection;
use sigcast_core::hash::Digest;

use super::listings::Listed;
use super::pending::{Form, Pending};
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

impl Default for Deliveries {
    fn default() -> Self {
        Self {
            used: UsedDigests::default(),
            before_restart: UsedDigests::default(),
            known_senders: LruCache::new(MAX_KNOWN_SENDERS),
            last_known: None,
        }
    }
}

impl Deliveries {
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

const REMEMBERED: usize = 1 << 17;

/// The start of a digest. Getting junk counted as a copy would take 2^79 hashes.
type Start = [u8; 12];

/// Recent digests, which only tell a surplus copy from junk and decide no delivery. They are
/// indexed on demand, so a flow without copies or junk pays one sequential write for each.
#[derive(Default)]
struct UsedDigests {
    recent: VecDeque<Start>,
    /// How often each digest occurs among the first `indexed` of `recent`.
    counts: HashMap<Start, u32>,
    indexed: usize,
}

impl UsedDigests {
    #[inline]
    fn push(&mut self, digest: &Digest) {
        if self.recent.len() == REMEMBERED
            && let Some(oldest) = self.recent.pop_front().filter(|_| self.indexed > 0)
        {
            self.indexed -= 1;
            self.counts
                .entry(oldest)
                .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
        }
        self.recent.push_back(start(digest));
    }

    fn contains(&mut self, digest: &Digest) -> bool {
        // Removals leave tombstones that use up room. A table this full would then double.
        let room = self.counts.capacity() - self.counts.len();
        if self.counts.len() >= REMEMBERED / 8 * 7 && room < self.recent.len() - self.indexed {
            self.counts.clear();
            self.indexed = 0;
        }
        for used in self.recent.range(self.indexed..) {
            *self.counts.entry(*used).or_default() += 1;
        }
        self.indexed = self.recent.len();
        self.counts.contains_key(&start(digest))
    }
}

fn start(digest: &Digest) -> Start {
    digest.as_chunks().0[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_remembered_until_its_last_use_has_aged_out() {
        let mut used = UsedDigests::default();
        used.push(&[1; 32]);
        used.push(&[2; 32]);
        assert!(used.contains(&[1; 32]) && !used.contains(&[3; 32]));
        used.push(&[1; 32]);
        (1..REMEMBERED).for_each(|_| used.push(&[3; 32]));
        assert!(used.contains(&[1; 32]) && !used.contains(&[2; 32]));
        used.push(&[3; 32]);
        assert!(!used.contains(&[1; 32]));
    }

    #[test]
    fn the_index_stops_growing_once_it_is_full() {
        let (mut used, mut rng) = (UsedDigests::default(), fastrand::Rng::with_seed(1));
        let mut bytes_after = |count| {
            for _ in 0..count {
                let mut digest = [0; 32];
                rng.fill(&mut digest);
                used.push(&digest);
                assert!(used.contains(&digest));
            }
            used.counts.allocation_size()
        };
        assert_eq!(bytes_after(REMEMBERED), bytes_after(100 * REMEMBERED));
    }
}
