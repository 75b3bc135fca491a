//! Acts on verdicts: writes what is authentic, and counts, lists and explains the rest.
//!
//! Each verdict enters at [`VerdictHandler::act`] and ends in [`VerdictHandler::conclude`], at once or after
//! its payload has waited for a proof. An authentic payload goes on to [`Outputs::write`].

use std::collections::HashMap;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{Packet, Shard, Verdict};
use sigcast::key::PublicKey;
use sigcast_io::{Kept, Origin, Pace};

use super::arrivals::Seen;
use super::diagnosis::{Case, Diagnosis};
use super::lists::VerdictList;
use super::parts::{PartId, Parts};
use crate::job::{Plan, Verifying};
use crate::stage::{Inputs, NO_INPUT, Outputs, Spread};
use crate::state::{Floors, ReplayState};

/// A bound on the envelopes of payloads that wait. Only a crafted input gets near it.
const MAX_WAITING_BYTES: usize = 16 << 20;

pub(super) struct Dispatch {
    pub(super) inputs: Inputs,
    pub(super) keys: Vec<PublicKey>,
    pub(super) forwarded_unverified: u64,
    is_detached: bool,
    monitor: bool,
    pub(super) state: ReplayState<Floors>,
    pub(super) verdicts: Option<VerdictList>,
    pub(super) diagnosis: Diagnosis,
    parts: Parts,
    spread: Spread,
    /// How each payload came that is waiting for its manifest, by tag.
    waiting: HashMap<u64, (Kept, Passage)>,
    waiting_bytes: usize,
    spare: Vec<Kept>,
}

/// Where a payload goes in the output, and whether monitoring has already put it there. A reload
/// may switch monitoring while the payload waits.
#[derive(Clone, Copy)]
struct Passage {
    part: PartId,
    is_forwarded: bool,
}

/// Takes the verdicts of one call to the receiver. After an error, nothing more is written.
pub(super) struct VerdictHandler<'a> {
    dispatch: &'a mut Dispatch,
    first_tag: u64,
    seen: &'a [Seen<'a>],
    outputs: &'a mut Outputs,
    pub(super) outcome: Result<()>,
}

impl Dispatch {
    pub(super) fn new(plan: &Plan, job: &Verifying, pace: Pace, is_live: bool) -> Result<Self> {
        let verdicts = job.verdicts.as_deref().map(|path| VerdictList::create(path, pace));
        Ok(Self {
            inputs: Inputs::new(plan)?,
            keys: crate::trust::distinct_keys(&job.keys()),
            forwarded_unverified: 0,
            is_detached: !plan.detached.is_empty(),
            monitor: job.monitor,
            state: ReplayState::new(job.state.as_deref(), plan.state_identity()),
            verdicts: verdicts.transpose()?,
            diagnosis: Diagnosis::new(job, pace, is_live, !plan.detached.is_empty()),
            parts: Parts::default(),
            spread: Spread::default(),
            waiting: HashMap::new(),
            waiting_bytes: 0,
            spare: Vec::new(),
        })
    }

    pub(super) fn reload(&mut self, job: &Verifying, inputs: Inputs) {
        let moves = self.inputs.switch_to(inputs);
        for (kept, _) in self.waiting.values_mut() {
            let item = kept.item_mut();
            item.input = moves.get(item.input).copied().flatten().unwrap_or(NO_INPUT);
        }
        self.monitor = job.monitor;
    }

    /// Lists the payloads that are left without a verdict at a stop.
    pub(super) fn list_waiting(&mut self) -> Result<()> {
        let Some(verdicts) = &mut self.verdicts else { return Ok(()) };
        let mut origins = self.waiting.values().map(|(kept, _)| kept.origin());
        origins.try_for_each(|origin| verdicts.note(&origin, &[], &Verdict::Waiting))
    }

    pub(super) fn handler<'a>(
        &'a mut self,
        first_tag: u64,
        seen: &'a [Seen<'a>],
        outputs: &'a mut Outputs,
    ) -> VerdictHandler<'a> {
        VerdictHandler { dispatch: self, first_tag, seen, outputs, outcome: Ok(()) }
    }

    pub(super) fn holds_too_many_headers(&self) -> bool {
        self.parts.is_full() || self.waiting_bytes > MAX_WAITING_BYTES
    }

    pub(super) fn header(&mut self, origin: &Origin<'_>, outputs: &mut Outputs) -> Result<()> {
        self.parts.add(origin, !self.waiting.is_empty(), outputs)
    }
}

impl VerdictHandler<'_> {
    #[inline]
    pub(super) fn act(&mut self, tag: u64, verdict: Verdict<'_>) {
        if self.outcome.is_ok() {
            let waiting = &self.dispatch.waiting;
            let is_waiting = !waiting.is_empty() && waiting.contains_key(&tag);
            let seen = tag.checked_sub(self.first_tag).and_then(|at| self.seen.get(at as usize));
            self.outcome = match seen {
                Some(seen) if !is_waiting => self.act_on_new(tag, seen, &verdict),
                _ => self.act_on_waiting(tag, &verdict),
            };
        }
    }

    /// Acts on a datagram's first verdict.
    #[inline]
    fn act_on_new(&mut self, tag: u64, seen: &Seen<'_>, verdict: &Verdict<'_>) -> Result<()> {
        let Dispatch { inputs, parts, .. } = self.dispatch;
        let part = parts.current;
        let is_shard = seen.is_shard || matches!(verdict, Verdict::Shard | Verdict::Mark);
        if let Some((input, _)) = inputs.get(seen.origin.item.input).filter(|_| !is_shard) {
            input.received += 1;
        }
        // What waits may be forged, but holding it back would put a monitored stream out of order.
        let is_forwarded = self.dispatch.monitor
            && !seen.is_shard
            && matches!(verdict, Verdict::Rejected(_) | Verdict::Waiting | Verdict::BeforeRestart)
            && !Packet::parse(seen.datagram).is_ok_and(|packet| packet.mark().is_some())
            && Shard::parse(seen.datagram).is_err();
        if is_forwarded {
            let packet = Packet::parse(seen.datagram).ok().filter(|_| !self.dispatch.is_detached);
            let proof_len = packet.map_or(0, |packet| seen.datagram.len() - packet.payload_len());
            self.dispatch.forwarded_unverified += 1;
            self.write(&seen.origin, part, &seen.datagram[proof_len..], None)?;
        }
        let passage = Passage { part, is_forwarded };
        if let Verdict::Waiting = verdict {
            let kept = self.dispatch.spare.pop().unwrap_or_default().holding(&seen.origin, &[]);
            self.dispatch.waiting_bytes += kept.heap_bytes();
            self.dispatch.waiting.insert(tag, (kept, passage));
            return Ok(());
        }
        self.conclude(seen, passage, verdict)
    }

    /// Acts on the verdict of a payload that has waited.
    fn act_on_waiting(&mut self, tag: u64, verdict: &Verdict<'_>) -> Result<()> {
        let Some((kept, passage)) = self.dispatch.waiting.remove(&tag) else { return Ok(()) };
        let (origin, arrived) = (kept.origin(), kept.origin().item.time.unwrap_or_default());
        self.conclude(&Seen { origin, datagram: &[], arrived, is_shard: false }, passage, verdict)?;
        self.dispatch.waiting_bytes -= kept.heap_bytes();
        kept.recycle_into(&mut self.dispatch.spare);
        Ok(())
    }

    /// Acts on a datagram's last verdict.
    #[inline]
    fn conclude(&mut self, seen: &Seen<'_>, passage: Passage, verdict: &Verdict<'_>) -> Result<()> {
        let Dispatch { verdicts, inputs, diagnosis, state, keys, spread, .. } = self.dispatch;
        if let Some(verdicts) = verdicts {
            verdicts.note(&seen.origin, seen.datagram, verdict)?;
        }
        match (verdict, inputs.get(seen.origin.item.input).filter(|_| !seen.is_shard)) {
            (Verdict::Delivered(_) | Verdict::Piece, Some((input, _))) => input.first += 1,
            (Verdict::Duplicate, Some((input, _))) => input.duplicate += 1,
            (Verdict::BeforeRestart, _) if diagnosis.is_wanted => state.explain(),
            (Verdict::Rejected(reason), input) => {
                let naming = input.map(|(_, naming)| &*naming);
                diagnosis.explain(*reason, &Case { seen, keys, naming });
            }
            _ => {}
        }
        let Verdict::Delivered(delivery) = verdict else { return Ok(()) };
        state.record_delivery(delivery.key(), delivery.signed_at(), self.outputs.any_live())?;
        let estimate =
            |it: Packet<'_>| spread.original_time(it.signed_at(), it.index(), it.count());
        let original = match self.outputs.is_paced() && !self.dispatch.is_detached {
            true => Packet::parse(seen.datagram).ok().map(estimate),
            false => seen.origin.item.time,
        };
        if passage.is_forwarded {
            return Ok(());
        }
        self.write(&seen.origin, passage.part, delivery.payload(), original)
    }

    #[inline]
    fn write(
        &mut self,
        origin: &Origin<'_>,
        part: PartId,
        payload: &[u8],
        original: Option<Timestamp>,
    ) -> Result<()> {
        let Some((input, _)) = self.dispatch.inputs.get(origin.item.input) else { return Ok(()) };
        self.dispatch.parts.enter(part, self.outputs)?;
        match original {
            Some(_) => self.outputs.write_paced(input.route, origin, payload, original),
            None => self.outputs.write(input.route, origin, payload),
        }
    }
}
