//! epoll, timers to the microsecond, and threads' own priorities and cores.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::io::{Errno, ReadWriteFlags, pwritev2};

pub const CAN_PIN: bool = true;
pub const MOST_READY: usize = 128;
const THIS_THREAD: Pid = Pid::from_raw(0);

/// Waits up to `wait`, or until a signal.
pub fn is_readable(fd: &impl AsFd, wait: Duration) -> bool {
    let mut fds = [PollFd::new(fd.as_fd(), PollFlags::POLLIN)];
    ppoll(&mut fds, Some(wait.into()), None).is_ok_and(|ready| ready > 0)
}

/// Writes what a pipe, socket or terminal takes without waiting. The file is not made non-blocking, since
/// other processes may share it.
pub fn write_at_once(file: &File, bytes: &[u8]) -> io::Result<usize> {
    match pwritev2(file, &[IoSlice::new(bytes)], u64::MAX, ReadWriteFlags::NOWAIT) {
        // Terminals, and the pipes of older kernels.
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => super::write_if_ready(file, bytes),
        written => Ok(written?),
    }
}

/// Starts a file's data on its way to the disk, so that the syncs of several files wait only once for it.
pub fn start_writing_out(file: &File) {
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

/// Tells which of many sockets can be read.
pub struct Readiness(Epoll);

impl Readiness {
    pub fn of<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for (position, socket) in (0..).zip(sockets) {
            epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, position))?;
        }
        Ok(Self(epoll))
    }

    /// For a socket in the place of one that has been closed.
    pub fn replace(&mut self, position: usize, socket: BorrowedFd<'_>) -> io::Result<()> {
        Ok(self.0.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, position as u64))?)
    }

    /// The positions of up to `most` readable sockets, without waiting. Those left out come first the next time.
    pub fn ready(&self, most: usize) -> ArrayVec<usize, MOST_READY> {
        let mut events = [EpollEvent::empty(); MOST_READY];
        let count = self.0.wait(&mut events[..most], EpollTimeout::ZERO).unwrap_or(0);
        events[..count].iter().map(|event| event.data() as usize).collect()
    }

    pub fn wait(&self, wait: Duration) -> bool {
        is_readable(&self.0.0, wait)
    }
}

/// The default slack of 50 µs would be added to every block's delay.
pub fn sharpen_timers() {
    let _ = nix::sys::prctl::set_timerslack(1000);
}

/// A limit of zero would not do, since Linux ignores it where it pipes cores to a program. This also
/// keeps the same user's other processes from reading this one's memory.
pub fn forbid_core_dumps() -> io::Result<()> {
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

pub fn lower_thread_priority(niceness: i32) {
    let _ = rustix::process::nice(niceness);
}

/// The cores on which this thread may run.
pub fn cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// Keeps this thread, and what it starts, on `cores`.
pub fn pin(cores: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

pub fn cpu_time(process: u32) -> io::Result<Duration> {
    Ok(ClockId::pid_cpu_clock_id(Pid::from_raw(process as i32))?.now()?.into())
}
