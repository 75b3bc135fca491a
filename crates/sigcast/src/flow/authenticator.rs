//! Decides whether packets are authentic: one signature check a block, and one hash a node.

use std::time::Duration;

use super::admission::TrustedKey;
use super::binding::Binding;
use super::budget::Budget;
use super::cache::BlockCache;
use super::groundwork::{Candidate, Findings};
use super::replay::Novelty;
use super::wire::{BlockFields, Header};
use super::{Arrival, Rejection, Stream, VerifierOptions};
use crate::hash::Prefix;
use crate::tree;

/// How many blocks may interleave in a batch and still have their prefix hashed only once.
const RECENT_BLOCKS: usize = 16;

/// A passed check. Nothing is delivered without one, and only this module makes one.
pub(super) struct Authentic {
    key: usize,
    stream: Stream,
}

impl Authentic {
    /// A position among the verifier's keys.
    pub(super) fn key(&self) -> usize {
        self.key
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }
}

pub(super) enum Refusal {
    Rejected(Rejection),
    /// Its position has been accepted before, and no signature check was spent on the copy.
    Repeat,
}

pub(super) struct Authenticator {
    max_age: Option<Duration>,
    budget: Option<Budget>,
    cache: BlockCache,
    /// Blocks lately seen, authentic or not. Only a function of their fields is kept here.
    recent: [Option<Seen>; RECENT_BLOCKS],
    signature_checks: u64,
}

struct Seen {
    fields: BlockFields,
    key: usize,
    binding: Binding,
    stream: Stream,
    prefix: Prefix,
}

impl Authenticator {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        Self {
            max_age: options.max_age,
            budget: options.throttle.then(Budget::new),
            cache: BlockCache::default(),
            recent: [const { None }; RECENT_BLOCKS],
            signature_checks: 0,
        }
    }

    pub(super) fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    /// Makes the checks that cost nothing, and guesses the packet's key and stream from its hints.
    /// With `look_ahead`, the first packet of each new block is marked for an early check.
    #[inline]
    pub(super) fn screen(
        &mut self,
        keys: &[TrustedKey],
        (at, arrival): (usize, &Arrival<'_>),
        look_ahead: bool,
    ) -> Result<Candidate, Rejection> {
        let header = Header::parse(arrival.datagram)?;
        let block = &header.block;
        let slot = slot(block);
        let known_key =
            self.recent[slot].as_ref().filter(|seen| seen.fields == *block).map(|s| s.key);
        let mut key =
            known_key.or_else(|| hinted(keys, block).next()).ok_or(Rejection::UnknownKey)?;
        let stream =
            arrival.streams(header.leaf.stream_hint).next().ok_or(Rejection::WrongStream)?;
        let age = Duration::from_micros(arrival.time.as_micros().abs_diff(block.id.as_micros()));
        if self.max_age.is_some_and(|max_age| age > max_age) {
            return Err(Rejection::Stale);
        }

        let mut check_ahead = false;
        let seen = match &mut self.recent[slot] {
            Some(seen) if known_key.is_some() => seen,
            _ => {
                match self.cache.find(block, header.signature(arrival.datagram)) {
                    Some(verified) => key = verified.key,
                    None => {
                        check_ahead = look_ahead && self.may_check(keys, arrival, &header).is_ok()
                    }
                }
                let binding = Binding::new(&keys[key].id, block);
                let prefix = binding.context.leaf_prefix(stream.subject());
                self.recent[slot].insert(Seen { fields: *block, key, binding, stream, prefix })
            }
        };
        if seen.stream != stream {
            (seen.stream, seen.prefix) =
                (stream, seen.binding.context.leaf_prefix(stream.subject()));
        }
        Ok(Candidate { at, header, key, stream, prefix: seen.prefix, check_ahead })
    }

    #[inline]
    pub(super) fn authenticate(
        &mut self,
        keys: &[TrustedKey],
        arrival: &Arrival<'_>,
        candidate: &Candidate,
        findings: &Findings,
    ) -> Result<Authentic, Refusal> {
        let (header, datagram) = (&candidate.header, arrival.datagram);
        self.signature_checks += u64::from(findings.valid_alone.is_some());
        let Some(block) = self.cache.find(&header.block, header.signature(datagram)) else {
            return self.authenticate_new_block(keys, arrival, candidate, findings);
        };
        let (shape, path) = (header.block.shape(), header.path(datagram));
        for stream in arrival.streams(header.leaf.stream_hint) {
            let leaf =
                candidate.leaf_under((block.key, &block.binding), &stream, findings, datagram);
            if block.tree.prove(shape, &block.binding.context, header.leaf.index, &leaf, path) {
                return Ok(Authentic { key: block.key, stream });
            }
        }
        if findings.valid_alone == Some(false) {
            self.charge(arrival);
        }
        Err(Refusal::Rejected(Rejection::BadSignature))
    }

    /// Hints are one byte, so several keys or streams may match, and each gets its try.
    fn authenticate_new_block(
        &mut self,
        keys: &[TrustedKey],
        arrival: &Arrival<'_>,
        candidate: &Candidate,
        findings: &Findings,
    ) -> Result<Authentic, Refusal> {
        let (header, datagram) = (&candidate.header, arrival.datagram);
        let (block, signature) = (&header.block, header.signature(datagram));
        if findings.valid_alone.is_none() {
            self.may_check(keys, arrival, header)?;
        }
        let mut refusal = Refusal::Rejected(Rejection::BadSignature);
        for key in hinted(keys, block) {
            // A replay would pass its check, and so escape the budget.
            if self.budget.is_some()
                && let Err(known) = unless_known(keys[key].replay.check(block, header.leaf.index))
            {
                refusal = known;
                continue;
            }
            let binding = self.binding(keys, key, block);
            for stream in arrival.streams(header.leaf.stream_hint) {
                let leaf = candidate.leaf_under((key, &binding), &stream, findings, datagram);
                let (index, path) = (header.leaf.index, header.path(datagram));
                let trail = tree::climb(block.shape(), &binding.context, index, &leaf, path);
                let checked = findings.valid_alone.filter(|_| candidate.is_under(key, &stream));
                let valid = checked.unwrap_or_else(|| {
                    self.signature_checks += 1;
                    keys[key].key.verify(&binding.signed_message(block, trail.root()), signature)
                });
                if valid {
                    self.cache.insert(block, signature, key, &binding, &trail);
                    if key != candidate.key {
                        // The next guess for this block then comes from the cache.
                        self.recent[slot(block)] = None;
                    }
                    if let Some(budget) = &mut self.budget {
                        budget.reward(arrival.sender);
                    }
                    return Ok(Authentic { key, stream });
                }
            }
        }
        self.charge(arrival);
        Err(refusal)
    }

    /// Whether a packet of an unknown block is worth a signature check.
    fn may_check(
        &mut self,
        keys: &[TrustedKey],
        arrival: &Arrival<'_>,
        header: &Header,
    ) -> Result<(), Refusal> {
        // In a file every packet is checked, so that an altered copy is not taken for a duplicate.
        let Some(budget) = &mut self.budget else { return Ok(()) };
        hinted(keys, &header.block)
            .map(|key| unless_known(keys[key].replay.check(&header.block, header.leaf.index)))
            .reduce(Result::or)
            .unwrap_or(Ok(()))?;
        let allowed = budget.allows(arrival.sender, arrival.time);
        allowed.then_some(()).ok_or(Refusal::Rejected(Rejection::Throttled))
    }

    fn charge(&mut self, arrival: &Arrival<'_>) {
        if let Some(budget) = &mut self.budget {
            budget.charge(arrival.sender);
        }
    }

    fn binding(&self, keys: &[TrustedKey], key: usize, block: &BlockFields) -> Binding {
        match &self.recent[slot(block)] {
            Some(seen) if seen.fields == *block && seen.key == key => seen.binding,
            _ => Binding::new(&keys[key].id, block),
        }
    }
}

/// The positions of the keys that could have signed a block.
fn hinted<'a>(
    keys: &'a [TrustedKey],
    block: &BlockFields,
) -> impl Iterator<Item = usize> + use<'a> {
    let hint = block.key_hint;
    (0..keys.len()).filter(move |&key| keys[key].id.as_bytes()[0] == hint)
}

fn slot(block: &BlockFields) -> usize {
    usize::from(block.salt[0]) % RECENT_BLOCKS
}

fn unless_known(novelty: Novelty) -> Result<(), Refusal> {
    match novelty {
        Novelty::New => Ok(()),
        Novelty::Seen => Err(Refusal::Repeat),
        Novelty::TooOld => Err(Refusal::Rejected(Rejection::Stale)),
    }
}
