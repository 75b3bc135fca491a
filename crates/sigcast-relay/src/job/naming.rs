//! Which stream a datagram belongs to. Signer and verifier each work it out for themselves.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use hashlink::LruCache;
use sigcast::flow::Stream;
use sigcast_io::Endpoint;

const REMEMBERED_DESTINATIONS: usize = 4096;

pub(crate) enum Naming {
    Fixed {
        name: String,
        stream: Stream,
    },
    /// In a capture each flow is a stream, named after its destination.
    ByDestination(LruCache<SocketAddr, Stream>),
}

impl Naming {
    /// `signed_side` is where the signed flow travels: a signer's outputs, a verifier's inputs.
    /// `offset` is that of one of RTP's further ports, or zero.
    pub(crate) fn new(given: Option<&str>, offset: u16, signed_side: &[Endpoint]) -> Result<Self> {
        let named = |name: String| Self::Fixed { stream: Stream::named(&name), name };
        let suffix = if offset == 0 { String::new() } else { format!("+{offset}") };
        Ok(match (given, signed_side) {
            (Some(name), _) => named(format!("{name}{suffix}")),
            (None, [Endpoint::Udp(url)]) if url.address.ip().is_multicast() => {
                named(url.address.to_string())
            }
            (None, [Endpoint::Capture(_)]) => {
                Self::ByDestination(LruCache::new(REMEMBERED_DESTINATIONS))
            }
            (None, [_]) => named(suffix),
            (None, _) => bail!(
                "a stream on several endpoints needs a name; give the same --stream NAME at both ends"
            ),
        })
    }

    #[inline]
    pub(crate) fn stream_to(&mut self, destination: SocketAddr) -> Stream {
        match self {
            Self::Fixed { stream, .. } => *stream,
            Self::ByDestination(known) => match known.iter().next_back() {
                // Most datagrams follow one to the same place, and so need no hashing.
                Some((last, stream)) if *last == destination => *stream,
                _ => known.get(&destination).copied().unwrap_or_else(|| {
                    let stream = Stream::addressed_to(destination);
                    known.insert(destination, stream);
                    stream
                }),
            },
        }
    }

    #[inline]
    pub(crate) fn fixed(&self) -> Option<Stream> {
        if let Self::Fixed { stream, .. } = self { Some(*stream) } else { None }
    }

    /// Empty unless it has one fixed name.
    pub(crate) fn name(&self) -> &str {
        if let Self::Fixed { name, .. } = self { name } else { "" }
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed { name, .. } if name.is_empty() => f.write_str("the unnamed stream"),
            Self::Fixed { name, .. } => write!(f, "the stream \"{name}\""),
            Self::ByDestination(_) => {
                f.write_str("a stream that is unnamed or named after its destination")
            }
        }
    }
}
