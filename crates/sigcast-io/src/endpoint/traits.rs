//! The words in which an endpoint says what it is. The relay decides by these, and never by the
//! endpoint's kind.

use std::net::SocketAddr;

/// The bytes that IPv4 and UDP put before a datagram. No network adds fewer.
pub const LEAST_OVERHEAD: usize = 28;

/// RTCP rides on the port after the media's, and SMPTE 2022-1's column and row FEC two and four ports on.
pub const COMPANION_OFFSETS: [u16; 3] = [1, 2, 4];

/// The default is a plain file of messages.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// Datagrams come and go as they happen, and are not stored. Several such inputs are read together,
    /// and can change while the relay runs.
    pub is_live: bool,
    /// A datagram may be missing although nobody has tampered with the flow.
    pub is_lossy: bool,
    /// Each datagram has the time of its arrival.
    pub has_times: bool,
    /// The endpoint holds many flows, and keeps them apart by their addresses.
    pub has_flows: bool,
    /// The endpoint can hold whole IP packets.
    pub holds_ip: bool,
    /// An input hears only a group or a topic that the user has chosen, together with its senders.
    pub is_subscription: bool,
    /// The endpoint is a broker. Its messages have topics and headers, and it waits for its reader.
    pub has_topics: bool,
    /// The endpoint names its topics by a pattern.
    pub has_many_topics: bool,
    pub has_text_headers: bool,
    pub boundaries: Boundaries,
    /// The least bytes that the endpoint adds to a datagram, where the MTU applies.
    pub overhead: Option<usize>,
}

/// What an endpoint keeps of the places where one datagram ends and the next begins.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Boundaries {
    #[default]
    Kept,
    /// Each payload is a line, so it does not show whether the payload ended in a line feed of its own.
    LineFeeds,
    Lost,
}

/// The stream of a signed flow on an endpoint, where the user has named none.
pub enum StreamName {
    Unnamed,
    Own(String),
    /// Each flow is a stream, named after its destination. A datagram without one is written to `usual`.
    ByDestination {
        usual: SocketAddr,
    },
}

/// Whether an endpoint carries payloads as they are, or signed packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Carries {
    Payloads,
    Packets,
    /// Payloads that are lines of text as editors save them, where a blank one means nothing.
    Text,
    /// Whole IP packets.
    Ip,
}

/// How an open input comes in time.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// The whole input is there, as in a regular file.
    Stored,
    /// The input is stored, but read no faster than it was recorded.
    Replayed,
    /// The input comes from a pipe or terminal, whose writer waits for its reader.
    Piped,
    /// The input comes as it happens, and waits for nobody.
    Live,
}

impl Pace {
    /// Whether the output files of such an input grow in place, and are continued after a restart.
    pub fn is_followed(self) -> bool {
        matches!(self, Self::Piped | Self::Live)
    }
}
