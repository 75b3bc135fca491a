//! A relay's sinks, and which of them each route writes to.
//!
//! This is a packet's last stop in the relay. [`Outputs::write`] gives it to each sink of its route,
//! and the sinks send what they have when the loop calls [`Outputs::flush`].

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use sigcast::Timestamp;
use sigcast_io::{
    Backlog, Ending, Endpoint, Failures, Kept, Message, Origin, Pace, Sink, SinkOptions, clock,
    console, files,
};

use super::pacer::Pacer;
use crate::job::Plan;

#[derive(Default)]
pub(crate) struct Outputs {
    sinks: Vec<Open>,
    /// Positions in `sinks`, for each of the plan's output groups.
    routes: Vec<Vec<usize>>,
    /// The sinks written to since the last flush, or with a backlog; of a thousand, most are neither.
    dirty: Vec<usize>,
    any_live: bool,
    failures_of_closed: Failures,
    pacer: Option<Pacer>,
    /// Counts the times that files have begun.
    pub(crate) generation: u64,
    selection: Option<Selection>,
    /// Dead letters, and the messages that no output could carry and that did not become one.
    pub(crate) buried: u64,
    pub(super) unfit: u64,
    pub(super) has_told_of_unfit: bool,
}

/// Some of the files that grow in place.
#[derive(Clone, Copy)]
pub(crate) enum Selection {
    All,
    /// Those that [`Outputs::find_renamed`] has found.
    Ending,
    /// Those that are new since this generation.
    BegunAfter(u64),
}

pub(crate) struct Open {
    endpoint: Endpoint,
    sink: Box<dyn Sink>,
    is_dirty: bool,
    /// The generation in which the output began, or zero for a file that is continued.
    generation: u64,
    is_ending: bool,
}

impl Outputs {
    pub(crate) fn open(plan: &Plan, input: Pace) -> Result<Self> {
        // A verifier of a stored input is paced by its input alone.
        let is_paced = plan.pace && (input == Pace::Live || plan.job.is_signer());
        let mut outputs = Self { pacer: is_paced.then(Pacer::default), ..Self::default() };
        // A live flow starts on the paths that it has, if it has any.
        let mut additions = outputs.open_sinks(plan, input, input == Pace::Live)?;
        if additions.iter().all(|open| open.sink.failures().down > 0) {
            additions = outputs.prepare(plan, input)?;
        }
        outputs.switch_to(plan, additions).map(|()| outputs)
    }

    /// Opens the sinks that a plan needs beside those already open.
    pub(crate) fn prepare(&self, plan: &Plan, input: Pace) -> Result<Vec<Open>> {
        self.open_sinks(plan, input, false)
    }

    fn open_sinks(&self, plan: &Plan, input: Pace, awaits_interface: bool) -> Result<Vec<Open>> {
        let open: HashSet<_> = self.sinks.iter().map(|open| &open.endpoint).collect();
        let mut added = Vec::new();
        for endpoint in plan.outputs().into_iter().filter(|endpoint| !open.contains(endpoint)) {
            ensure!(
                self.routes.is_empty() || !endpoint.path().is_some_and(files::holds_data),
                "{endpoint} is not empty, and a reload overwrites nothing"
            );
            let options = SinkOptions { awaits_interface, ..plan.sink_options(endpoint, input) };
            let sink = endpoint.open_sink(options)?;
            let generation = if sink.is_continued() { 0 } else { self.generation + 1 };
            let endpoint = endpoint.clone();
            added.push(Open { endpoint, sink, is_dirty: false, generation, is_ending: false });
        }
        Ok(added)
    }

    /// Passes on all that is held, closes the sinks that `plan` does not name, and routes by it.
    pub(crate) fn switch_to(&mut self, plan: &Plan, additions: Vec<Open>) -> Result<()> {
        let mut flushed = self.release(|_| true).and_then(|()| self.flush());
        let wanted: HashMap<_, _> = plan.outputs().into_iter().zip(0..).collect();
        // What a broker has yet to take or refuse would otherwise be acknowledged unseen.
        if self
            .sinks
            .iter()
            .any(|it| it.endpoint.traits().has_topics && !wanted.contains_key(&it.endpoint))
        {
            flushed = flushed.and(self.drain());
        }
        self.sinks.extend(additions);
        let is_unwanted = |open: &mut Open| !wanted.contains_key(&open.endpoint);
        let closed = Vec::from_iter(self.sinks.extract_if(.., is_unwanted));
        for Open { endpoint, .. } in &closed {
            console::notice(format!("{endpoint} is no longer an output"));
        }
        self.generation += 1;
        self.sinks.sort_by_key(|open| wanted[&open.endpoint]);
        self.dirty = Vec::from_iter((0..self.sinks.len()).filter(|&at| self.sinks[at].is_dirty));
        let positions = |group: &[Endpoint]| group.iter().map(|output| wanted[output]).collect();
        self.routes = plan.output_groups().map(positions).collect();
        self.any_live = self.sinks.iter().any(|open| open.sink.is_live());
        flushed.and(self.close(closed, Ending::Whole))
    }

    pub(crate) fn has_any(&self, route: usize, selection: Selection) -> bool {
        self.routes.get(route).into_iter().flatten().any(|&at| self.sinks[at].is_among(selection))
    }

    /// Writes only to these from now on, or with `None` to all again.
    pub(crate) fn select(&mut self, selection: Option<Selection>) -> Result<()> {
        let released = self.release(|_| true);
        self.selection = selection;
        released
    }

    /// Notes which files have been renamed. Where files `end_together`, one ends them all.
    pub(crate) fn find_renamed(&mut self, end_together: bool) {
        let ends_all = end_together && self.sinks.iter().any(|open| open.sink.is_renamed());
        self.sinks.iter_mut().for_each(|open| open.is_ending = ends_all || open.sink.is_renamed());
    }

    /// Ends those files, and begins new ones under their names.
    pub(crate) fn reopen_renamed(&mut self) -> Result<()> {
        self.release(|_| true)?;
        self.generation += 1;
        for open in self.sinks.iter_mut().filter(|open| open.is_among(Selection::Ending)) {
            (open.generation, open.is_ending) = (self.generation, false);
            match open.sink.reopen("a new file begins") {
                Ok(()) => console::info(format!("a new {} begins", open.endpoint)),
                Err(cause) => console::error(format!("{cause:#}; no new file begins")),
            }
        }
        Ok(())
    }

    /// Gives files the packets that they lack.
    pub(crate) fn backfill(&mut self, packets: &[(Endpoint, Kept)]) -> Result<()> {
        for Open { endpoint, sink, .. } in &mut self.sinks {
            for (_, packet) in packets.iter().filter(|(to, _)| to == endpoint) {
                sink.write(&packet.origin(), packet.origin().body())?;
            }
            sink.flush()?;
        }
        Ok(())
    }

    pub(crate) fn any_file_in_place(&self) -> bool {
        self.sinks.iter().any(|open| open.is_among(Selection::All))
    }

    /// Whether any output of a route can carry the payload.
    #[inline]
    pub(crate) fn carries(&self, route: usize, payload: &[u8]) -> bool {
        self.routes[route].iter().any(|&at| self.sinks[at].sink.carries(payload))
    }

    pub(crate) fn announce(&self) {
        self.sinks.iter().for_each(Open::announce);
    }

    /// Whether anything can be seen before the run has finished.
    pub(crate) fn any_live(&self) -> bool {
        self.any_live
    }

    /// Whether someone may be waiting for each datagram of such an input.
    pub(crate) fn is_awaited(&self, input: Pace) -> bool {
        input == Pace::Live || (input != Pace::Stored && self.any_live)
    }

    pub(crate) fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    /// The longest datagram that all of a route's outputs carry within `mtu`.
    #[inline]
    pub(crate) fn room(&self, route: usize, mtu: usize, origin: &Origin<'_>) -> usize {
        let rooms = self.routes[route].iter().map(|&at| self.sinks[at].sink.room(mtu, origin));
        rooms.min().unwrap_or(usize::MAX)
    }

    #[inline]
    pub(crate) fn write(&mut self, route: usize, origin: &Origin<'_>, body: &[u8]) -> Result<()> {
        self.each(route, |sink| sink.write(origin, body))
    }

    /// Writes a message to the `nth` output of a route.
    pub(crate) fn publish(
        &mut self,
        route: usize,
        nth: usize,
        origin: &Origin<'_>,
        message: &Message<'_>,
    ) -> Result<()> {
        let at = self.routes[route][nth];
        let open = &mut self.sinks[at];
        if !open.sink.carries(message.payload.unwrap_or_default()) {
            let name = open.endpoint.to_string();
            return self.take_back(&name, origin, "its payload has several lines, or is too long");
        }
        if !std::mem::replace(&mut open.is_dirty, true) {
            self.dirty.push(at);
        }
        open.sink.publish(origin, message)
    }

    /// The places for dead letters, which are the last group of outputs.
    pub(crate) fn dead_letters(&self) -> Vec<Endpoint> {
        let last = self.routes.last().into_iter().flatten();
        last.map(|&at| self.sinks[at].endpoint.clone()).collect()
    }

    pub(super) fn write_dead_letter(
        &mut self,
        nth: usize,
        origin: &Origin<'_>,
        letter: &Message<'_>,
    ) -> Result<()> {
        self.publish(self.routes.len() - 1, nth, origin, letter)
    }

    /// Deals with what brokers have refused since the last call. Returns whether there was anything.
    pub(crate) fn take_refused(&mut self) -> Result<bool> {
        let mut refused = Vec::new();
        for &at in &self.dirty {
            refused.extend(self.sinks[at].sink.take_refused().into_iter().map(|it| (at, it)));
        }
        for (at, refused) in &refused {
            match self.routes.last().and_then(|last| last.iter().position(|place| place == at)) {
                Some(nth) => self.cut_dead_letter(nth, refused)?,
                None => {
                    let name = self.sinks[*at].endpoint.to_string();
                    self.take_back(&name, &refused.message.origin(), &refused.why)?;
                }
            }
        }
        Ok(!refused.is_empty())
    }

    /// After a flush, a number that is no higher than that of any item that an output has yet to take.
    pub(crate) fn oldest_held(&self) -> u64 {
        self.dirty
            .iter()
            .filter_map(|&at| self.sinks[at].sink.oldest_held())
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Makes what the outputs have taken outlast a power cut.
    pub(crate) fn secure(&mut self) -> Result<()> {
        self.sinks.iter_mut().try_for_each(|open| open.sink.secure())
    }

    /// Like [`Self::write`], but under `--pace` as long after `original` as every other datagram.
    #[inline]
    pub(crate) fn write_paced(
        &mut self,
        route: usize,
        origin: &Origin<'_>,
        datagram: &[u8],
        original: Option<Timestamp>,
    ) -> Result<()> {
        let Some(pacer) = &mut self.pacer else { return self.write(route, origin, datagram) };
        let now = clock::now();
        pacer.push(route, origin, datagram, original.unwrap_or(now), now);
        self.release(|wait| wait.is_zero())
    }

    /// Copies an item that is no datagram. Only a file or pipe has those, and it is the only route.
    pub(crate) fn copy(&mut self, origin: &Origin<'_>) -> Result<()> {
        // Headers and the like, which have no number, must not overtake a paced datagram.
        if origin.item.number == 0 {
            self.release(|_| true)?;
        }
        self.each(0, |sink| sink.copy(origin))
    }

    /// How long until a paced datagram is due, or a backlog is tried again.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.backlogs().map(|backlog| backlog.retry_after).chain(self.until_paced()).min()
    }

    /// Passes on all that is due, as far as that takes no waiting.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.release(|wait| wait.is_zero())?;
        let mut outcome = Ok(());
        self.dirty.retain(|&at| {
            let open = &mut self.sinks[at];
            if outcome.is_ok() {
                outcome = open.sink.flush();
            }
            open.is_dirty = open.sink.backlog().is_some();
            open.is_dirty
        });
        outcome
    }

    /// Waits up to `wait` for an output that holds up the input, and returns whether there is none.
    ///
    /// An input that `is_acknowledged` waits for every backlog that does not say which items it has.
    pub(crate) fn wait_for_room(&mut self, wait: Duration, is_acknowledged: bool) -> Result<bool> {
        let holds_up = |it: &Backlog<'_>| it.holds_up_input || is_acknowledged && !it.is_tracked();
        let Some(backlog) = self.backlogs().find(holds_up) else {
            return Ok(true);
        };
        let others = self.backlogs().filter(|backlog| !holds_up(backlog)).map(|it| it.retry_after);
        let wait = others.chain(self.until_paced()).fold(wait, Duration::min);
        backlog.wait(wait);
        self.flush().map(|()| false)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.backlogs().next().is_some()
    }

    /// Has each output say if it is stuck, or works again.
    pub(crate) fn review(&mut self) {
        self.sinks.iter_mut().for_each(|open| open.sink.review());
    }

    /// The outputs that have missed something, each with its count.
    pub(crate) fn unsent_by_output(&self) -> Vec<(String, u64)> {
        let missing = self.sinks.iter().filter(|open| open.sink.failures().unsent > 0);
        let (endpoints, counts): (Vec<_>, Vec<_>) =
            missing.map(|open| (&open.endpoint, open.sink.failures().unsent)).unzip();
        Endpoint::labels(&endpoints, true).into_iter().zip(counts).collect()
    }

    pub(crate) fn failures(&self) -> Failures {
        let own = Failures { unfit: self.unfit, ..Failures::default() };
        self.sinks
            .iter()
            .fold(self.failures_of_closed + own, |sum, open| sum + open.sink.failures())
    }

    /// Writes all that is held, paced datagrams at their time.
    pub(crate) fn drain(&mut self) -> Result<()> {
        while let Some(wait) = self.flush().map(|()| self.until_paced())? {
            std::thread::sleep(wait);
        }
        self.sinks.iter_mut().try_for_each(|open| open.sink.drain())?;
        if self.take_refused()? { self.drain() } else { self.flush() }
    }

    pub(crate) fn finish(&mut self, ending: Ending) -> Result<()> {
        let sinks = std::mem::take(&mut self.sinks);
        self.dirty.clear();
        self.close(sinks, ending)
    }

    /// Finishes every sink, even after one has failed.
    fn close(&mut self, sinks: Vec<Open>, ending: Ending) -> Result<()> {
        let mut outcome = Ok(());
        for Open { sink, .. } in sinks {
            self.failures_of_closed =
                self.failures_of_closed + Failures { down: 0, ..sink.failures() };
            outcome = outcome.and(sink.finish(ending));
        }
        outcome
    }

    fn backlogs(&self) -> impl Iterator<Item = Backlog<'_>> {
        self.dirty.iter().filter_map(|&at| self.sinks[at].sink.backlog())
    }

    fn until_paced(&self) -> Option<Duration> {
        self.pacer.as_ref()?.until_next(clock::now())
    }

    fn release(&mut self, is_due: impl Fn(Duration) -> bool) -> Result<()> {
        while self.until_paced().is_some_and(&is_due)
            && let Some((route, kept)) = self.pacer.as_mut().and_then(Pacer::pop)
        {
            self.write(route, &kept.origin(), kept.origin().body())?;
            if let Some(pacer) = &mut self.pacer {
                pacer.recycle(kept);
            }
        }
        Ok(())
    }

    #[inline]
    fn each(&mut self, route: usize, act: impl Fn(&mut dyn Sink) -> Result<()>) -> Result<()> {
        self.routes[route].iter().try_for_each(|&at| {
            let open = &mut self.sinks[at];
            if self.selection.is_some_and(|selection| !open.is_among(selection)) {
                return Ok(());
            }
            if !std::mem::replace(&mut open.is_dirty, true) {
                self.dirty.push(at);
            }
            act(&mut *open.sink)
        })
    }
}

impl Open {
    pub(crate) fn announce(&self) {
        self.sink.announce();
    }

    fn is_among(&self, selection: Selection) -> bool {
        self.sink.grows_in_place()
            && match selection {
                Selection::All => true,
                Selection::Ending => self.is_ending,
                Selection::BegunAfter(generation) => self.generation > generation,
            }
    }
}
