//! From the device to the peer.

use std::io::ErrorKind;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use sigcast::Error;
use sigcast::group::Signer;

use super::shared::{Letter, Shared, TICK, lock};
use crate::endpoint::{Peer, Reassembler, Responder};
use crate::group::{Refilling, pieces};
use crate::relay::TunnelCounts;
use crate::{console, units};

/// Packets read between two signatures: enough to fill several blocks.
const BURST: usize = 1024;

pub struct Outbound<'a> {
    shared: &'a Shared,
    /// `None` sends packets as they are.
    signing: Option<(Signer, Refilling)>,
    fragments: Reassembler,
    wire: Wire,
    has_warned: bool,
    /// Signatures, and slow ones, under keys that have been replaced.
    earlier: (u64, u64),
}

struct Wire {
    socket: Responder,
    path_mtu: usize,
    peer: Option<Peer>,
    datagram: Vec<u8>,
    packets: u64,
    dropped: u64,
}

impl<'a> Outbound<'a> {
    pub fn new(
        shared: &'a Shared,
        socket: Responder,
        path_mtu: usize,
        signer: Option<Signer>,
    ) -> Self {
        let wire =
            Wire { socket, path_mtu, peer: None, datagram: Vec::new(), packets: 0, dropped: 0 };
        Self {
            shared,
            signing: signer.map(with_refilling),
            fragments: Reassembler::default(),
            wire,
            has_warned: false,
            earlier: (0, 0),
        }
    }

    pub fn run(mut self) -> Result<()> {
        let (mut packet, mut wait) = (vec![0; 1 << 16], TICK);
        while !self.shared.is_stopping() {
            let mut sources = [self.shared.device.as_fd(), self.shared.bell.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let watched = usize::from(self.is_full());
            let _ = ppoll(&mut sources[watched..], Some(wait.into()), None);
            if sources[1].any() == Some(true) {
                let _ = self.shared.bell.read();
            }
            self.wire.peer = *lock(&self.shared.peer);
            self.read_letters()?;
            for _ in 0..BURST {
                if self.is_full() {
                    break;
                }
                match self.shared.device.recv(&mut packet) {
                    Err(cause)
                        if matches!(
                            cause.kind(),
                            ErrorKind::WouldBlock | ErrorKind::Interrupted
                        ) =>
                    {
                        break;
                    }
                    len => {
                        let packet = &packet[..len.context("cannot read the TUN device")?];
                        let Some(packet) = self.fragments.whole(packet, units::now()) else {
                            continue;
                        };
                        self.shared.early_acks.iter().for_each(|acks| lock(acks).sent(&packet));
                        self.take(&packet)?;
                    }
                }
            }
            wait = TICK;
            if let Some((signer, _)) = &mut self.signing {
                signer.sign_due(units::now(), |_, signed| {
                    self.wire.send_signed(self.shared, signed)
                })?;
                wait = signer.patience(units::now()).map_or(TICK, |patience| patience.min(TICK));
            }
            self.publish();
        }
        self.flush().map(|()| self.publish())
    }

    fn is_full(&self) -> bool {
        self.signing.as_ref().is_some_and(|(signer, _)| signer.is_full())
    }

    fn take(&mut self, packet: &[u8]) -> Result<()> {
        match &mut self.signing {
            Some((signer, _)) if self.wire.peer.is_some() => match signer.push(packet, 0) {
                Err(cause @ (Error::Packet(_) | Error::Backlog)) => {
                    if cause != Error::Backlog && !std::mem::replace(&mut self.has_warned, true) {
                        console::warning(format!("a packet and its like are dropped: {cause}"));
                    }
                    self.wire.dropped += 1;
                }
                other => other?,
            },
            _ => self.wire.send(packet),
        }
        Ok(())
    }

    fn read_letters(&mut self) -> Result<()> {
        let letters = std::mem::take(&mut *lock(&self.shared.letters));
        for letter in letters {
            match letter {
                Letter::Seen(packet) => {
                    self.signing.iter_mut().for_each(|(signer, _)| signer.observe(&packet))
                }
                Letter::Send(packet) => self.take(&packet)?,
                Letter::Switch(signer) => {
                    self.flush()?;
                    (self.earlier, self.signing) =
                        (self.signatures(), Some(with_refilling(*signer)));
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some((signer, _)) = &mut self.signing else { return Ok(()) };
        Ok(signer.flush(units::now(), |_, signed| self.wire.send_signed(self.shared, signed))?)
    }

    fn signatures(&self) -> (u64, u64) {
        let (all, slow) = self.earlier;
        self.signing.as_ref().map_or((0, 0), |(signer, _)| {
            (all + signer.signatures(), slow + signer.signed_slowly())
        })
    }

    fn publish(&mut self) {
        self.wire.socket.flush();
        let ((signatures, slow), mut sent) = (self.signatures(), lock(&self.shared.sent));
        *sent = (
            TunnelCounts {
                packets: self.wire.packets,
                dropped: self.wire.dropped,
                signatures,
                ..sent.0
            },
            slow,
        );
    }
}

impl Wire {
    fn send_signed(&mut self, shared: &Shared, signed: &[u8]) {
        lock(&shared.own).insert(signed);
        self.send(signed);
    }

    fn send(&mut self, packet: &[u8]) {
        let Some(peer) = self.peer else {
            self.dropped += 1;
            return;
        };
        let room = self.path_mtu - if peer.address().is_ipv4() { 28 } else { 48 };
        pieces::split(packet, room, &mut self.datagram, |datagram| {
            self.socket.queue(peer, datagram)
        });
        self.packets += 1;
    }
}

fn with_refilling(mut signer: Signer) -> (Signer, Refilling) {
    let refilling = Refilling::start(signer.refiller(), true);
    (signer, refilling)
}
