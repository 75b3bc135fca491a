//! Turns a capture's records into items: every frame becomes exactly one.

use std::ops::Range;

use anyhow::{Result, bail};

use super::container::{Container, Entry, Frame, not_a_capture};
use super::envelope;
use super::fragments::{Defragmenter, Framed, Held, Outcome};
use super::frame::{Content, Datagram, Dissector, Found, Layer, Miss};
use super::order::Order;
use crate::batch::{Batch, Item, Kind, MAX_ITEMS, Span};
use crate::endpoint::Tunnels;
use crate::records::kind::is_capture;
use crate::records::source::{self, Parsed, Parser};

#[derive(Default)]
pub(super) struct Reader {
    container: Container,
    dissector: Dissector,
    defragmenter: Defragmenter,
    /// Without an order, fragments come when their datagram is whole or given up.
    order: Option<Order>,
    frames: u64,
    damage: Option<anyhow::Error>,
}

/// The record of a frame with a whole datagram.
struct Whole<'a> {
    /// The record's header and the frame that was last dissected, and their place in the batch.
    bytes: &'a [u8],
    span: Span,
    options: &'a [u8],
    /// What follows the IP packet in the frame.
    tail: Range<usize>,
}

impl Parser for Reader {
    fn content(&self) -> source::Content {
        source::Content::Capture
    }

    fn parse(&mut self, input: &[u8], out: &mut Parsed<'_>) -> Result<usize> {
        let mut at = 0;
        while out.items.len() < MAX_ITEMS {
            let (entry, len) = match self.container.next(&input[at..]) {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(cause) if !self.container.has_begun() => return Err(cause),
                Err(cause) => {
                    self.damage = Some(cause);
                    break;
                }
            };
            let record = Span::read(at..at + len);
            match entry {
                Entry::Header(kind, bytes) => {
                    // A fragment's record is of no use under another section's interfaces.
                    if kind == Kind::Boundary {
                        self.defragmenter.give_up_all();
                        self.release_given_up(out);
                    }
                    out.items.push(Item::new(kind, 0, Span::append(out.made, &bytes)))
                }
                Entry::Annotation => out.items.push(Item::new(Kind::Annotation, 0, record)),
                Entry::OtherFrame => {
                    self.frames += 1;
                    out.items.push(Item::new(Kind::OtherFrame, self.frames, record));
                }
                Entry::Frame(frame) => self.frame(&frame, &input[at..at + len], record, out),
            }
            at += len;
        }
        Ok(at)
    }

    fn reorder(&mut self, batch: &mut Batch, is_end: bool) {
        self.order.iter_mut().for_each(|order| order.restore(batch, is_end));
    }

    fn is_stuck(&self) -> bool {
        self.damage.is_some()
    }

    fn finish(&mut self, rest: &[u8], _: bool, out: &mut Parsed<'_>) -> Result<Option<String>> {
        if !self.container.has_begun() {
            match rest {
                [] => bail!("it is empty"),
                _ if is_capture(rest) => bail!("the capture is cut short inside its header"),
                _ => return Err(not_a_capture(rest)),
            }
        }
        self.defragmenter.give_up_all();
        self.release_given_up(out);
        let frames = self.frames;
        if let Some(cause) = &self.damage {
            return Ok(Some(format!("the capture is damaged after frame {frames}: {cause}")));
        }
        if let Some(destination) = self.dissector.tunnel_ends.misread {
            return Ok(Some(format!(
                "datagrams to {destination} are signed, but an earlier one is not, and was taken for a \
                 tunnel's other traffic"
            )));
        }
        Ok((!rest.is_empty()).then(|| format!("the capture is cut short after frame {frames}")))
    }
}

impl Reader {
    pub(super) fn new(layer: Layer, tunnels: Tunnels) -> Self {
        Self { dissector: Dissector::new(layer, tunnels), ..Self::default() }
    }

    /// Gives a stored capture's frames in their order.
    pub(super) fn in_order(self) -> Self {
        Self { order: Some(Order::default()), ..self }
    }

    #[inline]
    fn frame(&mut self, frame: &Frame, bytes: &[u8], record: Span, out: &mut Parsed<'_>) {
        self.frames += 1;
        let (data, options) = (&bytes[frame.data.clone()], &bytes[frame.options.clone()]);
        let is_cut = data.len() < frame.original_len;
        match self.dissector.dissect(frame.link, data, is_cut) {
            Ok(ref content @ Content::Datagram(ref datagram)) => {
                let tail = self.dissector.tail(content, data, is_cut);
                let whole = Whole { bytes, span: record, options, tail };
                self.push_datagram(frame, datagram, whole, out);
            }
            Ok(fragment) => self.reassemble(frame, bytes, Ok(fragment), out),
            Err(miss) => {
                let copy = frame.standalone_copy(bytes);
                let record = copy.map_or(record, |copy| Span::append(out.made, &copy));
                out.items
                    .push(Item { time: frame.time, ..Item::new(miss.into(), self.frames, record) });
            }
        }
    }

    /// Takes a fragment. The packet that it completes may be a tunnel's, with another fragment inside.
    fn reassemble(&mut self, frame: &Frame, bytes: &[u8], mut found: Found, out: &mut Parsed<'_>) {
        let record = frame.standalone_copy(bytes).unwrap_or_else(|| bytes.to_vec());
        let mut records = vec![Held { number: self.frames, time: frame.time, record }];
        let (mut data, mut is_cut) =
            (bytes[frame.data.clone()].to_vec(), frame.data.len() < frame.original_len);
        let kind = loop {
            let content = match &found {
                Ok(content) => content,
                Err(miss) => break (*miss).into(),
            };
            let tail = self.dissector.tail(content, &data, is_cut);
            let fragment = match content {
                Content::Fragment(fragment) => fragment,
                Content::Datagram(datagram) => {
                    records.retain(|held| held.number != self.frames);
                    push_held(Kind::Fragment, records, out);
                    let options = &bytes[frame.options.clone()];
                    let bytes = &[&bytes[..frame.data.start], &data].concat();
                    let whole = Whole { bytes, span: Span::append(out.made, bytes), options, tail };
                    return self.push_datagram(frame, datagram, whole, out);
                }
            };
            let (interface, fields) = (frame.link.interface, &self.dissector.fields);
            let framed =
                Framed { interface, time: frame.time, frame: &data, fragment, tail, fields };
            let outcome = self.defragmenter.add(&framed, records);
            self.release_given_up(out);
            (data, records) = match outcome {
                Outcome::Held => return,
                Outcome::Repeat(records) => return push_held(Kind::RepeatedFragment, records, out),
                Outcome::Completed(whole, records) => (whole, records),
            };
            (found, is_cut) = (self.dissector.dissect(frame.link, &data, false), false);
        };
        push_held(kind, records, out);
    }

    #[inline]
    fn push_datagram(
        &self,
        frame: &Frame,
        datagram: &Datagram,
        whole: Whole<'_>,
        out: &mut Parsed<'_>,
    ) {
        let in_record =
            |range: &Range<usize>| frame.data.start + range.start..frame.data.start + range.end;
        let payload = in_record(&datagram.payload);
        let (head, tail) =
            (whole.span.part(0..payload.start), &whole.bytes[in_record(&whole.tail)]);
        let rest = envelope::pack_rest(&self.dissector.fields, whole.options, tail, out.made);
        let envelope = envelope::pack(frame.record, &datagram.packet, head, rest);
        let (time, addresses) = (frame.time, Some(datagram.addresses));
        let item = Item::new(Kind::Datagram, self.frames, whole.span.part(payload));
        out.items.push(Item { time, addresses, envelope, ..item });
    }

    fn release_given_up(&mut self, out: &mut Parsed<'_>) {
        for (why, held) in self.defragmenter.given_up.drain(..) {
            push_held(Kind::Damaged(why), [held], out);
        }
    }
}

impl From<Miss> for Kind {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Other => Self::OtherFrame,
            Miss::Damaged(damage) => Self::Damaged(damage),
        }
    }
}

fn push_held(kind: Kind, records: impl IntoIterator<Item = Held>, out: &mut Parsed<'_>) {
    for Held { number, time, record } in records {
        out.items.push(Item { time, ..Item::new(kind, number, Span::append(out.made, &record)) });
    }
}
