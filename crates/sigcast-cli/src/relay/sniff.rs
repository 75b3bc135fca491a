//! What a stored capture seems to hold, by its first datagrams.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use sigcast::command::Header;
use sigcast::flow::Shard;
use sigcast::group::Trailer;

use crate::endpoint::{Carries, Endpoint, Kind, is_packet};
use crate::files;

/// A stream has sent its first manifest within this many datagrams, unless its blocks are huge.
const DATAGRAMS_SNIFFED: usize = 8192;

#[derive(Default)]
struct Found {
    datagrams: usize,
    shards: usize,
    packets: usize,
}

/// Whether it starts like a recording of both streams of a detached flow.
pub fn holds_manifests(endpoint: &Endpoint) -> bool {
    let Endpoint::Capture(path) = endpoint else { return false };
    let found = sniff(path, Carries::Packets);
    found.shards > found.packets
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
    let open = || Endpoint::Capture(path.into()).open_source(carries).ok();
    let Some(mut source) = is_stored.then(open).flatten() else { return found };
    while found.datagrams < DATAGRAMS_SNIFFED
        && found.packets < 64
        && let Ok(Some(batch)) = source.read(Duration::ZERO)
    {
        for origin in batch.iter().filter(|origin| origin.item.kind == Kind::Datagram) {
            let body = origin.body();
            found.datagrams += 1;
            found.shards +=
                usize::from(Shard::parse(body).is_ok_and(|shard| shard.cargo().is_of_manifests()));
            found.packets += usize::from(
                is_packet(body) || Header::parse(body).is_ok() || Trailer::parse(body).is_ok(),
            );
        }
    }
    found
}
