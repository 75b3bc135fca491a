//! The passes that work on a whole batch: classifying, hashing, and checking new roots.
//!
//! They change no state but the budget, and decide no delivery.

use hashbrown::HashSet;
use sigcast_core::hash::{self, Prefix};
use sigcast_core::packet::binding::{self, Binding};
use sigcast_core::packet::wire::{BlockName, Header};
use sigcast_core::shard::Shard;
use sigcast_core::tree::{self, Branch, Prehash};
use sigcast_core::{Rejection, Stream};

use super::cache::{BlockCache, is_worth_checking};
use super::roots::{ClaimedRoot, Guess, SignedRoot, check_together};
use crate::Workers;
use crate::budget::Payment;
use crate::flow::verify::arrival::Arrival;
use crate::flow::verify::state::VerifierState;
use crate::workers::share_signatures;

/// How many blocks may interleave in a batch and still have their context hashed only once.
const RECENT_BLOCKS: usize = 16;
/// Handing fewer leaves than this, about 25 µs of work, to another thread gains nothing.
const LEAST_SHARED_LEAVES: usize = 128;

/// Keeps its memory from one batch to the next.
#[derive(Default)]
pub(super) struct Batch {
    /// One for each arrival.
    classes: Vec<Class>,
    candidates: Vec<Candidate>,
    /// One for each candidate, under its guess.
    prehashes: Vec<Prehash>,
    unhashed: Vec<Header>,
    guesses: Vec<Guess>,
    /// The leaves' prefix under each guess.
    prefixes: Vec<Prefix>,
    new_blocks: Vec<NewBlock>,
    /// The latest candidate of some of the batch's blocks, authentic or not.
    recent: [Option<usize>; RECENT_BLOCKS],
    /// The batch's blocks that are not cached. Only a block's first packet is checked ahead: that
    /// one may prove the block, and a later one's sender would then have paid for nothing.
    uncached: HashSet<BlockName>,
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
    /// The index of the packet before it, if that was of the same block.
    follows: Option<u32>,
}

/// The first packet of a block that is not cached, with its check paid for.
pub(super) struct NewBlock {
    candidate: usize,
    guess: Guess,
    pub(super) payment: Payment,
    /// Set if the signature holds under the guess.
    pub(super) root: Option<SignedRoot>,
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
        self.guesses.clear();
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
    pub(super) fn hash(&mut self, workers: Option<&dyn Workers>, arrivals: &[Arrival<'_>]) {
        let chunk = |guess: &Guess| guess.binding.context.leaf_chunk(guess.stream.subject());
        self.prefixes.clear();
        Prefix::all(self.guesses.iter().map(chunk), |prefix| self.prefixes.push(prefix));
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
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
    ) {
        let Self { candidates, prehashes, new_blocks, .. } = self;
        new_blocks.sort_unstable_by_key(|block| block.guess.key);
        for (at, block) in new_blocks.iter().enumerate() {
            candidates[block.candidate].new_block = Some(at);
        }
        state.admission.counters.signature_checks += new_blocks.len() as u64;
        let keys = &state.keys;
        share_signatures(workers, new_blocks, &|blocks| {
            for run in blocks.chunk_by_mut(|one, next| one.guess.key == next.guess.key) {
                let claims = run.iter().map(|block| {
                    let Candidate { header, arrival, .. } = &candidates[block.candidate];
                    let leaf = prehashes[block.candidate].leaf();
                    ClaimedRoot::new(block.guess, header, arrivals[*arrival].datagram, leaf)
                });
                let roots = check_together(&keys[run[0].guess.key].key, claims);
                run.iter_mut().zip(roots).for_each(|(block, root)| block.root = root);
            }
        });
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
                let hashed = Some((&self.guesses[*guess], &self.prehashes[at]));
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
            Some(guess) if self.guesses[guess].stream == stream => guess,
            earlier => {
                let guess = match earlier {
                    Some(guess) => Some(Guess { stream, ..self.guesses[guess] }),
                    None => self.guess_block(state, cache, arrival, &header, stream),
                };
                let Some(guess) = guess else {
                    self.unhashed.push(header);
                    return Ok(Class::Unhashed(self.unhashed.len() - 1));
                };
                self.guesses.push(guess);
                self.guesses.len() - 1
            }
        };
        let (at, arrival) = (self.candidates.len(), self.classes.len());
        self.candidates.push(Candidate { header, arrival, guess, new_block: None, follows });
        self.recent[slot] = Some(at);
        Ok(Class::Candidate(at))
    }

    /// The guess for a block that no recent candidate shares, unless its packet is not worth hashing yet.
    fn guess_block(
        &mut self,
        state: &mut VerifierState,
        cache: &mut BlockCache,
        arrival: &Arrival<'_>,
        header: &Header,
        stream: Stream,
    ) -> Option<Guess> {
        let block = &header.block;
        if let Some(cached) = cache.find(block, header.signature(arrival.datagram)) {
            return Some(Guess { key: cached.key, binding: cached.binding, stream });
        }
        let is_first = self.uncached.insert(block.name);
        if state.budget.is_short_for(arrival.sender, arrival.time) {
            return None;
        }
        let key = state.keys.able_to_check(block).next()?;
        let guess = Guess { key, binding: Binding::new(&state.keys[key].id, block), stream };
        if is_first
            && is_worth_checking(state, cache, header).is_ok()
            && let Some(payment) = state.budget.pay_ahead(arrival.sender, arrival.time)
        {
            let candidate = self.candidates.len();
            self.new_blocks.push(NewBlock { candidate, guess, payment, root: None });
        }
        Some(guess)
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
                context: &self.guesses[*guess].binding.context,
                index: header.leaf.index,
                path: header.path(arrivals[*arrival].datagram),
            };
            Some((branch, (*follows)?))
        });
    }
}
