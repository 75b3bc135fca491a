//! Decides whether packets are authentic: one signature check a block, and one hash a node.

use std::collections::HashSet;

use super::binding::{self, Binding};
use super::budget::{Budget, Payment};
use super::cache::BlockCache;
use super::groundwork::{Ahead, Candidate, Groundwork, Guess};
use super::keyring::Keyring;
use super::notices::block_digest;
use super::replay::Novelty;
use super::wire::{BlockName, Header};
use super::{Arrival, Rejection, Stream, VerifierOptions};
use crate::Timestamp;
use crate::Workers;
use crate::hash::{Digest, Prefix};
use crate::key::KeyId;
use crate::tree::{self, Lineage};

/// How many blocks may interleave in a batch and still have their context hashed only once.
const RECENT_BLOCKS: usize = 16;

/// A passed check. Nothing is delivered without one, and only this module makes one.
pub(super) struct Authentic<'a> {
    key: usize,
    stream: Stream,
    header: &'a Header,
    datagram: &'a [u8],
}

impl<'a> Authentic<'a> {
    /// A position among the verifier's keys.
    pub(super) fn key(&self) -> usize {
        self.key
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn header(&self) -> &Header {
        self.header
    }

    /// The payload or piece.
    pub(super) fn content(&self) -> &'a [u8] {
        self.header.payload(self.datagram)
    }
}

/// A batch after the checks that cost nothing, with its hashing done.
#[derive(Default)]
pub(super) struct Prepared {
    /// One for each arrival.
    screened: Vec<Result<Place, Rejection>>,
    candidates: Vec<Candidate>,
    deferred: Vec<Deferred>,
    lineages: Vec<Lineage>,
    guesses: Vec<Guess>,
    prefixes: Vec<Prefix>,
    /// Blocks of this batch, authentic or not: their latest candidate.
    recent: [Option<usize>; RECENT_BLOCKS],
    /// Blocks of this batch that are not cached. Only a block's first packet is checked ahead: an
    /// earlier one may prove the block, and a later one's sender would have paid for nothing.
    unproved: HashSet<BlockName>,
}

#[derive(Clone, Copy)]
enum Place {
    Candidate(usize),
    Deferred(usize),
}

/// A packet that will most likely be throttled, and so is not hashed before its turn.
struct Deferred {
    header: Header,
    key: usize,
    stream: Stream,
}

pub(super) struct Authenticator {
    options: VerifierOptions,
    budget: Budget,
    cache: BlockCache,
    signature_checks: u64,
    /// The block last proved under a key that seals, until it is taken.
    pub(super) to_audit: Option<(KeyId, (Timestamp, Digest))>,
}

impl Authenticator {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        Self {
            options: options.clone(),
            budget: Budget::new(options.throttle),
            cache: BlockCache::default(),
            signature_checks: 0,
            to_audit: None,
        }
    }

    pub(super) fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    pub(super) fn prepare(
        &mut self,
        keys: &Keyring,
        arrivals: &[Arrival<'_>],
        workers: Option<&dyn Workers>,
        batch: &mut Prepared,
    ) {
        batch.screened.clear();
        batch.candidates.clear();
        batch.deferred.clear();
        batch.guesses.clear();
        batch.unproved.clear();
        batch.recent = [None; RECENT_BLOCKS];
        for arrival in arrivals {
            let screened = self.screen(keys, arrival, workers.is_some(), batch);
            batch.screened.push(screened);
        }
        let Prepared { candidates, lineages, guesses, prefixes, .. } = batch;
        prefixes.clear();
        let chunks =
            guesses.iter().map(|guess| guess.binding.context.leaf_chunk(guess.stream.subject()));
        Prefix::all(chunks, |prefix| prefixes.push(prefix));
        // Cleared, so that a task that the workers failed to run leaves nothing that could pass.
        lineages.clear();
        lineages.resize(candidates.len(), Lineage::default());
        Groundwork { arrivals, guesses, prefixes, keys, workers }.run(candidates, lineages);
    }

    /// Judges arrival number `at` of the batch last prepared.
    #[inline]
    pub(super) fn authenticate<'a>(
        &mut self,
        keys: &Keyring,
        (at, arrival): (usize, &Arrival<'a>),
        batch: &'a Prepared,
    ) -> Result<Authentic<'a>, Rejection> {
        let (header, (key, stream)) = match batch.screened[at]? {
            Place::Candidate(at) => {
                let Candidate { header, guess, ahead, .. } = &batch.candidates[at];
                let (guess, lineage) = (&batch.guesses[*guess], &batch.lineages[at]);
                let case = Case { arrival, header, ahead: *ahead, guess, lineage };
                (header, self.judge(keys, &case)?)
            }
            Place::Deferred(at) => {
                let deferred = &batch.deferred[at];
                (&deferred.header, self.judge_deferred(keys, arrival, deferred)?)
            }
        };
        Ok(Authentic { key, stream, header, datagram: arrival.datagram })
    }

    /// The key and stream under which the packet is authentic.
    #[inline(always)]
    fn judge(&mut self, keys: &Keyring, case: &Case<'_>) -> Result<(usize, Stream), Rejection> {
        let Case { arrival, header, ahead, guess, lineage } = *case;
        let datagram = arrival.datagram;
        self.signature_checks += u64::from(matches!(ahead, Ahead::Done { .. }));
        let Some(block) = self.cache.find(&header.block, header.signature(datagram)) else {
            return self.authenticate_new_block(keys, case);
        };

        let (shape, index, path) = (header.block.shape(), header.leaf.index, header.path(datagram));
        let (key, binding) = (block.key, &block.binding);
        let mut proves =
            |lineage: &Lineage| block.tree.prove(shape, &binding.context, index, lineage, path);
        if guess.key == key && proves(lineage) {
            return Ok((key, guess.stream));
        }
        arrival
            .streams(header.leaf.stream_hint)
            .filter(|stream| !guess.is(key, stream))
            .find(|stream| proves(&lineage_under(binding, stream, header, datagram)))
            .map(|stream| (key, stream))
            .ok_or(Rejection::BadSignature)
    }

    #[inline(never)]
    fn judge_deferred(
        &mut self,
        keys: &Keyring,
        arrival: &Arrival<'_>,
        &Deferred { ref header, key, stream }: &Deferred,
    ) -> Result<(usize, Stream), Rejection> {
        let ahead = match self.cache.find(&header.block, header.signature(arrival.datagram)) {
            Some(_) => Ahead::No,
            None => Ahead::Paid(self.pay_for_check(keys, arrival, header)?),
        };
        let guess = &Guess { key, binding: Binding::new(&keys[key].id, &header.block), stream };
        let lineage = &lineage_under(&guess.binding, &stream, header, arrival.datagram);
        self.judge(keys, &Case { arrival, header, ahead, guess, lineage })
    }

    /// Guesses the packet's key and stream from its hints. With `look_ahead`, the first packet of
    /// each new block is marked for an early signature check.
    #[inline]
    fn screen(
        &mut self,
        keys: &Keyring,
        arrival: &Arrival<'_>,
        look_ahead: bool,
        batch: &mut Prepared,
    ) -> Result<Place, Rejection> {
        let header = Header::parse(arrival.datagram)?;
        let (block, Prepared { candidates, deferred, guesses, recent, screened, unproved, .. }) =
            (&header.block, batch);
        let recent = &mut recent[usize::from(block.name.salt[0]) % RECENT_BLOCKS];
        let earlier =
            recent.map(|at| &candidates[at]).filter(|earlier| earlier.header.block == *block);
        let key = match earlier {
            Some(earlier) => guesses[earlier.guess].key,
            None => keys.first_hinted(block.key_hint, block.name.id)?,
        };
        let stream =
            arrival.streams(header.leaf.stream_hint).next().ok_or(Rejection::WrongStream)?;
        if !self.options.is_fresh(block.name.id, arrival.time) {
            return Err(Rejection::Stale);
        }

        let mut ahead = Ahead::No;
        let guess_with = |guesses: &mut Vec<Guess>, key: usize, binding: Binding| {
            guesses.push(Guess { key, binding, stream });
            guesses.len() - 1
        };
        let guess = match earlier.map(|earlier| earlier.guess) {
            Some(guess) if guesses[guess].stream == stream => guess,
            Some(guess) => {
                let binding = guesses[guess].binding;
                guess_with(guesses, key, binding)
            }
            None => match self.cache.find(block, header.signature(arrival.datagram)) {
                Some(verified) => guess_with(guesses, verified.key, verified.binding),
                None => {
                    let look_ahead = look_ahead && unproved.insert(block.name);
                    if self.budget.is_short_for(arrival.sender, arrival.time) {
                        deferred.push(Deferred { header, key, stream });
                        return Ok(Place::Deferred(deferred.len() - 1));
                    }
                    if look_ahead && let Ok(payment) = self.pay_for_check(keys, arrival, &header) {
                        ahead = Ahead::Paid(payment);
                    }
                    guess_with(guesses, key, Binding::new(&keys[key].id, block))
                }
            },
        };
        let follows = earlier.map(|earlier| earlier.header.leaf.index);
        *recent = Some(candidates.len());
        candidates.push(Candidate { header, arrival: screened.len(), guess, follows, ahead });
        Ok(Place::Candidate(candidates.len() - 1))
    }

    /// Hints are one byte, so several keys or streams may match, and each gets its try.
    #[inline(never)]
    fn authenticate_new_block(
        &mut self,
        keys: &Keyring,
        case: &Case<'_>,
    ) -> Result<(usize, Stream), Rejection> {
        let Case { arrival, header, ahead, guess, .. } = *case;
        let (block, index) = (&header.block, header.leaf.index);
        let (signature, path) = (header.signature(arrival.datagram), header.path(arrival.datagram));
        let payment = match ahead {
            Ahead::No => self.pay_for_check(keys, arrival, header)?,
            Ahead::Paid(payment) | Ahead::Done { payment, .. } => payment,
        };
        for key in keys.hinted(block.key_hint, block.name.id) {
            let binding =
                if key == guess.key { guess.binding } else { Binding::new(&keys[key].id, block) };
            for stream in arrival.streams(header.leaf.stream_hint) {
                let is_guess = guess.is(key, &stream);
                let lineage = if is_guess {
                    *case.lineage
                } else {
                    lineage_under(&binding, &stream, header, arrival.datagram)
                };
                let trail =
                    tree::climb(block.shape(), &binding.context, index, lineage.leaf(), path);
                let valid = match ahead {
                    Ahead::Done { valid, .. } if is_guess => valid,
                    _ => {
                        self.signature_checks += 1;
                        keys[key].key.verify_at(
                            block.name.id,
                            &binding.signed_message(block, trail.root()),
                            signature,
                        )
                    }
                };
                if valid {
                    let entry = |_| {
                        (
                            keys[key].id,
                            (
                                block.name.id,
                                block_digest(&binding.signed_message(block, trail.root())),
                            ),
                        )
                    };
                    // Some marks go to one file alone, so no seal lists any.
                    let is_sealed = keys[key].key.sealer().filter(|_| header.leaf.mark().is_none());
                    self.to_audit = is_sealed.map(entry);
                    self.cache.insert(block, signature, key, &binding, &trail, index, path);
                    match keys[key].replay.merits_check(&block.name, index) {
                        true => self.budget.reward(arrival.sender, payment),
                        false => self.budget.blame(arrival.sender, 0),
                    }
                    return Ok((key, stream));
                }
            }
        }
        self.budget.blame(arrival.sender, 0);
        Err(Rejection::BadSignature)
    }

    /// Decides whether a packet of an unknown block is worth a signature check, and pays for it.
    fn pay_for_check(
        &mut self,
        keys: &Keyring,
        arrival: &Arrival<'_>,
        header: &Header,
    ) -> Result<Payment, Rejection> {
        let Header { block, leaf, .. } = header;
        // In a file every packet is checked, so that an altered one is named as such.
        if self.budget.is_limited() {
            let is_for_all = |novelty| {
                keys.hinted(block.key_hint, block.name.id)
                    .all(|key| keys[key].replay.check(&block.name, leaf.index) == novelty)
            };
            if is_for_all(Novelty::TooOld) {
                return Err(Rejection::Stale);
            }
            // The block is cached with other fields or another signature.
            if is_for_all(Novelty::Seen) && self.cache.has_name(block) {
                return Err(Rejection::BadSignature);
            }
        }
        self.budget.pay(arrival.sender, arrival.time).ok_or(Rejection::Throttled)
    }
}

/// One packet, with all that was prepared for it.
struct Case<'a> {
    arrival: &'a Arrival<'a>,
    header: &'a Header,
    ahead: Ahead,
    guess: &'a Guess,
    /// Under the guess.
    lineage: &'a Lineage,
}

#[cold]
fn lineage_under(binding: &Binding, stream: &Stream, header: &Header, datagram: &[u8]) -> Lineage {
    let prefix = binding.context.leaf_prefix(stream.subject());
    Lineage::new(&binding::leaf(prefix, &header.leaf, header.payload(datagram)).digest())
}
