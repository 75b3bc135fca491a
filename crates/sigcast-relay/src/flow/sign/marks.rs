//! Marks of where a stream starts and ends, so that each of its files verifies alone.

use anyhow::Result;
use hashlink::LinkedHashMap;
use sigcast::flow::{Mark, Outbound, Stream};
use sigcast_io::{Kept, Origin, Pace};

use super::{MAX_STREAMS, SignStage};
use crate::flow::continuation::{Continuation, Position};
use crate::stage::{Outputs, Selection};

/// A stream's numbering.
pub(super) struct Numbered {
    pub(super) outbound: Outbound,
    /// The stream's start is marked in every file of this generation or an earlier one.
    pub(super) generation: u64,
}

/// For each input, its latest stream and a datagram whose addresses and envelope a mark can take.
#[derive(Default)]
pub(super) struct Latest(Vec<Option<(Stream, Kept)>>);

/// A datagram of each stream of an input with many, where block numbers cannot show that all are whole.
pub(super) type Patterns = Option<LinkedHashMap<Stream, Kept>>;

impl Latest {
    /// Only the last datagram of a batch is worth a copy, unless its stream is new.
    #[inline]
    pub(super) fn note(&mut self, stream: Stream, origin: &Origin<'_>, is_last: bool) {
        let input = origin.item.input;
        self.0.resize_with(self.0.len().max(input + 1), || None);
        if is_last || self.0[input].as_ref().is_none_or(|(known, _)| *known != stream) {
            let kept = self.0[input].take().map(|(_, kept)| kept).unwrap_or_default();
            self.0[input] = Some((stream, kept.holding(origin, &[])));
        }
    }

    /// Moves each input that stays to its position after a reload.
    pub(super) fn follow(&mut self, moves: &[Option<usize>]) {
        for (latest, &input) in std::mem::take(&mut self.0).into_iter().zip(moves) {
            if let Some(((stream, mut kept), input)) = latest.zip(input) {
                kept.item_mut().input = input;
                self.note(stream, &kept.origin(), true);
            }
        }
    }
}

impl SignStage {
    pub(super) fn resume(&mut self, continuation: &Continuation) {
        if !self.signer.continue_run(&continuation.end) {
            return;
        }
        let streams = continuation.streams.iter().take(MAX_STREAMS);
        for (&stream, &Position { route, next_sequence }) in streams {
            let outbound = Outbound::new(stream, 0).continuing_at(next_sequence);
            self.outbound.insert(stream, Numbered { outbound, generation: 0 });
            // A stream that stays quiet gets its end mark too.
            if let Some(input) = self.inputs.first_of(route, &stream) {
                let mut pattern = Kept::default();
                pattern.item_mut().input = input;
                self.latest.note(stream, &pattern.origin(), true);
            }
        }
        self.continued = Some(continuation.end.clone());
    }

    /// Numbers a stream that is new, and marks its start in the files that have begun since its last payload.
    #[cold]
    pub(super) fn begin(
        &mut self,
        stream: Stream,
        origin: &Origin<'_>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        if let Some(patterns) = self.patterns.as_mut().filter(|all| all.len() < MAX_STREAMS) {
            patterns.insert(stream, Kept::default().holding(origin, &[]));
        }
        // Manifests may know a stream by its hint alone.
        let continued = self.continued.as_ref().and_then(|end| end.next_sequence(&stream));
        let new = || {
            let outbound = Outbound::new(stream, 0).continuing_at(continued.unwrap_or(0));
            Numbered { outbound, generation: 0 }
        };
        let Numbered { outbound, generation } = self.outbound.remove(&stream).unwrap_or_else(new);
        let (files, is_first) = (Selection::BegunAfter(generation), outbound.next_sequence() == 0);
        self.outbound.insert(stream, Numbered { outbound, generation: outputs.generation });
        if is_first || !outputs.has_any(self.signed_route(origin), files) {
            return Ok(());
        }
        self.write_marks(files, outputs, |stage, outputs| {
            stage.mark(Mark::Start, stream, origin, outputs)
        })
    }

    /// Marks the end of each input's stream in some outputs, while the flow goes on in the others.
    pub(super) fn mark_ends_in(&mut self, files: Selection, outputs: &mut Outputs) -> Result<()> {
        if !(0..=self.inputs.routes()).any(|route| outputs.has_any(route, files)) {
            return Ok(());
        }
        self.mark_late_starts(outputs)?;
        self.write_marks(files, outputs, Self::mark_ends)
    }

    /// The last block of a file says that it is the last. A live flow may have no block open, and
    /// its streams may be recorded apart, so there each gets a mark.
    pub(super) fn end_flow(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.mark_late_starts(outputs)?;
        let streams = self.latest.0.iter().flatten().count();
        let is_alone = self.pace != Pace::Live || (streams == 1 && !self.is_detached);
        self.mark_ends_of_others(outputs)?;
        if !(is_alone && self.signer.has_open_block()) {
            self.mark_ends(outputs)?;
        }
        if self.signer.has_open_block() {
            self.signer.finish(self.now());
        }
        Ok(())
    }

    /// In a file that has had none of a stream's payloads, an end mark alone would say that they are missing.
    fn mark_late_starts(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.each_latest(|stage, stream, origin| {
            let is_late = |numbered: &Numbered| numbered.generation != outputs.generation;
            let is_late = stage.outbound.peek(&stream).is_some_and(is_late);
            if is_late { stage.begin(stream, origin, outputs) } else { Ok(()) }
        })
    }

    fn mark_ends(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.each_latest(|stage, stream, origin| stage.mark(Mark::End, stream, origin, outputs))
    }

    /// Marks the ends of the streams that are not their input's latest.
    fn mark_ends_of_others(&mut self, outputs: &mut Outputs) -> Result<()> {
        let (mut others, mut time) = (self.patterns.take().unwrap_or_default(), None);
        for (stream, kept) in self.latest.0.iter().flatten() {
            others.remove(stream);
            time = time.max(kept.origin().item.time);
        }
        if others.is_empty() {
            return Ok(());
        }
        for (stream, kept) in others {
            self.mark(Mark::End, stream, &kept.dated(time).origin(), outputs)?;
        }
        self.signer.flush(self.now());
        Ok(())
    }

    fn each_latest(
        &mut self,
        mut act: impl FnMut(&mut Self, Stream, &Origin<'_>) -> Result<()>,
    ) -> Result<()> {
        let latest = std::mem::take(&mut self.latest);
        let mut streams = latest.0.iter().flatten();
        let outcome = streams.try_for_each(|(stream, kept)| act(self, *stream, &kept.origin()));
        self.latest = latest;
        outcome
    }

    fn mark(
        &mut self,
        mark: Mark,
        stream: Stream,
        origin: &Origin<'_>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let (room, now) = (self.room(origin, outputs), self.now());
        let Some(Numbered { outbound, .. }) = self.outbound.peek_mut(&stream) else {
            return Ok(());
        };
        outbound.set_max_packet(room);
        self.signer.mark(outbound, mark, now)?;
        let item = self.waiting.items.push_copy(origin, &[]);
        if self.pace == Pace::Live {
            item.time = Some(now);
        }
        self.notices.note_route(self.signed_route(origin));
        Ok(())
    }

    /// All that is held goes to every output first, so that the selection gets only the marks.
    fn write_marks(
        &mut self,
        selection: Selection,
        outputs: &mut Outputs,
        mark: impl FnOnce(&mut Self, &mut Outputs) -> Result<()>,
    ) -> Result<()> {
        self.seal_and_emit(outputs)?;
        outputs.select(Some(selection))?;
        let outcome = mark(self, outputs).and_then(|()| self.seal_and_emit(outputs));
        outputs.select(None).and(outcome)
    }
}
