//! Waiting, scheduling and core dumps, which Linux does better than POSIX asks.
//!
//! `--cfg portable` takes the fallbacks on Linux too, so that they can be run there.

#[cfg(all(target_os = "linux", not(portable)))]
mod linux;
#[cfg(any(test, portable, not(target_os = "linux")))]
#[cfg_attr(test, allow(dead_code))]
mod portable;
mod process;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
pub use process::{
    advice, give_back_free_memory, ignores_hangup, lock, raise_file_limit, spawn, thread_failure,
};

#[cfg(all(target_os = "linux", not(portable)))]
pub use linux::*;
#[cfg(any(portable, not(target_os = "linux")))]
pub use portable::*;

/// Waits up to `wait`, or until a signal. A failed descriptor counts as writable, so that a write says why.
pub(crate) fn is_writable(fd: &impl AsFd, wait: Duration) -> bool {
    wait_for_any(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLOUT)], wait)
}

fn wait_for_any(fds: &mut [PollFd<'_>], wait: Duration) -> bool {
    let millis = u16::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u16::MAX);
    poll(fds, millis).is_ok_and(|ready| ready > 0)
}

/// POSIX promises that a pipe which is ready takes `PIPE_BUF` bytes without blocking.
fn write_if_ready(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    if !is_writable(file, Duration::ZERO) {
        return Err(ErrorKind::WouldBlock.into());
    }
    file.write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    macro_rules! readiness_test {
        ($name:ident, $os:path) => {
            #[test]
            fn $name() {
                use $os as os;
                let pairs = [(); 3].map(|()| UnixStream::pair().unwrap());
                let all = os::Readiness::of(pairs.iter().map(|pair| pair.0.as_fd())).unwrap();
                assert!(!all.wait(Duration::from_micros(10)) && all.ready(8).is_empty());
                for at in [0, 2] {
                    (&pairs[at].1).write_all(b"x").unwrap();
                }
                assert!(all.wait(Duration::from_secs(5)));
                assert!(!os::is_readable(&pairs[1].0, Duration::ZERO));
                assert!(os::is_readable(&pairs[2].0, Duration::ZERO));
                // With room for one, the ready ones take turns.
                let mut turns = [all.ready(1)[0], all.ready(1)[0]];
                turns.sort();
                assert_eq!((turns, all.ready(8).len()), ([0, 2], 2));
            }
        };
    }
    readiness_test!(the_ready_sockets_are_named, crate::os);
    readiness_test!(the_fallback_names_them_too, super::portable);
}
