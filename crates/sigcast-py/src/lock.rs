//! State that Python's threads may share.

use std::sync::Mutex;

use pyo3::Python;

use crate::error::{Result, internal};

/// It is only ever waited for without the GIL, so that the two cannot wait for each other.
pub struct Locked<T>(Mutex<T>);

impl<T: Send> Locked<T> {
    pub fn new(state: T) -> Self {
        Self(Mutex::new(state))
    }

    /// A panic may have left replay state or a mask half used, so after one it stays shut.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> Result<R> {
        py.detach(|| work(&mut *self.0.lock().map_err(|_| internal())?))
    }

    /// For quick work that may as well be left undone.
    pub fn if_free(&self, work: impl FnOnce(&mut T)) {
        if let Ok(mut state) = self.0.try_lock() {
            work(&mut state);
        }
    }
}
