//! One-time masks. Two signatures under one mask would let anyone swap their fields in a third, so a
//! mask is never stored or cloned, and leaves the pool by being wiped from it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use super::key::SecretKey;
use super::layout::WINDOW_BITS;
use super::wire::Serial;
use crate::bignum::{KEY_STACK, Limb, Number, wiping_stack};
use crate::flow::Stream;
use crate::fork::{Ring, Watch};
use crate::{Error, Timestamp, random};

pub(super) const MAX_MASKS: usize = 1 << 16;
/// The next window's masks are made in the last quarter of this one: four minutes, for 4,096 masks by default.
const LEAD_MILLIS: u64 = 1 << (WINDOW_BITS - 2);
/// A slot has the number and the public value, and then the hash and the root.
const SLOT_HEAD: usize = 3;

pub(super) struct Mask {
    /// Never zero, which a wiped slot has.
    pub(super) number: u64,
    pub(super) value: Zeroizing<[u8; 16]>,
    /// Under the checking prime, and so half as long as the root.
    pub(super) hash: Number,
    pub(super) root: Number,
}

/// Makes a [`Signer`](super::Signer)'s masks, on any thread. Clones fill the same pool.
///
/// The pool is emptied when the machine may have been restored from a snapshot, or cloned: when the
/// kernel [reports](Self::watched_device) that, or when the time that callers bring jumps by more than
/// three seconds. A jump ahead can be told from a pause only while a thread [ticks](Self::tick), or
/// keeps calling [`refill`](Self::refill) at least once a second.
#[derive(Clone)]
pub struct Refiller(Arc<Pool>);

struct Pool {
    key: SecretKey,
    stream: Stream,
    capacity: usize,
    process: u32,
    shelves: Mutex<Shelves>,
}

struct Shelves {
    /// For even and odd windows.
    queues: [Queue; 2],
    last_number: u64,
    watch: Watch,
}

/// A mask that a refiller has set out to make.
struct Wanted {
    window: u64,
    number: u64,
    alarms: u64,
}

struct Queue {
    window: u64,
    masks: Ring,
}

impl Refiller {
    /// Makes one mask, in the time of one RSA signature, or returns `false` if none is needed now.
    ///
    /// A mask is for 17 minutes of the clock, so call this every so often even if nothing is signed.
    /// After a fork it does nothing in the child, where the signer gives a new one.
    pub fn refill(&self, now: Timestamp) -> Result<bool, Error> {
        let wanted = self.shelves().and_then(|mut shelves| shelves.wanted(self.0.capacity, now));
        let Some(Wanted { window, number, alarms }) = wanted else { return Ok(false) };
        wiping_stack::<KEY_STACK, _>(|| {
            let mask = self.make(window, number)?;
            if let Some(mut shelves) = self.shelves().filter(|held| held.watch.alarms() == alarms) {
                shelves.queues[window as usize % 2].push(window, &mask);
            }
            Ok(true)
        })
    }

    /// Tells the pool the time, and promises to do so again within a second. Returns whether the pool
    /// has been emptied since the last tick.
    pub fn tick(&self, now: Timestamp) -> bool {
        self.shelves().is_some_and(|mut shelves| {
            shelves.drop_if_copied(now);
            shelves.watch.note_tick()
        })
    }

    /// Where the kernel reports a restored virtual machine: `/dev/vmclock0` or `/dev/kmsg`. It is `None`
    /// if this process may read neither.
    pub fn watched_device(&self) -> Option<&'static str> {
        self.shelves()?.watch.device()
    }

    /// How many commands could be signed the fast way at `now`.
    pub fn ready(&self, now: Timestamp) -> usize {
        let window = (now.as_micros() / 1000) >> WINDOW_BITS;
        let of_window = |shelves: MutexGuard<'_, Shelves>| {
            shelves
                .queues
                .iter()
                .find(|queue| queue.window == window)
                .map(|queue| queue.masks.len())
        };
        self.shelves().and_then(of_window).unwrap_or(0)
    }

    pub(super) fn new(key: &SecretKey, stream: Stream, capacity: usize) -> Self {
        let slot_len = SLOT_HEAD + 3 * key.secret.checking_prime().len();
        let queues = [0, 1].map(|window| Queue { window, masks: Ring::new(capacity, slot_len) });
        let shelves = Mutex::new(Shelves { queues, last_number: 0, watch: Watch::new(capacity) });
        Self(Arc::new(Pool {
            key: key.clone(),
            stream,
            capacity,
            process: std::process::id(),
            shelves,
        }))
    }

    /// In the child of a fork, starts again with an empty pool.
    pub(super) fn disown_inherited(&mut self) {
        if self.0.process != std::process::id() {
            *self = Self::new(&self.0.key, self.0.stream, self.0.capacity);
        }
    }

    /// The oldest mask for a command of this `date`, or the number for one that has to be made.
    pub(super) fn take(
        &mut self,
        date: Timestamp,
        last: Serial,
        now: Timestamp,
    ) -> Result<Mask, u64> {
        self.disown_inherited();
        let mut shelves = self.0.shelves.lock().unwrap_or_else(PoisonError::into_inner);
        shelves.drop_if_copied(now);
        let queue = shelves.queue((date.as_micros() / 1000) >> WINDOW_BITS);
        // Numbers order the commands of one millisecond, and a mask can be finished after a later one.
        let keeps_order = |mask: &Mask| date != last.signed_at() || mask.number >= last.number();
        std::iter::from_fn(|| queue.pop()).find(keeps_order).ok_or_else(|| shelves.next_number(now))
    }

    /// Its value comes straight from the operating system, so no copy of the key or of the process repeats it.
    pub(super) fn make(&self, window: u64, number: u64) -> Result<Mask, Error> {
        let value = Zeroizing::new(random::array()?);
        let (key, public) = (&self.0.key, self.0.key.public_key());
        let hash = public.rsa().modulus.draw(&mut public.mask_hash_stream(
            &self.0.stream,
            (window, number),
            &value,
        ));
        Ok(Mask {
            number,
            value,
            root: key.root(&hash)?,
            hash: key.secret.checking_prime().reduce(&hash),
        })
    }

    /// `None` in the child of a fork, where a thread that is gone may hold the lock.
    fn shelves(&self) -> Option<MutexGuard<'_, Shelves>> {
        (self.0.process == std::process::id())
            .then(|| self.0.shelves.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[cfg(test)]
    pub(super) fn put(&self, window: u64, mask: &Mask) {
        self.shelves().unwrap().queue(window).push(window, mask);
    }
}

impl Shelves {
    fn drop_if_copied(&mut self, now: Timestamp) {
        if self.watch.raises_alarm(Some(now)) {
            self.queues.iter_mut().for_each(|queue| queue.masks.clear());
        }
    }

    fn wanted(&mut self, capacity: usize, now: Timestamp) -> Option<Wanted> {
        self.drop_if_copied(now);
        let millis = now.as_micros() / 1000;
        let (present, soon) = (millis >> WINDOW_BITS, (millis + LEAD_MILLIS) >> WINDOW_BITS);
        // This wipes the masks of the window that has ended.
        self.queue(present + 1);
        let lengths = [present, soon].map(|window| (self.queue(window).masks.len(), window));
        let (len, window) = lengths[0].min(lengths[1]);
        if len >= capacity {
            self.watch.note_poll();
            return None;
        }
        Some(Wanted { window, number: self.next_number(now), alarms: self.watch.alarms() })
    }

    fn queue(&mut self, window: u64) -> &mut Queue {
        let queue = &mut self.queues[window as usize % 2];
        if queue.window != window {
            queue.masks.clear();
            queue.window = window;
        }
        queue
    }

    fn next_number(&mut self, now: Timestamp) -> u64 {
        self.last_number = now.as_micros().max(self.last_number + 1).min((1 << 56) - 1);
        self.last_number
    }
}

impl Queue {
    /// A mask that is too late, or one too many, is dropped.
    fn push(&mut self, window: u64, mask: &Mask) {
        if window != self.window {
            return;
        }
        self.masks.push(|slot| {
            let (head, numbers) = slot.split_at_mut(SLOT_HEAD);
            let (halves, (hash, root)) =
                (mask.value.as_chunks().0, numbers.split_at_mut(mask.hash.len()));
            head.copy_from_slice(&[
                mask.number,
                Limb::from_ne_bytes(halves[0]),
                Limb::from_ne_bytes(halves[1]),
            ]);
            hash.copy_from_slice(&mask.hash);
            root.copy_from_slice(&mask.root);
        });
    }

    fn pop(&mut self) -> Option<Mask> {
        self.masks.pop(|slot| {
            let (hash, root) = slot[SLOT_HEAD..].split_at((slot.len() - SLOT_HEAD) / 3);
            let mut mask = Mask {
                number: slot[0],
                value: Zeroizing::default(),
                hash: Number::new(hash, hash.len()),
                root: Number::new(root, root.len()),
            };
            mask.value.copy_from_slice([slot[1], slot[2]].map(Limb::to_ne_bytes).as_flattened());
            mask
        })
    }
}

impl fmt::Debug for Refiller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Refiller({})", self.0.key.public_key().id())
    }
}
