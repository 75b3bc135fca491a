//! State that the caller's threads may share.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use crate::status::{Failure, Result};

const PATIENCE_AFTER_FORK: Duration = Duration::from_secs(2);

pub(crate) struct Locked<T> {
    state: Mutex<T>,
    process: u32,
}

impl<T> From<T> for Locked<T> {
    fn from(state: T) -> Self {
        Self { state: state.into(), process: std::process::id() }
    }
}

impl<T> Locked<T> {
    /// A panic may have left replay state or a mask half used, so after one it stays shut.
    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, T>> {
        // The error of a poisoned lock holds it, and so must go before the wait.
        self.state.try_lock().map_err(drop).or_else(|()| self.wait())
    }

    /// In the child of a fork the holder may be a thread that is gone, so the wait has an end there.
    #[cold]
    fn wait(&self) -> Result<MutexGuard<'_, T>> {
        if std::process::id() == self.process {
            return self.state.lock().map_err(|_| Failure::internal());
        }
        let began = Instant::now();
        while began.elapsed() < PATIENCE_AFTER_FORK {
            match self.state.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(20)),
                other => return other.map_err(|_| Failure::internal()),
            }
        }
        Err(Failure::invalid("the object was in use when this process was forked; make a new one"))
    }
}

#[test]
fn a_panic_becomes_a_status_and_shuts_its_object() {
    use crate::status::{SIGCAST_ERROR_INTERNAL, guarded};
    let object = Locked::from(());
    let status = guarded(|| {
        let _held = object.lock()?;
        panic!("on purpose")
    });
    assert_eq!(status, SIGCAST_ERROR_INTERNAL);
    assert_eq!(guarded(|| object.lock().map(drop)), SIGCAST_ERROR_INTERNAL);
}

#[test]
fn a_lock_that_another_process_held_is_given_up() {
    let object = Locked { state: Mutex::new(()), process: std::process::id() + 1 };
    let _held = object.lock().ok();
    assert!(object.lock().is_err_and(|Failure(_, why)| why.contains("forked")));
}
