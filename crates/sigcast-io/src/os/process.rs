//! The process's threads and limits, with errors that name the limit.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use anyhow::{Error, Result, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Starts a thread, where `thread::spawn` would panic if the system has no room for one.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(work).map_err(thread_failure)
}

/// Locks a mutex even after a thread has panicked with it, so that the others can still finish.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn thread_failure(cause: impl std::fmt::Display) -> Error {
    anyhow!(
        "a thread cannot start ({cause}); raise the limit on memory (`ulimit -v`) or on processes \
         (`ulimit -u`, or TasksMax= under systemd)"
    )
}

/// A thousand streams need more sockets than the usual soft limit allows.
pub fn raise_file_limit() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// glibc otherwise keeps all freed memory that lies below any in use, so one flood or outage would
/// raise the process's size for good.
#[allow(unsafe_code)]
pub fn give_back_free_memory() {
    // SAFETY: the call takes no pointer, and locks each heap that it looks through.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// What to add to an error that comes of one of the process's limits.
pub fn advice(error: &Error) -> String {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let limit = |resource| getrlimit(resource).map_or(0, |(soft, _)| soft);
    match code {
        Some(libc::EMFILE) => format!(
            "; each input and output takes one, and the limit on open files is {}: raise it with \
             `ulimit -n`, or with LimitNOFILE= under systemd",
            limit(Resource::RLIMIT_NOFILE)
        ),
        Some(libc::ENFILE) => "; raise the system's limit, fs.file-max".into(),
        Some(libc::EFBIG) => "; see `ulimit -f`, and the file system's own limit".into(),
        Some(libc::ENOMEM) => "; see `ulimit -v`, or MemoryMax= under systemd".into(),
        _ => String::new(),
    }
}

/// Whether SIGHUP is ignored, as under `nohup`.
#[allow(unsafe_code)]
pub fn ignores_hangup() -> bool {
    // SAFETY: all zeros is a valid value of this C structure, and with no new action the call only
    // fills it in.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}
