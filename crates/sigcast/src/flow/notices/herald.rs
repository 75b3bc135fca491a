//! The signer's side: when to announce a period's key, and when to seal.

use std::sync::Arc;
use std::time::Duration;

use super::seal::{self, Entry, Link, Seal};
use crate::flow::detached::{Cargo, Sharder};
use crate::flow::wire::BlockName;
use crate::key::{Schedule, SecretKey};
use crate::{Error, Timestamp, random};

const ANNOUNCED_EVERY: Duration = Duration::from_millis(100);
/// Where blocks come faster than that, as from a file, a part of the flow still has announcements.
const PACKETS_AN_ANNOUNCEMENT: usize = 4096;
/// The next period's key goes out this long before it is used, or half a period if that is less.
pub(in crate::flow) const ANNOUNCED_AHEAD: Duration = Duration::from_secs(1);
/// A flow that has gone quiet is still announced for this long, for a joiner who got its last packet.
const ANNOUNCED_AFTER: Duration = Duration::from_millis(500);
/// The loss that a seal survives, where the flow names none.
const SEAL_LOSS: f64 = 0.2;

/// What the herald needs of a signed block.
pub(in crate::flow) struct Signed {
    pub(in crate::flow) entry: Entry,
    /// Its period's proof, which may outlive the key.
    pub(in crate::flow) proof: Arc<[u8]>,
    pub(in crate::flow) sealer: Option<SecretKey>,
}

/// The longest datagram, and where each goes.
type Out<'a> = (usize, &'a mut dyn FnMut(&[u8]));

pub(in crate::flow) struct Herald {
    key: SecretKey,
    schedule: Schedule,
    pub(in crate::flow) announces: bool,
    pub(in crate::flow) seal_loss: Option<f64>,
    /// The latest block, and its period's proof.
    latest: Option<(Entry, Arc<[u8]>)>,
    announced_at: Timestamp,
    packets_since: usize,
    link: Link,
    unsealed: Vec<Entry>,
    /// Their period's, kept until they are sealed however late that is. It cannot sign packets.
    sealer: Option<SecretKey>,
    sharder: Sharder,
    shards: Vec<u8>,
}

impl Herald {
    /// `None` for a key that needs none.
    pub(in crate::flow) fn new(key: &SecretKey) -> Result<Option<Self>, Error> {
        let Some(schedule) = key.public_key().schedule() else { return Ok(None) };
        Ok(Some(Self {
            key: key.clone(),
            schedule,
            announces: false,
            seal_loss: None,
            latest: None,
            announced_at: Timestamp::default(),
            packets_since: 0,
            link: Link { run: random::array()?, number: 0, previous: [0; 32] },
            unsealed: Vec::new(),
            sealer: None,
            sharder: Sharder::default(),
            shards: Vec::new(),
        }))
    }

    pub(in crate::flow) fn before(
        &mut self,
        (block, packets): (&Signed, usize),
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let is_new_period = self
            .latest
            .as_ref()
            .is_none_or(|latest| self.period_of(latest.0) != self.period_of(block.entry));
        if is_new_period || self.unsealed.len() == seal::MAX_BLOCKS {
            self.seal(out)?;
        }
        self.latest = Some((block.entry, block.proof.clone()));
        self.sealer = self.sealer.take().or_else(|| block.sealer.clone());
        self.unsealed.extend(self.sealer.as_ref().map(|_| block.entry));
        if is_new_period
            || self.packets_since >= PACKETS_AN_ANNOUNCEMENT
            || block.entry.0.saturating_since(self.announced_at) >= ANNOUNCED_EVERY
        {
            self.announce(block.entry.0, out)?;
        }
        self.packets_since += packets;
        Ok(())
    }

    /// When [`Self::poll`] next has something to send.
    pub(in crate::flow) fn due(&self) -> Option<Timestamp> {
        self.announcement_due().into_iter().chain(self.seal_due()).min()
    }

    pub(in crate::flow) fn poll(&mut self, now: Timestamp, out: &mut Out<'_>) -> Result<(), Error> {
        if self.seal_due().is_some_and(|due| due <= now) {
            self.seal(out)?;
        }
        if self.announcement_due().is_some_and(|due| due <= now) {
            self.announce(now, out)
        } else {
            Ok(())
        }
    }

    pub(in crate::flow) fn finish(&mut self, out: &mut Out<'_>) -> Result<(), Error> {
        self.seal(out)?;
        self.announce(self.announced_at, out)
    }

    fn announcement_due(&self) -> Option<Timestamp> {
        let ((last_block, _), _) = self.latest.as_ref().filter(|_| self.announces)?;
        Some(self.announced_at.saturating_add(ANNOUNCED_EVERY))
            .filter(|&due| due <= last_block.saturating_add(ANNOUNCED_AFTER))
    }

    fn seal_due(&self) -> Option<Timestamp> {
        self.unsealed.first().map(|&first| self.schedule.start_of(self.period_of(first) + 1))
    }

    fn announce(&mut self, now: Timestamp, out: &mut Out<'_>) -> Result<(), Error> {
        let Some((entry, proof)) = self.latest.clone().filter(|_| self.announces) else {
            return Ok(());
        };
        (self.announced_at, self.packets_since) = (now, 0);
        let [start, next] =
            [0, 1].map(|later| self.schedule.start_of(self.period_of(entry) + later));
        let is_near = next.saturating_since(now) <= ANNOUNCED_AHEAD.min(self.schedule.period() / 2);
        let ahead = self
            .key
            .at(next)
            .ok()
            .filter(|dated| is_near && dated.time == next)
            .map(|dated| dated.proof);
        for (id, proof) in [(start, proof)].into_iter().chain(ahead.map(|proof| (next, proof))) {
            self.send((Cargo::Announcement, BlockName { id, salt: [0; 12] }, 0.0), &proof, out)?;
        }
        Ok(())
    }

    fn seal(&mut self, out: &mut Out<'_>) -> Result<(), Error> {
        let entries = std::mem::take(&mut self.unsealed);
        let (Some(&first), Some(sealer)) = (entries.first(), self.sealer.take()) else {
            return Ok(());
        };
        let seal = Seal::compose(
            (self.key.public_key(), &sealer),
            (self.link, self.period_of(first)),
            &entries,
        )?;
        let hash = Seal::parse(&seal).ok_or(Error::Signing)?.hash();
        self.link = Link { number: self.link.number.wrapping_add(1), previous: hash, ..self.link };
        let name = BlockName { id: first.0, salt: [0; 12] };
        self.send(
            (Cargo::Seal, name, self.seal_loss.map_or(SEAL_LOSS, |loss| loss.max(SEAL_LOSS))),
            &seal,
            out,
        )
    }

    fn send(
        &mut self,
        (cargo, name, loss): (Cargo, BlockName, f64),
        content: &[u8],
        (max_packet, send): &mut Out<'_>,
    ) -> Result<(), Error> {
        let (hint, mut ranges) = (self.key.public_key().id().as_bytes()[0], Vec::new());
        self.sharder.cut(
            content,
            (cargo, name, hint),
            (loss, *max_packet),
            &mut self.shards,
            |range| ranges.push(range),
        )?;
        ranges.into_iter().for_each(|range| send(&self.shards[range]));
        Ok(())
    }

    fn period_of(&self, (id, _): Entry) -> u64 {
        self.schedule.period_at(id).unwrap_or(0)
    }
}
