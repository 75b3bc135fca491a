//! The one place that orders what a signer sends: closed blocks, and the notices between them.
//!
//! A notice is any datagram beside a block's own: an announcement, a seal or a repair.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use sigcast_core::Timestamp;

use super::block::{Block, Buffers, SignedPacket, sign_all};
use crate::flow::detached::Repairer;
use crate::flow::forward::Announcer;
use crate::key::SecretKey;
use crate::scheme::LANES;
use crate::{Error, Workers};

/// What a [`Signer`](super::Signer) has ready to send: some notices, then the packets of one block.
/// Either part may be empty. Give it back to [`recycle`](super::Signer::recycle).
#[must_use]
pub struct Transmit {
    notices: Vec<Vec<u8>>,
    pub(super) block: Buffers,
}

impl Transmit {
    /// All datagrams, in the order in which to send them.
    pub fn datagrams(&self) -> impl Iterator<Item = &[u8]> {
        self.notices().chain(self.packets().map(|packet| packet.bytes()))
    }

    /// The announcements, seals and repairs, which go first and to every receiver.
    pub fn notices(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.notices.iter().map(Vec::as_slice)
    }

    /// The block's packets, in the order in which their payloads were pushed; or its manifest's shards.
    #[inline]
    pub fn packets(&self) -> impl ExactSizeIterator<Item = SignedPacket<'_>> {
        self.block.packets()
    }

    /// How many payloads, pieces or marks the block covers. Inline, each has one packet.
    pub fn covers(&self) -> usize {
        self.block.covers()
    }

    /// Whether the block holds [marks](crate::flow::Mark), and no payloads.
    pub fn holds_marks(&self) -> bool {
        self.block.holds_marks()
    }
}

impl fmt::Debug for Transmit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transmit({} notices, {} packets)", self.notices.len(), self.packets().len())
    }
}

/// How much of what could leave later the caller wants at once.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Urgency {
    /// Each notice leaves at its time.
    #[default]
    WhenDue,
    /// All that is delayed leaves, since the caller may not come back for it.
    Flush,
    /// All that was sent is sealed too.
    Seal,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) announcer: Option<Box<Announcer>>,
    pub(super) repairer: Option<Box<Repairer>>,
    pub(super) spreads: bool,
    urgency: Urgency,
    /// The closed blocks in order, of which the first `signed` have been signed.
    blocks: VecDeque<Block>,
    signed: usize,
    bytes: usize,
    /// The time of the last block that a forward-secure key was given.
    last_dated: Timestamp,
}

impl Outbox {
    pub(super) fn push(&mut self, block: Block) {
        if self.urgency == Urgency::Flush {
            self.urgency = Urgency::WhenDue;
        }
        self.bytes += block.weight();
        self.blocks.push_back(block);
    }

    pub(super) fn raise_urgency(&mut self, urgency: Urgency) {
        if urgency > self.urgency {
            self.urgency = urgency;
        }
    }

    pub(super) fn drop_blocks(&mut self) {
        self.blocks.clear();
        (self.signed, self.bytes) = (0, 0);
    }

    pub(super) fn len(&self) -> usize {
        self.blocks.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn has_notices(&self) -> bool {
        self.announcer.is_some() || self.repairer.is_some()
    }

    /// The oldest closed block, signed, behind the notices that it needs. While the signer's `key`
    /// cannot sign, all blocks wait.
    pub(super) fn next_block(
        &mut self,
        key: &SecretKey,
        now: Timestamp,
        workers: Option<&dyn Workers>,
    ) -> Result<Option<Transmit>, Error> {
        if self.signed == 0 && !self.blocks.is_empty() {
            if !key.can_sign(now) {
                return Err(Error::Expired);
            }
            self.sign_waiting(now, workers)?;
        }
        let Some(block) = self.pop() else { return Ok(None) };
        self.signed -= 1;
        let (mut block, mut notices) = (block.into_signed()?, Vec::new());
        if let Some(repairer) = &mut self.repairer {
            block.protect(repairer, &mut notices)?;
        }
        if let Some((announcer, sent)) = self.announcer.as_mut().zip(block.for_announcer.take()) {
            announcer.before(&sent, &mut notices)?;
        }
        Ok(Some(Transmit { notices, block }))
    }

    /// The notices that time or the caller's urgency has brought. They follow all closed blocks.
    pub(super) fn due_notices(&mut self, now: Timestamp) -> Result<Option<Transmit>, Error> {
        let (urgency, mut notices) = (self.urgency, Vec::new());
        let out = &mut notices;
        if urgency == Urgency::Seal {
            self.urgency = Urgency::Flush;
        }
        match &mut self.repairer {
            Some(repairer) if urgency == Urgency::WhenDue => repairer.poll(now, out)?,
            Some(repairer) => repairer.finish(out)?,
            None => {}
        }
        match &mut self.announcer {
            Some(announcer) if urgency == Urgency::Seal => announcer.finish(out)?,
            Some(announcer) => {
                announcer.poll(now, out)?;
                if urgency == Urgency::Flush {
                    announcer.send_all_delayed(out);
                }
            }
            None => {}
        }
        Ok((!notices.is_empty()).then(|| Transmit { notices, block: Buffers::default() }))
    }

    /// How long until [`Self::next_block`] or [`Self::due_notices`] has something.
    pub(super) fn timeout(&self, now: Timestamp) -> Option<Duration> {
        if !self.blocks.is_empty() || self.urgency == Urgency::Seal && self.announcer.is_some() {
            return Some(Duration::ZERO);
        }
        let repair = self.repairer.as_ref().and_then(|repairer| repairer.time_to_poll(now));
        let repair = repair.map(|wait| wait * u32::from(self.urgency == Urgency::WhenDue));
        let notice = self.announcer.as_ref().and_then(|announcer| announcer.time_to_poll(now));
        repair.into_iter().chain(notice).min()
    }

    /// Signs the blocks at the front together: one batch of them, or with `workers` all.
    fn sign_waiting(&mut self, now: Timestamp, workers: Option<&dyn Workers>) -> Result<(), Error> {
        let most = if workers.is_some() { usize::MAX } else { LANES };
        let mut count = 0;
        for block in self.blocks.iter_mut().take(most) {
            block.spreads =
                self.spreads && self.urgency == Urgency::WhenDue && !block.holds_marks();
            match block.date_after(&mut self.last_dated, now) {
                Ok(()) => count += 1,
                // A block whose key has ended and been replaced is lost, or it would hold up all others.
                Err(error) if count == 0 => {
                    self.pop();
                    return Err(error);
                }
                Err(_) => break,
            }
        }
        sign_all(&mut self.blocks.make_contiguous()[..count], workers);
        self.signed = count;
        Ok(())
    }

    fn pop(&mut self) -> Option<Block> {
        self.blocks.pop_front().inspect(|block| self.bytes -= block.weight())
    }
}
