//! Reassembles IP fragments into one frame, in bounded memory.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;
use hashlink::{LinkedHashMap, LruCache};
use sigcast::Timestamp;

use super::field::{Field, Resized, set_ip};
use super::frame::{Content, Dissector, Fragment, Layer, Link, Place};
use crate::clock;
use crate::damage::Damage;
use crate::endpoint::Tunnels;

/// Past any of these an unfinished datagram is given up. The time is Linux's: after it an IP id
/// may have come round again.
const MAX_UNFINISHED: usize = 4096;
const MAX_BYTES: usize = 16 << 20;
const MAX_FRAGMENTS: usize = 8192;
const MAX_AGE: Duration = Duration::from_secs(30);
/// A fragment is known for a repeat while it is among this many.
const REMEMBERED_FRAGMENTS: usize = 4096;

/// The record of a fragment, kept in case its datagram never completes.
pub(super) struct Held {
    pub(super) number: u64,
    pub(super) time: Option<Timestamp>,
    pub(super) record: Vec<u8>,
}

/// A fragment in its frame.
pub(super) struct Framed<'a> {
    pub(super) interface: u32,
    pub(super) time: Option<Timestamp>,
    pub(super) frame: &'a [u8],
    pub(super) fragment: &'a Fragment,
    /// What the frame has after the fragment, and the fields that cover it.
    pub(super) tail: Range<usize>,
    pub(super) fields: &'a [Field],
}

pub(super) enum Outcome {
    /// The fragment's records are kept, or have been given up.
    Held,
    Repeat(Vec<Held>),
    /// A frame as if the datagram had never been fragmented, and the records of all its fragments.
    Completed(Vec<u8>, Vec<Held>),
}

pub(super) struct Defragmenter {
    unfinished: LinkedHashMap<Name, Unfinished>,
    bytes: usize,
    /// Fragments of datagrams that have been given up, for the reader to take.
    pub(super) given_up: Vec<(Damage, Held)>,
    /// Keyed hashes of the latest fragments, and of the names of repeats that were passed over.
    seen: LruCache<u64, ()>,
    key: RandomState,
}

/// Reassembles bare IP packets, whose fragments are not kept.
pub struct Reassembler(Dissector, Defragmenter);

/// What the fragments of one datagram share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    /// The same datagram may be captured on two interfaces.
    interface: u32,
    source: IpAddr,
    destination: IpAddr,
    id: u32,
    /// IPv4 has ids for each protocol.
    protocol: Option<u8>,
}

struct Unfinished {
    began: Option<Timestamp>,
    /// A host would have joined the datagram to a repeat that was passed over here, so it is no harmless orphan.
    follows_repeat: bool,
    data: IpDefragBuf,
    fragments: usize,
    held: Vec<Held>,
    bytes: usize,
}

impl Default for Reassembler {
    fn default() -> Self {
        Self(Dissector::new(Layer::Ip, Tunnels::Closed), Defragmenter::default())
    }
}

impl Reassembler {
    /// `None` for a fragment that completes no packet.
    pub fn whole<'a>(&mut self, packet: &'a [u8], now: Timestamp) -> Option<Cow<'a, [u8]>> {
        const RAW_IP: Link = Link { kind: 101, has_fcs: false, interface: 0 };
        let Ok(Content::Fragment(fragment)) = &self.0.dissect(RAW_IP, packet, false) else {
            return Some(packet.into());
        };
        let (time, frame) = (Some(now), packet);
        let framed = Framed { interface: 0, time, frame, fragment, tail: 0..0, fields: &[] };
        match self.1.add(&framed, Vec::new()) {
            Outcome::Completed(whole, _) => Some(whole.into()),
            _ => None,
        }
    }
}

impl Default for Defragmenter {
    fn default() -> Self {
        let (unfinished, bytes, given_up, key) = Default::default();
        Self { unfinished, bytes, given_up, seen: LruCache::new(REMEMBERED_FRAGMENTS), key }
    }
}

impl Defragmenter {
    /// `records` are those that the fragment came in: several, if its tunnel was fragmented too.
    pub(super) fn add(&mut self, framed: &Framed<'_>, mut records: Vec<Held>) -> Outcome {
        while self.unfinished.front().is_some_and(|(_, oldest)| {
            self.unfinished.len() >= MAX_UNFINISHED
                || self.bytes > MAX_BYTES
                || oldest.has_expired(framed.time)
        }) {
            self.give_up_oldest();
        }

        let Fragment { source, destination, place, protocol, .. } = *framed.fragment;
        let (interface, id_space) = (framed.interface, source.is_ipv4().then_some(protocol.0));
        let name = Name { interface, source, destination, id: place.id, protocol: id_space };
        let data = &framed.frame[framed.fragment.data.clone()];
        let is_repeat = self.seen.insert(self.key.hash_one((name, place, data)), ()).is_some();
        // Hosts differ in which of two overlapping fragments they believe.
        if self.unfinished.get(&name).is_some_and(|datagram| datagram.contradicts(place, data))
            && let Some(earlier) = self.unfinished.remove(&name)
        {
            self.bytes -= earlier.bytes;
            self.give_up(Damage::Malformed, earlier.held);
        }
        // A repeat still counts towards a datagram, as it would at a host. Only a first fragment
        // begins one, or the last of one datagram would join the next of the same id.
        if is_repeat && place.offset.value() > 0 && !self.unfinished.contains_key(&name) {
            self.seen.insert(self.key.hash_one(name), ());
            return Outcome::Repeat(records);
        }
        let datagram = self.unfinished.entry(name).or_insert_with(|| Unfinished {
            began: framed.time,
            follows_repeat: !is_repeat && self.seen.contains_key(&self.key.hash_one(name)),
            data: IpDefragBuf::new(protocol, Vec::new(), Vec::new()),
            fragments: 0,
            held: Vec::new(),
            bytes: 0,
        });
        let before = datagram.data.data().capacity();
        datagram.fragments += 1;
        let fits = datagram.fragments <= MAX_FRAGMENTS
            && datagram.data.add(place.offset, place.more, data).is_ok();
        let is_over = !fits || datagram.data.is_complete();
        let mut grown = datagram.data.data().capacity() - before;
        if is_over || !is_repeat {
            grown +=
                records.iter().map(|held| held.record.len() + size_of::<Held>()).sum::<usize>();
            datagram.held.append(&mut records);
        }
        datagram.bytes += grown;
        self.bytes += grown;
        let Some(Unfinished { data, held, bytes, .. }) =
            is_over.then(|| self.unfinished.remove(&name)).flatten()
        else {
            return if is_repeat { Outcome::Repeat(records) } else { Outcome::Held };
        };
        self.bytes -= bytes;
        if fits && let Some(frame) = framed.joined(data.data()) {
            return Outcome::Completed(frame, held);
        }
        self.give_up(Damage::Malformed, held);
        Outcome::Held
    }

    pub(super) fn give_up_all(&mut self) {
        while !self.unfinished.is_empty() {
            self.give_up_oldest();
        }
    }

    fn give_up(&mut self, why: Damage, records: Vec<Held>) {
        self.given_up.extend(records.into_iter().map(|held| (why, held)));
    }

    fn give_up_oldest(&mut self) {
        if let Some((_, oldest)) = self.unfinished.pop_front() {
            self.bytes -= oldest.bytes;
            let why = if oldest.follows_repeat { Damage::Malformed } else { Damage::Orphan };
            self.give_up(why, oldest.held);
        }
    }
}

impl Unfinished {
    fn contradicts(&self, place: Place, data: &[u8]) -> bool {
        let start = usize::from(place.offset.byte_offset());
        let end = start + data.len();
        self.data.sections().iter().any(|known| {
            let both = start.max(known.start.into())..end.min(known.end.into());
            let own = || data.get(both.start - start..both.end - start);
            (!place.more && usize::from(known.end) > end)
                || (!both.is_empty() && own() != self.data.data().get(both.clone()))
        })
    }

    fn has_expired(&self, now: Option<Timestamp>) -> bool {
        self.began.zip(now).is_some_and(|(began, now)| clock::distance(began, now) > MAX_AGE)
    }
}

impl Framed<'_> {
    /// The frame, with all of `data` in place of its fragment. `None` if a header cannot express that length.
    fn joined(&self, data: &[u8]) -> Option<Vec<u8>> {
        let Self { frame, fragment, .. } = self;
        let mut whole = [&frame[..fragment.headers_end], data].concat();
        whole[fragment.protocol_at] = fragment.protocol.0;
        let resized = Resized { old_end: fragment.packet.end, new_end: whole.len() };
        let packet = &mut whole[fragment.packet.start..];
        if fragment.source.is_ipv4() {
            packet[6..8].fill(0);
        }
        set_ip(packet)?;
        whole.extend_from_slice(&frame[self.tail.clone()]);
        self.fields.iter().try_for_each(|field| field.set(&mut whole, 0, resized))?;
        Some(whole)
    }
}
