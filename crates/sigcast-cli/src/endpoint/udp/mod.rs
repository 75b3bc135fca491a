//! UDP, unicast or multicast, over IPv4 or IPv6, in batched system calls.

mod interface;
mod listener;
mod receive;
mod responder;
mod send;
mod sys;
mod url;

pub use receive::UdpSource;
pub use responder::{Peer, Responder};
pub(super) use send::UdpSink;
pub use sys::can_split_trains;
pub use url::UdpUrl;

/// A thousand streams need more sockets than the usual soft limit allows.
pub fn raise_socket_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}
