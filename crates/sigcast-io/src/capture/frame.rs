//! Finds the UDP datagram, or the whole IP packet, in a frame, through all that is wrapped around it.
//!
//! Each layer is a method of [`Dissector`]. It reads its header and calls the layer inside. On the way
//! back it notes the lengths and checksums that must change with the datagram, so the innermost are first.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use etherparse::IpNumber;

use super::field::{FCS_LEN, Field, Rule, crc};

use crate::batch::Addresses;
use crate::damage::{Damage, MAX_LAYERS, Opaque};
use crate::endpoint::Tunnels;
use crate::endpoint::traits::Carries;

const MAX_TUNNEL_ENDS: usize = 4096;

/// What counts as a datagram.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Layer {
    #[default]
    Udp,
    /// Any IP packet, with its header.
    Ip,
}

pub(super) type Found = Result<Content, Miss>;

/// Offsets count from the frame's start.
pub(super) enum Content {
    Datagram(Datagram),
    Fragment(Fragment),
}

#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// The frame is known to hold no datagram.
    Other,
    Damaged(Damage),
}

pub(super) struct Datagram {
    /// The datagram's IP packet.
    pub(super) packet: Range<usize>,
    /// The destination is the final one, if a routing header names others on the way.
    pub(super) addresses: Addresses,
    pub(super) payload: Range<usize>,
}

pub(super) struct Fragment {
    pub(super) packet: Range<usize>,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) place: Place,
    /// The byte that must name `protocol` once the fragment header is gone.
    pub(super) protocol_at: usize,
    pub(super) protocol: IpNumber,
    /// Where the headers that every fragment repeats end.
    pub(super) headers_end: usize,
    pub(super) data: Range<usize>,
}

/// Where a fragment belongs.
#[derive(Clone, Copy, Hash)]
pub(super) struct Place {
    pub(super) id: u32,
    pub(super) offset: etherparse::IpFragOffset,
    pub(super) more: bool,
}

/// The link that a frame was captured on.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) kind: u16,
    /// The capture says that the frame ends in a CRC-32.
    pub(super) has_fcs: bool,
    pub(super) interface: u32,
}

#[derive(Default)]
pub(super) struct Dissector {
    pub(super) layer: Layer,
    pub(super) tunnels: Tunnels,
    pub(super) tunnel_ends: TunnelEnds,
    /// The fields of the last frame.
    pub(super) fields: Vec<Field>,
    /// The layers entered so far. The count never falls, so that it also bounds the guesses at what MPLS carries.
    layers: usize,
}

/// A tunnel's other traffic is harmless only at an address where its own datagrams are not signed.
#[derive(Default)]
pub(super) struct TunnelEnds {
    is_signed: HashMap<SocketAddr, Option<bool>>,
    /// An address at which that was learned too late.
    pub(super) misread: Option<SocketAddr>,
}

impl TunnelEnds {
    pub(super) fn note_signed(&mut self, end: SocketAddr) {
        if self.entry(end).is_some_and(|known| known.replace(true) == Some(false)) {
            self.misread = Some(end);
        }
    }

    pub(super) fn passes_over(&mut self, end: SocketAddr) -> bool {
        self.entry(end).is_some_and(|is_signed| !*is_signed.get_or_insert(false))
    }

    fn entry(&mut self, end: SocketAddr) -> Option<&mut Option<bool>> {
        let has_room = self.is_signed.len() < MAX_TUNNEL_ENDS || self.is_signed.contains_key(&end);
        has_room.then(|| self.is_signed.entry(end).or_default())
    }
}

/// What is left of a frame, up to the end of the layer around it.
#[derive(Clone, Copy)]
pub(super) struct Rest<'a> {
    /// From the frame's start.
    frame: &'a [u8],
    pub(super) at: usize,
    /// The capture kept less than there was.
    pub(super) is_cut: bool,
}

impl Dissector {
    pub(super) fn new(layer: Layer, tunnels: Tunnels) -> Self {
        Self { layer, tunnels, ..Self::default() }
    }

    #[inline]
    pub(super) fn dissect(&mut self, link: Link, frame: &[u8], is_cut: bool) -> Found {
        self.fields.clear();
        self.layers = 0;
        let found = self.link(link.kind, Rest { frame, at: 0, is_cut });
        if link.has_fcs
            && let Ok(content) = &found
        {
            self.cover_declared_fcs(content, frame, is_cut);
        }
        found
    }

    fn cover_declared_fcs(&mut self, content: &Content, frame: &[u8], is_cut: bool) {
        let reach = self.reach(content);
        let has_room = !is_cut && reach + FCS_LEN <= frame.len();
        if has_room || is_cut || reach == content.packet().end {
            let end = if has_room { frame.len() - FCS_LEN } else { reach };
            self.fields.push(Field::new(Rule::Fcs { padding: None }, 0..end));
        }
    }

    /// What follows the last frame's IP packet, less the padding of a short frame.
    #[inline]
    pub(super) fn tail(&self, content: &Content, frame: &[u8], is_cut: bool) -> Range<usize> {
        if content.packet().end == frame.len() {
            return frame.len()..frame.len();
        }
        let reach = self.reach(content).min(frame.len());
        let is_padding = is_cut || frame[reach..].iter().all(|&byte| byte == 0);
        content.packet().end..if is_padding { reach } else { frame.len() }
    }

    #[inline]
    pub(super) fn reach(&self, content: &Content) -> usize {
        self.fields.iter().map(Field::reach).fold(content.packet().end, usize::max)
    }

    #[inline]
    pub(super) fn descend(&mut self) -> Result<(), Miss> {
        self.layers += 1;
        if self.layers > MAX_LAYERS { Err(Opaque::TooDeep.into()) } else { Ok(()) }
    }

    /// Notes a field that covers `covered`, in which `found` lies.
    pub(super) fn cover(&mut self, rule: Rule, covered: Rest<'_>, found: Found) -> Found {
        found.inspect(|_| self.fields.push(Field::new(rule, covered.range())))
    }

    /// Notes the check sequences of the link's frame that fills `rest`. Few captures say that they have
    /// one. A switch that adds a time stamp keeps the first, and ends the frame with another.
    #[inline]
    pub(super) fn cover_fcs(&mut self, rest: Rest<'_>, padding: Option<u32>, content: &Content) {
        let first = self.reach(content);
        if first + FCS_LEN > rest.end() {
            return;
        }
        let last = Some(rest.end() - FCS_LEN).filter(|&last| last >= first + FCS_LEN);
        for end in std::iter::once(first).chain(last) {
            let stated = &rest.frame[end..end + FCS_LEN];
            let is_stated = |crc: u32| stated == crc.to_le_bytes();
            if stated != [0; FCS_LEN]
                && crc(&rest.frame[..end], rest.at, padding).is_some_and(is_stated)
            {
                self.fields.push(Field::new(Rule::Fcs { padding }, rest.at..end));
            }
        }
    }
}

impl From<Carries> for Layer {
    fn from(carries: Carries) -> Self {
        if carries == Carries::Ip { Self::Ip } else { Self::Udp }
    }
}

impl Content {
    #[inline]
    pub(super) fn packet(&self) -> &Range<usize> {
        let (Self::Datagram(Datagram { packet, .. }) | Self::Fragment(Fragment { packet, .. })) =
            self;
        packet
    }
}

impl From<Opaque> for Miss {
    fn from(wrapping: Opaque) -> Self {
        Self::Damaged(Damage::NotUnderstood(wrapping))
    }
}

impl<'a> Rest<'a> {
    #[inline]
    pub(super) fn bytes(&self) -> &'a [u8] {
        &self.frame[self.at..]
    }

    pub(super) fn end(&self) -> usize {
        self.frame.len()
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.at..self.end()
    }

    /// The bytes at these offsets of the frame.
    pub(super) fn part(&self, range: &Range<usize>) -> &'a [u8] {
        &self.frame[range.clone()]
    }

    /// What it means that a header does not fit.
    pub(super) fn short(&self) -> Miss {
        Miss::Damaged(if self.is_cut { Damage::Truncated } else { Damage::Malformed })
    }

    #[inline]
    pub(super) fn peek<const N: usize>(&self) -> Result<[u8; N], Miss> {
        self.bytes().first_chunk().copied().ok_or(self.short())
    }

    /// The two bytes at `offset`, in the network's order.
    #[inline]
    pub(super) fn word(&self, offset: usize) -> Result<u16, Miss> {
        self.skip(offset)?.peek().map(u16::from_be_bytes)
    }

    #[inline]
    pub(super) fn skip(self, len: usize) -> Result<Self, Miss> {
        (len <= self.bytes().len()).then(|| Self { at: self.at + len, ..self }).ok_or(self.short())
    }

    /// The next `len` bytes, or as many as there are. What is missing matters only if a datagram needs it.
    #[inline]
    pub(super) fn limit(self, len: usize) -> Self {
        match self.frame.get(..self.at + len) {
            Some(frame) => Self { frame, at: self.at, is_cut: false },
            None => self,
        }
    }
}
