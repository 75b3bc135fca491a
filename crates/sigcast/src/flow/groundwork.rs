//! The part of verifying a batch that needs no state, and so can use many lanes and threads.

use super::admission::TrustedKey;
use super::binding::{self, Binding};
use super::wire::Header;
use super::{Arrival, Packet, Stream};
use crate::hash::{self, Digest, Prefix};

/// In leaves. Handing less than about 25 µs of work to another thread gains nothing.
const LEAST_SHARED_WORK: usize = 128;
const LEAVES_PER_SIGNATURE: usize = 48;

/// A thread pool lent by the caller, for [`Verifier::verify_on`](super::Verifier::verify_on).
pub trait Workers: Sync {
    /// Runs both tasks, perhaps at once, and returns when both are done, as `rayon::join` does.
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send));
}

/// A well-formed and fresh packet, under the key and stream that it most likely has.
pub(super) struct Candidate {
    /// Its position among the arrivals.
    pub(super) at: usize,
    pub(super) header: Header,
    /// A position among the verifier's keys.
    pub(super) key: usize,
    pub(super) stream: Stream,
    pub(super) prefix: Prefix,
    /// Whether to check its signature here too, ahead of its turn.
    pub(super) check_ahead: bool,
}

/// What is known of a candidate, under its likely key and stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    leaf: Option<Digest>,
    pub(super) valid_alone: Option<bool>,
}

impl Candidate {
    #[inline]
    pub(super) fn is_under(&self, key: usize, stream: &Stream) -> bool {
        self.key == key && self.stream == *stream
    }

    /// The packet's leaf under `key` and `stream`, hashed anew if the guess was another.
    #[inline]
    pub(super) fn leaf_under(
        &self,
        (key, binding): (usize, &Binding),
        stream: &Stream,
        findings: &Findings,
        datagram: &[u8],
    ) -> Digest {
        findings.leaf.filter(|_| self.is_under(key, stream)).unwrap_or_else(|| {
            let prefix = binding.context.leaf_prefix(stream.subject());
            binding::leaf(prefix, &self.header.leaf, self.header.payload(datagram)).digest()
        })
    }
}

pub(super) struct Groundwork<'a> {
    pub(super) arrivals: &'a [Arrival<'a>],
    pub(super) keys: &'a [TrustedKey],
    pub(super) workers: Option<&'a dyn Workers>,
}

impl Groundwork<'_> {
    /// Fills in the findings of each candidate.
    pub(super) fn run(&self, candidates: &[Candidate], findings: &mut [Findings]) {
        let work = |c: &Candidate| 1 + usize::from(c.check_ahead) * LEAVES_PER_SIGNATURE;
        if let Some(workers) = self.workers
            && candidates.iter().map(work).sum::<usize>() >= 2 * LEAST_SHARED_WORK
        {
            let half = candidates.len() / 2;
            let (first, second) = findings.split_at_mut(half);
            return workers.join(&mut || self.run(&candidates[..half], first), &mut || {
                self.run(&candidates[half..], second)
            });
        }

        let datagram = |candidate: &Candidate| self.arrivals[candidate.at].datagram;
        let leaves = candidates
            .iter()
            .map(|c| binding::leaf(c.prefix, &c.header.leaf, c.header.payload(datagram(c))));
        let mut unfilled = candidates.iter().zip(findings);
        hash::digest_all(leaves, |leaf| {
            let Some((candidate, findings)) = unfilled.next() else { return };
            let valid_alone = candidate.check_ahead.then(|| {
                Packet::parse(datagram(candidate))
                    .and_then(|packet| {
                        packet.verify(&self.keys[candidate.key].key, &candidate.stream)
                    })
                    .is_ok()
            });
            *findings = Findings { leaf: Some(*leaf), valid_alone };
        });
    }
}
