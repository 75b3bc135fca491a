//! UDP, unicast or multicast, over IPv4 or IPv6, in batched system calls.

mod carrier;
mod interface;
mod links;
mod listener;
mod receive;
mod responder;
mod send;
mod sys;
mod url;

pub use receive::UdpSource;
pub use responder::{Peer, Responder};
pub(crate) use send::UdpSink;
pub use sys::can_split_trains;
pub use url::UdpUrl;
