//! Authenticates each datagram in its session, answers handshakes, and joins what is left into messages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use sigcast_io::Peer;
use sigcast_io::os::lock;

use super::early_ack::Ends;
use super::join::{self, Answer, Claim};
use super::listener::{Listener, Refusal};
use super::prefix::Addresses;
use super::session::{Role, Session};
use super::shared::{Sessions, Shared};
use crate::group::datagram::{self, Datagram, Kind, Piece, Sealed};
use crate::group::pieces::Joiner;

/// Replies to one burst of datagrams. Anyone can cause them, and they must not fill the socket.
const MAX_REPLIES: usize = 64;

pub struct Demux {
    /// The address of `--peer`, the only one that is listened to.
    only_from: Option<SocketAddr>,
    listener: Listener,
    pub joiner: Joiner,
    decrypted: Vec<u8>,
    /// Answers to handshakes, for the receiving thread to send.
    pub replies: Vec<(Peer, Vec<u8>)>,
    /// Datagrams of a packet that they did not complete.
    pub pieces: u64,
    /// Datagrams of a session that this end does not have, as after its restart.
    pub sessionless: u64,
}

/// A message from the other end of a session, whose group signature has yet to be checked.
pub struct Received<'a> {
    pub session: Arc<Session>,
    /// False for a server whose answer has yet to verify. Anyone on the path can get that far.
    pub is_proved: bool,
    /// A packet, or the proof of a join or an admission.
    pub signed: &'a [u8],
    pub content: Content,
}

/// What a verdict on a message decides.
pub enum Content {
    Packet {
        peer: Peer,
        /// The packet's connection, if the packet has been acknowledged early.
        promise: Option<Ends>,
    },
    Join(Join),
    Admission(Admission),
}

/// An answer that admits this end, which counts only once its proof has verified.
pub struct Admission {
    pub session: Arc<Session>,
    pub answer: Answer,
}

pub struct Join {
    pub session: Arc<Session>,
    pub claims: Vec<Claim>,
    pub number: u64,
}

/// A reason as reports count it, and its likely cause.
pub struct Refused {
    pub reason: &'static str,
    pub cause: &'static str,
}

const MALFORMED: Refused = Refused { reason: "malformed", cause: "it is not from a tunnel" };
const NOT_THE_PEER: Refused = Refused { reason: "stranger", cause: "only --peer is listened to" };
const FOREIGN_SOURCE: Refused =
    Refused { reason: "stranger", cause: "its sender does not hold its inner source address" };
const FORGED: Refused =
    Refused { reason: "bad_signature", cause: "it was altered or forged on its way" };
const REFLECTED: Refused = Refused { reason: "reflected", cause: "this tunnel has sent it itself" };
const THROTTLED: Refused =
    Refused { reason: "throttled", cause: "its host begins too many sessions" };

impl Demux {
    pub fn new(only_from: Option<SocketAddr>, listener: Listener) -> Self {
        Self {
            only_from,
            listener,
            joiner: Joiner::default(),
            decrypted: Vec::new(),
            replies: Vec::new(),
            pieces: 0,
            sessionless: 0,
        }
    }

    /// `None` where the datagram has been dealt with.
    pub fn take<'a>(
        &'a mut self,
        shared: &Shared,
        datagram: &'a [u8],
        peer: Peer,
        now: Instant,
    ) -> Result<Option<Received<'a>>, Refused> {
        if self.only_from.is_some_and(|only| only != peer.address()) {
            return Err(NOT_THE_PEER);
        }
        match Datagram::parse(datagram).ok_or(MALFORMED)? {
            Datagram::Sealed(sealed) => return self.open(shared, &sealed, peer, now),
            Datagram::Version1(_) => {
                let cause = "it is from a tunnel of release 0.1.0, which has no handshake; upgrade both ends";
                return Err(Refused { cause, ..MALFORMED });
            }
            Datagram::Hello { client_key } => {
                reply(&mut self.replies, peer, || self.listener.greet(&client_key, peer, now))
            }
            Datagram::Cookie { echo, server_key, cookie } => {
                shared.tell_dialer(|dialer| dialer.take_cookie(echo, server_key, cookie, now))
            }
            Datagram::Unknown { session } => {
                shared.tell_dialer(|dialer| dialer.take_unknown(session, now))
            }
        }
        Ok(None)
    }

    fn open<'a>(
        &'a mut self,
        shared: &Shared,
        sealed: &Sealed<'a>,
        peer: Peer,
        now: Instant,
    ) -> Result<Option<Received<'a>>, Refused> {
        let message = sealed.piece.of;
        let (id, sender) = (message.session, Role::of(message.session));
        let Some(session) = self.session_of(shared, sealed, peer, now)? else {
            // A goodbye is sent several times, and only the first finds its session.
            self.sessionless += u64::from(message.kind != Kind::Goodbye);
            if sender == Role::Client && message.kind != Kind::Goodbye {
                reply(&mut self.replies, peer, || datagram::unknown(id));
            }
            return Ok(None);
        };
        let opened = session.open(sealed, &mut self.decrypted);
        let bytes = opened.filter(|_| session.receiving.id == id).ok_or(FORGED)?;
        let whole = self.joiner.join(session.peer.address(), Piece { bytes, ..sealed.piece });

        let Sessions { dialer, peers } = &mut *lock(&shared.sessions);
        if sender == Role::Client
            && matches!(message.kind, Kind::Packet | Kind::Keepalive)
            && !peers.note_datagram(id, message.number, peer.address(), now)
        {
            reply(&mut self.replies, peer, || datagram::unknown(id));
        }
        let Some(whole) = whole else {
            self.pieces += u64::from(message.kind == Kind::Packet);
            return Ok(None);
        };
        let is_proved = sender == Role::Client
            || dialer.as_ref().is_none_or(|dialer| dialer.has_established(&session));
        let (content, signed) = match (message.kind, sender, dialer) {
            (Kind::Packet, ..) => {
                let source = Addresses::of(whole).ok_or(MALFORMED)?.source;
                if sender == Role::Client && !peers.may_send_from(id, source) {
                    return Err(FOREIGN_SOURCE);
                }
                (Content::Packet { peer, promise: None }, whole)
            }
            (Kind::Join, ..) => {
                let (claims, proof) = join::decode(whole).ok_or(MALFORMED)?;
                let join = Join { session: session.clone(), claims, number: message.number };
                (Content::Join(join), proof)
            }
            (Kind::Answer, Role::Server, Some(dialer)) => {
                let (answer, proof) = Answer::decode(whole).ok_or(MALFORMED)?;
                if !answer.outcome.admits() {
                    dialer.take_unproved(&session, &answer);
                    return Ok(None);
                }
                if !dialer.awaits(&session, &answer) {
                    return Ok(None);
                }
                (Content::Admission(Admission { session: session.clone(), answer }), proof)
            }
            (Kind::Goodbye, Role::Client, _) => {
                peers.take_goodbye(id, now);
                return Ok(None);
            }
            (Kind::Keepalive, Role::Client, _) => return Ok(None),
            _ => return Err(MALFORMED),
        };
        Ok(Some(Received { session, is_proved, signed, content }))
    }

    /// The session that a datagram names, or that a join's cookie allows at this address.
    fn session_of(
        &mut self,
        shared: &Shared,
        sealed: &Sealed<'_>,
        peer: Peer,
        now: Instant,
    ) -> Result<Option<Arc<Session>>, Refused> {
        let (id, sessions) = (sealed.piece.of.session, lock(&shared.sessions));
        let known = sessions.find(id).cloned();
        if known.is_none() && sessions.find(id ^ 1).is_some() {
            return Err(REFLECTED);
        }
        drop(sessions);
        match (sealed.opening, known) {
            (None, known) => Ok(known),
            (Some(_), _) if Role::of(id) == Role::Server => Err(MALFORMED),
            (Some(_), Some(known)) => {
                Ok(Some(known).filter(|known| known.peer.address() == peer.address()))
            }
            (Some(opening), None) => match self.listener.accept(opening, peer, now) {
                Ok(session) => Ok(Some(session.into())),
                Err(Refusal::BadCookie) => Ok(None),
                Err(Refusal::Throttled) => Err(THROTTLED),
            },
        }
    }
}

fn reply(replies: &mut Vec<(Peer, Vec<u8>)>, to: Peer, make: impl FnOnce() -> Vec<u8>) {
    if replies.len() < MAX_REPLIES {
        replies.push((to, make()));
    }
}
