//! The paper's gated server, for callers that have a thread for each request.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use super::{Issuer, Receipt, Request};
use crate::{Error, Timestamp};

/// Shares one signer among many threads, and has no thread of its own.
///
/// A caller that finds the signer free signs at once. Those who come meanwhile wait, and the first
/// of them then signs for them all.
pub struct Batcher {
    issuer: Issuer,
    bound: usize,
    clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    gate: Mutex<Gate>,
}

#[derive(Default)]
struct Gate {
    waiting: VecDeque<(Request, mpsc::Sender<Turn>)>,
    is_busy: bool,
}

enum Turn {
    ToSign,
    Done(Result<Receipt, Error>),
}

impl Batcher {
    /// At most `bound` requests may wait. `clock` is read once for each batch.
    pub fn new(
        issuer: Issuer,
        bound: usize,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Self {
        Self { issuer, bound, clock: Box::new(clock), gate: Mutex::default() }
    }

    /// Blocks until the request's batch is signed. Past the bound it gives [`Error::Busy`] at once.
    pub fn issue(&self, request: Request) -> Result<Receipt, Error> {
        let (sender, turns) = mpsc::channel();
        let mut gate = self.gate();
        if gate.is_busy && gate.waiting.len() >= self.bound {
            return Err(Error::Busy);
        }
        gate.waiting.push_back((request, sender));
        if !gate.is_busy {
            gate.call_next();
        }
        drop(gate);
        loop {
            match turns.recv().map_err(|_| Error::Signing)? {
                Turn::ToSign => self.serve_batch(),
                Turn::Done(outcome) => return outcome,
            }
        }
    }

    /// How many requests wait for the signer to be free.
    pub fn waiting(&self) -> usize {
        self.gate().waiting.len()
    }

    fn serve_batch(&self) {
        let mut gate = self.gate();
        let count = gate.waiting.len().min(self.issuer.capacity());
        let (requests, senders): (Vec<_>, Vec<_>) = gate.waiting.drain(..count).unzip();
        drop(gate);
        // A caller's signer or clock that panics must not leave the others waiting for good.
        let signed =
            catch_unwind(AssertUnwindSafe(|| self.issuer.sign(&requests, None, (self.clock)())));
        self.gate().call_next();
        let outcomes: Vec<_> = match signed.unwrap_or(Err(Error::Signing)) {
            Ok(receipts) => receipts.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); count],
        };
        for (sender, outcome) in senders.into_iter().zip(outcomes) {
            let _ = sender.send(Turn::Done(outcome));
        }
    }

    fn gate(&self) -> MutexGuard<'_, Gate> {
        self.gate.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gate {
    /// Whoever waits is blocked in `issue`, and so still listens.
    fn call_next(&mut self) {
        self.is_busy =
            self.waiting.front().is_some_and(|(_, first)| first.send(Turn::ToSign).is_ok());
    }
}

impl fmt::Debug for Batcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}
