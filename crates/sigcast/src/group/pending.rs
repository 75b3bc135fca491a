//! One flow's packets while they wait for a check, and the choice of the check that settles most of them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::epoch::EpochKey;
use super::seen::Mark;
use super::trailer::{Claim, Form, MAX_COUNT, SaltedTree, Stamp, Trailer};
use crate::flow::Rejection;
use crate::hash::Digest;
use crate::tree::Tree;

/// This bounds the leaves of packets that were passed over.
const LEAVES_FOR_EACH_HELD: usize = 8;

#[derive(Default)]
pub(super) struct Pending {
    held: VecDeque<Held>,
    /// Of the flow's window packets in the order of arrival, from 255 before the first that is held.
    leaves: VecDeque<Digest>,
    /// How many have left the front of `leaves`.
    forgotten: usize,
}

pub(super) struct Held {
    pub(super) tag: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) key: Arc<EpochKey>,
    pub(super) stamp: Stamp,
    pub(super) claim: Claim,
    pub(super) mark: Mark,
    /// The packet's part of a check, in 256ths.
    pub(super) weight: usize,
    pub(super) state: State,
    /// Only a window's packet has one, and only its first copy.
    pub(super) window: Option<Place>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The number of the packet's leaf.
    position: usize,
    /// How many of the leaves before that are known to be what the packet covers.
    reach: usize,
}

pub(super) enum State {
    Waiting,
    /// For the check of this claim: its own, or that of a later packet which covers it.
    Checking(Digest),
    /// By its own signature, or as the packet of this index in another's window.
    Valid(Option<(Arc<Cover>, u8)>),
    Refused(Rejection),
}

/// A window whose signature has verified.
pub(super) struct Cover {
    stamp: Stamp,
    signature: Vec<u8>,
    leaf: Digest,
    earlier: u8,
    salted: SaltedTree,
    tree: Tree,
}

impl Pending {
    /// Works out the packet's place and weight. A packet that shares a check with others weighs little.
    pub(super) fn push(&mut self, mut held: Held, trailer: &Trailer<'_>) -> &Held {
        let Claim { leaf, id, .. } = held.claim;
        if let Form::Window { earlier, root } = trailer.form
            && !self.has_seen(&leaf)
        {
            let position = self.forgotten + self.leaves.len();
            let tree = self.tree_before(position, earlier, trailer);
            let reach = if tree.is_some_and(|(.., own)| own == root) { earlier.into() } else { 0 };
            held.window = Some(Place { position, reach });
            self.leaves.push_back(leaf);
        }
        let twin = self.held.back().filter(|last| last.claim.id == id);
        match twin.map(|twin| &twin.state) {
            _ if !held.is_waiting() => {}
            Some(&State::Checking(awaited)) if awaited == id => held.state = State::Checking(id),
            Some(_) => {}
            None => held.weight = MAX_COUNT / (held.reach() + 1),
        }
        self.held.push_back(held);
        &self.held[self.held.len() - 1]
    }

    /// Keeps only the leaf of a packet for which there is no room. Without it each of the next 255
    /// would need a check of its own, and the queue would stay full.
    pub(super) fn pass_over(&mut self, leaf: Digest) {
        if self.leaves.len() < MAX_COUNT + LEAVES_FOR_EACH_HELD * self.held.len()
            && !self.has_seen(&leaf)
        {
            self.leaves.push_back(leaf);
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.held.iter().any(Held::is_waiting)
    }

    /// The packet whose signature is to be checked next. All that it would settle then wait for that.
    pub(super) fn choose(&mut self) -> Option<&Held> {
        let first = self.held.iter().position(Held::is_waiting)?;
        let candidates = first..self.held.len().min(first + MAX_COUNT);
        let covers_first =
            |held: &Held| held.is_waiting() && held.index_of(&self.held[first]).is_some();
        let chosen = candidates.rev().find(|&at| covers_first(&self.held[at])).unwrap_or(first);
        for at in first..self.held.len() {
            let (held, covering) = (&self.held[at], &self.held[chosen]);
            if held.is_waiting()
                && (held.claim.id == covering.claim.id || covering.index_of(held).is_some())
            {
                self.held[at].state = State::Checking(covering.claim.id);
            }
        }
        Some(&self.held[chosen])
    }

    pub(super) fn settle(&mut self, id: &Digest, outcome: Result<(), Rejection>) {
        let covering = self.held.iter().position(|held| held.claim.id == *id && held.reach() > 0);
        let covering = covering.filter(|_| outcome.is_ok());
        let cover = covering.and_then(|at| self.cover(&self.held[at]));
        for at in 0..self.held.len() {
            let held = &self.held[at];
            self.held[at].state = match held.state {
                State::Waiting | State::Checking(_) if held.claim.id == *id => {
                    outcome.map_or_else(State::Refused, |()| State::Valid(None))
                }
                // If the later packet has failed, this one may still be authentic.
                State::Checking(awaited) if awaited == *id => {
                    let index = covering.and_then(|covering| self.held[covering].index_of(held));
                    let place = cover.clone().zip(index);
                    place.map_or(State::Waiting, |place| State::Valid(Some(place)))
                }
                _ => continue,
            };
        }
    }

    /// A packet that is held with this claim.
    pub(super) fn find(&self, id: &Digest) -> Option<&Held> {
        self.held.iter().find(|held| held.claim.id == *id)
    }

    /// The first packet, once it is decided.
    pub(super) fn pop(&mut self) -> Option<Held> {
        let (State::Valid(_) | State::Refused(_)) = self.held.front()?.state else { return None };
        let first = self.held.pop_front()?;
        let needed = first.window.map_or(0, |own| (own.position + 1).saturating_sub(MAX_COUNT - 1));
        self.leaves.drain(..needed.saturating_sub(self.forgotten));
        self.forgotten = self.forgotten.max(needed);
        Some(first)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Gives back the memory of a burst, and returns whether anything is worth keeping.
    pub(super) fn shrink(&mut self) -> bool {
        self.held = VecDeque::new();
        self.forgotten += self.leaves.drain(..self.leaves.len().saturating_sub(MAX_COUNT)).len();
        self.leaves.shrink_to(MAX_COUNT);
        !self.leaves.is_empty()
    }

    /// A second copy would break the windows that follow it.
    fn has_seen(&self, leaf: &Digest) -> bool {
        self.leaves.iter().rev().take(MAX_COUNT).any(|seen| seen == leaf)
    }

    /// The tree that `trailer`'s window would have over the `count` leaves before number `end`.
    fn tree_before(
        &self,
        end: usize,
        count: u8,
        trailer: &Trailer<'_>,
    ) -> Option<(SaltedTree, Tree, Digest)> {
        let start = end.checked_sub(self.forgotten + usize::from(count)).filter(|_| count > 0)?;
        let (salted, mut tree) =
            (SaltedTree::new(trailer.stamp, &trailer.t1(), count.into()), Tree::default());
        let root = salted.build(&mut tree, self.leaves.range(start..start + usize::from(count)));
        Some((salted, tree, root))
    }

    fn cover(&self, covering: &Held) -> Option<Arc<Cover>> {
        let (trailer, earlier) = (Trailer::parse(&covering.bytes).ok()?, covering.reach() as u8);
        let (salted, tree, _) = self.tree_before(covering.window?.position, earlier, &trailer)?;
        let (stamp, signature) = (trailer.stamp, trailer.signature.into());
        Some(Arc::new(Cover { stamp, signature, leaf: covering.claim.leaf, earlier, salted, tree }))
    }
}

impl Held {
    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    fn reach(&self) -> usize {
        self.window.map_or(0, |place| place.reach)
    }

    /// Where this packet's window has `earlier`. A member of one group, epoch or channel vouches for no other's.
    fn index_of(&self, earlier: &Self) -> Option<u8> {
        let (own, theirs) = (self.window?.position, earlier.window?.position);
        let distance = own.checked_sub(theirs).filter(|&distance| distance > 0)?;
        let is_alike = self.key.digest == earlier.key.digest
            && self.stamp.is_behind_nat == earlier.stamp.is_behind_nat
            && self.stamp.tie == earlier.stamp.tie;
        self.reach().checked_sub(distance).filter(|_| is_alike).map(|index| index as u8)
    }
}

impl Cover {
    /// Writes the window's packet of this index with a trailer that proves it alone.
    pub(super) fn write(&self, index: u8, own: &Trailer<'_>, out: &mut Vec<u8>) {
        let form = Form::Covered {
            earlier: self.earlier,
            index,
            path: &self.salted.path(&self.tree, index),
            t1: own.t1(),
            seconds: own.stamp.seconds,
            covering: self.leaf,
        };
        Trailer { packet: own.packet, stamp: self.stamp, form, signature: &self.signature }
            .write(out);
    }
}
