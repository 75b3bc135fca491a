//! From the peer to the device. Only [`Inbound::deliver`] writes a signed tunnel's packets there.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Condvar, Mutex, MutexGuard};

use anyhow::{Context, Result};
use sigcast::group::{Group, Trailer, Verdict, Verifier};

use super::early_ack::Ends;
use super::shared::{Letter, Shared, TICK, lock};
use crate::endpoint::{Batch, Ending, Peer, Responder, Sink};
use crate::group::Tally;
use crate::group::pieces::{Joined, Joiner};
use crate::relay::Report;
use crate::{console, units};

/// Datagrams taken in at once, after which the threads that check get their turn.
const BURST: usize = 256;
/// Enough of a packet for its headers.
const HEADERS: usize = 128;

pub struct Inbound<'a> {
    shared: &'a Shared,
    settings: Settings,
    state: Mutex<State>,
    has_work: Condvar,
}

pub struct Settings {
    /// With none, the peer is whoever sent the last authentic packet.
    pub only_from: Option<SocketAddr>,
    pub checks_inline: bool,
    pub tells_signer: bool,
}

struct State {
    /// `None` delivers packets as they are.
    verifier: Option<Verifier>,
    evidence: Option<Box<dyn Sink>>,
    joiner: Joiner,
    /// By tag: who sent each packet that awaits its verdict, and whether it has been acknowledged.
    awaited: HashMap<u64, (Peer, Option<Ends>)>,
    next_tag: u64,
    tally: Tally,
    pieces: u64,
    unwritten: u64,
    /// Nothing may follow a torn record of evidence.
    has_failed: bool,
}

impl<'a> Inbound<'a> {
    pub fn new(
        shared: &'a Shared,
        settings: Settings,
        verifier: Option<Verifier>,
        evidence: Option<Box<dyn Sink>>,
    ) -> Self {
        let (joiner, awaited, mut tally) = (Joiner::new(), HashMap::new(), Tally::default());
        tally.rejected.extend([("stranger", 0), ("reflected", 0)]);
        let state = State {
            verifier,
            evidence,
            joiner,
            awaited,
            next_tag: 0,
            tally,
            pieces: 0,
            unwritten: 0,
            has_failed: false,
        };
        Self { shared, settings, state: state.into(), has_work: Condvar::new() }
    }

    pub fn receive(&self, mut socket: Responder) -> Result<()> {
        while !self.shared.is_stopping() {
            crate::os::is_readable(socket.socket(), TICK);
            let mut state = lock(&self.state);
            socket
                .receive(BURST, |datagram, peer| self.take(&mut state, datagram, peer))
                .context("cannot receive")?;
            for ack in self.shared.early_acks.iter().flat_map(|acks| lock(acks).take_due()) {
                lock(&self.shared.sent).0.early_acks += 1;
                self.shared.post(Letter::Send(ack));
            }
            self.deliver(&mut state)?;
            if self.settings.checks_inline {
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
            state = self
                .has_work
                .wait_timeout(self.check_all(state)?, TICK)
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .0;
        }
        self.check_all(state).map(drop)
    }

    pub fn trust(&self, groups: Vec<Group>) -> Result<()> {
        Ok(lock(&self.state)
            .verifier
            .as_mut()
            .map_or(Ok(()), |verifier| verifier.set_groups(groups))?)
    }

    pub fn finish_evidence(&self) -> Result<()> {
        lock(&self.state).evidence.take().map_or(Ok(()), |evidence| evidence.finish(Ending::Whole))
    }

    pub fn fill_in(&self, report: &mut Report) {
        let state = lock(&self.state);
        (report.pieces, report.incomplete, report.failures.unsent) =
            (state.pieces, state.joiner.incomplete(), state.unwritten);
        report.take_in(&state.tally);
    }

    fn take(&self, state: &mut State, datagram: &[u8], peer: Peer) {
        let sender = peer.address();
        if self.settings.only_from.is_some_and(|only| only != sender) {
            return state.tally.reject("stranger", from(peer), "only --peer is listened to");
        }
        let packet = match state.joiner.add(sender, datagram) {
            Joined::Whole(packet) => packet,
            Joined::Piece => return state.pieces += 1,
            Joined::Malformed => {
                return state.tally.reject("malformed", from(peer), "it is not from a tunnel");
            }
        };
        let Some(verifier) = &mut state.verifier else {
            state.tally.delivered += 1;
            state.unwritten += u64::from(self.shared.device.send(packet).is_err());
            return self.answer_to(peer);
        };
        if lock(&self.shared.own).contains(packet) {
            return state.tally.reject("reflected", from(peer), "this tunnel has sent it itself");
        }
        let acks = self
            .shared
            .early_acks
            .as_ref()
            .filter(|_| self.is_peer(sender) && !verifier.is_full(Some(sender)));
        let promise =
            acks.and_then(|acks| lock(acks).promise(Trailer::parse(packet).ok()?.packet()));
        state.next_tag += 1;
        state.awaited.insert(state.next_tag, (peer, promise));
        verifier.push(packet, state.next_tag, Some(sender), units::now());
    }

    fn check_all<'s>(&'s self, mut state: MutexGuard<'s, State>) -> Result<MutexGuard<'s, State>> {
        while let Some(check) =
            state.verifier.as_mut().and_then(|verifier| verifier.next_check(units::now()))
        {
            state.tally.checks += 1;
            drop(state);
            self.has_work.notify_one();
            let checked = check.run();
            state = lock(&self.state);
            state
                .verifier
                .iter_mut()
                .zip([checked])
                .for_each(|(verifier, checked)| verifier.complete(checked));
            self.deliver(&mut state)?;
        }
        self.deliver(&mut state).map(|()| state)
    }

    fn deliver(&self, state: &mut State) -> Result<()> {
        let mut deliveries = Vec::new();
        while !state.has_failed
            && let Some((tag, verdict)) = state.verifier.as_mut().and_then(Verifier::pop)
        {
            let Some((peer, promise)) = state.awaited.remove(&tag) else { continue };
            if let (Verdict::Rejected(_), Some(ends)) = (&verdict, promise) {
                self.reset(ends);
            }
            deliveries
                .extend(state.tally.count(verdict, from(peer)).map(|delivery| (peer, delivery)));
        }
        // What is delivered is in the evidence first.
        if let Some(evidence) = state.evidence.as_mut().filter(|_| !deliveries.is_empty()) {
            let (arrival, mut packets) = (Batch::of_one(Some(units::now())), deliveries.iter());
            let origin = arrival.get(0).context("a frame has no origin")?;
            let written =
                packets.try_for_each(|(_, delivery)| evidence.write(&origin, &delivery.evidence()));
            state.has_failed = true;
            written.and_then(|()| evidence.flush())?;
            state.has_failed = false;
        }
        for (peer, delivery) in deliveries {
            let packet = delivery.packet();
            self.answer_to(peer);
            self.shared.early_acks.iter().for_each(|acks| lock(acks).delivered(packet));
            if self.settings.tells_signer {
                self.shared.post(Letter::Seen(packet[..packet.len().min(HEADERS)].into()));
            }
            state.unwritten += u64::from(self.shared.device.send(packet).is_err());
        }
        Ok(())
    }

    fn reset(&self, ends: Ends) {
        let Some([inward, outward]) =
            self.shared.early_acks.as_ref().and_then(|acks| lock(acks).break_off(ends))
        else {
            return;
        };
        console::warning(format!(
            "data from {} to {} failed its check after an early ACK, so that connection is reset",
            ends.1, ends.0
        ));
        lock(&self.shared.sent).0.resets += 1;
        let _ = self.shared.device.send(&inward);
        self.shared.post(Letter::Send(outward));
    }

    fn is_peer(&self, sender: SocketAddr) -> bool {
        lock(&self.shared.peer).is_some_and(|peer| peer.address() == sender)
    }

    fn answer_to(&self, peer: Peer) {
        if lock(&self.shared.peer).replace(peer).is_none() {
            console::info(format!("the peer is {}", peer.address()));
        }
    }
}

fn from(peer: Peer) -> impl std::fmt::Display {
    struct From(SocketAddr);
    impl std::fmt::Display for From {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "a packet from {}", self.0)
        }
    }
    From(peer.address())
}
