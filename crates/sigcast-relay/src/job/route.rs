//! A stream's way through the relay, and its name. Signer and verifier each work the name out for themselves.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use hashlink::LruCache;
use sigcast::flow::Stream;
use sigcast_io::{COMPANION_OFFSETS, Endpoint, StreamName};

const REMEMBERED_DESTINATIONS: usize = 4096;

/// One stream's way through the relay.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub stream: Option<String>,
    pub from: Vec<Endpoint>,
    pub to: Vec<Endpoint>,
}

/// Which stream each datagram of a route belongs to.
pub(crate) enum Naming {
    Fixed {
        name: String,
        stream: Stream,
    },
    /// Each flow is a stream, named after its destination.
    ByDestination {
        known: LruCache<SocketAddr, Stream>,
        /// The stream of a datagram that has no destination.
        unaddressed: Stream,
    },
}

impl Route {
    /// `signed_side` is where the signed flow travels: a signer's outputs, or a verifier's inputs.
    pub(super) fn naming(&self, signed_side: &[Endpoint]) -> Result<Naming> {
        let suffix = match self.from.first().map_or(0, |input| input.companion_offset()) {
            0 => String::new(),
            offset => format!("+{offset}"),
        };
        let name = match (&self.stream, signed_side) {
            (Some(name), _) => format!("{name}{suffix}"),
            (None, [only]) => match only.stream_name() {
                StreamName::Unnamed => suffix,
                StreamName::Own(name) => name,
                StreamName::ByDestination { usual } => {
                    let known = LruCache::new(REMEMBERED_DESTINATIONS);
                    let unaddressed = Stream::addressed_to(usual);
                    return Ok(Naming::ByDestination { known, unaddressed });
                }
            },
            (None, _) => bail!(
                "a stream on several endpoints needs a name; give the same --stream NAME at both ends"
            ),
        };
        Ok(Naming::Fixed { stream: Stream::named(&name), name })
    }

    pub(super) fn with_bound_inputs(self) -> Self {
        Self { from: self.from.into_iter().map(Endpoint::into_input).collect(), ..self }
    }

    /// The route itself, and one for each companion, such as RTCP, that all its endpoints have.
    pub(super) fn with_companions(self) -> Vec<Self> {
        let companion = |offset| {
            let from = self.from.iter().map(|input| input.companion(offset));
            // An output that keeps flows apart takes the companions too.
            let to = self.to.iter().map(|output| match output.traits().has_flows {
                true => Some(output.clone()),
                false => output.companion(offset),
            });
            let (from, to) = (from.collect::<Option<_>>()?, to.collect::<Option<_>>()?);
            Some(Self { stream: self.stream.clone(), from, to })
        };
        let mut routes = Vec::from_iter(COMPANION_OFFSETS.into_iter().filter_map(companion));
        routes.insert(0, self);
        routes
    }
}

impl Naming {
    #[inline]
    pub(crate) fn stream_to(&mut self, destination: Option<SocketAddr>) -> Stream {
        let (Self::ByDestination { known, .. }, Some(destination)) = (&mut *self, destination)
        else {
            return self.unaddressed();
        };
        match known.iter().next_back() {
            // Most datagrams follow one to the same place, and so need no hashing.
            Some((last, stream)) if *last == destination => *stream,
            _ => known.get(&destination).copied().unwrap_or_else(|| {
                let stream = Stream::addressed_to(destination);
                known.insert(destination, stream);
                stream
            }),
        }
    }

    /// The stream of a datagram that has no destination.
    #[inline]
    pub(crate) fn unaddressed(&self) -> Stream {
        let (Self::Fixed { stream, .. } | Self::ByDestination { unaddressed: stream, .. }) = self;
        *stream
    }

    #[inline]
    pub(crate) fn fixed(&self) -> Option<Stream> {
        if let Self::Fixed { stream, .. } = self { Some(*stream) } else { None }
    }

    /// Empty unless the route has one fixed name.
    pub(crate) fn name(&self) -> &str {
        if let Self::Fixed { name, .. } = self { name } else { "" }
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed { name, .. } if name.is_empty() => f.write_str("the unnamed stream"),
            Self::Fixed { name, .. } => write!(f, "the stream \"{name}\""),
            Self::ByDestination { .. } => {
                f.write_str("a stream that is unnamed or named after its destination")
            }
        }
    }
}
