//! Decides whether one packet is authentic: one signature check a block, and one hash a node.

use sigcast_core::packet::binding::Binding;
use sigcast_core::packet::wire::Header;
use sigcast_core::tree::Prehash;
use sigcast_core::{Rejection, Stream};

use super::batch::{Classified, NewBlock};
use super::cache::{BlockCache, VerifiedBlock, is_worth_checking};
use super::roots::{ClaimedRoot, Guess, Root, check_together};
use crate::budget::Outcome;
use crate::flow::verify::arrival::Arrival;
use crate::flow::verify::state::VerifierState;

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

/// Why a packet is not known to be authentic.
pub(super) enum Failure<'a> {
    Refused(Rejection),
    /// A key that could have signed it awaits the announcement of its period.
    Unannounced(&'a Header),
}

impl Failure<'_> {
    pub(super) fn reason(&self) -> Rejection {
        match self {
            Self::Refused(reason) => *reason,
            Self::Unannounced(_) => Rejection::Unverifiable,
        }
    }
}

impl From<Rejection> for Failure<'_> {
    fn from(reason: Rejection) -> Self {
        Self::Refused(reason)
    }
}

#[inline(always)]
pub(super) fn authenticate<'a>(
    state: &mut VerifierState,
    cache: &mut BlockCache,
    arrival: &Arrival<'a>,
    classified: Result<Classified<'a>, Rejection>,
) -> Result<Authentic<'a>, Failure<'a>> {
    let (packet, datagram) = (classified?, arrival.datagram);
    let header = packet.header;
    let (key, stream) = match cache.find(&header.block, header.signature(datagram)) {
        Some(block) => {
            let proved = prove(block, arrival, &packet);
            if let Some(checked) = packet.new_block {
                let wasted = Outcome::Wasted { surcharge: 0 };
                state.budget.settle(checked.payment, proved.map_or(wasted, |_| Outcome::Unneeded));
            }
            (block.key, proved?)
        }
        None => accept_new_block(state, cache, arrival, &packet)?,
    };
    Ok(Authentic { key, stream, header, datagram })
}

/// The stream under which the packet hangs from a cached block's root.
#[inline(always)]
fn prove(
    block: &mut VerifiedBlock,
    arrival: &Arrival<'_>,
    &Classified { header, hashed, .. }: &Classified<'_>,
) -> Result<Stream, Rejection> {
    let (key, binding, datagram) = (block.key, &block.binding, arrival.datagram);
    let (shape, index, path) = (header.block.shape(), header.leaf.index, header.path(datagram));
    let mut proves =
        |prehash: &Prehash| block.tree.prove(shape, &binding.context, index, prehash, path);
    if let Some((guess, prehash)) = hashed
        && guess.key == key
        && proves(prehash)
    {
        return Ok(guess.stream);
    }
    arrival
        .streams(header.leaf.stream_hint)
        .filter(|&stream| hashed.is_none_or(|(guess, _)| *guess != Guess { key, stream }))
        .find(|stream| proves(&Prehash::new(&binding.leaf(stream, header, datagram))))
        .ok_or(Rejection::BadSignature)
}

/// Caches the packet's block if its root is signed, and returns the key and the stream.
#[inline(never)]
fn accept_new_block<'a>(
    state: &mut VerifierState,
    cache: &mut BlockCache,
    arrival: &Arrival<'_>,
    packet: &Classified<'a>,
) -> Result<(usize, Stream), Failure<'a>> {
    let header @ Header { block, leaf, .. } = packet.header;
    let payment = match (packet.new_block, state.keys.likeliest(block)) {
        (Some(checked), _) => checked.payment,
        (None, None) => return Err(unannounced_or(Rejection::Stale, state, arrival, header)),
        (None, Some(key)) => {
            is_worth_checking(state, cache, header)?;
            let cost = state.keys[key].cost(block);
            state
                .budget
                .pay_alone(cost, arrival.sender, arrival.time)
                .ok_or(Rejection::Throttled)?
        }
    };
    let found;
    let root = match packet.new_block.and_then(NewBlock::root) {
        Some(root) => Some(root),
        None => {
            found = check_other_guesses(state, arrival, packet);
            found.as_ref().and_then(ClaimedRoot::signed)
        }
    };
    let is_of_use = root.is_some_and(|root| {
        state.keys[root.get().guess.key].replay.merits_check(&block.name, leaf.index)
    });
    let outcome = if is_of_use { Outcome::New } else { Outcome::Wasted { surcharge: 0 } };
    state.budget.settle(payment, outcome);

    let root =
        root.ok_or_else(|| unannounced_or(Rejection::BadSignature, state, arrival, header))?;
    cache.insert(root, header, arrival.datagram);
    let Root { guess, message, .. } = root.get();
    state.keys[guess.key].note_run(block);
    // Some marks go to one file alone, so no seal lists any.
    if leaf.mark().is_none() {
        state.note_signed(guess.key, block.name.id, message);
    }
    Ok((guess.key, guess.stream))
}

/// Tries each key and stream that the hints allow and the batch has not tried, one at a time.
/// The packet's payment covers one check, and each further one that fails is charged.
fn check_other_guesses(
    VerifierState { keys, budget, admission, .. }: &mut VerifierState,
    arrival: &Arrival<'_>,
    &Classified { header, hashed, new_block }: &Classified<'_>,
) -> Option<ClaimedRoot> {
    let (block, datagram) = (&header.block, arrival.datagram);
    let (tried, first) = (new_block.and(hashed).map(|(guess, _)| *guess), keys.likeliest(block)?);
    let mut is_paid_for = tried.is_none();
    for key in [first].into_iter().chain(keys.able_to_check(block).filter(|&key| key != first)) {
        let guesses = arrival.streams(header.leaf.stream_hint).map(|stream| Guess { key, stream });
        for guess in guesses.filter(|guess| tried != Some(*guess)) {
            let binding = Binding::new(&keys[key].id, block);
            let leaf = binding.leaf(&guess.stream, header, datagram);
            let mut claim = ClaimedRoot::new((guess, &binding), header, datagram, &[leaf]);
            admission.counters.signature_checks += 1;
            check_together(&keys[key].key, [(&mut claim, header, datagram)].into_iter());
            if claim.signed().is_some() {
                return Some(claim);
            }
            if !std::mem::take(&mut is_paid_for) {
                budget.charge(keys[key].cost(block));
            }
        }
    }
    None
}

/// `reason`, unless a hinted key awaits an announcement that could still come in time.
fn unannounced_or<'a>(
    reason: Rejection,
    state: &VerifierState,
    arrival: &Arrival<'_>,
    header: &'a Header,
) -> Failure<'a> {
    let block = &header.block;
    let mut hinted = state.keys.hinted(block.key_hint, block.name.id).map(|key| &state.keys[key]);
    match hinted.any(|key| key.awaits(block) && key.is_timely(block.name.id, arrival.time)) {
        true => Failure::Unannounced(header),
        false => Failure::Refused(reason),
    }
}
