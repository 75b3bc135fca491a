//! A broker's topic as a sink. One batch is filled while a thread publishes the one before.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::link::Link;
use super::message::Message;
use super::{BrokerUrl, Publisher};
use crate::batch::{Batch, Origin};
use crate::endpoint::Transport;
use crate::endpoint::health::{Backlog, Patience, Room};
use crate::endpoint::sink::{Ending, Failures, Refused, Sink};
use crate::os::{self, lock};
use crate::{console, stopping, units};

const TICK: Duration = Duration::from_millis(100);
/// A broker that has held one batch for this long is stuck.
const STALL: Duration = Duration::from_secs(3);
/// An input that cannot wait loses what would fill the batch past this.
const MAX_BYTES: usize = 32 << 20;

pub(super) struct BrokerSink {
    url: BrokerUrl,
    description: String,
    link: Arc<Link>,
    patience: Patience,
    filling: Batch,
    shared: Arc<Shared>,
    failures: Failures,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The next batch for the thread.
    queued: Batch,
    publishing: Option<Publishing>,
    refused: Vec<Refused>,
    failure: Option<anyhow::Error>,
    has_failed: bool,
    closes: bool,
}

struct Publishing {
    oldest: u64,
    len: usize,
    since: Instant,
}

impl BrokerSink {
    pub(super) fn open(url: &BrokerUrl, patience: Patience) -> Result<Self> {
        let link = Arc::new(Link::new(url.to_string()));
        let publisher = url.connect(link.clone()).with_context(|| format!("cannot write {url}"))?;
        let (description, shared) = (publisher.describe(), Arc::<Shared>::default());
        let own = shared.clone();
        os::spawn("publisher", move || own.serve(publisher))?;
        let (filling, failures) = Default::default();
        Ok(Self { url: url.clone(), description, link, patience, filling, shared, failures })
    }

    fn is_stuck(&self) -> bool {
        lock(&self.shared.state).publishing.as_ref().is_some_and(|it| it.since.elapsed() > STALL)
    }

    /// The messages that the broker has yet to take or refuse.
    fn unconfirmed(&self) -> usize {
        let state = lock(&self.shared.state);
        self.filling.len() + state.queued.len() + state.publishing.as_ref().map_or(0, |it| it.len)
    }
}

impl Shared {
    fn serve(&self, mut publisher: Box<dyn Publisher>) {
        let (mut batch, mut state) = (Batch::default(), lock(&self.state));
        while !state.closes {
            let Some(oldest) = oldest(&state.queued) else {
                state = self.wait_while(state, TICK, |state| state.queued.is_empty());
                if state.queued.is_empty() {
                    drop(state);
                    publisher.idle();
                    state = lock(&self.state);
                }
                continue;
            };
            batch.clear();
            std::mem::swap(&mut batch, &mut state.queued);
            state.publishing = Some(Publishing { oldest, len: batch.len(), since: Instant::now() });
            self.changed.notify_all();
            drop(state);
            let outcome = publisher.publish(&batch);
            state = lock(&self.state);
            self.changed.notify_all();
            match outcome {
                Ok(refused) => state.refused.extend(refused.into_iter().filter_map(|(at, why)| {
                    let origin = batch.get(at)?;
                    Some(Refused {
                        message: crate::Kept::default().holding(&origin, origin.body()),
                        why,
                    })
                })),
                Err(cause) => return (state.failure, state.has_failed) = (Some(cause), true),
            }
            state.publishing = None;
        }
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        wait: Duration,
        is_waiting: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed
            .wait_timeout_while(state, wait, is_waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }
}

impl Room for Shared {
    fn wait(&self, wait: Duration) {
        let is_full = |state: &mut State| !state.queued.is_empty() && !state.has_failed;
        drop(self.wait_while(lock(&self.state), wait, is_full));
    }
}

impl Sink for BrokerSink {
    fn announce(&self) {
        console::info(format!("writing to {}, {}", self.url, self.description));
    }

    fn write(&mut self, origin: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        let mut message = Message { payload: Some(datagram), ..origin.message() };
        self.url.fit(&mut message);
        self.failures.unsent +=
            u64::from(!keep(&mut self.filling, self.patience, origin, &message));
        Ok(())
    }

    fn publish(&mut self, origin: &Origin<'_>, message: &Message<'_>) -> Result<()> {
        self.failures.unsent += u64::from(!keep(&mut self.filling, self.patience, origin, message));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut state = lock(&self.shared.state);
        if let Some(cause) = state.failure.take() {
            return Err(cause.context(format!("cannot write {}", self.url)));
        }
        if state.queued.is_empty() && !self.filling.is_empty() {
            std::mem::swap(&mut state.queued, &mut self.filling);
            self.shared.changed.notify_all();
        }
        Ok(())
    }

    fn backlog(&self) -> Option<Backlog<'_>> {
        let is_waited_for = match self.patience {
            Patience::Endless => true,
            Patience::Brief => !self.is_stuck(),
            Patience::None => false,
        };
        let retry_after = Duration::from_millis(if self.is_stuck() { 50 } else { 1 });
        let holds_up_input = is_waited_for && self.filling.is_full();
        self.oldest_held().map(|_| Backlog::of(&*self.shared, holds_up_input, retry_after))
    }

    fn oldest_held(&self) -> Option<u64> {
        let state = lock(&self.shared.state);
        let refused = state.refused.iter().map(|refused| refused.message.origin().item.number);
        let waiting = [
            oldest(&self.filling),
            oldest(&state.queued),
            state.publishing.as_ref().map(|it| it.oldest),
        ];
        waiting.into_iter().flatten().chain(refused).min()
    }

    fn take_refused(&mut self) -> Vec<Refused> {
        std::mem::take(&mut lock(&self.shared.state).refused)
    }

    fn review(&mut self) {
        if self.is_stuck() {
            self.link.fail("it takes nothing");
        }
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            self.flush()?;
            self.review();
            let gives_up = self.patience != Patience::Endless || stopping::is_requested();
            if self.unconfirmed() == 0 || gives_up && self.is_stuck() {
                return Ok(());
            }
            let is_busy =
                |state: &mut State| state.publishing.is_some() || !state.queued.is_empty();
            drop(self.shared.wait_while(lock(&self.shared.state), TICK, is_busy));
        }
    }

    fn is_live(&self) -> bool {
        true
    }

    fn failures(&self) -> Failures {
        Failures { down: self.link.is_down().into(), ..self.failures }
    }

    fn finish(mut self: Box<Self>, _: Ending) -> Result<()> {
        self.drain()?;
        let left = self.unconfirmed() as u64;
        ensure!(left == 0, "{} has not confirmed {}", self.url, units::count(left, "message"));
        Ok(())
    }
}

impl Drop for BrokerSink {
    fn drop(&mut self) {
        lock(&self.shared.state).closes = true;
    }
}

/// Returns whether there was room. An input that waits has been held up long before the limit.
fn keep(batch: &mut Batch, patience: Patience, origin: &Origin<'_>, message: &Message<'_>) -> bool {
    let has_room = patience == Patience::Endless || batch.held_bytes() < MAX_BYTES;
    if has_room {
        batch.push_message(message).number = origin.item.number;
    }
    has_room
}

fn oldest(batch: &Batch) -> Option<u64> {
    batch.items.iter().map(|item| item.number).min()
}
