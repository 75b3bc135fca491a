//! A bounded queue with gated service: whenever the signer is free, it takes all that waits.

use std::collections::VecDeque;
use std::sync::Mutex;

use sigcast_io::os::lock;
use tokio::sync::Notify;

pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    bound: usize,
    arrived: Notify,
}

struct State<T> {
    waiting: VecDeque<T>,
    is_closed: bool,
}

impl<T> Queue<T> {
    pub(super) fn new(bound: usize) -> Self {
        let state = State { waiting: VecDeque::new(), is_closed: false };
        Self { state: state.into(), bound, arrived: Notify::new() }
    }

    /// Returns whether there was room.
    #[must_use]
    pub(super) fn push(&self, request: T) -> bool {
        let mut state = lock(&self.state);
        let has_room = state.waiting.len() < self.bound && !state.is_closed;
        if has_room {
            state.waiting.push_back(request);
            self.arrived.notify_one();
        }
        has_room
    }

    /// Returns once a request waits; or `false`, once none does and none can come.
    ///
    /// A batch is never delayed to grow. The yield only lets in the requests whose bytes have already arrived.
    pub(super) async fn has_work(&self) -> bool {
        while self.waiting() == 0 {
            if lock(&self.state).is_closed {
                return false;
            }
            self.arrived.notified().await;
        }
        tokio::task::yield_now().await;
        true
    }

    pub(super) fn take(&self, most: usize) -> Vec<T> {
        let waiting = &mut lock(&self.state).waiting;
        waiting.drain(..most.min(waiting.len())).collect()
    }

    pub(super) fn waiting(&self) -> usize {
        lock(&self.state).waiting.len()
    }

    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.arrived.notify_one();
    }
}
