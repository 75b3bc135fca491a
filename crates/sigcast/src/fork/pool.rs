//! A pool of one-time secrets, which other threads fill while a signer uses them up.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use zeroize::Zeroizing;

use super::ring::Ring;
use super::watch::Watch;
use crate::{Error, Timestamp};

/// How long [`Refiller::keep_full`] sleeps while the pool is full.
const REST: Duration = Duration::from_millis(10);

/// Makes one kind of one-time secret.
pub(crate) trait Recipe: Send + Sync + 'static {
    /// The length of one secret.
    fn words(&self) -> usize;

    /// The length of a window in microseconds, if a secret is valid for only one window of the clock.
    fn window_micros(&self) -> Option<u64>;

    /// Makes a secret whose first word is not zero. Its randomness must come straight from the
    /// operating system, so that no copy of the key or of the process repeats the secret.
    fn make(&self, label: Label, secret: &mut [u64]) -> Result<(), Error>;
}

/// What the pool decides about a secret before that is made.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) window: u64,
    /// The time in microseconds, raised so that it is never zero and never repeats. It fits 56 bits.
    pub(crate) number: u64,
}

/// The signer's end of a pool.
pub(crate) struct Pool<R> {
    pub(crate) recipe: Arc<R>,
    shared: Arc<Shared>,
}

/// Fills a signer's pool of one-time secrets, on any thread. Those are the masks of a command signer,
/// or the tokens of a group signer. Clones fill the same pool.
///
/// The pool is emptied when the machine may have been restored from a snapshot, or cloned: when the
/// kernel [reports](Self::watched_device) that, or when the time that callers bring jumps by more than
/// three seconds. A jump ahead can be told from a pause only while a thread [ticks](Self::tick), or
/// keeps calling [`refill`](Self::refill) at least once a second.
///
/// After a fork a refiller does nothing in the child, where the signer gives a new one.
#[derive(Clone)]
pub struct Refiller(Arc<Shared>);

/// What [`Refiller::keep_full`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolEvent {
    /// The pool holds this many, and is full for the first time since it was made or emptied.
    Full(usize),
    /// The pool was emptied, because the clock jumped or the machine was restored.
    Emptied,
}

struct Shared {
    recipe: Arc<dyn Recipe>,
    capacity: usize,
    process: u32,
    has_signer: AtomicBool,
    stock: Mutex<Stock>,
}

struct Stock {
    /// One queue for even windows, and one for odd ones.
    queues: [Queue; 2],
    last_number: u64,
    watch: Watch,
}

struct Queue {
    window: u64,
    secrets: Ring,
}

impl<R: Recipe> Pool<R> {
    /// The pool starts empty.
    pub(crate) fn new(recipe: Arc<R>, capacity: usize) -> Self {
        let queue =
            |window, capacity| Queue { window, secrets: Ring::new(capacity, recipe.words()) };
        let queues = [queue(0, capacity), queue(1, recipe.window_micros().map_or(0, |_| capacity))];
        let shared = Shared {
            recipe: recipe.clone(),
            capacity,
            process: std::process::id(),
            has_signer: true.into(),
            stock: Mutex::new(Stock { queues, last_number: 0, watch: Watch::new(capacity) }),
        };
        Self { recipe, shared: shared.into() }
    }

    pub(crate) fn refiller(&mut self) -> Refiller {
        self.disown_inherited();
        Refiller(self.shared.clone())
    }

    /// Takes secrets for `date`, the oldest first, until `read` accepts one. Each is wiped as it
    /// leaves. If none is left, returns the label under which the caller must make one.
    pub(crate) fn take<T>(
        &mut self,
        date: Timestamp,
        now: Timestamp,
        read: impl Fn(&[u64]) -> Option<T>,
    ) -> Result<T, Label> {
        self.disown_inherited();
        let (window, mut stock) = (self.shared.window_at(date), self.shared.lock());
        stock.drop_if_copied(now);
        while let Some(taken) = stock.secrets(window).pop(&read) {
            if let Some(accepted) = taken {
                return Ok(accepted);
            }
        }
        Err(stock.next_label(window, now))
    }

    /// In the child of a fork, starts again with an empty pool.
    fn disown_inherited(&mut self) {
        if self.shared.process != std::process::id() {
            *self = Self::new(self.recipe.clone(), self.shared.capacity);
        }
    }

    /// Lets a test put in a faulty secret, or one secret twice.
    #[cfg(test)]
    pub(crate) fn put(&self, window: u64, fill: impl FnOnce(&mut [u64])) {
        self.shared.lock().secrets(window).push(fill);
    }
}

impl<R> Drop for Pool<R> {
    fn drop(&mut self) {
        self.shared.has_signer.store(false, Ordering::Relaxed);
    }
}

impl Refiller {
    /// Makes one secret, or returns `false` if none is needed now. A mask takes the time of an RSA
    /// signature, and a token about a millisecond. `now` is by the clock that the signer is given.
    ///
    /// A mask is for 17 minutes of the clock, so call this every so often even if nothing is signed.
    pub fn refill(&self, now: Timestamp) -> Result<bool, Error> {
        let Some(mut stock) = self.stock() else { return Ok(false) };
        let Some(label) = self.0.wanted(&mut stock, now) else { return Ok(false) };
        let alarms = stock.watch.alarms;
        drop(stock);

        let mut secret = Zeroizing::new(vec![0; self.0.recipe.words()]);
        self.0.recipe.make(label, &mut secret)?;
        // A secret that was begun before an alarm is in both copies of the machine.
        if let Some(mut stock) = self.stock().filter(|stock| stock.watch.alarms == alarms)
            && let Some(queue) = stock.queues.iter_mut().find(|queue| queue.window == label.window)
        {
            queue.secrets.push(|slot| slot.copy_from_slice(&secret));
        }
        Ok(true)
    }

    /// Makes secrets until the pool is full or `most` are made, and returns how many were made.
    pub fn refill_up_to(&self, most: usize, clock: impl Fn() -> Timestamp) -> Result<usize, Error> {
        let mut made = 0;
        while made < most && self.refill(clock())? {
            made += 1;
        }
        Ok(made)
    }

    /// The whole work of a refilling thread. Blocks until the signer is dropped or a secret cannot be
    /// made, and meanwhile replaces each used secret within 10 ms.
    pub fn keep_full(
        &self,
        clock: impl Fn() -> Timestamp,
        mut report: impl FnMut(PoolEvent),
    ) -> Result<(), Error> {
        let mut was_full = false;
        while self.0.has_signer.load(Ordering::Relaxed) {
            if self.tick(clock()) {
                was_full = false;
                report(PoolEvent::Emptied);
            }
            if !self.refill(clock())? {
                if !std::mem::replace(&mut was_full, true) {
                    report(PoolEvent::Full(self.ready(clock())));
                }
                std::thread::sleep(REST);
            }
        }
        Ok(())
    }

    /// Tells the pool the time, and promises to do so again within a second. Returns whether the pool
    /// has been emptied since the last tick.
    pub fn tick(&self, now: Timestamp) -> bool {
        self.stock().is_some_and(|mut stock| {
            stock.drop_if_copied(now);
            stock.watch.note_tick()
        })
    }

    /// Where the kernel reports a restored virtual machine: `/dev/vmclock0` or `/dev/kmsg`. It is `None`
    /// if this process may read neither.
    pub fn watched_device(&self) -> Option<&'static str> {
        self.stock()?.watch.generation.device()
    }

    /// How many signatures could be made the fast way at `now`.
    pub fn ready(&self, now: Timestamp) -> usize {
        let (window, Some(stock)) = (self.0.window_at(now), self.stock()) else { return 0 };
        let queue = stock.queues.iter().find(|queue| queue.window == window);
        queue.map_or(0, |queue| queue.secrets.len())
    }

    /// `None` in the child of a fork, where a thread that is gone may hold the lock.
    fn stock(&self) -> Option<MutexGuard<'_, Stock>> {
        (self.0.process == std::process::id()).then(|| self.0.lock())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn window_at(&self, time: Timestamp) -> u64 {
        self.recipe.window_micros().map_or(0, |window| time.as_micros() / window)
    }

    /// The secret to make next. The next window's are made in the last quarter of this one.
    fn wanted(&self, stock: &mut Stock, now: Timestamp) -> Option<Label> {
        stock.drop_if_copied(now);
        let lead = Duration::from_micros(self.recipe.window_micros().unwrap_or(0) / 4);
        let (present, soon) = (self.window_at(now), self.window_at(now.saturating_add(lead)));
        // This wipes the secrets of the window that has ended.
        stock.secrets(present + 1);
        let is_soon_shorter = stock.secrets(soon).len() < stock.secrets(present).len();
        let window = if is_soon_shorter { soon } else { present };
        if stock.secrets(window).len() >= self.capacity {
            stock.watch.note_poll();
            return None;
        }
        Some(stock.next_label(window, now))
    }
}

impl Stock {
    fn drop_if_copied(&mut self, now: Timestamp) {
        if self.watch.raises_alarm(now) {
            self.queues.iter_mut().for_each(|queue| queue.secrets.clear());
        }
    }

    /// Wipes the secrets of any other window that had the same queue.
    fn secrets(&mut self, window: u64) -> &mut Ring {
        let queue = &mut self.queues[window as usize % 2];
        if std::mem::replace(&mut queue.window, window) != window {
            queue.secrets.clear();
        }
        &mut queue.secrets
    }

    fn next_label(&mut self, window: u64, now: Timestamp) -> Label {
        self.last_number = now.as_micros().max(self.last_number + 1).min((1 << 56) - 1);
        Label { window, number: self.last_number }
    }
}

impl fmt::Debug for Refiller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refiller").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::{OnceLock, mpsc};

    use super::*;

    /// Its secrets are their labels' numbers. With a refiller, it sets the clock back while it works.
    #[derive(Default)]
    struct Numbers(OnceLock<Refiller>);

    impl Recipe for Numbers {
        fn words(&self) -> usize {
            1
        }

        fn window_micros(&self) -> Option<u64> {
            None
        }

        fn make(&self, label: Label, secret: &mut [u64]) -> Result<(), Error> {
            self.0.get().inspect(|refiller| assert!(refiller.tick(second(1))));
            secret[0] = label.number;
            Ok(())
        }
    }

    fn second(count: u64) -> Timestamp {
        Timestamp::from_micros(count * 1_000_000)
    }

    #[test]
    fn a_secret_that_was_begun_before_an_alarm_stays_out() {
        let mut pool = Pool::new(Arc::new(Numbers::default()), 2);
        let refiller = pool.refiller();
        pool.recipe.0.set(refiller.clone()).unwrap();
        assert!(refiller.refill(second(100)).unwrap());
        assert_eq!(refiller.ready(second(1)), 0);
    }

    #[test]
    fn a_thread_keeps_the_pool_full_across_a_jump_and_ends_with_its_signer() {
        let (mut pool, time) = (Pool::new(Arc::new(Numbers::default()), 3), AtomicU64::new(100));
        let (refiller, (sender, events)) = (pool.refiller(), mpsc::channel());
        let clock = || second(time.load(Ordering::Relaxed));
        let next = || events.recv_timeout(Duration::from_secs(30)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| refiller.keep_full(clock, |event| sender.send(event).unwrap()).unwrap());
            let mut pool = pool;
            assert_eq!(next(), PoolEvent::Full(3));
            time.store(200, Ordering::Relaxed);
            assert_eq!([next(), next()], [PoolEvent::Emptied, PoolEvent::Full(3)]);
            let number = pool.take(clock(), clock(), |secret| Some(secret[0])).ok();
            assert!(number >= Some(second(200).as_micros()));
        });
    }
}
