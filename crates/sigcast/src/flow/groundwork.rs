//! The part of verifying a batch that needs no state, and so can use many lanes and threads.

use super::binding::{self, Binding};
use super::budget::Payment;
use super::keyring::Keyring;
use super::wire::Header;
use super::{Arrival, Packet, Stream};
use crate::Workers;
use crate::hash::{self, Prefix};
use crate::tree::{self, Branch, Lineage};

/// In leaves. Handing less than about 25 µs of work to another thread gains nothing.
const LEAST_SHARED_WORK: usize = 128;
const LEAVES_PER_SIGNATURE: usize = 64;

/// The key and stream that a run of packets of one block most likely has.
#[derive(Clone, Copy)]
pub(super) struct Guess {
    /// A position among the verifier's keys.
    pub(super) key: usize,
    pub(super) binding: Binding,
    pub(super) stream: Stream,
}

/// A well-formed and fresh packet.
pub(super) struct Candidate {
    pub(super) header: Header,
    /// Positions among the arrivals and the guesses.
    pub(super) arrival: usize,
    pub(super) guess: usize,
    /// The index of the packet before it, if that was of the same block.
    pub(super) follows: Option<u32>,
    pub(super) ahead: Ahead,
}

/// How far a packet's signature check has got. One that is paid for is made here, under its guess.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ahead {
    No,
    Paid(Payment),
    Done { valid: bool, payment: Payment },
}

impl Guess {
    #[inline]
    pub(super) fn is(&self, key: usize, stream: &Stream) -> bool {
        self.key == key && self.stream == *stream
    }
}

pub(super) struct Groundwork<'a> {
    pub(super) arrivals: &'a [Arrival<'a>],
    pub(super) guesses: &'a [Guess],
    /// The leaves' prefix under each guess.
    pub(super) prefixes: &'a [Prefix],
    pub(super) keys: &'a Keyring,
    pub(super) workers: Option<&'a dyn Workers>,
}

impl Groundwork<'_> {
    /// Sets each candidate's lineage, as it is under the candidate's guess.
    pub(super) fn run(&self, candidates: &mut [Candidate], lineages: &mut [Lineage]) {
        let work = |c: &Candidate| {
            if matches!(c.ahead, Ahead::Paid(_)) { LEAVES_PER_SIGNATURE } else { 1 }
        };
        if let Some(workers) = self.workers
            && candidates.iter().map(work).sum::<usize>() >= 2 * LEAST_SHARED_WORK
        {
            let half = candidates.len() / 2;
            let (candidates, lineages) =
                (candidates.split_at_mut(half), lineages.split_at_mut(half));
            return workers.join(&mut || self.run(candidates.0, lineages.0), &mut || {
                self.run(candidates.1, lineages.1)
            });
        }

        let datagram = |candidate: &Candidate| self.arrivals[candidate.arrival].datagram;
        let leaves = candidates.iter().map(|c| {
            binding::leaf(self.prefixes[c.guess], &c.header.leaf, c.header.payload(datagram(c)))
        });
        let mut unset = lineages.iter_mut();
        hash::digest_all(leaves, |leaf| {
            unset.next().into_iter().for_each(|at| *at = Lineage::new(leaf))
        });
        tree::raise_lineages(lineages, |at| {
            let candidate @ Candidate { header, guess, follows, .. } = &candidates[at];
            let (context, path) =
                (&self.guesses[*guess].binding.context, header.path(datagram(candidate)));
            Some((
                Branch { shape: header.block.shape(), context, index: header.leaf.index, path },
                (*follows)?,
            ))
        });

        for candidate in candidates {
            let Ahead::Paid(payment) = candidate.ahead else { continue };
            let Guess { key, stream, .. } = &self.guesses[candidate.guess];
            let alone = Packet::parse(datagram(candidate))
                .and_then(|packet| packet.verify(&self.keys[*key].key, stream));
            candidate.ahead = Ahead::Done { valid: alone.is_ok(), payment };
        }
    }
}
