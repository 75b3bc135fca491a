//! The same from POSIX alone. Waits are rounded up to a millisecond.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, setrlimit};

use super::wait_for_any;

pub const CAN_PIN: bool = false;
pub const MOST_READY: usize = 128;

pub fn is_readable(fd: &impl AsFd, wait: Duration) -> bool {
    wait_for_any(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], wait)
}

pub fn write_at_once(file: &std::fs::File, bytes: &[u8]) -> io::Result<usize> {
    super::write_if_ready(file, bytes)
}

pub fn start_writing_out(_: &std::fs::File) {}

pub struct Readiness {
    sockets: Vec<OwnedFd>,
    next_turn: Cell<usize>,
}

impl Readiness {
    pub fn of<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Self> {
        let sockets = sockets.into_iter().map(|socket| socket.try_clone_to_owned());
        Ok(Self { sockets: sockets.collect::<io::Result<_>>()?, next_turn: Cell::new(0) })
    }

    pub fn replace(&mut self, position: usize, socket: BorrowedFd<'_>) -> io::Result<()> {
        socket.try_clone_to_owned().map(|socket| self.sockets[position] = socket)
    }

    pub fn ready(&self, most: usize) -> ArrayVec<usize, MOST_READY> {
        let (mut fds, first) = (self.poll_fds(), self.next_turn.get());
        wait_for_any(&mut fds, Duration::ZERO);
        let in_turn = (first..fds.len()).chain(0..first);
        let ready =
            ArrayVec::from_iter(in_turn.filter(|&at| fds[at].any() == Some(true)).take(most));
        self.next_turn.set(ready.last().map_or(0, |last| last + 1));
        ready
    }

    pub fn wait(&self, wait: Duration) -> bool {
        wait_for_any(&mut self.poll_fds(), wait)
    }

    fn poll_fds(&self) -> Vec<PollFd<'_>> {
        self.sockets.iter().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)).collect()
    }
}

pub fn sharpen_timers() {}

pub fn forbid_core_dumps() -> io::Result<()> {
    Ok(setrlimit(Resource::RLIMIT_CORE, 0, 0)?)
}

/// `nice` would lower the whole process.
pub fn lower_thread_priority(_: i32) {}

pub fn cores() -> io::Result<Vec<usize>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn pin(_: &[usize]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn cpu_time(_: u32) -> io::Result<Duration> {
    Err(io::ErrorKind::Unsupported.into())
}
