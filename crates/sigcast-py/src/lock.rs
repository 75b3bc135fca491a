//! State that Python's threads may share.

use pyo3::Python;

use crate::error::Result;

/// The lock is only ever waited for without the GIL, so that the two cannot wait for each other.
pub struct Locked<T>(sigcast::Locked<T>);

impl<T: Send> Locked<T> {
    pub fn new(state: T) -> Self {
        Self(state.into())
    }

    pub fn with<R: Send>(&self, py: Python<'_>, job: impl FnOnce(&mut T) -> R + Send) -> Result<R> {
        py.detach(|| Ok(job(&mut *self.0.lock()?)))
    }

    /// For quick work that may as well be left undone.
    pub fn if_free(&self, job: impl FnOnce(&mut T)) {
        if let Some(mut state) = self.0.try_lock() {
            job(&mut state);
        }
    }
}
