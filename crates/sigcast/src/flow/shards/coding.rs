//! Cuts content into shards with Reed-Solomon parity, and restores it from enough of them.
//!
//! The library's low-rate codec is named outright: its default picks one of two codes by the shard
//! counts, and the format has only this one.

use std::ops::Range;

use reed_solomon_simd::engine::{DefaultEngine, Engine};
use reed_solomon_simd::rate::{
    EncoderWork, LowRateDecoder, LowRateEncoder, RateDecoder, RateEncoder,
};
use sigcast_core::hash::Digest;
use sigcast_core::packet::wire::{BlockFields, BlockName};
use sigcast_core::shard::{
    self, HEADER_LEN, Layout, MAX_COVERED, MAX_REPAIRS, REPAIR_OVERHEAD, ShardKind,
};
use sigcast_core::tree::Tree;

use super::locator::{MAX_POINTS, ShortCodeEngine};
use crate::Error;

/// The smallest shard leaves room for the longest path, with the longest manifest in most shards.
pub(crate) const MIN_SHARD_PACKET: usize = 512;
/// Larger shards would only make the parity coarser.
const MAX_SHARD_PACKET: usize = 9000;
/// Decoding costs about as much as this many signature checks.
pub(crate) const DECODING_COST: i64 = 16;
/// The share of contents that may be lost, at the planned rate of datagram loss.
const TOLERATED_FAILURES: f64 = 2e-5;

/// Datagrams in the order in which to send them.
pub(crate) type Datagrams = Vec<Vec<u8>>;

/// The loss that shards must survive, and the packet size that they must fit.
#[derive(Clone, Copy)]
pub(crate) struct Protection {
    /// The share of datagrams that may be lost at random.
    pub(crate) loss: f64,
    pub(crate) max_packet: usize,
}

/// What the header of each shard says of its content.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) kind: ShardKind,
    pub(crate) name: BlockName,
    pub(crate) key_hint: u8,
}

/// A manifest whose shards have no parity yet.
#[derive(Clone, Copy)]
pub(crate) struct Unprotected {
    pub(crate) root: Digest,
    pub(crate) name: BlockName,
    pub(crate) key_hint: u8,
    pub(crate) loss: f64,
}

/// Cuts content into shards, and reuses its buffers.
#[derive(Default)]
pub(crate) struct Sharder {
    shards: Vec<u8>,
    tree: Tree,
    work: Option<EncoderWork>,
}

impl Sharder {
    /// Replaces `out` with a manifest's datagrams, and reports where each lies. If parity `spreads`
    /// over time and the manifest is small enough, its shards get no parity here, and the returned
    /// value goes to the repairer.
    pub(crate) fn cut_manifest(
        &mut self,
        manifest: &[u8],
        &BlockFields { name, key_hint, .. }: &BlockFields,
        protection: Protection,
        spreads: bool,
        out: &mut Vec<u8>,
        report: impl FnMut(Range<usize>),
    ) -> Result<Option<Unprotected>, Error> {
        let label = Label { kind: ShardKind::Manifest, name, key_hint };
        let room = protection.max_packet.min(MAX_SHARD_PACKET) - REPAIR_OVERHEAD;
        let fits = spreads && protection.loss > 0.0 && manifest.len() <= room * MAX_COVERED;
        let bare = Protection { loss: 0.0, max_packet: room };
        let bare = fits.then(|| layout_for(manifest.len(), label, bare));
        let bare = bare.filter(|layout| can_protect(layout.data, protection.loss));
        let layout = bare.unwrap_or_else(|| layout_for(manifest.len(), label, protection));
        self.encode(manifest, &layout)?;
        let root = self.write(&layout, out, report);
        Ok(bare.map(|_| Unprotected { root, name, key_hint, loss: protection.loss }))
    }

    /// The datagrams of an announcement or a seal.
    pub(crate) fn cut(
        &mut self,
        content: &[u8],
        label: Label,
        protection: Protection,
    ) -> Result<Datagrams, Error> {
        let layout = layout_for(content.len(), label, protection);
        self.encode(content, &layout)?;
        Ok(self.datagrams(&layout))
    }

    /// The datagrams of `count` repairs, each of which is `preamble` and then parity over `symbols`.
    pub(crate) fn repairs(
        &mut self,
        Unprotected { name, key_hint, .. }: Unprotected,
        preamble: &[u8],
        symbols: std::slice::Chunks<'_, u8>,
        count: usize,
    ) -> Result<Datagrams, Error> {
        self.shards.clear();
        let keep = |parity: &[u8]| {
            [preamble, parity].iter().for_each(|part| self.shards.extend_from_slice(part))
        };
        parity_of(symbols, count, &mut self.work, keep).map_err(|_| Error::Signing)?;
        let (kind, content_len) = (ShardKind::Repair, self.shards.len());
        Ok(self.datagrams(&Layout { kind, name, key_hint, content_len, data: count, total: count }))
    }

    fn datagrams(&mut self, layout: &Layout) -> Datagrams {
        let (mut out, mut ranges) = (Vec::new(), Vec::new());
        self.write(layout, &mut out, |range| ranges.push(range));
        ranges.into_iter().map(|range| out[range].into()).collect()
    }

    /// Gives each shard in `self.shards` its header and path, and returns their root.
    fn write(
        &mut self,
        layout: &Layout,
        out: &mut Vec<u8>,
        mut report: impl FnMut(Range<usize>),
    ) -> Digest {
        let ((context, prefix), shape) = (layout.context(), layout.shape());
        let shards = self.shards.chunks(layout.shard_len()).enumerate();
        let leaves = shards.clone().map(|(index, bytes)| shard::leaf(prefix, index, bytes));
        let root = self.tree.build(shape, &context, leaves);
        let mut start = 0;
        for (index, bytes) in shards {
            let path_at = start + HEADER_LEN;
            let bytes_at = path_at + shape.path_len(index as u32);
            let end = bytes_at + bytes.len();
            out.resize(out.len().max(end), 0);
            out[start..path_at].copy_from_slice(&layout.header(index));
            self.tree.write_path(shape, index as u32, &mut out[path_at..bytes_at]);
            out[bytes_at..end].copy_from_slice(bytes);
            report(std::mem::replace(&mut start, end)..end);
        }
        root
    }

    fn encode(&mut self, content: &[u8], layout: &Layout) -> Result<(), Error> {
        let (len, parity) = (layout.shard_len(), layout.total - layout.data);
        content.clone_into(&mut self.shards);
        self.shards.resize(layout.total * len, 0);
        let (data, rest) = self.shards.split_at_mut(layout.data * len);
        let mut places = rest.chunks_mut(len);
        let keep =
            |shard: &[u8]| places.next().into_iter().for_each(|at| at.copy_from_slice(shard));
        parity_of(data.chunks(len), parity, &mut self.work, keep).map_err(|_| Error::Signing)
    }
}

/// Whether a manifest of so many shards can get its parity from repairs.
pub(crate) fn can_protect(shards: usize, loss: f64) -> bool {
    shards <= MAX_COVERED && parity_for(shards, loss) <= MAX_REPAIRS
}

fn layout_for(content_len: usize, label: Label, protection: Protection) -> Layout {
    let Label { kind, name, key_hint } = label;
    let room = protection.max_packet.min(MAX_SHARD_PACKET) - HEADER_LEN;
    // More shards lengthen the paths, which may take yet more shards.
    let mut layout = Layout { kind, name, key_hint, content_len, data: 1, total: 1 };
    loop {
        layout.total = layout.data + parity_for(layout.data, protection.loss);
        let data = content_len.div_ceil((room - layout.shape().path_len(0)) & !1);
        if data <= layout.data {
            return layout;
        }
        layout.data = data;
    }
}

/// Gives `keep` each of `count` parity symbols over the equally long symbols of `data`.
fn parity_of(
    mut data: std::slice::Chunks<'_, u8>,
    count: usize,
    work: &mut Option<EncoderWork>,
    keep: impl FnMut(&[u8]),
) -> Result<(), reed_solomon_simd::Error> {
    if let Some(first) = data.clone().next().filter(|_| count > 0) {
        let mut encoder =
            LowRateEncoder::new(data.len(), count, first.len(), DefaultEngine::new(), work.take())?;
        data.try_for_each(|symbol| encoder.add_original_shard(symbol))?;
        encoder.encode()?.recovery_iter().for_each(keep);
        *work = Some(encoder.into_parts().1);
    }
    Ok(())
}

/// Gives `keep` each of the `data` symbols that is not among `known`, with its index. The indices
/// of the `parity` symbols follow those of the data symbols.
pub(crate) fn decode<'a>(
    data: usize,
    parity: usize,
    len: usize,
    known: impl Iterator<Item = (usize, &'a [u8])>,
    keep: impl FnMut((usize, &[u8])),
) -> Option<()> {
    // The code's parity starts at the first power of two that the data does not reach.
    if data.next_power_of_two() + parity <= MAX_POINTS {
        decode_with::<ShortCodeEngine>(data, parity, len, known, keep)
    } else {
        decode_with::<DefaultEngine>(data, parity, len, known, keep)
    }
}

fn decode_with<'a, E: Engine + Default>(
    data: usize,
    parity: usize,
    len: usize,
    known: impl Iterator<Item = (usize, &'a [u8])>,
    keep: impl FnMut((usize, &[u8])),
) -> Option<()> {
    let mut decoder = LowRateDecoder::new(data, parity, len, E::default(), None).ok()?;
    for (index, bytes) in known {
        match index.checked_sub(data) {
            Some(index) => decoder.add_recovery_shard(index, bytes).ok()?,
            None => decoder.add_original_shard(index, bytes).ok()?,
        }
    }
    decoder.decode().ok()?.restored_original_iter().for_each(keep);
    Some(())
}

/// The fewest parity shards with which `data` shards survive independent loss at this rate.
pub(crate) fn parity_for(data: usize, loss: f64) -> usize {
    // The chance that the last shard needed comes after exactly `parity` losses (a negative
    // binomial), kept as a logarithm because it starts out too small for a float.
    let (mut log_chance, mut survives) = (data as f64 * (1.0 - loss).ln(), 0.0);
    let enough = |&parity: &usize| {
        survives += log_chance.exp();
        log_chance += (loss * (data + parity) as f64 / (parity + 1) as f64).ln();
        1.0 - survives <= TOLERATED_FAILURES
    };
    (0..Layout::most_parity(data)).find(enough).unwrap_or(Layout::most_parity(data))
}

/// Whether restoring the content from the shards with these indices needs the decoder.
pub(crate) fn needs_decoding(layout: &Layout, indices: &[u16]) -> bool {
    // With one data shard, all parity equals it.
    layout.data > 1 && indices.iter().any(|&index| usize::from(index) >= layout.data)
}

/// Restores the content from `layout.data` distinct shards, which lie side by side in `shards`.
pub(crate) fn restore(
    layout: &Layout,
    indices: &[u16],
    shards: &[u8],
    content: &mut Vec<u8>,
) -> Option<()> {
    let len = layout.shard_len();
    let shards = indices.iter().map(|&index| usize::from(index)).zip(shards.chunks(len));
    content.resize(layout.data * len, 0);
    let mut place =
        |(index, bytes): (usize, &[u8])| content[index * len..][..len].copy_from_slice(bytes);
    if needs_decoding(layout, indices) {
        shards.clone().filter(|(index, _)| *index < layout.data).for_each(&mut place);
        decode(layout.data, layout.total - layout.data, len, shards, place)?;
    } else {
        shards.for_each(|(index, bytes)| place((index % layout.data, bytes)));
    }
    content.truncate(layout.content_len);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_symbols_as_many_as_the_data_restore_it_in_short_and_long_codes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = [(1, 1), (1, 255), (64, 64), (128, 128), (128, 129), (129, 3), (2, 255)];
        let others = Vec::from_iter((0..200).map(|_| (rng.usize(1..80), rng.usize(1..80))));
        for (data, parity) in edges.into_iter().chain(others) {
            let len = 2 * rng.usize(1..100);
            let mut content = vec![0; data * len];
            rng.fill(&mut content);
            let mut symbols = content.clone();
            parity_of(content.chunks(len), parity, &mut None, |more| symbols.extend(more)).unwrap();
            let mut known = Vec::from_iter(symbols.chunks(len).enumerate());
            rng.shuffle(&mut known);
            known.truncate(rng.usize(data..=data + parity.min(2)));
            let mut restored = Vec::from_iter(
                known.iter().filter(|(at, _)| *at < data).map(|&(at, it)| (at, it.to_vec())),
            );
            let keep = |(at, symbol): (usize, &[u8])| restored.push((at, symbol.to_vec()));
            decode(data, parity, len, known.iter().copied(), keep).unwrap();
            restored.sort();
            let restored = Vec::from_iter(restored.into_iter().flat_map(|(_, symbol)| symbol));
            assert!(restored == content, "{data} and {parity} of {len} bytes");
        }
    }

    #[test]
    fn parity_matches_the_binomial_tail() {
        // The least n with P(fewer than k of n arrive) ≤ 2e-5, from exact binomial sums.
        for (data, loss, total) in [(1, 0.1, 5), (7, 0.1, 14), (7, 0.0, 7), (1, 0.5, 16)] {
            assert_eq!(data + parity_for(data, loss), total);
        }
        for data in (1..200).chain([16_384]) {
            assert!(parity_for(data, 0.5) < Layout::most_parity(data), "{data}");
        }
    }
}
