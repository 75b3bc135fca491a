//! Manifests in files: a second one read alongside the payloads, or the payloads' own.

use std::time::Duration;

use anyhow::Result;
use sigcast::Timestamp;
use sigcast::flow::{Cargo, Packet, Shard};

use crate::endpoint::{Batch, Carries, Endpoint, Kind, Source};
use crate::files;
use crate::relay::Plan;
use crate::relay::lines::NO_LINE;

/// A stream has sent its first manifest within this many datagrams, unless its blocks are huge.
const DATAGRAMS_SNIFFED: usize = 8192;

/// From 2001 to 2096, in microseconds.
const THIS_CENTURY: std::ops::Range<u64> = 1_000_000_000_000_000..4_000_000_000_000_000;

pub(super) struct ManifestFile {
    source: Box<dyn Source>,
    batch: Batch,
    reached: Option<Timestamp>,
}

impl ManifestFile {
    /// `None` if manifests come by socket, or in the payloads' own capture.
    pub(super) fn open(plan: &Plan) -> Result<Option<Self>> {
        let (Some(manifests), Some(payloads)) = (plan.detached.first(), plan.inputs().next())
        else {
            return Ok(None);
        };
        if manifests
            .path()
            .zip(payloads.path())
            .is_none_or(|(one, other)| files::is_same_input(one, other))
        {
            return Ok(None);
        }
        Ok(Some(Self {
            source: manifests.open_source(Carries::Packets)?,
            batch: Batch::default(),
            reached: None,
        }))
    }

    pub(super) fn is_before(&self, time: Option<Timestamp>) -> bool {
        self.reached.zip(time).is_some_and(|(reached, time)| reached <= time)
    }

    /// `None` at the end; unless `waits`, also when a pipe has nothing more for now.
    pub(super) fn read(&mut self, waits: bool) -> Result<Option<&Batch>> {
        let wait = if waits { Duration::from_secs(1) } else { Duration::ZERO };
        let Some(batch) = self.source.read(wait)?.filter(|batch| waits || !batch.is_empty()) else {
            return Ok(None);
        };
        self.reached = batch.iter().filter_map(|origin| origin.item.time).last().or(self.reached);
        self.batch.clear();
        batch.iter().for_each(|origin| self.batch.push_copy(&origin, origin.body()));
        self.batch.move_to_line(|_| NO_LINE);
        Ok(Some(&self.batch))
    }

    pub(super) fn cut_short(&self) -> Option<&str> {
        self.source.cut_short()
    }
}

/// Whether a stored capture starts like a recording of both streams of a detached flow.
pub fn holds_manifests(endpoint: &Endpoint) -> bool {
    let is_stored =
        matches!(endpoint, Endpoint::Capture(path) if !files::is_standard(path) && path.is_file());
    let Some(mut source) = is_stored.then(|| endpoint.open_source(Carries::Packets).ok()).flatten()
    else {
        return false;
    };
    let (mut datagrams, mut shards, mut packets) = (0, 0, 0);
    while datagrams < DATAGRAMS_SNIFFED
        && packets < 64
        && let Ok(Some(batch)) = source.read(Duration::ZERO)
    {
        for origin in batch.iter().filter(|origin| origin.item.kind == Kind::Datagram) {
            datagrams += 1;
            shards += usize::from(
                Shard::parse(origin.body()).is_ok_and(|shard| shard.cargo() == Cargo::Manifest),
            );
            // Some random payloads parse as packets, but few claim to be of this century.
            let is_recent =
                |packet: Packet<'_>| THIS_CENTURY.contains(&packet.signed_at().as_micros());
            packets += usize::from(Packet::parse(origin.body()).is_ok_and(is_recent));
        }
    }
    shards > packets
}
