//! The bytes of a forward-secure secret key. Positions follow from the period, and are not stored.

use zeroize::Zeroizing;

use super::layers::{Epochs, Layers};
use super::nodes::{Nodes, Plan};
use super::optisum::{OptiSum, PartialTree};
use super::seeds::Seeds;
use super::{Depths, Public, Schedule};
use crate::bytes::Reader;
use crate::key::{KeyError, KeySpec};
use crate::scheme::Verify;
use crate::{Error, hash};

const VERSION: u8 = 1;
const CHECK_LABEL: &str = "sigcast/1/forward-file";

/// The state that a key file stores.
pub(super) struct State {
    pub(super) period: u64,
    /// The present period's leaf seed and its proof. Both are empty once the key has ended.
    pub(super) seed: Zeroizing<Vec<u8>>,
    pub(super) proof: Vec<u8>,
    /// The trees, which stand at the period after the present one.
    pub(super) ahead: Layers,
}

pub(super) fn encode(public: &Public, state: &State) -> Zeroizing<Vec<u8>> {
    let (ahead, spec) = (&state.ahead, state.ahead.periods.plan.spec.encode());
    let period = state.period.to_be_bytes();
    let mut fields = vec![public.encode(), &spec, &period, &state.seed, &state.proof];
    fields.extend(tree_fields(&ahead.periods));
    if let Some(Epochs { tree, endorsement, next }) = &ahead.epochs {
        fields.extend(tree_fields(tree));
        fields.push(endorsement);
        let partial = [&next.top, &next.first, &next.growing];
        fields.extend(partial.map(|nodes| nodes.lowest().as_flattened()));
    }
    // The capacity is final, so that no unwiped copy is left behind.
    let len = 33 + fields.iter().map(|field| 4 + field.len()).sum::<usize>();
    let mut bytes = Zeroizing::new(Vec::with_capacity(len));
    bytes.push(VERSION);
    for field in fields {
        bytes.extend((field.len() as u32).to_be_bytes());
        bytes.extend_from_slice(field);
    }
    let check = hash::labelled(CHECK_LABEL, &[&bytes]);
    bytes.extend(check);
    bytes
}

fn tree_fields(tree: &OptiSum) -> [&[u8]; 4] {
    [&tree.seeds.stored[..], tree.top.lowest(), tree.current.lowest(), tree.next.lowest()]
        .map(<[_]>::as_flattened)
}

pub(super) fn decode(bytes: &[u8]) -> Result<(Public, State), Error> {
    let refuse = |why| KeyError::invalid("forward-secure key", why);
    let content = bytes
        .split_last_chunk::<32>()
        .filter(|(content, check)| hash::labelled(CHECK_LABEL, &[content]) == **check);
    let (content, _) = content.ok_or_else(|| refuse("is damaged or cut short"))?;
    let content =
        content.strip_prefix(&[VERSION]).ok_or_else(|| refuse("is of a later version"))?;
    let mut fields = Fields(Reader(content));
    let public = Public::decode(fields.next().unwrap_or_default())?;
    let state = fields.state(&public).filter(|_| fields.0.0.is_empty());
    Ok((public, state.ok_or_else(|| refuse("has parts that do not belong together"))?))
}

struct Fields<'a>(Reader<'a>);

impl<'a> Fields<'a> {
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.long_string()
    }

    fn state(&mut self, public: &Public) -> Option<State> {
        let (schedule, spec): (Schedule, _) = (public.schedule, KeySpec::decode(self.next()?)?);
        let period = Some(u64::from_be_bytes(self.next()?.try_into().ok()?))
            .filter(|&period| period <= schedule.periods())?;
        let seed_len = if period < schedule.periods() { 32 } else { 0 };
        let seed = self.next().filter(|seed| seed.len() == seed_len)?;
        let proof = self.next()?.to_vec();

        // The trees stand one period ahead. At the last period they stay, without their seeds.
        let (Depths { upper, lower }, has_ended) =
            (schedule.depths(), period + 1 >= schedule.periods());
        let (epoch, leaf) = ((period + 1) >> lower, (period + 1) % (1 << lower));
        let plan = |id, depth| Plan { id, spec, depth };
        let id = if upper == 0 { public.id } else { public.id.of_epoch(epoch) };
        let periods = self.tree(plan(id, lower), leaf, has_ended)?;
        let mut epochs = || {
            let (tree, endorsement) =
                (self.tree(plan(public.id, upper), epoch + 1, has_ended)?, self.next()?.to_vec());
            let plan = plan(public.id.of_epoch(epoch + 1), lower);
            let (top, first) =
                (self.nodes(&plan, plan.top())?, self.nodes(&plan, plan.subtree(0))?);
            let growing = self.nodes(&plan, plan.subtree(top.filled))?;
            let is_whole = (top.filled == 0 || first.filled == first.capacity())
                && growing.filled < growing.capacity();
            let next = PartialTree { plan, top, first, growing };
            is_whole.then_some(Epochs { tree, endorsement, next })
        };
        let epochs = if upper == 0 { None } else { Some(epochs()?) };
        Some(State { period, seed: seed.to_vec().into(), proof, ahead: Layers { periods, epochs } })
    }

    fn tree(&mut self, plan: Plan, leaf: u64, has_ended: bool) -> Option<OptiSum> {
        let (stored, []) = self.next()?.as_chunks() else { return None };
        let present = if has_ended { 1 << plan.depth } else { leaf };
        let seeds = Seeds { leaf: present, stored: stored.to_vec().into() };
        let (top, subtree) = (self.nodes(&plan, plan.top())?, leaf >> plan.split());
        let current = self.nodes(&plan, plan.subtree(subtree))?;
        let next = self.nodes(&plan, plan.subtree(subtree + 1))?;
        let is_whole = stored.len() == plan.depth as usize + 1
            && [&top, &current].iter().all(|nodes| nodes.filled == nodes.capacity());
        is_whole.then_some(OptiSum { plan, seeds, top, current, next })
    }

    fn nodes(&mut self, plan: &Plan, mut nodes: Nodes) -> Option<Nodes> {
        let (lowest, []) = self.next()?.as_chunks() else { return None };
        lowest.get(nodes.capacity() as usize).is_none().then(|| {
            lowest.iter().for_each(|digest| nodes.push(&plan.id, *digest));
            nodes
        })
    }
}
