//! A batch of input: its bytes, and one item for each datagram or other record in them.

use std::net::SocketAddr;
use std::ops::Range;

use sigcast::Timestamp;

use crate::damage::Damage;

/// The most items that a source adds to a batch at once.
pub(crate) const MAX_ITEMS: usize = 2048;

#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) bytes: Bytes,
    pub(crate) items: Vec<Item>,
    /// Whether the items are from a broker that keeps them until they are acknowledged.
    pub is_durable: bool,
}

/// What the spans of items point into.
#[derive(Clone, Default)]
pub(crate) struct Bytes {
    /// The input as it was read.
    pub(crate) read: Vec<u8>,
    /// What was decoded, reassembled or copied from elsewhere.
    pub(crate) made: Vec<u8>,
    /// Where `read` starts in its file, unless the file is compressed or decoded.
    pub(crate) offset: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Item {
    pub kind: Kind,
    /// The item's number in its input, from 1, or zero for a record that the input does not count.
    pub number: u64,
    /// The position, among its source's inputs, of the one that it came from.
    pub input: usize,
    /// When the item arrived, where the input says.
    pub time: Option<Timestamp>,
    pub addresses: Option<Addresses>,
    /// A datagram's payload, or the whole record of anything else.
    pub(crate) body: Span,
    pub(crate) envelope: Envelope,
}

/// What surrounded a datagram, so that a sink of the source's own kind can put the same around its
/// replacement. A batch keeps and copies an envelope, and only that kind of endpoint can read it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope {
    /// Names the kind of endpoint, or is zero if there is no envelope.
    pub(crate) owner: u8,
    pub(crate) notes: [u32; 3],
    /// The record up to the datagram.
    pub(crate) head: Span,
    pub(crate) rest: Span,
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// Whatever is no datagram keeps its place among the datagrams, in an output that can hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Datagram,
    /// The header that begins a part of the input. No envelope is valid outside its own part.
    Boundary,
    /// A further header, on which later items of the part depend.
    Header,
    /// A record about the traffic, such as statistics or host names.
    Annotation,
    /// Traffic that holds no datagram.
    OtherFrame,
    /// A fragment of a datagram that a later item holds whole.
    Fragment,
    /// The same fragment once more, as a bond or a bridge records it.
    RepeatedFragment,
    /// Traffic that has a datagram in it, or may have, but gives no whole one.
    Damaged(Damage),
}

/// A range of a batch's bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
    is_made: bool,
}

/// An item together with its bytes. A sink writes a datagram in the place of its origin.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub item: &'a Item,
    bytes: &'a Bytes,
}

/// One item, kept after its batch has gone. The default is an empty datagram without addresses, which
/// serves as the origin of what replaces nothing, such as a manifest.
///
/// The item is boxed because tables of them have many empty slots.
#[derive(Default)]
pub struct Kept(Box<(Item, Bytes)>);

impl Batch {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn get(&self, at: usize) -> Option<Origin<'_>> {
        self.items.get(at).map(|item| Origin { item, bytes: &self.bytes })
    }

    pub fn iter(&self) -> impl Iterator<Item = Origin<'_>> {
        self.items.iter().map(|item| Origin { item, bytes: &self.bytes })
    }

    pub fn datagrams(&self) -> impl Iterator<Item = Origin<'_>> {
        self.iter().filter(|origin| origin.item.kind == Kind::Datagram)
    }

    pub fn last_datagram(&self) -> Option<usize> {
        self.items.iter().rposition(|item| item.kind == Kind::Datagram)
    }

    /// The memory that copied items take.
    pub fn held_bytes(&self) -> usize {
        self.bytes.made.len() + size_of_val(&self.items[..])
    }

    pub fn clear(&mut self) {
        self.bytes.made.clear();
        self.items.clear();
    }

    /// Copies an item from another batch, with `body` in place of its own, and returns the copy.
    #[inline]
    pub fn push_copy(&mut self, origin: &Origin<'_>, body: &[u8]) -> &mut Item {
        // The item is changed in its place, since a copy of what was just changed would wait for those stores.
        let at = self.items.len();
        self.items.push(*origin.item);
        let item = &mut self.items[at];
        item.copy_bytes(origin, body, &mut self.bytes.made);
        item
    }
}

impl Item {
    pub(crate) fn new(kind: Kind, number: u64, body: Span) -> Self {
        Self { kind, number, body, ..Self::default() }
    }

    #[inline]
    pub fn source(&self) -> Option<SocketAddr> {
        self.addresses.as_ref().map(|addresses| addresses.source)
    }

    #[inline]
    pub fn destination(&self) -> Option<SocketAddr> {
        self.addresses.as_ref().map(|addresses| addresses.destination)
    }

    #[inline]
    fn copy_bytes(&mut self, origin: &Origin<'_>, body: &[u8], made: &mut Vec<u8>) {
        self.body = Span::append(made, body);
        if self.envelope.owner != 0 {
            for span in [&mut self.envelope.head, &mut self.envelope.rest] {
                *span = if span.is_empty() {
                    Span::default()
                } else {
                    Span::append(made, origin.slice(*span))
                };
            }
        }
    }
}

impl Kind {
    pub fn is_header(self) -> bool {
        matches!(self, Self::Boundary | Self::Header)
    }

    /// Whether a datagram's own item stands for this one, so that no output needs it.
    pub fn is_fragment(self) -> bool {
        matches!(self, Self::Fragment | Self::RepeatedFragment)
    }

    /// The verdict on traffic that is no whole datagram.
    pub fn verdict(self) -> Option<&'static str> {
        match self {
            Self::OtherFrame => Some("not_udp"),
            Self::Fragment => Some("fragment"),
            Self::RepeatedFragment => Some("repeated_fragment"),
            Self::Damaged(damage) => Some(damage.name()),
            Self::Datagram | Self::Boundary | Self::Header | Self::Annotation => None,
        }
    }
}

impl<'a> Origin<'a> {
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.slice(self.item.body)
    }

    /// Where the item's record starts in the file.
    pub fn offset(&self) -> Option<u64> {
        let Item { body, envelope, .. } = self.item;
        let first = if envelope.owner == 0 { body } else { &envelope.head };
        Some(self.bytes.offset.filter(|_| !first.is_made)? + u64::from(first.start))
    }

    #[inline]
    pub(crate) fn slice(&self, span: Span) -> &'a [u8] {
        let bytes = if span.is_made { &self.bytes.made } else { &self.bytes.read };
        &bytes[span.start as usize..span.end as usize]
    }
}

impl Kept {
    /// Takes `origin`'s item in place of what it held, with `body` in place of the item's own.
    pub fn holding(mut self, origin: &Origin<'_>, body: &[u8]) -> Self {
        let (item, bytes) = &mut *self.0;
        bytes.made.clear();
        *item = *origin.item;
        item.copy_bytes(origin, body, &mut bytes.made);
        self
    }

    /// Drops the envelope, so that the item fits any part of any output.
    pub fn unwrapped(mut self) -> Self {
        self.item_mut().envelope = Envelope::default();
        self
    }

    pub fn dated(mut self, time: Option<Timestamp>) -> Self {
        self.item_mut().time = time;
        self
    }

    #[inline]
    pub fn origin(&self) -> Origin<'_> {
        let (item, bytes) = &*self.0;
        Origin { item, bytes }
    }

    pub fn item_mut(&mut self) -> &mut Item {
        &mut self.0.0
    }

    pub fn heap_bytes(&self) -> usize {
        self.origin().bytes.made.capacity() + size_of::<Item>()
    }

    /// Keeps the memory for another item, within bounds.
    pub fn recycle_into(self, spare: &mut Vec<Self>) {
        if spare.len() < 1024 && self.origin().bytes.made.capacity() <= 4096 {
            spare.push(self);
        }
    }
}

impl Span {
    /// A range of the input as it was read.
    pub(crate) fn read(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32, is_made: false }
    }

    pub(crate) fn made(range: Range<usize>) -> Self {
        Self { is_made: true, ..Self::read(range) }
    }

    pub(crate) fn append(made: &mut Vec<u8>, bytes: &[u8]) -> Self {
        made.extend_from_slice(bytes);
        Self::made(made.len() - bytes.len()..made.len())
    }

    /// `range` counts from this span's start.
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start as u32, end: self.start + range.end as u32, ..self }
    }

    fn is_empty(self) -> bool {
        self.start == self.end
    }
}
