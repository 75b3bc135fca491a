//! Verifies one key's packets of one stream: parse, check the date, hash, check a new root, admit.

use core::time::Duration;

use arrayvec::ArrayVec;
use sigcast_core::command::Serial;
use sigcast_core::hash::{self, Digest};
use sigcast_core::packet::Packet;
use sigcast_core::replay::{FixedWindow, Novelty, Positions};
use sigcast_core::{RootVerifier, Stream, Timestamp};

use crate::scheme::Key;
use crate::state::{State, Stored};
use crate::{Settings, Status};

/// So many blocks may be interleaved before a signature is checked twice.
const CHECKED_BLOCKS: usize = 4;
/// Each entry of the replay window is for 64 packets of one block.
const WINDOW: usize = 32;

/// A block's salt, and the packet's index divided by 64.
type Name = ([u8; 12], u16);

pub(crate) struct Flow {
    key: Key,
    stream: Stream,
    max_age: Duration,
    newest: Timestamp,
    /// A hash of each signed message with its signature, the latest last.
    checked: ArrayVec<Digest, CHECKED_BLOCKS>,
    seen: FixedWindow<Timestamp, Name, Positions<1>, WINDOW>,
}

impl Flow {
    pub(crate) fn new(key: Option<Key>, settings: &Settings) -> Result<Self, Status> {
        let (key, &Settings { stream, max_age, .. }) = (key.ok_or(Status::BadKey)?, settings);
        let newest = State::load(settings, key.id())?.newest.signed_at();
        let mut seen = FixedWindow::default();
        seen.raise_floor(newest);
        Ok(Self { key, stream, max_age, newest, checked: ArrayVec::new(), seen })
    }

    /// `now` is `None` without a clock.
    pub(crate) fn verify<'a>(
        &mut self,
        datagram: &'a [u8],
        now: Option<Timestamp>,
    ) -> Result<Packet<'a>, Status> {
        let packet = Packet::parse(datagram)?;
        let (header, signed_at) = (packet.header(), packet.signed_at());
        let message = packet.signed_message(&self.key, &self.stream)?;
        let is_recent = match now {
            Some(now) => signed_at.is_within(self.max_age, now),
            None => self.newest.saturating_since(signed_at) <= self.max_age,
        };
        if !is_recent || self.seen.floor().covers(signed_at) {
            return Err(Status::Stale);
        }
        // Every signed message has one length, so these bytes split in only one way.
        let signature = header.signature(datagram);
        let block = hash::labelled("sigcast/1/checked-block", &[&message, signature]);
        if !self.checked.contains(&block) {
            self.key.verify_root(signed_at, &message, signature)?;
            if self.checked.is_full() {
                self.checked.remove(0);
            }
            self.checked.push(block);
        }
        let name = (header.block.name.salt, (packet.index() / 64) as u16);
        let seen = self.seen.entry(signed_at, name, Positions::default).ok_or(Status::Stale)?;
        if seen.mark(packet.index()) != Novelty::New {
            return Err(Status::Duplicate);
        }
        self.newest = self.newest.max(signed_at);
        Ok(packet)
    }

    pub(crate) fn state(&self) -> Stored {
        let state = State { newest: Serial::new(self.newest, 0), is_unsafe: false };
        state.store(self.key.id(), &self.stream)
    }
}
