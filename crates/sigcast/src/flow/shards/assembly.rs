//! Gathers shards until a manifest can be restored. Nothing here is authentic yet.

use hashlink::LinkedHashMap;
use sigcast_core::Timestamp;
use sigcast_core::hash::Digest;
use sigcast_core::shard::{Layout, Shard};

use super::coding;

/// Past either bound the manifest that has been quiet longest is given up.
const MAX_GATHERINGS: usize = 2048;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Assembly {
    unfinished: LinkedHashMap<Digest, Gathering>,
    bytes: usize,
    /// The gathering last completed.
    complete: Gathering,
    manifest: Vec<u8>,
}

#[derive(Default)]
struct Gathering {
    layout: Option<Layout>,
    indices: Vec<u16>,
    shards: Vec<u8>,
}

impl Assembly {
    /// Returns whether this shard has completed a manifest, which [`Self::restore`] then gives.
    pub(crate) fn add(&mut self, shard: &Shard<'_>) -> bool {
        self.add_under(shard.root(), shard)
    }

    /// The same, for a caller that has worked out the shard's root.
    pub(crate) fn add_under(&mut self, root: Digest, shard: &Shard<'_>) -> bool {
        let mut gathering = match self.unfinished.remove(&root) {
            Some(gathering) => {
                self.bytes -= gathering.heap_bytes();
                gathering
            }
            // Not the last one's buffer: junk, or a spare shard, would hold all of it for long.
            None => Gathering { layout: Some(shard.layout), ..Gathering::default() },
        };
        // The root covers the layout, so only a hash collision could make these differ.
        if gathering.layout == Some(shard.layout)
            && !gathering.indices.contains(&(shard.index as u16))
        {
            gathering.indices.push(shard.index as u16);
            gathering.shards.extend_from_slice(shard.bytes);
        }
        if gathering.layout.is_some_and(|layout| gathering.indices.len() == layout.data) {
            self.complete = gathering;
            return true;
        }

        self.bytes += gathering.heap_bytes();
        self.unfinished.insert(root, gathering);
        while self.unfinished.len() > MAX_GATHERINGS || self.bytes > MAX_BYTES {
            self.give_up_quietest();
        }
        false
    }

    /// Gives up the quietest manifests while they are dated before `time`.
    pub(crate) fn expire(&mut self, time: Timestamp) {
        let is_stale = |gathering: &Gathering| gathering.layout.is_some_and(|it| it.name.id < time);
        while self.unfinished.front().is_some_and(|(_, quietest)| is_stale(quietest)) {
            self.give_up_quietest();
        }
    }

    fn give_up_quietest(&mut self) {
        if let Some((_, quietest)) = self.unfinished.pop_front() {
            self.bytes -= quietest.heap_bytes();
        }
    }

    /// The cost of restoring the manifest just completed, in signature checks.
    pub(crate) fn surcharge(&self) -> i64 {
        let Gathering { layout, indices, .. } = &self.complete;
        let needs_decoding = layout.is_some_and(|layout| coding::needs_decoding(&layout, indices));
        if needs_decoding { coding::DECODING_COST } else { 0 }
    }

    /// The bytes of the manifest just completed.
    pub(crate) fn restore(&mut self) -> Option<&[u8]> {
        let Gathering { layout, indices, shards } = &self.complete;
        coding::restore(layout.as_ref()?, indices, shards, &mut self.manifest)?;
        Some(&self.manifest)
    }
}

impl Gathering {
    fn heap_bytes(&self) -> usize {
        self.shards.capacity() + 2 * self.indices.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sigcast_core::packet::wire::BlockName;
    use sigcast_core::shard::Cargo;

    #[test]
    fn a_spare_shard_holds_only_its_own_bytes() {
        let name = BlockName { id: Timestamp::from_micros(1), salt: [0; 12] };
        let (manifest, mut out, mut places) = ([7; 8000], Vec::new(), Vec::new());
        coding::Sharder::default()
            .cut(
                &manifest,
                (Cargo::Seal, name, 0),
                coding::Protection { loss: 0.1, max_packet: 512 },
                &mut out,
                |at| places.push(at),
            )
            .unwrap();
        let mut shards = places.into_iter().map(|at| Shard::parse(&out[at]).unwrap());
        let mut assembly = Assembly::default();
        assert!(shards.any(|shard| assembly.add(&shard)));
        assert_eq!(assembly.restore(), Some(&manifest[..]));

        assert!(!assembly.add(&shards.next().unwrap()));
        assert!((1..512).contains(&assembly.bytes), "{}", assembly.bytes);
    }
}
