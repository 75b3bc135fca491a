//! Takes an inline flow's datagrams through four passes, a batch at a time:
//!
//! 1. classify each datagram as a packet, a notice or foreign (`batch`);
//! 2. hash the packets' leaves and low nodes in many lanes (`batch`);
//! 3. check the signatures of all new blocks together (`roots`);
//! 4. in order of arrival, prove each packet under its root (`authenticate`) and admit it (`admit`).

mod admit;
mod authenticate;
mod batch;
mod cache;
mod pending;
mod roots;

use sigcast_core::Timestamp;

use super::arrival::Arrival;
use super::state::VerifierState;
use super::verdict::{Report, Verdict};
use crate::Workers;
use authenticate::{Failure, authenticate};
use batch::Batch;
use cache::BlockCache;
use pending::PendingPackets;

/// Datagrams taken through the passes together: few enough to stay in the processor's cache on
/// one thread, and enough to be worth sharing among several.
const BATCH: usize = 128;
const SHARED_BATCH: usize = 1024;

#[derive(Default)]
pub(crate) struct InlineVerifier {
    batch: Batch,
    cache: BlockCache,
    pending: PendingPackets,
}

/// What becomes of a packet whose period's key has not been announced.
#[derive(Clone, Copy)]
pub(crate) enum Unannounced<'a> {
    /// The packet is refused. Verdicts name their datagram by its position, and not by its tag.
    Refuse,
    Wait,
    /// The packets have waited since these readings of the stopwatch, and go on waiting.
    WaitAgain(&'a [Timestamp]),
}

impl InlineVerifier {
    pub(crate) fn verify(
        &mut self,
        state: &mut VerifierState,
        workers: Option<&dyn Workers>,
        arrivals: &[Arrival<'_>],
        unannounced: Unannounced<'_>,
        report: &mut impl Report,
    ) {
        let may_wait = !matches!(unannounced, Unannounced::Refuse);
        let name = |at: usize| if may_wait { arrivals[at].tag } else { at as u64 };
        let most = if workers.is_some() { SHARED_BATCH } else { BATCH };
        let mut at = 0;
        while at < arrivals.len() {
            let rest = &arrivals[at..arrivals.len().min(at + most)];
            let notice = self.batch.classify(state, &mut self.cache, rest);
            self.batch.hash(&state.keys, workers, rest);
            self.batch.check_roots(state, &mut self.cache, workers, rest);
            for (classified, arrival) in self.batch.classified().zip(rest) {
                match authenticate(state, &mut self.cache, arrival, classified) {
                    Ok(packet) => report(name(at), state.admit(&packet, arrival.time)),
                    Err(Failure::Unannounced(header)) if may_wait => {
                        let since = if let Unannounced::WaitAgain(since) = unannounced {
                            since[at]
                        } else {
                            report(name(at), Verdict::Waiting);
                            state.stopwatch.advance_within(arrival.time, state.options.hold);
                            state.stopwatch.reading()
                        };
                        self.pending.hold(arrival, header, since);
                        self.pending.give_up(state, |_| false, report);
                    }
                    Err(failure) => report(name(at), state.admission.reject(failure.reason())),
                }
                at += 1;
            }
            if let Some(shard) = notice {
                let brought_key = state.read_notice(&shard, &arrivals[at]);
                if may_wait && brought_key == Ok(true) {
                    self.release(state, workers, report);
                }
                report(name(at), state.admission.note_shard(brought_key.map(drop)));
                at += 1;
            }
        }
        // A flow that never pauses is never polled, and its arrivals tell the time.
        if let (Unannounced::Wait, Some(last)) = (unannounced, arrivals.last()) {
            self.poll(state, last.time, report);
        }
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.pending.len() as u64
    }

    /// Refuses the packets that have waited for longer than the options allow.
    pub(crate) fn poll(
        &mut self,
        state: &mut VerifierState,
        now: Timestamp,
        report: &mut impl Report,
    ) {
        state.stopwatch.advance_within(now, state.options.hold);
        let (hold, now) = (state.options.hold, state.stopwatch.reading());
        let is_late = |since| hold.is_some_and(|hold| now.saturating_since(since) > hold);
        self.pending.give_up(state, is_late, report);
    }

    pub(crate) fn finish(&mut self, state: &mut VerifierState, report: &mut impl Report) {
        self.pending.give_up(state, |_| true, report);
    }

    /// Verifies the waiting packets that an announcement has made checkable.
    fn release(
        &mut self,
        state: &mut VerifierState,
        workers: Option<&dyn Workers>,
        report: &mut impl Report,
    ) {
        let released = self.pending.release(&state.keys);
        let (arrivals, since): (Vec<_>, Vec<_>) =
            released.iter().map(|held| (held.arrival(), held.since)).unzip();
        self.verify(state, workers, &arrivals, Unannounced::WaitAgain(&since), report);
    }
}
