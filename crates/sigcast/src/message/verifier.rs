//! Verifies messages in any order: parse, hash, check all new roots together, admit.

use std::fmt;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use sigcast_core::{Rejection, Timestamp};

use super::blocks::Blocks;
use super::leaves::{Leaves, Message, Slot};
use super::repeats::Repeats;
use super::wire::{self, Binding, KeyHint, Proof};
use super::{Authentic, Id, Verdict};
use crate::Error;
use crate::hash::{self, Digest};
use crate::key::PublicKey;
use crate::scheme::{Check, LANES};
use crate::tree::{self, Trail};
use crate::trust::{Keys, Latest, Trust};

/// Messages that are hashed side by side. Their blocks all fit the cache.
const AT_ONCE: usize = 128;

/// What a verifier demands beside a valid signature. By default that is nothing.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct VerifierOptions {
    max_age: Option<Duration>,
    marks_repeats: bool,
    is_recorded: bool,
}

impl VerifierOptions {
    /// Accepts a message of any age, as often as it comes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same for an archive, whose messages still verify under a signed trust list that has ended.
    pub fn recorded() -> Self {
        Self { is_recorded: true, ..Self::new() }
    }

    /// Refuses a message as [`Rejection::Stale`] if it is dated further than this from now.
    pub fn max_age(self, max_age: Option<Duration>) -> Self {
        Self { max_age, ..self }
    }

    /// Makes a message that has been delivered before a [`Verdict::Duplicate`]. The verifier remembers
    /// at least the last 100,000 messages, and in full blocks 14 million, in at most 11 MiB.
    pub fn marks_repeats(self, marks_repeats: bool) -> Self {
        Self { marks_repeats, ..self }
    }
}

/// Verifies messages of any topics and publishers. Its memory does not grow with either.
///
/// It caches the blocks that it has checked, so keep it between calls. It throttles nothing, since a
/// broker holds what a consumer has yet to read: a forgery costs one signature check.
pub struct Verifier {
    /// Each key's entries.
    keys: HashMap<KeyHint, Vec<Trust>>,
    latest: Latest,
    options: VerifierOptions,
    blocks: Blocks,
    repeats: Repeats,
    leaves: Leaves,
    checks: u64,
}

/// A message that has passed the checks that cost nothing.
struct Candidate<'a> {
    message: &'a Message<'a>,
    proof: Proof<'a>,
    /// The entries of its key, of which there is at least one.
    trusted: &'a [Trust],
    binding: Binding,
    leaf: Digest,
    /// Whether its block's signature has yet to be checked.
    is_new: bool,
    /// Whether the signature has been checked with its own root, and has failed.
    is_forged: bool,
}

impl Verifier {
    /// Accepts the messages of any of `keys`, each within its limits.
    pub fn new(keys: impl Into<Keys>, options: &VerifierOptions) -> Result<Self, Error> {
        let (entries, latest, repeats, leaves) = Default::default();
        let (options, blocks) = (*options, Blocks::new());
        let mut new = Self { keys: entries, latest, options, blocks, repeats, leaves, checks: 0 };
        new.set_keys(keys).map(|()| new)
    }

    /// Trusts these from now on, and no others. A list that is older than the last changes nothing.
    pub fn set_keys(&mut self, keys: impl Into<Keys>) -> Result<(), Error> {
        let keys = keys.into();
        keys.ensure_any()?;
        if self.latest.is_past(&keys) {
            return Ok(());
        }
        self.latest.take(&keys);
        (self.keys, self.blocks) = (HashMap::new(), Blocks::new());
        for trust in keys.entries {
            let alike = self.keys.entry(wire::key_hint(trust.key().id())).or_default();
            // Only someone who holds two keys can make their hints equal.
            if alike.first().is_none_or(|first| first.key().id() == trust.key().id()) {
                alike.push(trust);
            }
        }
        Ok(())
    }

    /// Changes the options for the messages that follow, and forgets nothing.
    pub fn set_options(&mut self, options: &VerifierOptions) {
        self.options = *options;
    }

    /// One verdict for each message with its proof, in order. A proof is its bytes or their base64, and
    /// a missing one is empty.
    #[must_use]
    pub fn verify(&mut self, messages: &[(Message<'_>, &[u8])], now: Timestamp) -> Vec<Verdict> {
        let mut verdicts = Vec::with_capacity(messages.len());
        for group in messages.chunks(AT_ONCE) {
            self.judge(group, now, &mut |verdict| verdicts.push(verdict));
        }
        verdicts
    }

    /// Like [`Self::verify`], for a consumer that gets its messages one at a time.
    pub fn verify_one(&mut self, message: &Message<'_>, proof: &[u8], now: Timestamp) -> Verdict {
        let mut only = Verdict::Rejected(Rejection::Unsigned);
        self.judge(&[(*message, proof)], now, &mut |verdict| only = verdict);
        only
    }

    /// Marks repeats as [`VerifierOptions::marks_repeats`] does, for a caller that may still drop
    /// verdicts, or that serves several consumers. A message is a repeat only for one that has had it.
    pub fn mark_repeats(&mut self, consumer: u64, verdicts: &mut [Verdict]) {
        verdicts.iter_mut().for_each(|verdict| *verdict = self.repeats.mark(consumer, *verdict));
    }

    /// How many signatures have been checked.
    pub fn signature_checks(&self) -> u64 {
        self.checks
    }

    fn judge(
        &mut self,
        group: &[(Message<'_>, &[u8])],
        now: Timestamp,
        report: &mut dyn FnMut(Verdict),
    ) {
        let Self { keys, latest, options, blocks, repeats, leaves, checks } = self;
        let has_ended = !options.is_recorded && latest.has_ended(now);
        let decoded = Vec::from_iter(group.iter().map(|(_, proof)| Proof::decode(proof)));
        let mut last: Option<(&[u8], Binding, bool)> = None;
        let mut candidates =
            Vec::from_iter(group.iter().zip(&decoded).map(|((message, _), bytes)| {
                let proof = Proof::parse(bytes.as_ref().map_err(|reason| *reason)?)?;
                let trusted = keys.get(&proof.fields.key_hint).ok_or(Rejection::UnknownKey)?;
                let (key, time) = (trusted[0].key(), proof.fields.time);
                let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
                require(proof.signature().len() == key.signature_len(), Rejection::Malformed)?;
                require(
                    proof.topic_hint == wire::topic_hint(message.topic),
                    Rejection::WrongStream,
                )?;
                require(!has_ended, Rejection::OutsideValidity)?;
                Trust::check(trusted, time, |_| true)?;
                require(
                    options.max_age.is_none_or(|age| time.is_within(age, now)),
                    Rejection::Stale,
                )?;
                last.take_if(|(block, ..)| *block != proof.block);
                let (_, binding, is_new) = *last.get_or_insert_with(|| match blocks.get(&proof) {
                    Some(block) => (proof.block, block.binding, false),
                    None => (proof.block, proof.fields.binding(key.id()), true),
                });
                let leaf = Digest::default();
                Ok(Candidate { message, proof, trusted, binding, leaf, is_new, is_forged: false })
            }));
        hash_leaves(&mut candidates, leaves);

        let mut named = HashSet::new();
        let new =
            candidates.iter_mut().flatten().filter(|it| it.is_new && named.insert(it.proof.block));
        *checks += check_roots(new.collect(), blocks);

        for candidate in &mut candidates {
            let admitted = candidate.as_mut().map_err(|reason| *reason).and_then(|candidate| {
                // Its block's first message was forged, or the block has left the cache since.
                if !candidate.is_forged && blocks.get(&candidate.proof).is_none() {
                    *checks += check_roots(vec![candidate], blocks);
                }
                candidate.admit(blocks)
            });
            let verdict = admitted.map_or_else(Verdict::Rejected, Verdict::Delivered);
            report(if options.marks_repeats { repeats.mark(0, verdict) } else { verdict });
        }
    }
}

impl Candidate<'_> {
    fn key(&self) -> &PublicKey {
        self.trusted[0].key()
    }

    fn climb(&self) -> Trail {
        let Proof { fields, index, path, .. } = self.proof;
        tree::climb(fields.shape(), &self.binding.context, index.into(), &self.leaf, path)
    }

    fn admit(&self, blocks: &mut Blocks) -> Result<Authentic, Rejection> {
        let Self { proof, leaf, .. } = self;
        let root = blocks.get(proof).and_then(|it| it.proves(proof, leaf).then_some(it.root));
        let (root, signed_at) = (root.ok_or(Rejection::BadSignature)?, proof.fields.time);
        Trust::check(self.trusted, signed_at, |scope| scope.allows_name(self.message.topic))?;
        Ok(Authentic { id: Id(*leaf), key: self.key().id(), signed_at, root, index: proof.index })
    }
}

fn hash_leaves(candidates: &mut [Result<Candidate<'_>, Rejection>], leaves: &mut Leaves) {
    let slots = candidates.iter().flatten().map(|Candidate { message, proof, binding, .. }| Slot {
        message,
        prefix: binding.leaves,
        index: proof.index,
        blinder: &proof.blinder,
    });
    let mut digests = Vec::with_capacity(candidates.len());
    hash::digest_all(leaves.of(slots), |digest| digests.push(*digest));
    candidates.iter_mut().flatten().zip(digests).for_each(|(it, leaf)| it.leaf = leaf);
}

/// Checks each signature against the root that its candidate gives, and caches the blocks that hold.
/// Returns the number of checks.
fn check_roots(mut candidates: Vec<&mut Candidate<'_>>, blocks: &mut Blocks) -> u64 {
    candidates.sort_by_key(|candidate| candidate.proof.fields.key_hint);
    let by_key = candidates.chunk_by_mut(|one, next| one.key().id() == next.key().id());
    for lanes in by_key.flat_map(|of_key| of_key.chunks_mut(LANES)) {
        let trails = Vec::from_iter(lanes.iter().map(|candidate| candidate.climb()));
        let signed =
            lanes.iter().zip(&trails).map(|(it, trail)| it.binding.signed_message(trail.root()));
        let signed = Vec::from_iter(signed);
        let mut checks = Vec::from_iter(lanes.iter().zip(&signed).map(|(candidate, signed)| {
            Check::new(signed, candidate.proof.signature()).at(candidate.proof.fields.time)
        }));
        lanes[0].key().verify_all(&mut checks);
        for ((candidate, trail), check) in lanes.iter_mut().zip(&trails).zip(&checks) {
            match check.is_valid {
                true => blocks.insert(&candidate.proof, candidate.binding, trail),
                false => candidate.is_forged = true,
            }
        }
    }
    candidates.len() as u64
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("options", &self.options).finish_non_exhaustive()
    }
}
