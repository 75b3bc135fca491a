//! A lock for callers in other languages, who may share any object among threads, and may fork.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

const PATIENCE_AFTER_FORK: Duration = Duration::from_secs(2);

/// A mutex that never hangs in the child of a fork.
///
/// A panic may have left replay state or a mask half used, so after one the lock stays shut.
#[derive(Debug)]
pub struct Locked<T> {
    state: Mutex<T>,
    process: u32,
}

/// Why a [`Locked`] object cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LockError {
    /// A thread panicked while it held the lock.
    #[error("a fault in sigcast has shut this object; please report it")]
    Poisoned,
    /// The lock's holder is a thread of the parent process.
    #[error("the object was in use when this process was forked; make a new one")]
    Forked,
}

impl<T> From<T> for Locked<T> {
    fn from(state: T) -> Self {
        Self { state: state.into(), process: std::process::id() }
    }
}

impl<T> Locked<T> {
    /// Waits until the lock is free.
    #[inline]
    pub fn lock(&self) -> Result<MutexGuard<'_, T>, LockError> {
        self.try_lock().map_or_else(|| self.wait(), Ok)
    }

    /// Takes the lock only if that needs no wait.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.state.try_lock().ok()
    }

    /// In the child of a fork the holder may be a thread that is gone, so the wait has an end there.
    #[cold]
    fn wait(&self) -> Result<MutexGuard<'_, T>, LockError> {
        if std::process::id() == self.process {
            return self.state.lock().map_err(|_| LockError::Poisoned);
        }
        let began = Instant::now();
        while began.elapsed() < PATIENCE_AFTER_FORK {
            match self.state.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(20)),
                other => return other.map_err(|_| LockError::Poisoned),
            }
        }
        Err(LockError::Forked)
    }
}

#[test]
fn a_panic_shuts_its_object() {
    let object = Locked::from(());
    let outcome = std::panic::catch_unwind(|| object.lock().map(|_held| panic!("on purpose")));
    assert!(outcome.is_err() && object.try_lock().is_none());
    assert_eq!(object.lock().err(), Some(LockError::Poisoned));
}

#[test]
fn a_lock_that_another_process_held_is_given_up() {
    let object = Locked { state: Mutex::new(()), process: std::process::id() + 1 };
    let _held = object.lock().ok();
    assert!(object.lock().is_err_and(|why| why.to_string().contains("forked")));
}
