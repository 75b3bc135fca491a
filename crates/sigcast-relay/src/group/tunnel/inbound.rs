//! From the peers to the device. Only [`Inbound::deliver`] writes a signed tunnel's packets there.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use sigcast::flow::Rejection;
use sigcast::group::{Group, Trailer, Verdict, Verifier};
use sigcast_io::os::lock;
use sigcast_io::{Ending, Kept, Peer, Responder, Sink, clock, console, tun};

use super::Tunnel;
use super::demux::{Admission, Content, Demux, Join, Received, Refused};
use super::early_ack::Ends;
use super::join::{Answer, Outcome};
use super::peers::{Membership, VerifiedJoin};
use super::shared::{Request, Shared, TICK};
use crate::group::verdicts::{self, cause_of};
use crate::report::{Report, Tally};

/// Datagrams taken in at once, after which the threads that check get their turn.
const BURST: usize = 256;
/// Enough of a packet for its headers.
const HEADERS: usize = 128;

pub struct Inbound<'a> {
    shared: &'a Shared,
    settings: &'a Tunnel,
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    /// `None` delivers packets as they are.
    verifier: Option<Verifier>,
    evidence: Option<Box<dyn Sink>>,
    demux: Demux,
    /// What awaits its verdict, by its tag.
    awaited: HashMap<u64, Content>,
    next_tag: u64,
    tally: Tally,
    announced_exposures: usize,
    unwritten: u64,
    /// Nothing may follow a torn record of evidence.
    has_failed: bool,
}

impl<'a> Inbound<'a> {
    pub fn new(
        shared: &'a Shared,
        settings: &'a Tunnel,
        demux: Demux,
        verifier: Option<Verifier>,
        evidence: Option<Box<dyn Sink>>,
    ) -> Self {
        let state = State {
            verifier,
            evidence,
            demux,
            awaited: HashMap::new(),
            next_tag: 0,
            tally: Tally::new(&["stranger", "reflected", "address_taken"]),
            announced_exposures: 0,
            unwritten: 0,
            has_failed: false,
        };
        Self { shared, settings, state: state.into(), has_work: Condvar::new() }
    }

    pub fn receive(&self, mut socket: Responder) -> Result<()> {
        while !self.shared.is_stopping() {
            sigcast_io::os::is_readable(socket.socket(), TICK);
            let (mut state, now) = (lock(&self.state), Instant::now());
            socket
                .receive(BURST, |datagram, peer| self.take(&mut state, datagram, peer, now))
                .context("cannot receive")?;
            state.demux.replies.drain(..).for_each(|(peer, reply)| socket.queue(peer, &reply));
            state.unwritten += socket.flush();
            for ack in self.shared.early_acks.iter().flat_map(|acks| lock(acks).take_due()) {
                lock(&self.shared.sent).early_acks += 1;
                self.shared.tell_signer(Request::Send(ack));
            }
            self.deliver(&mut state)?;
            if self.settings.workers == 0 {
                drop(self.check_all(state)?);
            } else if !state.awaited.is_empty() {
                drop(state);
                self.has_work.notify_one();
            }
        }
        self.check_all(lock(&self.state)).map(drop)
    }

    /// The loop of a thread that checks.
    pub fn work(&self) -> Result<()> {
        let mut state = lock(&self.state);
        while !self.shared.is_stopping() {
            let waited = self.has_work.wait_timeout(self.check_all(state)?, TICK);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        self.check_all(state).map(drop)
    }

    pub fn trust(&self, groups: Vec<Group>) -> Result<()> {
        let verifier = &mut lock(&self.state).verifier;
        Ok(verifier.as_mut().map_or(Ok(()), |verifier| verifier.set_groups(groups))?)
    }

    /// Stops sending to peers that have gone, or whose epoch is no longer trusted.
    pub fn review_peers(&self) {
        let (state, now) = (lock(&self.state), clock::now());
        lock(&self.shared.sessions).peers.review(Instant::now(), |Membership { group, epoch }| {
            state.verifier.as_ref().is_some_and(|verifier| verifier.trusts(group, epoch, now))
        });
    }

    /// Begins a new file of evidence, if the present one has been renamed.
    pub fn rotate_evidence(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let renamed = state.evidence.as_mut().filter(|sink| sink.is_renamed());
        renamed.map_or(Ok(()), |sink| sink.reopen("a new file begins"))
    }

    pub fn finish_evidence(&self) -> Result<()> {
        lock(&self.state).evidence.take().map_or(Ok(()), |evidence| evidence.finish(Ending::Whole))
    }

    pub fn fill_in(&self, report: &mut Report) {
        let state = &mut *lock(&self.state);
        state.tally.pieces = state.demux.pieces;
        state.tally.fill_in(report);
        report.strength = verdicts::STRENGTH;
        report.incomplete = state.demux.joiner.incomplete();
        report.lost = report.incomplete;
        report.sessionless = state.demux.sessionless;
        report.failures.unsent = state.unwritten;
    }

    fn take(&self, state: &mut State, datagram: &[u8], peer: Peer, now: Instant) {
        let received = match state.demux.take(self.shared, datagram, peer, now) {
            Ok(Some(received)) => received,
            Ok(None) => return,
            Err(Refused { reason, cause }) => {
                return state.tally.refuse(reason, PacketFrom(peer), cause);
            }
        };
        let Received { session, is_proved, signed, mut content } = received;
        let Some(verifier) = &mut state.verifier else {
            return match content {
                Content::Join(join) => self.admit(join, None, &mut state.tally),
                Content::Admission(admission) => self.establish(&admission),
                Content::Packet { .. } => {
                    state.tally.delivered += 1;
                    state.unwritten += self.write_to_device(signed);
                }
            };
        };
        // An impostor sends from the real server's address, and must not spend that one's budget.
        let sender = is_proved.then(|| session.peer.address());
        // A refused segment resets its connection, which only a member may bring about.
        if let (Content::Packet { promise, .. }, Some(acks)) =
            (&mut content, &self.shared.early_acks)
            && is_proved
            && !verifier.is_full(sender)
            && let Ok(trailer) = Trailer::parse(signed)
        {
            *promise = lock(acks).promise(trailer.packet);
        }
        state.next_tag += 1;
        state.awaited.insert(state.next_tag, content);
        let binding = &session.receiving.binding;
        verifier.push_bound(signed, state.next_tag, sender, clock::now(), binding);
    }

    fn check_all<'s>(&'s self, mut state: MutexGuard<'s, State>) -> Result<MutexGuard<'s, State>> {
        while let Some(check) =
            state.verifier.as_mut().and_then(|verifier| verifier.next_check(clock::now()))
        {
            state.tally.checks += 1;
            drop(state);
            self.has_work.notify_one();
            let checked = check.run();
            state = lock(&self.state);
            if let Some(verifier) = &mut state.verifier {
                verifier.complete(checked);
            }
            self.deliver(&mut state)?;
        }
        self.deliver(&mut state).map(|()| state)
    }

    fn deliver(&self, state: &mut State) -> Result<()> {
        let mut deliveries = Vec::new();
        if let Some(verifier) = &state.verifier {
            verdicts::announce(verifier.exposures(), &mut state.announced_exposures);
        }
        while !state.has_failed
            && let Some((tag, verdict)) = state.verifier.as_mut().and_then(Verifier::pop)
        {
            match state.awaited.remove(&tag) {
                Some(Content::Packet { peer, promise }) => {
                    if let (Verdict::Rejected(_), Some(ends)) = (&verdict, promise) {
                        self.reset(ends);
                    }
                    deliveries.extend(state.tally.count(verdict, PacketFrom(peer)));
                }
                Some(handshake) => self.judge_proof(handshake, verdict, &mut state.tally),
                None => {}
            }
        }
        // What is delivered is in the evidence first.
        if let Some(evidence) = state.evidence.as_mut().filter(|_| !deliveries.is_empty()) {
            let (arrival, mut packets) =
                (Kept::default().dated(Some(clock::now())), deliveries.iter());
            let origin = arrival.origin();
            let written =
                packets.try_for_each(|delivery| evidence.write(&origin, &delivery.evidence()));
            state.has_failed = true;
            written.and_then(|()| evidence.flush()).and_then(|()| evidence.drain())?;
            ensure!(evidence.failures().unsent == 0, "the evidence is not being read");
            state.has_failed = false;
        }
        for delivery in deliveries {
            let packet = &delivery.packet;
            self.shared.early_acks.iter().for_each(|acks| lock(acks).delivered(packet));
            if self.settings.is_adaptive {
                self.shared.tell_signer(Request::Seen(packet[..packet.len().min(HEADERS)].into()));
            }
            state.unwritten += self.write_to_device(packet);
        }
        Ok(())
    }

    /// Returns the number of packets that the device did not take.
    fn write_to_device(&self, packet: &[u8]) -> u64 {
        tun::write(&self.shared.device, packet, self.settings.mtu.into()).is_err().into()
    }

    fn reset(&self, ends: Ends) {
        let resets = self.shared.early_acks.as_ref().and_then(|acks| lock(acks).break_off(ends));
        let Some([inward, outward]) = resets else { return };
        console::warning(format!(
            "data from {} to {} failed its check after an early ACK, so that connection is reset",
            ends.to, ends.from
        ));
        lock(&self.shared.sent).resets += 1;
        let _ = self.shared.device.send(&inward);
        self.shared.tell_signer(Request::Send(outward));
    }

    /// Acts on the verdict of a client's or a server's proof. A copy of a proof changes nothing.
    fn judge_proof(&self, handshake: Content, verdict: Verdict, tally: &mut Tally) {
        match (handshake, verdict) {
            (Content::Join(join), Verdict::Delivered(proof)) => {
                let membership = Membership { group: proof.group, epoch: proof.epoch };
                self.admit(join, Some(membership), tally);
            }
            (Content::Join(join), Verdict::Rejected(reason)) => {
                tally.refuse(reason.name(), PacketFrom(join.session.peer), cause_of(reason));
                if reason != Rejection::Throttled {
                    let answer = Answer { to: join.number, outcome: Outcome::Untrusted };
                    self.shared.tell_signer(Request::Answer(join.session, answer));
                }
            }
            (Content::Admission(admission), Verdict::Delivered(_)) => self.establish(&admission),
            (Content::Admission(admission), Verdict::Rejected(reason)) => {
                tally.refuse(reason.name(), PacketFrom(admission.session.peer), cause_of(reason));
                if reason != Rejection::Throttled
                    && let Some(dialer) = &mut lock(&self.shared.sessions).dialer
                {
                    dialer.take_unproved(&admission.session, &admission.answer);
                }
            }
            _ => {}
        }
    }

    fn establish(&self, Admission { session, answer }: &Admission) {
        self.shared.tell_dialer(|dialer| dialer.take_admission(session, answer, Instant::now()));
    }

    fn admit(&self, join: Join, membership: Option<Membership>, tally: &mut Tally) {
        let Join { session, claims, number } = join;
        let names = Vec::from_iter(claims.iter().map(|claim| claim.prefix.to_string()));
        let join = VerifiedJoin { session: session.clone(), claims, membership };
        let mut sessions = lock(&self.shared.sessions);
        let is_new = sessions.peers.find(session.receiving.id).is_none();
        let outcome = sessions.peers.admit(join, Instant::now());
        drop(sessions);
        let peer = session.peer;
        match outcome {
            Outcome::Admitted if is_new => {
                console::info(format!("the peer is {} for {}", peer.address(), names.join(", ")))
            }
            Outcome::Taken(at) | Outcome::Unfit(at) => {
                let name = &names[usize::from(at)];
                let cause = format!("it claims {name}, which is another member's or this end's");
                tally.refuse("address_taken", PacketFrom(peer), &cause);
            }
            Outcome::Full => {
                tally.refuse("throttled", PacketFrom(peer), "there is no room for another peer")
            }
            _ => {}
        }
        self.shared.tell_signer(Request::Answer(session, Answer { to: number, outcome }));
    }
}

/// Names a packet in a message. It is formatted only if the message is written.
struct PacketFrom(Peer);

impl fmt::Display for PacketFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a packet from {}", self.0.address())
    }
}
