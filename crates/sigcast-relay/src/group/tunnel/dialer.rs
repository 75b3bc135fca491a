//! The client's half of a handshake: it keeps one session with `--peer`, and makes another when that ends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sigcast_io::{Peer, console};

use super::join::{self, Answer, ClaimKey, MAX_CLAIMS, Outcome};
use super::prefix::Prefix;
use super::session::{KeyPair, Role, Session};
use crate::group::datagram::{self, Cookie, Opening, PublicKey};

const RETRY: Duration = Duration::from_millis(500);
/// A join is tried for this long, which its cookie outlives. The handshake then starts again.
const PATIENCE: Duration = Duration::from_secs(5);
/// A client that only receives learns this soon that the server has restarted, or that a NAT has moved it.
const KEEPALIVE: Duration = Duration::from_secs(2);

pub struct Dialer {
    peer: Peer,
    claim_key: ClaimKey,
    /// What a join claims. None overlaps another.
    wanted: Vec<Prefix>,
    current: Option<Link>,
    /// Datagrams of the session before may still be on their way.
    previous: Option<Arc<Session>>,
    attempt: Option<Attempt>,
    next_try: Instant,
    next_keepalive: Instant,
    started: Instant,
    /// The last trouble that was reported, so that each is reported once.
    trouble: Option<String>,
}

struct Link {
    session: Arc<Session>,
    /// The inner addresses that this end may send from. `None` allows any.
    sources: Option<Vec<Prefix>>,
}

struct Attempt {
    step: Step,
    since: Instant,
}

enum Step {
    /// The key is made when the first hello is due.
    Greeting(Option<KeyPair>),
    /// An answer to a message before `first_number` is to an earlier attempt.
    Joining { session: Arc<Session>, first_number: u64 },
}

/// What the thread that signs is to send.
pub enum Task {
    Hello(Peer, Vec<u8>),
    /// With the start of the message, which lacks the proof.
    Join(Arc<Session>, Vec<u8>),
    Keepalive(Arc<Session>),
}

impl Dialer {
    pub fn new(peer: Peer, claim_key: ClaimKey, now: Instant) -> Self {
        Self {
            peer,
            claim_key,
            wanted: Vec::new(),
            current: None,
            previous: None,
            attempt: Some(Attempt { step: Step::Greeting(None), since: now }),
            next_try: now,
            next_keepalive: now,
            started: now,
            trouble: None,
        }
    }

    /// Claims these prefixes from here on. If there are too many, the first ones count.
    pub fn want(&mut self, prefixes: &[Prefix], now: Instant) {
        let is_within_another = |prefix: &&Prefix| {
            prefixes.iter().any(|other| other.bits() < prefix.bits() && other.overlaps(**prefix))
        };
        let mut wanted = Vec::new();
        for prefix in prefixes.iter().filter(|prefix| !is_within_another(prefix)) {
            if !wanted.contains(prefix) && wanted.len() < MAX_CLAIMS {
                wanted.push(*prefix);
            }
        }
        if std::mem::replace(&mut self.wanted, wanted) != self.wanted {
            self.join_again(now);
        }
    }

    /// The member's key has changed, so the server needs a proof from the new one.
    pub fn switch(&mut self, claim_key: ClaimKey, now: Instant) {
        self.claim_key = claim_key;
        self.join_again(now);
    }

    pub fn next_task(&mut self, now: Instant) -> Result<Option<Task>> {
        if let Some(link) = self.current.as_ref().filter(|_| now >= self.next_keepalive) {
            self.next_keepalive = now + KEEPALIVE;
            return Ok(Some(Task::Keepalive(link.session.clone())));
        }
        if self.attempt.as_ref().is_some_and(|attempt| now - attempt.since > PATIENCE) {
            if self.trouble.is_none() {
                self.report("it does not answer; check its address, and that both ends run this release, since 0.1.0 has no handshake".into());
            }
            self.start(Step::Greeting(None), now);
        }
        let Some(attempt) = self.attempt.as_mut().filter(|_| now >= self.next_try) else {
            return Ok(None);
        };
        self.next_try = now + RETRY;
        Ok(Some(match &mut attempt.step {
            Step::Greeting(slot) => {
                let key = slot.take().map_or_else(KeyPair::generate, Ok)?;
                Task::Hello(self.peer, datagram::hello(&slot.insert(key).public))
            }
            Step::Joining { session, .. } => {
                let claim = |&prefix| self.claim_key.claim(prefix, &session.server_key);
                let claims = Vec::from_iter(self.wanted.iter().map(claim));
                Task::Join(session.clone(), join::encode_claims(&claims))
            }
        }))
    }

    pub fn take_cookie(
        &mut self,
        echo: [u8; 16],
        server_key: PublicKey,
        cookie: Cookie,
        now: Instant,
    ) {
        if let Some(Attempt { step: Step::Greeting(Some(key)), .. }) = &self.attempt
            && key.public.starts_with(&echo)
            && let opening = (Opening { client_key: key.public, cookie })
            && let Some(session) =
                Session::derive(Role::Client, key, opening, server_key, self.peer)
        {
            self.join(session.into(), now);
        }
    }

    /// Anyone on the path can say that a session is unknown, so the session serves until another does.
    pub fn take_unknown(&mut self, id: u64, now: Instant) {
        if self.latest().is_some_and(|session| session.sending.id == id) {
            self.start(Step::Greeting(None), now);
        }
    }

    /// Whether `answer` is to the join that is under way.
    pub fn awaits(&self, session: &Arc<Session>, answer: &Answer) -> bool {
        matches!(
            &self.attempt,
            Some(Attempt { step: Step::Joining { session: joining, first_number }, .. })
                if Arc::ptr_eq(joining, session) && answer.to >= *first_number
        )
    }

    /// Takes an answer that admits, once the server's proof has verified.
    pub fn take_admission(&mut self, session: &Arc<Session>, answer: &Answer, now: Instant) {
        if !self.awaits(session, answer) {
            return;
        }
        let sources = (answer.outcome != Outcome::SolePeer).then(|| self.wanted.clone());
        let replaced = self.current.replace(Link { session: session.clone(), sources });
        if !replaced.as_ref().is_some_and(|link| Arc::ptr_eq(&link.session, session)) {
            self.previous = replaced.map(|link| link.session);
            console::info(format!("connected to {}", self.peer.address()));
        }
        (self.attempt, self.trouble, self.next_keepalive) = (None, None, now + KEEPALIVE);
    }

    /// Takes an answer that refuses, or one whose proof has failed. Anyone could have sent either.
    pub fn take_unproved(&mut self, session: &Arc<Session>, answer: &Answer) {
        if !self.awaits(session, answer) {
            return;
        }
        let name =
            |at: u8| self.wanted.get(usize::from(at)).map_or(String::new(), Prefix::to_string);
        let trouble = match answer.outcome {
            Outcome::Admitted | Outcome::SolePeer => "it does not prove that it is a member; run `sigcast group update` at both ends, and check their clocks and this end's --group".into(),
            Outcome::Taken(at) => format!(
                "{} is taken there; give this end another --address or --subnet",
                name(at)
            ),
            Outcome::Unfit(at) => format!("--subnet {} overlaps its own network", name(at)),
            Outcome::Full => "it has no room for another peer".into(),
            Outcome::Untrusted => "it refuses this key's signature; run `sigcast group update` at both ends, and check their clocks and its --group".into(),
        };
        self.report(trouble);
    }

    /// The session that receives under `id`.
    pub fn find(&self, id: u64) -> Option<&Arc<Session>> {
        let sessions = [self.session(), self.joining(), self.previous.as_ref()];
        sessions.into_iter().flatten().find(|session| session.receiving.id == id)
    }

    /// Whether the server of this session has proved that it is a member.
    pub fn has_established(&self, session: &Arc<Session>) -> bool {
        self.session().into_iter().chain(&self.previous).any(|known| Arc::ptr_eq(known, session))
    }

    /// The session in which packets are sent.
    pub fn session(&self) -> Option<&Arc<Session>> {
        self.current.as_ref().map(|link| &link.session)
    }

    pub fn may_send_from(&self, source: IpAddr) -> bool {
        let sources = self.current.as_ref().and_then(|link| link.sources.as_ref());
        sources.is_none_or(|sources| sources.iter().any(|prefix| prefix.contains(source)))
    }

    /// Whether the first handshake is under way, which packets had better wait for than be dropped.
    pub fn is_starting(&self, now: Instant) -> bool {
        self.current.is_none() && now - self.started < PATIENCE
    }

    /// The session of the attempt that is under way, or else the established one.
    fn latest(&self) -> Option<&Arc<Session>> {
        if self.attempt.is_some() { self.joining() } else { self.session() }
    }

    fn joining(&self) -> Option<&Arc<Session>> {
        match &self.attempt.as_ref()?.step {
            Step::Joining { session, .. } => Some(session),
            Step::Greeting(_) => None,
        }
    }

    /// While a hello is under way there is nothing to do, since its join will be up to date.
    fn join_again(&mut self, now: Instant) {
        if let Some(session) = self.latest().cloned() {
            self.join(session, now);
        }
    }

    fn join(&mut self, session: Arc<Session>, now: Instant) {
        self.start(Step::Joining { first_number: session.next_number(), session }, now);
        self.next_try = now;
    }

    fn start(&mut self, step: Step, now: Instant) {
        self.attempt = Some(Attempt { step, since: now });
    }

    fn report(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            console::warning(format!("cannot join --peer {} yet: {trouble}", self.peer.address()));
            self.trouble = Some(trouble);
        }
    }
}
