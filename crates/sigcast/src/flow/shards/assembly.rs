//! Gathers shards until their manifest, announcement or seal is whole. Nothing is authentic yet.

use hashlink::LinkedHashMap;
use sigcast_core::hash::Digest;
use sigcast_core::shard::{Layout, Shard};

use super::coding;

/// Past either limit, the set that has gone longest without a shard is given up.
const MAX_SETS: usize = 2048;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Assembly {
    unfinished: LinkedHashMap<Digest, ShardSet>,
    bytes: usize,
    /// The set that was last completed.
    complete: ShardSet,
    content: Vec<u8>,
}

#[derive(Default)]
struct ShardSet {
    layout: Option<Layout>,
    indices: Vec<u16>,
    shards: Vec<u8>,
}

impl Assembly {
    /// Adds a shard, and returns whether its set is complete. [`Self::restore`] gives the content.
    pub(crate) fn add(&mut self, shard: &Shard<'_>) -> bool {
        self.add_under(shard.root(), shard)
    }

    /// Like [`Self::add`], for a caller that has already hashed the shard's root.
    pub(crate) fn add_under(&mut self, root: Digest, shard: &Shard<'_>) -> bool {
        let mut set = match self.unfinished.remove(&root) {
            Some(set) => {
                self.bytes -= set.heap_bytes();
                set
            }
            // A new buffer: junk or a spare shard would hold all of a reused one for a long time.
            None => ShardSet { layout: Some(shard.layout), ..ShardSet::default() },
        };
        // The root covers the layout, so only a hash collision could make the layouts differ.
        if set.layout == Some(shard.layout) && !set.indices.contains(&(shard.index() as u16)) {
            set.indices.push(shard.index() as u16);
            set.shards.extend_from_slice(shard.bytes);
        }
        if set.layout.is_some_and(|layout| set.indices.len() == layout.data) {
            self.complete = set;
            return true;
        }

        self.bytes += set.heap_bytes();
        self.unfinished.insert(root, set);
        while self.unfinished.len() > MAX_SETS || self.bytes > MAX_BYTES {
            self.give_up_quietest();
        }
        false
    }

    /// Gives up the quietest sets while they are stale.
    pub(crate) fn expire(&mut self, is_stale: impl Fn(&Layout) -> bool) {
        let is_stale = |set: &ShardSet| set.layout.as_ref().is_some_and(&is_stale);
        while self.unfinished.front().is_some_and(|(_, quietest)| is_stale(quietest)) {
            self.give_up_quietest();
        }
    }

    #[cfg(test)]
    pub(crate) fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    fn give_up_quietest(&mut self) {
        if let Some((_, quietest)) = self.unfinished.pop_front() {
            self.bytes -= quietest.heap_bytes();
        }
    }

    /// The cost of restoring the set just completed, in signature checks.
    pub(crate) fn surcharge(&self) -> i64 {
        let ShardSet { layout, indices, .. } = &self.complete;
        let needs_decoding = layout.is_some_and(|layout| coding::needs_decoding(&layout, indices));
        if needs_decoding { coding::DECODING_COST } else { 0 }
    }

    /// The content of the set just completed.
    pub(crate) fn restore(&mut self) -> Option<&[u8]> {
        let ShardSet { layout, indices, shards } = &self.complete;
        coding::restore(layout.as_ref()?, indices, shards, &mut self.content)?;
        Some(&self.content)
    }
}

impl ShardSet {
    fn heap_bytes(&self) -> usize {
        self.shards.capacity() + 2 * self.indices.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sigcast_core::Timestamp;
    use sigcast_core::packet::wire::BlockName;
    use sigcast_core::shard::ShardKind;

    #[test]
    fn a_spare_shard_holds_only_its_own_bytes() {
        let name = BlockName { id: Timestamp::from_micros(1), salt: [0; 12] };
        let (manifest, label) =
            ([7; 8000], coding::Label { kind: ShardKind::Seal, name, key_hint: 0 });
        let protection = coding::Protection { loss: 0.1, max_packet: 512 };
        let datagrams = coding::Sharder::default().cut(&manifest, label, protection).unwrap();
        let mut shards = datagrams.iter().map(|datagram| Shard::parse(datagram).unwrap());
        let mut assembly = Assembly::default();
        assert!(shards.any(|shard| assembly.add(&shard)));
        assert_eq!(assembly.restore(), Some(&manifest[..]));

        assert!(!assembly.add(&shards.next().unwrap()));
        assert!((1..512).contains(&assembly.bytes), "{}", assembly.bytes);
    }
}
