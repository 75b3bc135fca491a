//! How the protocol's generations differ.

/// A generation of Roughtime. A server answers each request in its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// RFC 10049.
    Version1,
    /// Drafts 12 to 19, which share the version 0x8000000c.
    Draft19,
    /// Draft 11.
    Draft11,
    /// Draft 8.
    Draft8,
    /// Google's original, over UDP only.
    Google,
}

impl Dialect {
    /// In the order that a server prefers them.
    pub(super) const ALL: [Self; 5] =
        [Self::Version1, Self::Draft19, Self::Draft11, Self::Draft8, Self::Google];

    pub(super) fn version(self) -> Option<u32> {
        match self {
            Self::Version1 => Some(1),
            Self::Draft19 => Some(0x8000_000c),
            Self::Draft11 => Some(0x8000_000b),
            Self::Draft8 => Some(0x8000_0008),
            Self::Google => None,
        }
    }

    /// Whether the leaf covers the whole request, and the signature the version.
    pub(super) fn is_recent(self) -> bool {
        matches!(self, Self::Version1 | Self::Draft19)
    }

    pub(super) fn is_framed(self) -> bool {
        self != Self::Google
    }

    /// The length of a nonce, and of a hash.
    pub(super) fn width(self) -> usize {
        if self == Self::Google { 64 } else { 32 }
    }

    /// Microseconds in the unit of its times.
    pub(super) fn unit(self) -> u64 {
        if self == Self::Google { 1 } else { 1_000_000 }
    }

    /// What the online key signs. Only version 1 spells the name with a small t.
    pub(super) fn response_message(self, response: &[u8]) -> Vec<u8> {
        let context = match self {
            Self::Version1 => b"Roughtime v1 response signature\0",
            _ => b"RoughTime v1 response signature\0",
        };
        [context, response].concat()
    }

    /// What the long-term key signs.
    pub(super) fn delegation_message(self, delegation: &[u8]) -> Vec<u8> {
        let context: &[u8] = match self {
            Self::Version1 => b"Roughtime v1 delegation signature\0",
            Self::Draft19 => b"RoughTime v1 delegation signature\0",
            _ => b"RoughTime v1 delegation signature--\0",
        };
        [context, delegation].concat()
    }
}
