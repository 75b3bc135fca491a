//! Stream names, which keep one channel's packets from being replayed on another.

use std::fmt;
use std::net::SocketAddr;
use std::sync::LazyLock;

use crate::hash;
use crate::tree::Subject;

/// The hash of a stream's name. It is signed into every packet but not sent: both ends know it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream(Subject);

impl Stream {
    /// The stream called `name`. The empty name gives [`Stream::unnamed`].
    pub fn named(name: &str) -> Self {
        let [subject @ .., _] = hash::labelled("sigcast/1/stream", &[name.as_bytes()]);
        Self(subject)
    }

    /// The stream that has no name.
    pub fn unnamed() -> Self {
        static UNNAMED: LazyLock<Stream> = LazyLock::new(|| Stream::named(""));
        *UNNAMED
    }

    /// The stream named after its destination: `239.1.2.3:5000` or `[ff15::1]:5000`.
    pub fn addressed_to(destination: SocketAddr) -> Self {
        // Built anew to drop the IPv6 zone, which differs from host to host.
        Self::named(&SocketAddr::new(destination.ip(), destination.port()).to_string())
    }

    /// The byte that packets carry to tell a wrong stream from a forgery.
    pub fn hint(&self) -> u8 {
        self.0[0]
    }

    /// The stream of RTP's further port at `offset`, where the media's own stream has no name.
    pub fn companion(offset: u16) -> Option<Self> {
        static COMPANIONS: LazyLock<[(u16, Stream); 3]> = LazyLock::new(|| {
            [1, 2, 4].map(|offset| (offset, Stream::named(&format!("+{offset}"))))
        });
        COMPANIONS.iter().find(|(known, _)| *known == offset).map(|(_, stream)| *stream)
    }

    pub(super) fn from_subject(subject: Subject) -> Self {
        Self(subject)
    }

    pub(crate) fn subject(&self) -> &Subject {
        &self.0
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:02x?}..)", &self.0[..4])
    }
}
