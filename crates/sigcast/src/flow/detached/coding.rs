//! Cuts a manifest into shards with Reed-Solomon parity, and restores it from any enough of them.
//!
//! The library's low-rate codec is named outright: its default picks one of two codes by the shard
//! counts, and the format has only this one.

use std::ops::Range;

use reed_solomon_simd::engine::DefaultEngine;
use reed_solomon_simd::rate::{
    EncoderWork, LowRateDecoder, LowRateEncoder, RateDecoder, RateEncoder,
};

use super::shard::{self, Cargo, HEADER_LEN, Layout};
use crate::Error;
use crate::flow::wire::BlockName;
use crate::tree::Tree;

/// Leaves room for the longest path, and for the longest manifest in the most shards.
pub(in crate::flow) const MIN_SHARD_PACKET: usize = 512;
/// Larger shards would only make the parity coarser.
const MAX_SHARD_PACKET: usize = 9000;
/// Decoding costs about as much as this many signature checks.
pub(in crate::flow) const DECODING_COST: i64 = 16;
/// The share of manifests that may be lost, at the rate of datagram loss that is planned for.
const TOLERATED_FAILURES: f64 = 2e-5;

/// Keeps its memory from one manifest to the next.
#[derive(Default)]
pub(in crate::flow) struct Sharder {
    shards: Vec<u8>,
    tree: Tree,
    work: Option<EncoderWork>,
}

impl Sharder {
    /// Replaces `out` with the manifest's datagrams, and reports where each lies.
    pub(in crate::flow) fn cut(
        &mut self,
        manifest: &[u8],
        (cargo, name, key_hint): (Cargo, BlockName, u8),
        (loss, max_packet): (f64, usize),
        out: &mut Vec<u8>,
        mut report: impl FnMut(Range<usize>),
    ) -> Result<(), Error> {
        let room = max_packet.min(MAX_SHARD_PACKET) - HEADER_LEN;
        // More shards lengthen the paths, which may take yet more shards.
        let mut layout =
            Layout { cargo, name, key_hint, manifest_len: manifest.len(), data: 1, total: 1 };
        loop {
            layout.total = layout.data + parity_for(layout.data, loss);
            let data = manifest.len().div_ceil((room - layout.shape().path_len(0)) & !1);
            if data <= layout.data {
                break;
            }
            layout.data = data;
        }
        self.encode(manifest, &layout).map_err(|_| Error::Signing)?;

        let ((context, prefix), shape) = (layout.context(), layout.shape());
        let shards = self.shards.chunks(layout.shard_len()).enumerate();
        self.tree.build(
            shape,
            &context,
            shards.clone().map(|(index, bytes)| shard::leaf(prefix, index, bytes)),
        );
        let mut start = 0;
        for (index, bytes) in shards {
            let (path_at, bytes_at) =
                (start + HEADER_LEN, start + HEADER_LEN + shape.path_len(index as u32));
            let end = bytes_at + bytes.len();
            out.resize(out.len().max(end), 0);
            out[start..path_at].copy_from_slice(&layout.header(index));
            self.tree.write_path(shape, index as u32, &mut out[path_at..bytes_at]);
            out[bytes_at..end].copy_from_slice(bytes);
            report(std::mem::replace(&mut start, end)..end);
        }
        Ok(())
    }

    fn encode(&mut self, manifest: &[u8], layout: &Layout) -> Result<(), reed_solomon_simd::Error> {
        let (len, parity) = (layout.shard_len(), layout.total - layout.data);
        manifest.clone_into(&mut self.shards);
        self.shards.resize(layout.data * len, 0);
        if parity > 0 {
            let mut encoder = LowRateEncoder::new(
                layout.data,
                parity,
                len,
                DefaultEngine::new(),
                self.work.take(),
            )?;
            self.shards.chunks(len).try_for_each(|shard| encoder.add_original_shard(shard))?;
            encoder
                .encode()?
                .recovery_iter()
                .for_each(|shard| self.shards.extend_from_slice(shard));
            self.work = Some(encoder.into_parts().1);
        }
        Ok(())
    }
}

/// The fewest parity shards with which a manifest survives independent loss at this rate.
fn parity_for(data: usize, loss: f64) -> usize {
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

/// Whether restoring a manifest from shards of these indices takes the decoder.
pub(super) fn needs_decoding(layout: &Layout, indices: &[u16]) -> bool {
    // With one data shard, all parity equals it.
    layout.data > 1 && indices.iter().any(|&index| usize::from(index) >= layout.data)
}

/// Restores a manifest from `layout.data` distinct shards, which lie side by side in `shards`.
pub(super) fn restore(
    layout: &Layout,
    indices: &[u16],
    shards: &[u8],
    manifest: &mut Vec<u8>,
) -> Option<()> {
    let len = layout.shard_len();
    let shards = indices.iter().map(|&index| usize::from(index)).zip(shards.chunks(len));
    manifest.resize(layout.data * len, 0);
    let mut place =
        |(index, bytes): (usize, &[u8])| manifest[index * len..][..len].copy_from_slice(bytes);
    if needs_decoding(layout, indices) {
        let parity = layout.total - layout.data;
        let mut decoder =
            LowRateDecoder::new(layout.data, parity, len, DefaultEngine::new(), None).ok()?;
        for (index, bytes) in shards {
            match index.checked_sub(layout.data) {
                Some(index) => decoder.add_recovery_shard(index, bytes).ok()?,
                None => {
                    decoder.add_original_shard(index, bytes).map(|()| place((index, bytes))).ok()?
                }
            }
        }
        decoder.decode().ok()?.restored_original_iter().for_each(place);
    } else {
        shards.for_each(|(index, bytes)| place((index % layout.data, bytes)));
    }
    manifest.truncate(layout.manifest_len);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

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
