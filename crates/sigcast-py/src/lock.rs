//! State that Python's threads may share.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use pyo3::Python;

use crate::error::{Result, bad_value, internal};

const PATIENCE_AFTER_FORK: Duration = Duration::from_secs(2);

/// It is only ever waited for without the GIL, so that the two cannot wait for each other.
pub struct Locked<T> {
    state: Mutex<T>,
    process: u32,
}

impl<T: Send> Locked<T> {
    pub fn new(state: T) -> Self {
        Self { state: state.into(), process: std::process::id() }
    }

    /// A panic may have left replay state or a mask half used, so after one it stays shut.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> Result<R> {
        // The error of a poisoned lock holds it, and so must go before the wait.
        py.detach(|| work(&mut *self.state.try_lock().map_err(drop).or_else(|()| self.wait())?))
    }

    /// For quick work that may as well be left undone.
    pub fn if_free(&self, work: impl FnOnce(&mut T)) {
        if let Ok(mut state) = self.state.try_lock() {
            work(&mut state);
        }
    }

    /// In the child of a fork the holder may be a thread that is gone, so the wait has an end there.
    #[cold]
    fn wait(&self) -> Result<MutexGuard<'_, T>> {
        if std::process::id() == self.process {
            return self.state.lock().map_err(|_| internal());
        }
        let began = Instant::now();
        while began.elapsed() < PATIENCE_AFTER_FORK {
            match self.state.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(20)),
                other => return other.map_err(|_| internal()),
            }
        }
        Err(bad_value("the object was in use when this process was forked; make a new one"))
    }
}
