//! Restores lost shards of manifests from repairs. Nothing here is authentic yet.

use std::time::Duration;

use hashlink::LinkedHashMap;
use sigcast_core::hash::Digest;
use sigcast_core::shard::{MAX_COVERED, MAX_REPAIRS, Shard, ShardKind};
use sigcast_core::{Rejection, Timestamp};

use super::repair::{self, Repair, RootStart, root_start};
use crate::flow::shards::{Assembly, decode};

/// The kept shards and the kept repairs each have these limits. Past either, the oldest set goes.
const MAX_SETS: usize = 16_384;
const MAX_BYTES: usize = 4 << 20;
/// A set is kept for three times as long as repairs take to follow their shards.
const KEPT_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct RepairDecoder {
    /// The whole datagrams of shards, by their manifest's root.
    shards: Sets,
    /// The parity that repairs carry, by the repairs' own root.
    repairs: Sets,
}

#[derive(Default)]
struct Sets {
    by_root: LinkedHashMap<RootStart, Set>,
    bytes: usize,
}

struct Set {
    since: Timestamp,
    members: Vec<(usize, Box<[u8]>)>,
}

/// Reads the manifests in a recording. It has no flood budget, and callers check what they use.
#[derive(Default)]
pub(crate) struct ManifestReader {
    assembly: Assembly,
    decoder: RepairDecoder,
}

impl RepairDecoder {
    /// Keeps a manifest's shard if a repair could cover it. `now` must only run forwards.
    pub(super) fn keep(
        &mut self,
        root: &Digest,
        shard: &Shard<'_>,
        datagram: &[u8],
        now: Timestamp,
    ) {
        if shard.needed() == shard.count() && shard.count() <= MAX_COVERED {
            self.shards.add(root_start(root), shard.index(), datagram, now);
        }
    }

    /// Takes a repair. Once its set can restore what is missing, returns the set's root.
    pub(super) fn add(
        &mut self,
        shard: &Shard<'_>,
        now: Timestamp,
    ) -> Result<Option<RootStart>, Rejection> {
        // The decoder's work grows with the count that a repair claims.
        let is_sane = shard.needed() == shard.count() && shard.count() <= MAX_REPAIRS;
        let repair = Repair::parse(shard.bytes).filter(|_| is_sane).ok_or(Rejection::Malformed)?;
        let missing = repair.covered() - self.known(&repair).count();
        if missing == 0 {
            return Ok(None);
        }
        let root = root_start(&shard.root());
        self.repairs.add(root, shard.index(), repair.parity, now);
        Ok((self.repairs.members(&root).len() >= missing).then_some(root))
    }

    /// The datagrams that were missing, given the repair that [`Self::add`] has just taken.
    pub(super) fn restore(&mut self, shard: &Shard<'_>, root: &RootStart) -> Vec<Vec<u8>> {
        let (repair, parity) = (Repair::parse(shard.bytes), self.repairs.remove(root));
        let (Some(repair), Some(parity)) = (repair, parity) else { return Vec::new() };
        let (covered, len, mut symbols) = (repair.covered(), repair.parity.len(), Vec::new());
        self.known(&repair).for_each(|(_, known)| repair::write_symbol(known, len, &mut symbols));
        let known = self.known(&repair).map(|(index, _)| index).zip(symbols.chunks(len));
        let parity = parity.members.iter().map(|(index, bytes)| (covered + index, &bytes[..]));
        let mut restored = Vec::new();
        decode(covered, shard.count(), len, known.chain(parity), |(_, symbol)| {
            restored.extend(repair::read_symbol(symbol).map(Vec::from))
        });
        restored
    }

    /// The shards that have come, with their places among those that `repair` covers.
    fn known<'a>(&'a self, repair: &'a Repair<'_>) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut next = 0;
        repair.members().flat_map(move |(root, count)| {
            let first = next;
            next += count;
            let members =
                self.shards.members(&root).iter().filter(move |(index, _)| *index < count);
            members.map(move |(index, bytes)| (first + index, &bytes[..]))
        })
    }
}

impl Sets {
    fn members(&self, root: &RootStart) -> &[(usize, Box<[u8]>)] {
        self.by_root.get(root).map_or(&[], |set| &set.members)
    }

    fn add(&mut self, root: RootStart, index: usize, bytes: &[u8], now: Timestamp) {
        while let Some((&root, oldest)) = self.by_root.front()
            && (self.by_root.len() >= MAX_SETS
                || self.bytes > MAX_BYTES
                || now.saturating_since(oldest.since) > KEPT_FOR)
        {
            self.remove(&root);
        }
        let set =
            self.by_root.entry(root).or_insert_with(|| Set { since: now, members: Vec::new() });
        if set.members.len() < MAX_COVERED && set.members.iter().all(|(at, _)| *at != index) {
            set.members.push((index, bytes.into()));
            self.bytes += bytes.len();
        }
    }

    fn remove(&mut self, root: &RootStart) -> Option<Set> {
        let set = self.by_root.remove(root)?;
        self.bytes -= set.members.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        Some(set)
    }
}

impl ManifestReader {
    /// The manifests that `datagram` completes.
    pub(crate) fn read(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        match Shard::parse(datagram) {
            Ok(shard) if shard.kind() == ShardKind::Repair => {
                let ready = self.decoder.add(&shard, Timestamp::default()).ok().flatten();
                let restored =
                    ready.map(|root| self.decoder.restore(&shard, &root)).unwrap_or_default();
                restored.iter().filter_map(|datagram| self.read_shard(datagram)).collect()
            }
            _ => Vec::from_iter(self.read_shard(datagram)),
        }
    }

    fn read_shard(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let shard =
            Shard::parse(datagram).ok().filter(|shard| shard.kind() == ShardKind::Manifest)?;
        let root = shard.root();
        self.decoder.keep(&root, &shard, datagram, Timestamp::default());
        self.assembly.add_under(root, &shard).then(|| self.assembly.restore().map(Vec::from))?
    }
}
