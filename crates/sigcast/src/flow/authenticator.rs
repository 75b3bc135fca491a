//! Decides whether packets are authentic: one signature check a block, and one hash a node.

use std::time::Duration;

use super::admission::TrustedKey;
use super::binding::{self, Binding};
use super::budget::Budget;
use super::cache::BlockCache;
use super::groundwork::{Ahead, Candidate, Groundwork, Guess};
use super::replay::Novelty;
use super::wire::{BlockFields, Header};
use super::{Arrival, Rejection, Stream, VerifierOptions, Workers};
use crate::time::micros;
use crate::tree::{self, Lineage};

/// How many blocks may interleave in a batch and still have their context hashed only once.
const RECENT_BLOCKS: usize = 16;

/// A passed check. Nothing is delivered without one, and only this module makes one.
pub(super) struct Authentic<'a> {
    key: usize,
    stream: Stream,
    header: &'a Header,
}

impl Authentic<'_> {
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
}

pub(super) enum Refusal {
    Rejected(Rejection),
    /// Its position has been accepted before, and no signature check was spent on the copy.
    Repeat,
}

/// A batch after the checks that cost nothing, with its hashing done.
#[derive(Default)]
pub(super) struct Prepared {
    /// For each arrival, its position among the candidates.
    screened: Vec<Result<usize, Rejection>>,
    candidates: Vec<Candidate>,
    lineages: Vec<Lineage>,
    guesses: Vec<Guess>,
    /// Blocks of this batch, authentic or not: their latest candidate.
    recent: [Option<usize>; RECENT_BLOCKS],
}

pub(super) struct Authenticator {
    max_age_micros: u64,
    budget: Option<Budget>,
    cache: BlockCache,
    signature_checks: u64,
}

impl Authenticator {
    pub(super) fn new(options: &VerifierOptions) -> Self {
        Self {
            max_age_micros: micros(options.max_age.unwrap_or(Duration::MAX)),
            budget: options.throttle.then(Budget::new),
            cache: BlockCache::default(),
            signature_checks: 0,
        }
    }

    pub(super) fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    pub(super) fn prepare(
        &mut self,
        keys: &[TrustedKey],
        arrivals: &[Arrival<'_>],
        workers: Option<&dyn Workers>,
        batch: &mut Prepared,
    ) {
        batch.screened.clear();
        batch.candidates.clear();
        batch.guesses.clear();
        batch.recent = [None; RECENT_BLOCKS];
        for arrival in arrivals {
            let screened = self.screen(keys, arrival, workers.is_some(), batch);
            batch.screened.push(screened);
        }
        let Prepared { candidates, lineages, guesses, .. } = batch;
        lineages.resize(candidates.len(), Lineage::default());
        Groundwork { arrivals, guesses, keys, workers }.run(candidates, lineages);
    }

    /// Judges arrival number `at` of the batch last prepared.
    #[inline]
    pub(super) fn authenticate<'a>(
        &mut self,
        keys: &[TrustedKey],
        (at, arrival): (usize, &Arrival<'_>),
        batch: &'a Prepared,
    ) -> Result<Authentic<'a>, Refusal> {
        let at = batch.screened[at].map_err(Refusal::Rejected)?;
        let candidate = &batch.candidates[at];
        let case = Case {
            arrival,
            candidate,
            guess: &batch.guesses[candidate.guess],
            lineage: &batch.lineages[at],
        };
        let (header, datagram) = (&candidate.header, arrival.datagram);
        self.signature_checks += u64::from(candidate.ahead != Ahead::No);
        let Some(block) = self.cache.find(&header.block, header.signature(datagram)) else {
            let (key, stream) = self.authenticate_new_block(keys, &case)?;
            return Ok(Authentic { key, stream, header });
        };

        let (shape, index, path) = (header.block.shape(), header.leaf.index, header.path(datagram));
        let (key, binding) = (block.key, &block.binding);
        let mut proves =
            |lineage: &Lineage| block.tree.prove(shape, &binding.context, index, lineage, path);
        if case.guess.key == key && proves(case.lineage) {
            return Ok(Authentic { key, stream: case.guess.stream, header });
        }
        let mut others =
            arrival.streams(header.leaf.stream_hint).filter(|stream| !case.guess.is(key, stream));
        if let Some(stream) = others.find(|stream| proves(&case.lineage_under(binding, stream))) {
            return Ok(Authentic { key, stream, header });
        }
        if candidate.ahead != Ahead::No {
            self.charge(arrival);
        }
        Err(Refusal::Rejected(Rejection::BadSignature))
    }

    /// Guesses the packet's key and stream from its hints. With `look_ahead`, the first packet of
    /// each new block is marked for an early signature check.
    #[inline]
    fn screen(
        &mut self,
        keys: &[TrustedKey],
        arrival: &Arrival<'_>,
        look_ahead: bool,
        batch: &mut Prepared,
    ) -> Result<usize, Rejection> {
        let header = Header::parse(arrival.datagram)?;
        let (block, Prepared { candidates, guesses, recent, screened, .. }) =
            (&header.block, batch);
        let recent = &mut recent[usize::from(block.salt[0]) % RECENT_BLOCKS];
        let earlier =
            recent.map(|at| &candidates[at]).filter(|earlier| earlier.header.block == *block);
        let key = match earlier {
            Some(earlier) => guesses[earlier.guess].key,
            None => hinted(keys, block).next().ok_or(Rejection::UnknownKey)?,
        };
        let stream =
            arrival.streams(header.leaf.stream_hint).next().ok_or(Rejection::WrongStream)?;
        if arrival.time.as_micros().abs_diff(block.id.as_micros()) > self.max_age_micros {
            return Err(Rejection::Stale);
        }

        let mut ahead = Ahead::No;
        let guess_with = |guesses: &mut Vec<Guess>, key: usize, binding: Binding| {
            guesses.push(Guess {
                key,
                binding,
                stream,
                prefix: binding.context.leaf_prefix(stream.subject()),
            });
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
                    if look_ahead && self.may_check(keys, arrival, &header).is_ok() {
                        ahead = Ahead::Wanted;
                    }
                    guess_with(guesses, key, Binding::new(&keys[key].id, block))
                }
            },
        };
        let follows = earlier.map(|earlier| earlier.header.leaf.index);
        *recent = Some(candidates.len());
        candidates.push(Candidate { header, arrival: screened.len(), guess, follows, ahead });
        Ok(candidates.len() - 1)
    }

    /// Hints are one byte, so several keys or streams may match, and each gets its try.
    #[inline(never)]
    fn authenticate_new_block(
        &mut self,
        keys: &[TrustedKey],
        case: &Case<'_>,
    ) -> Result<(usize, Stream), Refusal> {
        let Case { arrival, candidate: Candidate { header, ahead, .. }, guess, .. } = *case;
        let (block, index) = (&header.block, header.leaf.index);
        let (signature, path) = (header.signature(arrival.datagram), header.path(arrival.datagram));
        if *ahead == Ahead::No {
            self.may_check(keys, arrival, header)?;
        }
        let mut refusal = Refusal::Rejected(Rejection::BadSignature);
        for key in hinted(keys, block) {
            // A replay would pass its check, and so escape the budget.
            if self.budget.is_some()
                && let Err(known) = unless_known(keys[key].replay.check(block, index))
            {
                refusal = known;
                continue;
            }
            let binding =
                if key == guess.key { guess.binding } else { Binding::new(&keys[key].id, block) };
            for stream in arrival.streams(header.leaf.stream_hint) {
                let is_guess = guess.is(key, &stream);
                let lineage =
                    if is_guess { *case.lineage } else { case.lineage_under(&binding, &stream) };
                let trail =
                    tree::climb(block.shape(), &binding.context, index, lineage.leaf(), path);
                let valid = match *ahead {
                    Ahead::Done { valid } if is_guess => valid,
                    _ => {
                        self.signature_checks += 1;
                        keys[key]
                            .key
                            .verify(&binding.signed_message(block, trail.root()), signature)
                    }
                };
                if valid {
                    self.cache.insert(block, signature, key, &binding, &trail);
                    if let Some(budget) = &mut self.budget {
                        budget.reward(arrival.sender);
                    }
                    return Ok((key, stream));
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
}

/// One candidate, with all that was prepared for it.
struct Case<'a> {
    arrival: &'a Arrival<'a>,
    candidate: &'a Candidate,
    guess: &'a Guess,
    /// Under the guess.
    lineage: &'a Lineage,
}

impl Case<'_> {
    #[cold]
    fn lineage_under(&self, binding: &Binding, stream: &Stream) -> Lineage {
        let (header, prefix) =
            (&self.candidate.header, binding.context.leaf_prefix(stream.subject()));
        Lineage::new(
            &binding::leaf(prefix, &header.leaf, header.payload(self.arrival.datagram)).digest(),
        )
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

fn unless_known(novelty: Novelty) -> Result<(), Refusal> {
    match novelty {
        Novelty::New => Ok(()),
        Novelty::Seen => Err(Refusal::Repeat),
        Novelty::TooOld => Err(Refusal::Rejected(Rejection::Stale)),
    }
}
