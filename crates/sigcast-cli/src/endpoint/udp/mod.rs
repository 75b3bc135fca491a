//! UDP, unicast or multicast, over IPv4 or IPv6, in batched system calls.

mod interface;
mod listener;
mod receive;
mod send;
mod sys;
mod url;

pub use receive::UdpSource;
pub(super) use send::UdpSink;
pub use url::UdpUrl;
