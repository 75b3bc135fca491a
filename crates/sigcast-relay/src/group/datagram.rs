//! The datagrams of a tunnel, as anyone on its path can read them. Nothing here is authenticated.

const MAGIC: u8 = 0xe3;
/// Version 1 has a piece's index in this place, which is below 128.
const VERSION_2: u8 = 0x82;
const HELLO: u8 = 1;
const COOKIE: u8 = 2;
const UNKNOWN: u8 = 3;
/// It makes a hello as long as its answer, so that a forged source address amplifies nothing.
const HELLO_PADDING: [u8; 40] = [0; 40];
/// The longest IP packet, and what cutting it evenly adds.
const MAX_MESSAGE: usize = 65 << 10;
const MAX_VERSION_1_PIECES: u8 = 128;

/// What a sealed datagram has before its piece, unless it is a join's.
pub(crate) const HEADER_LEN: usize = 21;
pub(crate) const TAG_LEN: usize = 16;

/// An X25519 public key.
pub type PublicKey = [u8; 32];
/// When a server made it, and its proof that it did.
pub type Cookie = [u8; 24];

pub enum Datagram<'a> {
    /// A piece of a packet from before tunnels had sessions. Only captures are read in this form.
    Version1(Piece<'a>),
    Hello {
        client_key: PublicKey,
    },
    Cookie {
        echo: [u8; 16],
        server_key: PublicKey,
        cookie: Cookie,
    },
    /// The server does not send in that session, or not to this address.
    Unknown {
        session: u64,
    },
    Sealed(Sealed<'a>),
}

/// The message that a sealed datagram is a piece of. All but a packet are encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Join = 4,
    Answer = 5,
    Packet = 6,
    Keepalive = 7,
    Goodbye = 8,
}

pub struct Sealed<'a> {
    /// Each piece of a join has it, so that the server can authenticate any of them alone.
    pub opening: Option<Opening>,
    pub piece: Piece<'a>,
    /// All before the piece.
    pub header: &'a [u8],
    /// The whole datagram, which ends with the tag.
    pub bytes: &'a [u8],
}

/// What a server needs to derive a session's keys.
#[derive(Clone, Copy)]
pub struct Opening {
    pub client_key: PublicKey,
    pub cookie: Cookie,
}

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub of: Message,
    pub index: u8,
    pub bytes: &'a [u8],
}

/// What the pieces of one message have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Message {
    pub kind: Kind,
    pub session: u64,
    pub number: u64,
    pub pieces: u8,
}

impl<'a> Datagram<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [MAGIC, second, third, rest @ ..] = bytes else { return None };
        let mut rest = Fields(rest);
        let datagram = match (*second, *third) {
            (VERSION_2, HELLO) => {
                let client_key = rest.take()?;
                (rest.take()? == HELLO_PADDING).then_some(Self::Hello { client_key })?
            }
            (VERSION_2, COOKIE) => {
                Self::Cookie { echo: rest.take()?, server_key: rest.take()?, cookie: rest.take()? }
            }
            (VERSION_2, UNKNOWN) => Self::Unknown { session: u64::from_be_bytes(rest.take()?) },
            (VERSION_2, kind) => {
                return Sealed::parse(Kind::of(kind)?, rest, bytes).map(Self::Sealed);
            }
            (index, pieces @ ..=MAX_VERSION_1_PIECES) => {
                let number = u32::from_be_bytes(rest.take()?).into();
                let of = Message { kind: Kind::Packet, session: 0, number, pieces };
                return Piece::new(of, index, rest.0).map(Self::Version1);
            }
            _ => return None,
        };
        rest.0.is_empty().then_some(datagram)
    }
}

pub(crate) fn hello(client_key: &PublicKey) -> Vec<u8> {
    [&[MAGIC, VERSION_2, HELLO][..], client_key, &HELLO_PADDING].concat()
}

pub(crate) fn cookie(client_key: &PublicKey, server_key: &PublicKey, cookie: &Cookie) -> Vec<u8> {
    [&[MAGIC, VERSION_2, COOKIE], &client_key[..16], server_key, cookie].concat()
}

pub(crate) fn unknown(session: u64) -> Vec<u8> {
    [&[MAGIC, VERSION_2, UNKNOWN][..], &session.to_be_bytes()].concat()
}

/// Whether an IP packet seems to carry a tunnel's datagram.
pub fn is_carried_by(packet: &[u8]) -> bool {
    let transport =
        etherparse::SlicedPacket::from_ip(packet).ok().and_then(|sliced| sliced.transport);
    matches!(transport, Some(etherparse::TransportSlice::Udp(udp)) if udp.payload().starts_with(&[MAGIC]))
}

impl Kind {
    fn of(byte: u8) -> Option<Self> {
        [Self::Join, Self::Answer, Self::Packet, Self::Keepalive, Self::Goodbye]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

impl<'a> Sealed<'a> {
    fn parse(kind: Kind, mut rest: Fields<'a>, bytes: &'a [u8]) -> Option<Self> {
        let (session, number) =
            (u64::from_be_bytes(rest.take()?), u64::from_be_bytes(rest.take()?));
        let [index, pieces] = rest.take()?;
        let opening = match kind {
            Kind::Join => Some(Opening { client_key: rest.take()?, cookie: rest.take()? }),
            _ => None,
        };
        let (piece, _tag) = rest.0.split_last_chunk::<TAG_LEN>()?;
        let piece = Piece::new(Message { kind, session, number, pieces }, index, piece)?;
        Some(Self { opening, piece, header: &bytes[..bytes.len() - rest.0.len()], bytes })
    }
}

impl<'a> Piece<'a> {
    fn new(of: Message, index: u8, bytes: &'a [u8]) -> Option<Self> {
        let is_bare = matches!(of.kind, Kind::Keepalive | Kind::Goodbye);
        let fits = bytes.len() * usize::from(of.pieces) <= MAX_MESSAGE;
        (index < of.pieces && fits && bytes.is_empty() == is_bare && (!is_bare || of.pieces == 1))
            .then_some(Self { of, index, bytes })
    }
}

impl Message {
    /// Appends the first [`HEADER_LEN`] bytes of one of its datagrams.
    pub(crate) fn write_header(&self, index: u8, out: &mut Vec<u8>) {
        out.extend([MAGIC, VERSION_2, self.kind as u8]);
        out.extend(self.session.to_be_bytes());
        out.extend(self.number.to_be_bytes());
        out.extend([index, self.pieces]);
    }
}

/// Reads fields of fixed lengths from the front.
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.first_chunk().copied()
    }
}
