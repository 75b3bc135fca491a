//! Stream names, which keep one channel's packets from being replayed on another.

use core::fmt::{self, Write};
use core::net::SocketAddr;

use arrayvec::ArrayString;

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
    #[inline]
    pub fn unnamed() -> Self {
        // The hash of the empty name is a constant, since some callers need it for each packet.
        Self([
            0x3d, 0xeb, 0xaa, 0xc5, 0xe8, 0xb7, 0x37, 0x47, 0x9e, 0x50, 0xb3, 0xfb, 0xdd, 0x1f,
            0x52, 0x81, 0x9e, 0x9d, 0x30, 0x2c, 0xb9, 0x44, 0x02, 0x52, 0x0e, 0x15, 0xfa, 0xc1,
            0xc8, 0xba, 0xfb,
        ])
    }

    /// The stream named after its destination: `239.1.2.3:5000` or `[ff15::1]:5000`.
    pub fn addressed_to(destination: SocketAddr) -> Self {
        // The address is rebuilt to drop the IPv6 zone, which differs from host to host.
        let address = SocketAddr::new(destination.ip(), destination.port());
        let mut name = ArrayString::<64>::new();
        // The longest address has 47 characters, so this cannot fail.
        let _ = write!(name, "{address}");
        Self::named(&name)
    }

    /// The byte that packets carry to tell a wrong stream from a forgery.
    pub fn hint(&self) -> u8 {
        self.0[0]
    }

    /// The stream of RTP's further port at `offset`, where the media's own stream has no name.
    #[cfg(feature = "std")]
    pub fn companion(offset: u16) -> Option<Self> {
        use std::sync::LazyLock;
        static COMPANIONS: LazyLock<[(u16, Stream); 3]> = LazyLock::new(|| {
            [1, 2, 4].map(|offset| (offset, Stream::named(&format!("+{offset}"))))
        });
        COMPANIONS.iter().find(|(known, _)| *known == offset).map(|(_, stream)| *stream)
    }

    pub(crate) fn from_subject(subject: Subject) -> Self {
        Self(subject)
    }

    /// The bytes that tie a leaf to this stream.
    #[inline]
    pub fn subject(&self) -> &Subject {
        &self.0
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:02x?}..)", &self.0[..4])
    }
}

#[test]
fn streams_have_the_names_that_the_format_gives_them() {
    assert_eq!(Stream::unnamed(), Stream::named(""));
    let longest = "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535";
    assert_eq!(Stream::addressed_to(longest.parse().unwrap()), Stream::named(longest));
}
