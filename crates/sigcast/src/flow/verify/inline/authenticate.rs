//! Decides whether one packet is authentic: one signature check a block, and one hash a node.

use sigcast_core::packet::binding::Binding;
use sigcast_core::packet::wire::Header;
use sigcast_core::tree::Prehash;
use sigcast_core::{Rejection, Stream};

use super::batch::Classified;
use super::cache::{BlockCache, VerifiedBlock, is_worth_checking};
use super::roots::{ClaimedRoot, Guess, Root, SignedRoot, check_together};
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
        Some(block) if packet.new_block.is_none() => (block.key, prove(block, arrival, &packet)?),
        _ => accept_new_block(state, cache, arrival, &packet)?,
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
        .filter(|stream| hashed.is_none_or(|(guess, _)| !guess.is(key, stream)))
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
    let payment = match packet.new_block {
        Some(checked) => checked.payment,
        None if state.keys.able_to_check(block).next().is_none() => {
            return Err(unannounced_or(Rejection::Stale, state, arrival, header));
        }
        None => is_worth_checking(state, cache, header).and_then(|()| state.pay(arrival))?,
    };
    let found;
    let root = match packet.new_block.and_then(|checked| checked.root.as_ref()) {
        Some(root) => Some(root),
        None => {
            found = check_other_guesses(state, arrival, packet);
            found.as_ref()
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
    // Some marks go to one file alone, so no seal lists any.
    if leaf.mark().is_none() {
        state.note_signed(guess.key, block.name.id, message);
    }
    Ok((guess.key, guess.stream))
}

/// Tries each key and stream that the hints allow and the batch has not tried, one at a time.
fn check_other_guesses(
    state: &mut VerifierState,
    arrival: &Arrival<'_>,
    &Classified { header, hashed, new_block }: &Classified<'_>,
) -> Option<SignedRoot> {
    let (keys, datagram) = (&state.keys, arrival.datagram);
    let tried = new_block.and(hashed).map(|(guess, _)| guess);
    for key in keys.able_to_check(&header.block) {
        let is_untried = |stream: &Stream| tried.is_none_or(|guess| !guess.is(key, stream));
        for stream in arrival.streams(header.leaf.stream_hint).filter(is_untried) {
            let binding = Binding::new(&keys[key].id, &header.block);
            let leaf = binding.leaf(&stream, header, datagram);
            let claim = ClaimedRoot::new(Guess { key, binding, stream }, header, datagram, &leaf);
            state.admission.counters.signature_checks += 1;
            if let Some(Some(root)) = check_together(&keys[key].key, [claim].into_iter()).pop() {
                return Some(root);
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
