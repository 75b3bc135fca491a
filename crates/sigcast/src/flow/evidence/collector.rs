//! Finds the parts of one payload's evidence in a recording.

use std::collections::BTreeMap;

use sigcast_core::packet::Packet;
use sigcast_core::shard::Shard;
use sigcast_core::{Rejection, Stream};

use super::attachments::Attachments;
use super::{Evidence, are_siblings, block_of_manifest, block_of_packet, listed_in};
use crate::Error;
use crate::flow::detached::ManifestReader;
use crate::flow::forward::SealEntry;
use crate::flow::shards::Assembly;
use crate::key::{PublicKey, VerifyingKey};

/// Picks from a recording what proves one datagram: its other pieces or its manifest. A
/// forward-secure key also needs an announcement and a seal, which may take a second pass.
pub struct EvidenceCollector {
    key: VerifyingKey,
    stream_name: String,
    stream: Stream,
    datagram: Vec<u8>,
    pieces: BTreeMap<usize, Vec<u8>>,
    assembly: Assembly,
    manifests: ManifestReader,
    manifest: Option<Vec<u8>>,
    attachments: Attachments,
    /// The blocks of the manifest, or of the pieces found so far.
    blocks: Vec<SealEntry>,
}

impl EvidenceCollector {
    /// Starts on `datagram`, which is a signed packet, a piece, or a payload of a detached flow.
    pub fn new(key: &PublicKey, stream: &str, datagram: &[u8]) -> Result<Self, Error> {
        if u16::try_from(stream.len()).is_err() {
            let range = "has at most 65,535 bytes";
            return Err(Error::out_of_range("a stream's name in evidence", range));
        }
        let mut collector = Self {
            key: VerifyingKey::new(key.clone()),
            stream_name: stream.into(),
            stream: Stream::named(stream),
            datagram: datagram.into(),
            pieces: BTreeMap::new(),
            assembly: Assembly::default(),
            manifests: ManifestReader::default(),
            manifest: None,
            attachments: Attachments::default(),
            blocks: Vec::new(),
        };
        collector.offer(datagram);
        Ok(collector)
    }

    /// Looks at another datagram of the recording, and keeps it if it is needed.
    pub fn offer(&mut self, datagram: &[u8]) {
        if let Ok(shard) = Shard::parse(datagram)
            && !shard.kind().is_detached()
        {
            let time = Packet::parse(&self.datagram).ok().map(|own| own.signed_at());
            if self.attachments.offer(&mut self.assembly, &shard, &mut self.key, time, &self.blocks)
            {
                self.offer(&self.datagram.clone());
            }
            return;
        }
        let before = (self.pieces.len(), self.manifest.is_some());
        self.gather(datagram);
        if self.key.schedule().is_some() && before != (self.pieces.len(), self.manifest.is_some()) {
            self.blocks.extend(match &self.manifest {
                Some(manifest) => block_of_manifest(manifest, &self.key),
                None => block_of_packet(datagram, &self.key, &self.stream),
            });
            self.blocks.dedup();
        }
    }

    fn gather(&mut self, datagram: &[u8]) {
        if let (Ok(own), Ok(other)) = (Packet::parse(&self.datagram), Packet::parse(datagram)) {
            if (datagram == self.datagram || are_siblings(&own, &other) && !self.pieces.is_empty())
                && other.verify(&self.key, &self.stream).is_ok()
            {
                let index = other.piece().map_or(0, |piece| piece.index());
                self.pieces.entry(index).or_insert_with(|| datagram.into());
            }
        } else if self.manifest.is_none() {
            let lists_it =
                |it: &Vec<u8>| listed_in(it, &self.datagram, &self.key, self.stream).is_ok();
            self.manifest = self.manifests.read(datagram).into_iter().find(lists_it);
        }
    }

    /// Whether nothing more needs to be offered.
    pub fn is_complete(&self) -> bool {
        self.has_proof()
            && (self.key.sealer().is_none() || self.attachments.lists_all(&self.blocks))
    }

    fn has_proof(&self) -> bool {
        let count = |own: Packet<'_>| own.piece().map_or(1, |piece| piece.count());
        self.manifest.is_some()
            || Packet::parse(&self.datagram).is_ok_and(|own| self.pieces.len() == count(own))
    }

    /// Returns an evidence file that verifies, or the reason why the datagram cannot be proved.
    pub fn finish(&self) -> Result<Vec<u8>, Rejection> {
        if !self.has_proof() {
            let own = Packet::parse(&self.datagram).ok();
            let failure = own.and_then(|own| own.verify(&self.key, &self.stream).err());
            return Err(failure.unwrap_or(Rejection::Unverifiable));
        }
        let records = match &self.manifest {
            Some(manifest) => vec![&manifest[..], &self.datagram],
            None => self.pieces.values().map(Vec::as_slice).collect(),
        };
        let evidence = Evidence {
            key: self.key.id(),
            stream: &self.stream_name,
            is_detached: self.manifest.is_some(),
            records,
            attachments: self.attachments.clone().trimmed_to(&self.key, &self.blocks),
        };
        let file = evidence.to_bytes();
        Evidence::parse(&file)?.verify(&self.key)?;
        Ok(file)
    }
}

impl std::fmt::Debug for EvidenceCollector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EvidenceCollector")
            .field("stream", &self.stream_name)
            .finish_non_exhaustive()
    }
}
