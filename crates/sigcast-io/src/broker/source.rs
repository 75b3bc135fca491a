//! Any number of brokers' topics as one source. Each has a thread, which fills a batch at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::link::Link;
use super::{BrokerUrl, Subscriber};
use crate::batch::Batch;
use crate::endpoint::traits::Pace;
use crate::endpoint::{Endpoint, Misses, Source};
use crate::{console, os};

/// At the end, the broker has this long to take the last acknowledgements.
const FAREWELL: Duration = Duration::from_secs(3);

pub(super) struct BrokerSource {
    inputs: Vec<Input>,
    /// Each input's thread sends one batch, and then waits until it has been taken.
    filled: mpsc::Receiver<(usize, Result<Batch>)>,
    /// What durable inputs have sent during a pause, which is one batch each at most.
    parked: VecDeque<(usize, Batch)>,
    batch: Batch,
    /// The batches that have not been acknowledged: the last item's number, the input, and the size.
    unacknowledged: VecDeque<(u64, usize, usize)>,
    items: u64,
    idle: Option<Duration>,
    /// When a read last found something, or was last held up.
    busy_at: Instant,
    read_at: Instant,
}

struct Input {
    endpoint: Endpoint,
    description: String,
    is_durable: bool,
    link: Arc<Link>,
    orders: Arc<Orders>,
    /// Gives the thread an empty batch, which also says that its last one has been taken.
    emptied: mpsc::Sender<Batch>,
}

/// What the relay asks of an input's thread, and what that tells it beside the batches.
#[derive(Default)]
struct Orders {
    to_acknowledge: AtomicUsize,
    closes: AtomicBool,
    is_behind: AtomicBool,
}

impl BrokerSource {
    pub(super) fn open(endpoints: &[&Endpoint]) -> Result<Self> {
        let (send, filled) = mpsc::channel();
        let (mut inputs, mut idles, mut delay) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (at, &endpoint) in endpoints.iter().enumerate() {
            let url = endpoint.downcast::<BrokerUrl>().context("an input is no broker")?;
            let link = Arc::new(Link::new(url.to_string()));
            let subscriber =
                url.subscribe(link.clone()).with_context(|| format!("cannot read {url}"))?;
            let (description, is_durable) = (subscriber.describe(), subscriber.is_durable());
            delay = delay.max(subscriber.delay());
            let (orders, (emptied, empties)) = (Arc::<Orders>::default(), mpsc::channel());
            orders.is_behind.store(subscriber.is_behind(), Ordering::Release);
            let (own, send, name) = (orders.clone(), send.clone(), url.to_string());
            os::spawn("subscriber", move || {
                let give = |batch| _ = send.send((at, Ok(batch)));
                if let Err(cause) = serve(subscriber, &own, &empties, give) {
                    _ = send.send((at, Err(cause.context(format!("cannot read {name}")))));
                }
            })?;
            _ = emptied.send(Batch::default());
            idles.push(url.idle);
            inputs.push(Input {
                endpoint: endpoint.clone(),
                description,
                is_durable,
                link,
                orders,
                emptied,
            });
        }
        let idle =
            idles.into_iter().collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
        let (batch, unacknowledged, now) = (Batch::default(), VecDeque::new(), Instant::now());
        Ok(Self {
            inputs,
            filled,
            parked: VecDeque::new(),
            batch,
            unacknowledged,
            items: 0,
            idle,
            busy_at: now + delay,
            read_at: now,
        })
    }

    /// Makes `batch` the one that is read, which lets the thread of its input send the next.
    fn take(&mut self, at: usize, batch: Batch) {
        _ = self.inputs[at].emptied.send(std::mem::replace(&mut self.batch, batch));
        for item in &mut self.batch.items {
            self.items += 1;
            (item.number, item.input) = (self.items, at);
        }
        self.batch.is_durable = self.inputs[at].is_durable;
        if self.batch.is_durable {
            self.unacknowledged.push_back((self.items, at, self.batch.len()));
        }
    }
}

/// Fills a batch while the relay works on the last one.
fn serve(
    mut subscriber: Box<dyn Subscriber>,
    orders: &Orders,
    empties: &mpsc::Receiver<Batch>,
    give: impl Fn(Batch),
) -> Result<()> {
    let mut batch = Batch::default();
    loop {
        let closes = orders.closes.load(Ordering::Acquire);
        subscriber.acknowledge(orders.to_acknowledge.swap(0, Ordering::AcqRel))?;
        if closes {
            subscriber.close();
            return Ok(());
        }
        let has_room = !batch.is_full();
        subscriber.fetch(has_room.then_some(&mut batch))?;
        orders.is_behind.store(subscriber.is_behind() || !batch.is_empty(), Ordering::Release);
        let wait = if has_room { Duration::ZERO } else { Duration::from_millis(5) };
        if !batch.is_empty()
            && let Ok(empty) = empties.recv_timeout(wait)
        {
            give(std::mem::replace(&mut batch, empty));
        }
    }
}

impl Source for BrokerSource {
    fn announce(&self) {
        for Input { endpoint, description, .. } in &self.inputs {
            console::info(format!("listening on {endpoint}, {description}"));
        }
    }

    fn read(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.batch.clear();
        let was_held_up = self.read_at.elapsed() > Duration::from_secs(1);
        // Asked before the wait, so that an input's last batch cannot slip in between the two.
        let was_behind = self.inputs.iter().any(|it| it.orders.is_behind.load(Ordering::Acquire));
        let filled = match self.parked.pop_front() {
            Some((at, batch)) => Ok((at, Ok(batch))),
            None => self.filled.recv_timeout(wait),
        };
        self.read_at = Instant::now();
        if filled.is_ok() || was_held_up || was_behind || self.misses().down > 0 {
            self.busy_at = self.busy_at.max(self.read_at);
        }
        let Ok((at, batch)) = filled else {
            let has_ended = self.idle.is_some_and(|idle| self.busy_at.elapsed() > idle);
            return Ok((!has_ended).then_some(&self.batch));
        };
        self.take(at, batch?);
        Ok(Some(&self.batch))
    }

    fn read_except_durable(&mut self, wait: Duration) -> Result<Option<&Batch>> {
        self.batch.clear();
        match self.filled.recv_timeout(wait) {
            Ok((at, Ok(batch))) if self.inputs[at].is_durable => self.parked.push_back((at, batch)),
            Ok((at, batch)) => self.take(at, batch?),
            Err(_) => {}
        }
        self.busy_at = self.busy_at.max(Instant::now());
        Ok(Some(&self.batch))
    }

    fn pace(&self) -> Pace {
        Pace::Live
    }

    fn is_durable(&self) -> bool {
        self.inputs.iter().any(|input| input.is_durable)
    }

    fn unacknowledged(&self) -> Option<u64> {
        self.unacknowledged.front().map(|(last, ..)| *last)
    }

    fn acknowledge(&mut self, before: u64) {
        while let Some(&(_, at, len)) =
            self.unacknowledged.front().filter(|(last, ..)| *last < before)
        {
            self.inputs[at].orders.to_acknowledge.fetch_add(len, Ordering::AcqRel);
            self.unacknowledged.pop_front();
        }
    }

    fn misses(&self) -> Misses {
        let links = self.inputs.iter().map(|input| &input.link);
        Misses {
            overflow: links.clone().map(|link| link.dropped.load(Ordering::Relaxed)).sum(),
            down: links.filter(|link| link.is_down()).count() as u64,
            ..Misses::default()
        }
    }

    fn switch_to(&mut self, inputs: &[&Endpoint]) -> Result<()> {
        let is_same = inputs.iter().copied().eq(self.inputs.iter().map(|input| &input.endpoint));
        ensure!(is_same, "changing the brokers that are read needs a restart");
        Ok(())
    }
}

impl Drop for BrokerSource {
    fn drop(&mut self) {
        self.inputs.iter().for_each(|input| input.orders.closes.store(true, Ordering::Release));
        // The channel closes as the last thread ends.
        let deadline = Instant::now() + FAREWELL;
        while self.filled.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {
        }
    }
}
