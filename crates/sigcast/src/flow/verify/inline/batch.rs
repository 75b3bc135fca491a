//! The passes that work on a whole batch: classifying, hashing, and checking new roots.
//!
//! They change no state but the budget, and decide no delivery.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use sigcast_core::Rejection;
use sigcast_core::hash::{self, Prefix};
use sigcast_core::packet::binding::{self, Binding};
use sigcast_core::packet::wire::{BlockName, Header};
use sigcast_core::shard::Shard;
use sigcast_core::tree::{self, Branch, Prehash};

use super::cache::{BlockCache, is_worth_checking};
use super::roots::{ClaimedRoot, Guess, SignedRoot, check_together};
use crate::Workers;
use crate::budget::Payment;
use crate::flow::verify::arrival::Arrival;
use crate::flow::verify::keyring::Keyring;
use crate::flow::verify::state::VerifierState;
use crate::workers::share_signatures;

/// How many blocks may interleave in a batch and still have their context hashed only once.
const RECENT_BLOCKS: usize = 16;
/// Handing fewer leaves than this, about 25 µs of work, to another thread gains nothing.
const LEAST_SHARED_LEAVES: usize = 128;

/// Checks that may prove needless are made ahead only where a batch is so many times as cheap.
const LEAST_GAIN: i64 = 3;

/// Keeps its memory from one batch to the next.
#[derive(Default)]
pub(super) struct Batch {
    /// One for each arrival.
    classes: Vec<Class>,
    candidates: Vec<Candidate>,
    /// One for each candidate, under its guess.
    prehashes: Vec<Prehash>,
    unhashed: Vec<Header>,
    /// Each guess, with the position of its block's binding.
    guesses: Vec<(Guess, usize)>,
    /// A binding for each block. One that is yet to be hashed names its block's first candidate.
    bindings: Vec<(Binding, Option<usize>)>,
    /// The leaves' prefix under each guess.
    prefixes: Vec<Prefix>,
    new_blocks: Vec<NewBlock>,
    /// The latest candidate of some of the batch's blocks, authentic or not.
    recent: [Option<usize>; RECENT_BLOCKS],
    /// The first candidate of each name that is not cached. At first only that one is checked: it may
    /// prove the block, and a later one's sender would then have paid for nothing.
    uncached: HashMap<BlockName, Option<usize>>,
}

#[derive(Clone, Copy)]
enum Class {
    Refused(Rejection),
    Candidate(usize),
    /// A packet that will most likely be throttled or wait, and so is not hashed before its turn.
    Unhashed(usize),
}

/// A well-formed and fresh packet. Its numbers are positions in the batch's lists.
struct Candidate {
    header: Header,
    arrival: usize,
    guess: usize,
    new_block: Option<usize>,
    /// The index of the packet before it, if that was of the same block. A new block's first packet
    /// needs all its ancestors, and has `u32::MAX`.
    follows: Option<u32>,
}

/// A packet of a block that is not cached, with its check paid for.
pub(super) struct NewBlock {
    candidate: usize,
    key: usize,
    pub(super) payment: Payment,
    claim: Option<ClaimedRoot>,
}

impl NewBlock {
    /// The root, if the signature holds under the packet's guess.
    pub(super) fn root(&self) -> Option<SignedRoot<'_>> {
        self.claim.as_ref()?.signed()
    }
}

/// One packet, with all that the batch has worked out for it.
pub(super) struct Classified<'a> {
    pub(super) header: &'a Header,
    pub(super) hashed: Option<(&'a Guess, &'a Prehash)>,
    pub(super) new_block: Option<&'a NewBlock>,
}

impl Batch {
    /// Classifies arrivals up to the first announcement or seal, which is returned: a notice can
    /// change how the packets after it are checked.
    pub(super) fn classify<'a>(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        arrivals: &[Arrival<'a>],
    ) -> Option<Shard<'a>> {
        self.classes.clear();
        self.candidates.clear();
        self.unhashed.clear();
        // Only a flood fills this list, and that is no time to allocate.
        self.unhashed.reserve(arrivals.len());
        self.guesses.clear();
        self.bindings.clear();
        self.new_blocks.clear();
        self.uncached.clear();
        self.recent = [None; RECENT_BLOCKS];
        for arrival in arrivals {
            let class = match Header::parse(arrival.datagram) {
                Ok(header) => self.classify_packet(state, cache, arrival, header),
                Err(Rejection::Unsigned) if state.keys.has_forward_key() => {
                    match Shard::parse(arrival.datagram) {
                        Ok(shard) if shard.kind().is_detached() => Err(Rejection::Unsigned),
                        Ok(notice) => return Some(notice),
                        Err(reason) => Err(reason),
                    }
                }
                Err(reason) => Err(reason),
            };
            self.classes.push(class.unwrap_or_else(Class::Refused));
        }
        None
    }

    /// Gives each candidate its prehash.
    pub(super) fn hash(
        &mut self,
        keys: &Keyring,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
    ) {
        let Self { bindings, candidates, guesses, prefixes, .. } = self;
        Binding::set_all(bindings.iter_mut().filter_map(|(binding, candidate)| {
            let Candidate { header, guess, .. } = &candidates[(*candidate)?];
            Some((binding, keys[guesses[*guess].0.key].id, &header.block))
        }));
        let chunk = |(guess, binding): &(Guess, usize)| {
            bindings[*binding].0.context.leaf_chunk(guess.stream.subject())
        };
        prefixes.clear();
        Prefix::all(guesses.iter().map(chunk), |prefix| prefixes.push(prefix));
        let mut prehashes = std::mem::take(&mut self.prehashes);
        // Cleared, so that a task that the workers fail to run leaves nothing that could pass.
        prehashes.clear();
        prehashes.resize(self.candidates.len(), Prehash::default());
        self.hash_part(workers, arrivals, &self.candidates, &mut prehashes);
        self.prehashes = prehashes;
    }

    /// Checks the signatures of all new blocks, those of one key together.
    pub(super) fn check_roots(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
    ) {
        self.check_from(0, state, workers, arrivals);
        let checked = self.new_blocks.len();
        if self.new_blocks.iter().any(|block| block.root().is_none()) {
            self.pay_for_namesakes(state, cache, arrivals);
            self.check_from(checked, state, workers, arrivals);
        }
    }

    fn check_from(
        &mut self,
        first: usize,
        state: &mut VerifierState,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
    ) {
        let Self { candidates, prehashes, guesses, bindings, new_blocks, .. } = self;
        let new_blocks = &mut new_blocks[first..];
        new_blocks.sort_unstable_by_key(|block| block.key);
        for (at, block) in (first..).zip(&*new_blocks) {
            candidates[block.candidate].new_block = Some(at);
        }
        state.admission.counters.signature_checks += new_blocks.len() as u64;
        let keys = &state.keys;
        share_signatures(workers, new_blocks, &|blocks| {
            for run in blocks.chunk_by_mut(|one, next| one.key == next.key) {
                let key = &keys[run[0].key].key;
                let claims = run.iter_mut().map(|block| {
                    let Candidate { header, arrival, guess, .. } = &candidates[block.candidate];
                    let ((guess, binding), datagram) =
                        (guesses[*guess], arrivals[*arrival].datagram);
                    let (under, hashed) =
                        ((guess, &bindings[binding].0), &prehashes[block.candidate]);
                    let claim = ClaimedRoot::new(under, header, datagram, hashed.hashed());
                    (block.claim.insert(claim), header, datagram)
                });
                check_together(key, claims);
            }
        });
    }

    /// Adds the later packets of each name whose first packet has failed, where a batch makes checks
    /// much cheaper. Otherwise a flood under one name would be checked one at a time.
    fn pay_for_namesakes(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        arrivals: &[Arrival<'_>],
    ) {
        for (at, candidate) in self.candidates.iter().enumerate() {
            let (header, arrival) = (&candidate.header, &arrivals[candidate.arrival]);
            let key = self.guesses[candidate.guess].0.key;
            let first = self.uncached.get(&header.block.name).copied().flatten();
            let first = first.and_then(|first| self.candidates[first].new_block);
            let cost = state.keys[key].cost(&header.block);
            if candidate.new_block.is_none()
                && first.is_some_and(|first| self.new_blocks[first].root().is_none())
                && cost.together * LEAST_GAIN <= cost.alone
                && cache.find(&header.block, header.signature(arrival.datagram)).is_none()
                && is_worth_checking(state, cache, header).is_ok()
                && let Some(payment) = state.budget.pay_ahead(cost, arrival.sender, arrival.time)
            {
                self.new_blocks.push(NewBlock { candidate: at, key, payment, claim: None });
            }
        }
    }

    /// Each classified arrival, in order.
    #[inline]
    pub(super) fn classified(&self) -> impl Iterator<Item = Result<Classified<'_>, Rejection>> {
        self.classes.iter().map(|class| match *class {
            Class::Refused(reason) => Err(reason),
            Class::Unhashed(at) => {
                Ok(Classified { header: &self.unhashed[at], hashed: None, new_block: None })
            }
            Class::Candidate(at) => {
                let Candidate { header, guess, new_block, .. } = &self.candidates[at];
                let hashed = Some((&self.guesses[*guess].0, &self.prehashes[at]));
                let new_block = new_block.map(|at| &self.new_blocks[at]);
                Ok(Classified { header, hashed, new_block })
            }
        })
    }

    /// Makes the checks that cost nothing, and guesses the packet's key and stream from its hints.
    #[inline]
    fn classify_packet(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        arrival: &Arrival<'_>,
        header: Header,
    ) -> Result<Class, Rejection> {
        let block = &header.block;
        let slot = usize::from(block.name.salt[0]) % RECENT_BLOCKS;
        let earlier = self.recent[slot]
            .map(|at| &self.candidates[at])
            .filter(|earlier| earlier.header.block == *block);
        if earlier.is_none() {
            state.keys.first_hinted(block.key_hint, block.name.id)?;
        }
        let stream =
            arrival.streams(header.leaf.stream_hint).next().ok_or(Rejection::WrongStream)?;
        if !state.options.is_fresh(block.name.id, arrival.time) {
            return Err(Rejection::Stale);
        }

        let follows = earlier.map(|earlier| earlier.header.leaf.index);
        let guess = match earlier.map(|earlier| earlier.guess) {
            Some(guess) if self.guesses[guess].0.stream == stream => guess,
            earlier => {
                let guessed = match earlier.map(|guess| self.guesses[guess]) {
                    Some((guess, binding)) => Some((guess.key, binding)),
                    None => self.guess_block(state, cache, arrival, &header),
                };
                let Some((key, binding)) = guessed else {
                    self.unhashed.push(header);
                    return Ok(Class::Unhashed(self.unhashed.len() - 1));
                };
                self.guesses.push((Guess { key, stream }, binding));
                self.guesses.len() - 1
            }
        };
        let (at, arrival) = (self.candidates.len(), self.classes.len());
        let is_new = self.new_blocks.last().is_some_and(|block| block.candidate == at);
        let follows = if is_new { Some(u32::MAX) } else { follows };
        self.candidates.push(Candidate { header, arrival, guess, new_block: None, follows });
        self.recent[slot] = Some(at);
        Ok(Class::Candidate(at))
    }

    /// The key and the binding for a block that no recent candidate shares, unless its packet is not
    /// worth hashing yet.
    fn guess_block(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        arrival: &Arrival<'_>,
        header: &Header,
    ) -> Option<(usize, usize)> {
        let (block, candidate, binding) =
            (&header.block, self.candidates.len(), self.bindings.len());
        if let Some(cached) = cache.find(block, header.signature(arrival.datagram)) {
            self.bindings.push((cached.binding, None));
            return Some((cached.key, binding));
        }
        let key = state.keys.likeliest(block)?;
        if let Entry::Vacant(name) = self.uncached.entry(block.name) {
            let first = name.insert(None);
            is_worth_checking(state, cache, header).ok()?;
            let cost = state.keys[key].cost(block);
            let payment = state.budget.pay_ahead(cost, arrival.sender, arrival.time)?;
            self.new_blocks.push(NewBlock { candidate, key, payment, claim: None });
            *first = Some(candidate);
        }
        self.bindings.push((Binding::default(), Some(candidate)));
        Some((key, binding))
    }

    fn hash_part(
        &self,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        candidates: &[Candidate],
        prehashes: &mut [Prehash],
    ) {
        if let Some(pool) = workers.filter(|_| candidates.len() >= 2 * LEAST_SHARED_LEAVES) {
            let (front, back) = candidates.split_at(candidates.len() / 2);
            let (front_prehashes, back_prehashes) = prehashes.split_at_mut(front.len());
            return pool.join(
                &mut || self.hash_part(workers, arrivals, front, front_prehashes),
                &mut || self.hash_part(workers, arrivals, back, back_prehashes),
            );
        }
        let leaves = candidates.iter().map(|Candidate { header, arrival, guess, .. }| {
            let payload = header.payload(arrivals[*arrival].datagram);
            binding::leaf(self.prefixes[*guess], &header.leaf, payload)
        });
        let mut unset = prehashes.iter_mut();
        hash::digest_all(leaves, |leaf| {
            unset.next().into_iter().for_each(|prehash| *prehash = Prehash::new(leaf))
        });
        tree::hash_ancestors(prehashes, |at| {
            let Candidate { header, arrival, guess, follows, .. } = &candidates[at];
            let branch = Branch {
                shape: header.block.shape(),
                context: &self.bindings[self.guesses[*guess].1].0.context,
                index: header.leaf.index,
                path: header.path(arrivals[*arrival].datagram),
            };
            Some((branch, (*follows)?))
        });
    }
}
