//! What a stored capture seems to hold, by its first datagrams.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use sigcast::command::Header;
use sigcast::flow::{EvidenceCollector, Shard};
use sigcast::group::Trailer;
use sigcast::key::PublicKey;

use super::reader::Reader;
use crate::endpoint::traits::Carries;
use crate::endpoint::{Endpoint, Source, Tunnels};
use crate::files;
use crate::records::kind::is_packet;
use crate::records::source::FileSource;

/// A stream has sent its first manifest within this many datagrams, unless its blocks are huge.
const DATAGRAMS_SNIFFED: usize = 8192;
/// Each takes a reading of the manifests. Further tunnels are taken to be like the last of these.
const TUNNELS_SNIFFED: usize = 4;

#[derive(Default)]
struct Found {
    datagrams: usize,
    shards: usize,
    packets: usize,
}

/// Whether the endpoint starts like a recording of both streams of a detached flow.
pub fn holds_manifests(endpoint: &Endpoint) -> bool {
    let Some(path) = endpoint.path().filter(|_| endpoint.traits().has_flows) else { return false };
    let found = sniff(path, Carries::Packets);
    found.shards > found.packets
}

/// A detached flow may be a tunnel's own datagrams. Its `manifests` then list the first of those.
/// `names` are those given for the stream.
pub fn tunnels_by_manifests<'a>(
    manifests: &Endpoint,
    keys: impl Iterator<Item = &'a PublicKey>,
    names: Vec<String>,
) -> Tunnels {
    if !manifests.path().is_some_and(files::is_regular) {
        return Tunnels::OpenForDatagrams;
    }
    let (manifests, keys) = (manifests.clone(), Vec::from_iter(keys.cloned()));
    let is_listed = move |destination: SocketAddr, payload: &[u8]| {
        let names =
            if names.is_empty() { &vec![destination.to_string(), String::new()] } else { &names };
        let guesses = keys.iter().flat_map(|key| names.iter().map(move |name| (key, name)));
        let mut collectors = Vec::from_iter(
            guesses.filter_map(|(key, name)| EvidenceCollector::new(key, name, payload).ok()),
        );
        let Ok(mut source) = manifests.open_source(Carries::Packets) else { return false };
        while !collectors.iter().any(EvidenceCollector::is_complete)
            && let Ok(Some(batch)) = source.read(Duration::ZERO)
        {
            let bodies = batch.iter().map(|origin| origin.body());
            for shard in bodies.filter(|body| Shard::parse(body).is_ok()) {
                collectors.iter_mut().for_each(|collector| collector.offer(shard));
            }
        }
        collectors.iter().any(|collector| collector.finish().is_ok())
    };
    let (mut known, mut last) = (HashMap::new(), false);
    Tunnels::UnlessListed(Box::new(move |destination, payload| {
        if known.len() < TUNNELS_SNIFFED && !known.contains_key(&destination) {
            last = is_listed(destination, payload);
            known.insert(destination, last);
        }
        known.get(&destination).copied().unwrap_or(last)
    }))
}

/// Given two recordings, as by `verify *.pcap`, a verifier would take the second for its output.
pub fn ensure_not_signed(output: &Path) -> Result<()> {
    let is_signed = |found: Found| found.shards > 0 || 8 * found.packets > found.datagrams;
    ensure!(
        !is_signed(sniff(output, Carries::Packets)) && !is_signed(sniff(output, Carries::Ip)),
        "{} is a signed capture and would be overwritten; verify one at a time, or remove it first",
        output.display()
    );
    Ok(())
}

fn sniff(path: &Path, carries: Carries) -> Found {
    let mut found = Found::default();
    let is_stored = !files::is_standard(path) && path.is_file();
    let open = || FileSource::open(path, Reader::new(carries.into(), Tunnels::Open)).ok();
    let Some(mut source) = is_stored.then(open).flatten() else { return found };
    while found.datagrams < DATAGRAMS_SNIFFED
        && found.packets < 64
        && let Ok(Some(batch)) = source.read(Duration::ZERO)
    {
        for origin in batch.datagrams() {
            let body = origin.body();
            found.datagrams += 1;
            found.shards += usize::from(
                Shard::parse_first(body).is_ok_and(|(shard, _)| shard.kind().is_detached()),
            );
            found.packets += usize::from(
                is_packet(body) || Header::parse(body).is_ok() || Trailer::parse(body).is_ok(),
            );
        }
    }
    found
}
