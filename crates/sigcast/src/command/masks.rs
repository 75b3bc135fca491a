//! One-time masks. Two signatures under one mask would let anyone swap their fields in a third, so a
//! mask is never stored or cloned, and leaves the pool by being wiped from it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use super::key::SecretKey;
use super::layout::WINDOW_BITS;
use crate::bignum::{KEY_STACK, Limb, Number, wiping_stack};
use crate::flow::Stream;
use crate::fork::Ring;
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
        let millis = now.as_micros() / 1000;
        let order = self.shelves().and_then(|mut shelves| {
            let (present, soon) = (millis >> WINDOW_BITS, (millis + LEAD_MILLIS) >> WINDOW_BITS);
            // This wipes the masks of the window that has ended.
            shelves.queue(present + 1);
            let emptiest = [present, soon]
                .map(|window| (shelves.queue(window).masks.len(), window))
                .into_iter()
                .min();
            emptiest
                .filter(|(len, _)| *len < self.0.capacity)
                .map(|(_, window)| (window, shelves.next_number(now)))
        });
        let Some((window, number)) = order else { return Ok(false) };
        wiping_stack::<KEY_STACK, _>(|| {
            let mask = self.make(window, number)?;
            self.shelves()
                .iter_mut()
                .for_each(|shelves| shelves.queues[window as usize % 2].push(window, &mask));
            Ok(true)
        })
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
        let shelves = Mutex::new(Shelves { queues, last_number: 0 });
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

    /// The oldest mask for `window`, or the number for one that has to be made.
    pub(super) fn take(&mut self, window: u64, now: Timestamp) -> Result<Mask, u64> {
        self.disown_inherited();
        let mut shelves = self.0.shelves.lock().unwrap_or_else(PoisonError::into_inner);
        shelves.queue(window).pop().ok_or_else(|| shelves.next_number(now))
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
