//! Reassembles IP fragments into one frame, in bounded memory.

use std::borrow::Cow;
use std::net::IpAddr;

use etherparse::defrag::IpDefragBuf;
use hashlink::LinkedHashMap;
use sigcast::Timestamp;

use super::checksum;
use super::frame::{Content, Fragment, IPV6_HEADER_LEN, Layer, dissect};

/// Past any of these an unfinished datagram is given up. The time is Linux's: after it an IP id
/// may have come round again.
const MAX_UNFINISHED: usize = 4096;
const MAX_BYTES: usize = 16 << 20;
const MAX_FRAGMENTS: usize = 8192;
const MAX_MICROS: u64 = 30_000_000;

/// The record of a fragment, kept in case its datagram never completes.
pub(super) struct Held {
    pub(super) number: u64,
    pub(super) time: Option<Timestamp>,
    pub(super) record: Vec<u8>,
}

pub(super) struct Completed {
    /// As if the datagram had never been fragmented.
    pub(super) frame: Vec<u8>,
    /// The fragments before the one that completed it.
    pub(super) earlier: Vec<Held>,
}

#[derive(Default)]
pub(super) struct Defragmenter {
    unfinished: LinkedHashMap<Name, Unfinished>,
    bytes: usize,
    orphans: Vec<Held>,
}

/// The same for bare IP packets, whose fragments are not kept.
#[derive(Default)]
pub struct Reassembler(Defragmenter);

impl Reassembler {
    /// `None` for a fragment that completes no packet.
    pub fn whole<'a>(&mut self, packet: &'a [u8], now: Timestamp) -> Option<Cow<'a, [u8]>> {
        const RAW_IP: u16 = 101;
        let Content::Fragment(fragment) = dissect(Layer::Ip, RAW_IP, packet, false) else {
            return Some(packet.into());
        };
        let completed = self.0.add(
            0,
            packet,
            &fragment,
            Held { number: 0, time: Some(now), record: Vec::new() },
        );
        self.0.orphans.clear();
        let mut whole = completed?.frame;
        if fragment.source.is_ipv4() {
            whole[10..12].fill(0);
            let field = checksum::field(checksum::sum(&whole[..fragment.headers_end]));
            whole[10..12].copy_from_slice(&field);
        }
        Some(whole.into())
    }
}

/// The same datagram may be captured on two interfaces. IPv4 has ids for each protocol.
type Name = (u32, IpAddr, IpAddr, u32, Option<u8>);

struct Unfinished {
    data: IpDefragBuf,
    held: Vec<Held>,
    bytes: usize,
}

impl Defragmenter {
    pub(super) fn add(
        &mut self,
        interface: u32,
        frame: &[u8],
        fragment: &Fragment,
        held: Held,
    ) -> Option<Completed> {
        while self.unfinished.front().is_some_and(|(_, oldest)| {
            self.unfinished.len() >= MAX_UNFINISHED
                || self.bytes > MAX_BYTES
                || oldest.has_expired(held.time)
        }) {
            self.give_up_oldest();
        }

        let name = (
            interface,
            fragment.source,
            fragment.destination,
            fragment.id,
            fragment.source.is_ipv4().then_some(fragment.protocol.0),
        );
        let datagram = self.unfinished.entry(name).or_insert_with(|| Unfinished {
            data: IpDefragBuf::new(fragment.protocol, Vec::new(), Vec::new()),
            held: Vec::new(),
            bytes: 0,
        });
        let before = datagram.data.data().capacity();
        let fits = datagram.held.len() < MAX_FRAGMENTS
            && datagram
                .data
                .add(fragment.offset, fragment.more, &frame[fragment.data.clone()])
                .is_ok();
        let grown =
            datagram.data.data().capacity() - before + held.record.len() + size_of::<Held>();
        datagram.bytes += grown;
        self.bytes += grown;
        datagram.held.push(held);
        if fits && !datagram.data.is_complete() {
            return None;
        }

        let Unfinished { data, mut held, bytes } = self.unfinished.remove(&name)?;
        self.bytes -= bytes;
        let Some(frame) = fits.then(|| joined(frame, fragment, data.data())).flatten() else {
            self.orphans.append(&mut held);
            return None;
        };
        held.pop();
        Some(Completed { frame, earlier: held })
    }

    pub(super) fn give_up_all(&mut self) {
        while !self.unfinished.is_empty() {
            self.give_up_oldest();
        }
    }

    /// Fragments of datagrams that have been given up.
    pub(super) fn take_orphans(&mut self) -> impl Iterator<Item = Held> {
        self.orphans.drain(..)
    }

    fn give_up_oldest(&mut self) {
        if let Some((_, oldest)) = self.unfinished.pop_front() {
            self.bytes -= oldest.bytes;
            self.orphans.extend(oldest.held);
        }
    }
}

impl Unfinished {
    fn has_expired(&self, now: Option<Timestamp>) -> bool {
        let began = self.held.first().and_then(|first| first.time);
        began
            .zip(now)
            .is_some_and(|(began, now)| now.as_micros().abs_diff(began.as_micros()) > MAX_MICROS)
    }
}

/// One fragment's headers, made to describe all of `data`. `None` if IP cannot express that length.
fn joined(frame: &[u8], fragment: &Fragment, data: &[u8]) -> Option<Vec<u8>> {
    let mut whole = [&frame[..fragment.headers_end], data].concat();
    whole[fragment.protocol_at] = fragment.protocol.0;
    let ip = &mut whole[fragment.network.ip_at..];
    if fragment.source.is_ipv4() {
        let len = u16::try_from(ip.len()).ok()?;
        ip[2..4].copy_from_slice(&len.to_be_bytes());
        ip[6..8].fill(0);
    } else {
        let len = u16::try_from(ip.len() - IPV6_HEADER_LEN).ok()?;
        ip[4..6].copy_from_slice(&len.to_be_bytes());
    }
    Some(whole)
}
