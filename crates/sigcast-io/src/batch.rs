//! A batch of input: its bytes, and one item for each datagram or other record in them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use sigcast::Timestamp;

use crate::capture::{Field, Opaque};

/// Stands in for the addresses of datagrams that have none, such as lines.
const NO_SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 50_000);
const NO_DESTINATION: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 50_001);

#[derive(Default)]
pub struct Batch {
    /// The input as it was read.
    pub(crate) bytes: Vec<u8>,
    /// What was decoded, reassembled or copied from elsewhere.
    pub(crate) made: Vec<u8>,
    pub(crate) items: Vec<Item>,
    pub(crate) fields: Vec<Field>,
    /// Where `bytes` start in their file, unless that is compressed or decoded.
    pub(crate) offset: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Item {
    pub kind: Kind,
    /// The frame or line number, from 1; zero for a record that is no frame.
    pub number: u64,
    /// Which of a source's inputs it came from.
    pub line: usize,
    /// When it arrived, where the input says.
    pub time: Option<Timestamp>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// A datagram's payload; of anything else, the whole record.
    pub(crate) body: Span,
    pub(crate) wrapping: Option<Wrapping>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Datagram,
    /// The header of a capture, or of a section of one.
    Section,
    /// The description of an interface that later frames of the section name.
    Interface,
    /// A capture's record that is no frame, such as statistics or host names.
    Annotation,
    /// A frame that holds no UDP.
    OtherFrame,
    /// An IP fragment of a datagram that a later frame completes.
    Fragment,
    /// The same IP fragment once more, as a bond or a bridge records it.
    RepeatedFragment,
    /// A frame that has UDP in it, or may have, but gives no whole datagram.
    Damaged(Damage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The capture's snap length cut it.
    Truncated,
    /// Its lengths, or its fragments, contradict each other.
    Malformed,
    /// It is an IP fragment whose datagram never became whole.
    Orphan,
    /// It has a wrapping in which anything may lie.
    NotUnderstood(Opaque),
}

impl Damage {
    /// As reports and verdicts spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Orphan => "orphan_fragment",
            Self::NotUnderstood(_) => "not_understood",
        }
    }

    /// Why a verifier refuses the frame, and a signer skips it. A capture may well begin or end
    /// among fragments, so orphans are only counted.
    pub fn refusal(self) -> Option<String> {
        match self {
            Self::Truncated => Some("the capture's snap length cut it".into()),
            Self::Malformed => Some("its lengths or fragments disagree".into()),
            Self::Orphan => None,
            Self::NotUnderstood(wrapping) => Some(wrapping.to_string()),
        }
    }
}

/// Bytes of a batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
    made: bool,
}

/// What surrounded a datagram in its capture, and will surround its replacement.
#[derive(Clone, Copy)]
pub(crate) struct Wrapping {
    pub(crate) record: Record,
    /// The record's header, then the frame up to the datagram.
    pub(crate) head: Span,
    /// The frame after the datagram's IP packet, such as a switch's time stamp or a check sequence.
    pub(crate) tail: Span,
    pub(crate) options: Span,
    /// Where the IP packet lay in the frame.
    pub(crate) ip_at: u32,
    pub(crate) ip_end: u32,
    /// The place, among its batch's, of the lengths and checksums that cover the IP packet.
    pub(crate) first_field: u32,
    pub(crate) fields: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Record {
    pub(crate) form: RecordForm,
    pub(crate) big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordForm {
    Pcap,
    /// The pcap variant with 24-byte record headers.
    ModifiedPcap,
    /// A pcapng Enhanced Packet Block, or the older Packet Block of the same layout.
    Enhanced,
    Simple,
}

/// An item with the batch that holds its bytes.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub item: &'a Item,
    pub(crate) batch: &'a Batch,
}

/// One item, kept after its batch has gone. It is boxed, since tables of them have many empty slots.
#[derive(Default)]
pub struct Kept(Box<Batch>);

impl Kept {
    /// Takes `origin`'s item in place of what it held, with `body` in place of the item's own.
    pub fn holding(mut self, origin: &Origin<'_>, body: &[u8]) -> Self {
        self.0.clear();
        self.0.items.reserve_exact(1);
        self.0.push_copy(origin, body);
        self
    }

    /// Without the frame that it came in, so that it fits any capture.
    pub fn unwrapped(mut self) -> Self {
        self.0.items.iter_mut().for_each(|item| item.wrapping = None);
        self
    }

    pub fn dated(mut self, time: Option<Timestamp>) -> Self {
        self.0.items.iter_mut().for_each(|item| item.time = time);
        self
    }

    pub fn origin(&self) -> Option<Origin<'_>> {
        self.0.get(0)
    }

    pub fn move_to_line(&mut self, new_line: impl Fn(usize) -> usize) {
        self.0.move_to_line(new_line);
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.made.capacity() + size_of::<Item>() + self.0.fields.capacity() * size_of::<Field>()
    }

    /// Keeps the memory for another item, within bounds.
    pub fn recycle_into(self, spare: &mut Vec<Self>) {
        if spare.len() < 1024 && self.0.made.capacity() <= 4096 {
            spare.push(self);
        }
    }
}

impl Batch {
    /// One empty datagram to a port of its own, to stand as the origin of manifests.
    pub fn of_one(time: Option<Timestamp>) -> Self {
        let destination = SocketAddr::new(NO_DESTINATION.ip(), NO_DESTINATION.port() + 1);
        Self {
            items: vec![Item {
                time,
                destination,
                ..Item::new(Kind::Datagram, 1, Span::default())
            }],
            ..Self::default()
        }
    }

    pub fn move_to_line(&mut self, new_line: impl Fn(usize) -> usize) {
        self.items.iter_mut().for_each(|item| item.line = new_line(item.line));
    }

    pub fn last_datagram(&self) -> Option<usize> {
        self.items.iter().rposition(|item| item.kind == Kind::Datagram)
    }

    pub fn date_last(&mut self, time: Timestamp) {
        self.items.last_mut().into_iter().for_each(|item| item.time = Some(time));
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn get(&self, at: usize) -> Option<Origin<'_>> {
        self.items.get(at).map(|item| Origin { item, batch: self })
    }

    pub fn iter(&self) -> impl Iterator<Item = Origin<'_>> {
        self.items.iter().map(|item| Origin { item, batch: self })
    }

    /// The memory that copied items take.
    pub fn held_bytes(&self) -> usize {
        self.made.len() + size_of_val(&self.items[..]) + size_of_val(&self.fields[..])
    }

    pub fn clear(&mut self) {
        self.made.clear();
        self.items.clear();
        self.fields.clear();
    }

    /// Copies an item from another batch, with `body` in place of its own.
    pub fn push_copy(&mut self, origin: &Origin<'_>, body: &[u8]) {
        // Changed in its place: a copy of what was just changed would wait for those stores.
        self.items.push(*origin.item);
        let Some(item) = self.items.last_mut() else { return };
        item.body = Span::append(&mut self.made, body);
        if let Some(wrapping) = &mut item.wrapping {
            for span in [&mut wrapping.head, &mut wrapping.options, &mut wrapping.tail] {
                *span = match span.len() {
                    0 => Span::default(),
                    _ => Span::append(&mut self.made, origin.batch.slice(*span)),
                };
            }
            if wrapping.fields > 0 {
                let fields = origin.batch.fields_of(wrapping);
                wrapping.first_field = self.fields.len() as u32;
                self.fields.extend_from_slice(fields);
            }
        }
    }

    pub(crate) fn fields_of(&self, wrapping: &Wrapping) -> &[Field] {
        match wrapping.fields {
            0 => &[],
            len => &self.fields[wrapping.first_field as usize..][..len.into()],
        }
    }

    pub(crate) fn slice(&self, span: Span) -> &[u8] {
        &(if span.made { &self.made } else { &self.bytes })[span.start as usize..span.end as usize]
    }
}

impl Item {
    pub(crate) fn new(kind: Kind, number: u64, body: Span) -> Self {
        Self {
            kind,
            number,
            line: 0,
            time: None,
            source: NO_SOURCE,
            destination: NO_DESTINATION,
            body,
            wrapping: None,
        }
    }
}

impl<'a> Origin<'a> {
    pub fn body(&self) -> &'a [u8] {
        self.batch.slice(self.item.body)
    }

    /// Where its frame or its line of plain text starts in the file.
    pub fn offset(&self) -> Option<u64> {
        let start = self.item.wrapping.map_or(self.item.body, |wrapping| wrapping.head);
        Some(self.batch.offset.filter(|_| !start.made)? + u64::from(start.start))
    }

    pub fn has_addresses(&self) -> bool {
        self.item.wrapping.is_some() || self.item.source != NO_SOURCE
    }
}

impl Span {
    /// A range of the input as it was read.
    pub(crate) fn read(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32, made: false }
    }

    pub(crate) fn made(range: Range<usize>) -> Self {
        Self { made: true, ..Self::read(range) }
    }

    pub(crate) fn append(made: &mut Vec<u8>, bytes: &[u8]) -> Self {
        made.extend_from_slice(bytes);
        Self::made(made.len() - bytes.len()..made.len())
    }

    /// `range` counts from this span's start.
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start as u32, end: self.start + range.end as u32, ..self }
    }

    pub(crate) fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

impl RecordForm {
    pub(crate) fn header_len(self) -> usize {
        match self {
            Self::Pcap => 16,
            Self::ModifiedPcap => 24,
            Self::Enhanced => 28,
            Self::Simple => 12,
        }
    }
}

impl Record {
    pub(crate) fn encode(self, value: u32) -> [u8; 4] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }
}
