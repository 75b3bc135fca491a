//! Makes repairs: parity over the shards of several manifests, spread over time.
//!
//! A manifest's shards leave at once, so a burst of loss takes them together. To survive that, its
//! own parity would have to outweigh the manifest. Parity that manifests share can be smaller.

use std::time::Duration;

use sigcast_core::Timestamp;
use sigcast_core::bytes::Reader;
use sigcast_core::hash::Digest;
use sigcast_core::shard::{MAX_COVERED, MAX_MANIFESTS, MAX_REPAIRS, preamble_len};

use crate::Error;
use crate::flow::shards::{Datagrams, Sharder, Unprotected, can_protect, parity_for};
use crate::flow::stopwatch::{Delayed, Stopwatch};

/// Manifests gather for this long, so that an outage of 200 ms leaves some of them.
const GATHERED_FOR: Duration = Duration::from_millis(350);
/// No repair leaves sooner after the first manifest, or it could fall in the same outage.
const EARLIEST_REPAIR: Duration = Duration::from_millis(220);
const SPREAD_OVER: Duration = Duration::from_millis(560);
/// A verifier holds 12 MiB or 16,384 payloads. This much traffic therefore counts as a second, so
/// that the repairs of a fast flow come sooner.
const BYTES_A_SECOND: u64 = 9 << 20;
const PAYLOADS_A_SECOND: u64 = 12_000;

/// The start of the root that a manifest's shards share.
pub(super) type RootStart = [u8; 8];

/// A repair's content.
pub(super) struct Repair<'a> {
    /// For each manifest, the start of its root and the number of its shards.
    members: &'a [[u8; 9]],
    pub(super) parity: &'a [u8],
}

#[derive(Default)]
pub(crate) struct Repairer {
    /// Each manifest, with the number of its shards.
    members: Vec<(Unprotected, u8)>,
    shards: Vec<Vec<u8>>,
    /// The stopwatch's readings at the first and the latest manifest.
    opened_at: Timestamp,
    last_manifest_at: Timestamp,
    stopwatch: Stopwatch,
    repairs: Delayed,
    sharder: Sharder,
}

impl<'a> Repair<'a> {
    pub(super) fn parse(content: &'a [u8]) -> Option<Self> {
        let mut input = Reader(content);
        let count = input.take().map(|[count]| usize::from(count))?;
        let members = input.slice(preamble_len(count) - 1)?[..9 * count].as_chunks().0;
        let repair = Self { members, parity: input.0 };
        let is_sound = (1..=MAX_MANIFESTS).contains(&count)
            && repair.members().all(|(_, shards)| shards > 0)
            && repair.covered() <= MAX_COVERED
            && !repair.parity.is_empty();
        is_sound.then_some(repair)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (RootStart, usize)> {
        self.members.iter().map(|&[root @ .., shards]| (root, shards.into()))
    }

    /// How many shards the repair covers.
    pub(super) fn covered(&self) -> usize {
        self.members().map(|(_, shards)| shards).sum()
    }
}

impl Repairer {
    /// Advances the stopwatch to a manifest's time, or further if its payloads are many or long.
    pub(crate) fn note_traffic(&mut self, signed_at: Timestamp, payloads: usize, bytes: usize) {
        let micros = (1_000_000 * bytes as u64 / BYTES_A_SECOND)
            .max(1_000_000 * payloads as u64 / PAYLOADS_A_SECOND);
        self.stopwatch.advance(signed_at);
        self.stopwatch.skip_to(self.last_manifest_at.saturating_add(Duration::from_micros(micros)));
        self.last_manifest_at = self.stopwatch.reading();
    }

    /// Takes a manifest's shards, after sending the repairs that are due before them.
    pub(crate) fn add<'a>(
        &mut self,
        manifest: Unprotected,
        shards: impl ExactSizeIterator<Item = &'a [u8]>,
        out: &mut Datagrams,
    ) -> Result<(), Error> {
        self.send_due(out)?;
        let count = self.shards.len() + shards.len();
        let has_room = |(first, _): &(Unprotected, u8)| {
            first.key_hint == manifest.key_hint && can_protect(count, manifest.loss)
        };
        if !self.members.first().is_none_or(has_room) {
            self.close()?;
        }
        if self.members.is_empty() {
            self.opened_at = self.stopwatch.reading();
        }
        self.members.push((manifest, shards.len() as u8));
        self.shards.extend(shards.map(Vec::from));
        if self.members.len() == MAX_MANIFESTS { self.close() } else { Ok(()) }
    }

    pub(crate) fn time_to_poll(&self, now: Timestamp) -> Option<Duration> {
        let due = self.closes_at().into_iter().chain(self.repairs.next_due()).min()?;
        Some(due.saturating_since(self.stopwatch.reading_at(now)))
    }

    pub(crate) fn poll(&mut self, now: Timestamp, out: &mut Datagrams) -> Result<(), Error> {
        self.stopwatch.advance(now);
        self.send_due(out)
    }

    fn send_due(&mut self, out: &mut Datagrams) -> Result<(), Error> {
        if self.closes_at().is_some_and(|due| due <= self.stopwatch.reading()) {
            self.close()?;
        }
        self.repairs.send_due(self.stopwatch.reading(), out);
        Ok(())
    }

    pub(crate) fn finish(&mut self, out: &mut Datagrams) -> Result<(), Error> {
        self.close().map(|()| self.repairs.send_all(out))
    }

    fn closes_at(&self) -> Option<Timestamp> {
        (!self.members.is_empty()).then(|| self.opened_at.saturating_add(GATHERED_FOR))
    }

    fn close(&mut self) -> Result<(), Error> {
        let closed_at = self.closes_at().unwrap_or_default().min(self.stopwatch.reading());
        let (members, shards) =
            (std::mem::take(&mut self.members), std::mem::take(&mut self.shards));
        let Some(&(newest, _)) = members.last() else { return Ok(()) };
        let mut preamble = vec![members.len() as u8];
        for (member, count) in &members {
            preamble.extend(root_start(&member.root).into_iter().chain([*count]));
        }
        preamble.resize(preamble_len(members.len()), 0);

        // The parity has as many bytes as the shards, so that it alone can restore them all.
        let longest = shards.iter().map(Vec::len).max().unwrap_or(1);
        let as_many = shards.iter().map(Vec::len).sum::<usize>().div_ceil(longest);
        let count = parity_for(shards.len(), newest.loss).max(as_many).min(MAX_REPAIRS);
        let len = 2 + longest;
        let mut symbols = Vec::with_capacity(len * shards.len());
        shards.iter().for_each(|shard| write_symbol(shard, len, &mut symbols));
        let repairs = self.sharder.repairs(newest, &preamble, symbols.chunks(len), count)?;
        let start = closed_at.max(self.opened_at.saturating_add(EARLIEST_REPAIR));
        self.repairs.spread(repairs, start, SPREAD_OVER);
        Ok(())
    }
}

pub(super) fn root_start(root: &Digest) -> RootStart {
    root.as_chunks().0[0]
}

/// Appends a shard as a symbol of the code: its length, its bytes, and zeros up to `len`.
pub(super) fn write_symbol(shard: &[u8], len: usize, out: &mut Vec<u8>) {
    let end = out.len() + len;
    out.extend((shard.len() as u16).to_be_bytes());
    out.extend_from_slice(shard);
    out.resize(end, 0);
}

pub(super) fn read_symbol(symbol: &[u8]) -> Option<&[u8]> {
    let mut input = Reader(symbol);
    input.u16().and_then(|len| input.slice(len.into()))
}
