//! The paper's gate: whenever the signer is free, it takes all that waits.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

pub(super) struct Gate<T> {
    queue: Mutex<Queue<T>>,
    bound: usize,
    arrived: Notify,
}

struct Queue<T> {
    waiting: VecDeque<T>,
    is_closed: bool,
}

impl<T> Gate<T> {
    pub(super) fn new(bound: usize) -> Self {
        Self {
            queue: Mutex::new(Queue { waiting: VecDeque::new(), is_closed: false }),
            bound,
            arrived: Notify::new(),
        }
    }

    /// Returns whether there was room.
    #[must_use]
    pub(super) fn enter(&self, request: T) -> bool {
        let mut queue = self.queue();
        let has_room = queue.waiting.len() < self.bound && !queue.is_closed;
        if has_room {
            queue.waiting.push_back(request);
            self.arrived.notify_one();
        }
        has_room
    }

    /// Returns once a request waits; or `false`, once none does and none can come.
    ///
    /// It waits for nobody. It only lets in those whose bytes have already arrived.
    pub(super) async fn has_work(&self) -> bool {
        while self.waiting() == 0 {
            if self.queue().is_closed {
                return false;
            }
            self.arrived.notified().await;
        }
        tokio::task::yield_now().await;
        true
    }

    pub(super) fn take(&self, most: usize) -> Vec<T> {
        let waiting = &mut self.queue().waiting;
        waiting.drain(..most.min(waiting.len())).collect()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue().waiting.len()
    }

    pub(super) fn close(&self) {
        self.queue().is_closed = true;
        self.arrived.notify_one();
    }

    fn queue(&self) -> MutexGuard<'_, Queue<T>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
