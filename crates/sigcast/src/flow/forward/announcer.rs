//! Decides when a forward-secure signer announces a period's key, and when it seals.

use std::sync::Arc;
use std::time::Duration;

use sigcast_core::Timestamp;
use sigcast_core::packet::wire::BlockName;
use sigcast_core::shard::ShardKind;

use super::seal::{self, Link, Seal, SealEntry};
use crate::flow::shards::{Datagrams, Label, Protection, Sharder};
use crate::flow::stopwatch::{Delayed, Stopwatch};
use crate::key::{Schedule, SecretKey};
use crate::{Error, random};

/// The longest notice, which fits an MTU of 1500 under IPv6 too.
const MAX_NOTICE: usize = 1452;
const ANNOUNCED_EVERY: Duration = Duration::from_millis(100);
/// A key is also announced after this many packets, so that any part of a fast flow has it.
const PACKETS_AN_ANNOUNCEMENT: usize = 4096;
/// The next period's key goes out this long before it is used, or half a period if that is less.
pub(crate) const ANNOUNCED_AHEAD: Duration = Duration::from_secs(1);
/// A quiet flow's key is announced for this long, for a verifier that joined at its last packet.
const ANNOUNCED_AFTER: Duration = Duration::from_millis(500);
/// The least loss that a seal survives, whatever loss the flow plans for.
const SEAL_LOSS: f64 = 0.2;
/// A seal's shards leave over this time, so that an outage of 200 ms takes only a quarter of them.
const SEAL_SPREAD: Duration = Duration::from_millis(800);
/// An ended period's key is announced again after this time and after twice this time, since a
/// short period can lie wholly in an outage.
const ANNOUNCED_LATE: Duration = Duration::from_millis(250);

/// What the announcer needs of a signed block.
pub(crate) struct SentBlock {
    pub(crate) entry: SealEntry,
    /// The proof of the block's period, which may outlive the key.
    pub(crate) proof: Arc<[u8]>,
    pub(crate) sealer: Option<SecretKey>,
    pub(crate) packets: usize,
    /// A mark may go to only one file. So no seal lists it, and it gets its own announcement.
    pub(crate) is_mark: bool,
    pub(crate) spreads: bool,
}

pub(crate) struct Announcer {
    key: SecretKey,
    schedule: Schedule,
    pub(crate) announces: bool,
    pub(crate) seal_loss: Option<f64>,
    /// The smallest packet limit of any stream, which notices must keep to.
    pub(crate) max_packet: usize,
    /// The latest block, and its period's proof.
    latest: Option<(SealEntry, Arc<[u8]>)>,
    announced_at: Timestamp,
    packets_since: usize,
    link: Link,
    unsealed: Vec<SealEntry>,
    /// The sealing key of the unsealed blocks' period, kept for a late seal. It signs no packets.
    sealer: Option<SecretKey>,
    sharder: Sharder,
    /// Whether the latest block's notices may leave later.
    spreads: bool,
    stopwatch: Stopwatch,
    late_seal: Delayed,
    late_announcements: Delayed,
}

impl Announcer {
    /// Returns `None` for a key that is not forward-secure.
    pub(crate) fn new(
        key: &SecretKey,
        announces: bool,
        seal_loss: Option<f64>,
    ) -> Result<Option<Box<Self>>, Error> {
        let Some(schedule) = key.public_key().schedule() else { return Ok(None) };
        Ok(Some(Box::new(Self {
            key: key.clone(),
            schedule,
            announces,
            seal_loss,
            max_packet: MAX_NOTICE,
            latest: None,
            announced_at: Timestamp::default(),
            packets_since: 0,
            link: Link { run: random::array()?, number: 0, previous: [0; 32] },
            unsealed: Vec::new(),
            sealer: None,
            sharder: Sharder::default(),
            spreads: false,
            stopwatch: Stopwatch::default(),
            late_seal: Delayed::default(),
            late_announcements: Delayed::default(),
        })))
    }

    /// Sends the seal and the announcements that must go before `block`.
    pub(crate) fn before(&mut self, block: &SentBlock, out: &mut Datagrams) -> Result<(), Error> {
        let period = self.latest.as_ref().map(|(entry, _)| self.period_of(*entry));
        let is_new_period = period != Some(self.period_of(block.entry));
        self.spreads = block.spreads;
        self.send_delayed(block.entry.0, out);
        if is_new_period || self.unsealed.len() == seal::MAX_BLOCKS {
            self.seal(out)?;
        }
        if is_new_period && self.spreads {
            self.announce_late()?;
        }
        self.latest = Some((block.entry, block.proof.clone()));
        if !block.is_mark {
            self.sealer = self.sealer.take().or_else(|| block.sealer.clone());
            self.unsealed.extend(self.sealer.as_ref().map(|_| block.entry));
        }
        if is_new_period
            || block.is_mark
            || self.packets_since >= PACKETS_AN_ANNOUNCEMENT
            || block.entry.0.saturating_since(self.announced_at) >= ANNOUNCED_EVERY
        {
            self.announce(block.entry.0, out)?;
        }
        self.packets_since += if block.is_mark { PACKETS_AN_ANNOUNCEMENT } else { block.packets };
        Ok(())
    }

    /// How long until [`Self::poll`] has something to send.
    pub(crate) fn time_to_poll(&self, now: Timestamp) -> Option<Duration> {
        let due = self.announcement_due().into_iter().chain(self.seal_due());
        let delayed = [&self.late_seal, &self.late_announcements].map(Delayed::next_due);
        let reading = self.stopwatch.reading_at(now);
        due.map(|due| due.saturating_since(now))
            .chain(delayed.into_iter().flatten().map(|due| due.saturating_since(reading)))
            .min()
    }

    pub(crate) fn poll(&mut self, now: Timestamp, out: &mut Datagrams) -> Result<(), Error> {
        self.send_delayed(now, out);
        if self.seal_due().is_some_and(|due| due <= now) {
            self.seal(out)?;
        }
        if self.announcement_due().is_some_and(|due| due <= now) {
            self.announce(now, out)?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, out: &mut Datagrams) -> Result<(), Error> {
        self.seal(out)?;
        self.send_all_delayed(out);
        self.announce(self.announced_at, out)
    }

    pub(crate) fn send_all_delayed(&mut self, out: &mut Datagrams) {
        self.late_seal.send_all(out);
        self.late_announcements.send_all(out);
    }

    fn send_delayed(&mut self, now: Timestamp, out: &mut Datagrams) {
        self.stopwatch.advance(now);
        self.late_seal.send_due(self.stopwatch.reading(), out);
        self.late_announcements.send_due(self.stopwatch.reading(), out);
    }

    fn announcement_due(&self) -> Option<Timestamp> {
        let ((last_block, _), _) = self.latest.as_ref().filter(|_| self.announces)?;
        Some(self.announced_at.saturating_add(ANNOUNCED_EVERY))
            .filter(|&due| due <= last_block.saturating_add(ANNOUNCED_AFTER))
    }

    fn seal_due(&self) -> Option<Timestamp> {
        self.unsealed.first().map(|&first| self.schedule.start_of(self.period_of(first) + 1))
    }

    fn announce(&mut self, now: Timestamp, out: &mut Datagrams) -> Result<(), Error> {
        let Some((entry, proof)) = self.latest.clone().filter(|_| self.announces) else {
            return Ok(());
        };
        (self.announced_at, self.packets_since) = (now, 0);
        let [start, next] =
            [0, 1].map(|later| self.schedule.start_of(self.period_of(entry) + later));
        let is_near = next.saturating_since(now) <= ANNOUNCED_AHEAD.min(self.schedule.period() / 2);
        let ahead = self.key.at(next).ok().filter(|dated| is_near && dated.time == next);
        out.extend(self.cut(ShardKind::Announcement, start, &proof, 0.0)?);
        if let Some(ahead) = ahead {
            out.extend(self.cut(ShardKind::Announcement, next, &ahead.proof, 0.0)?);
        }
        Ok(())
    }

    /// Schedules late announcements for the latest block's period, which has just ended.
    fn announce_late(&mut self) -> Result<(), Error> {
        let Some((entry, proof)) = self.latest.clone().filter(|_| self.announces) else {
            return Ok(());
        };
        let start = self.schedule.start_of(self.period_of(entry));
        let shards = self.cut(ShardKind::Announcement, start, &proof, 0.0)?;
        let since_last_block = self.announced_at.saturating_since(entry.0);
        let waits = [ANNOUNCED_LATE, 2 * ANNOUNCED_LATE];
        for wait in waits.into_iter().filter(|&wait| wait > since_last_block) {
            let due = self.stopwatch.reading().saturating_add(wait);
            self.late_announcements.spread(shards.clone(), due, Duration::ZERO);
        }
        Ok(())
    }

    fn seal(&mut self, out: &mut Datagrams) -> Result<(), Error> {
        let entries = std::mem::take(&mut self.unsealed);
        let (Some(&first), Some(sealer)) = (entries.first(), self.sealer.take()) else {
            return Ok(());
        };
        let period = self.period_of(first);
        let seal = Seal::compose(self.key.public_key(), &sealer, self.link, period, &entries)?;
        let hash = Seal::parse(&seal).ok_or(Error::Signing)?.hash();
        self.link = Link { number: self.link.number.wrapping_add(1), previous: hash, ..self.link };
        let loss = self.seal_loss.map_or(SEAL_LOSS, |loss| loss.max(SEAL_LOSS));
        let shards = self.cut(ShardKind::Seal, first.0, &seal, loss)?;
        // One seal never overtakes another, or a verifier would call it reordered.
        self.late_seal.send_all(out);
        let span = SEAL_SPREAD.min(self.schedule.period() / 2) * u32::from(self.spreads);
        self.late_seal.spread(shards, self.stopwatch.reading(), span);
        self.late_seal.send_due(self.stopwatch.reading(), out);
        Ok(())
    }

    fn cut(
        &mut self,
        kind: ShardKind,
        id: Timestamp,
        content: &[u8],
        loss: f64,
    ) -> Result<Datagrams, Error> {
        let key_hint = self.key.public_key().id().hint();
        let label = Label { kind, name: BlockName { id, salt: [0; 12] }, key_hint };
        self.sharder.cut(content, label, Protection { loss, max_packet: self.max_packet })
    }

    fn period_of(&self, (id, _): SealEntry) -> u64 {
        self.schedule.period_at(id).unwrap_or(0)
    }
}
