//! Turns a capture's records into items: every frame becomes exactly one.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};

use super::container::{Container, Entry, Frame, is_capture, not_a_capture};
use super::fragments::{Defragmenter, Held};
use super::frame::{Content, Datagram, Layer, dissect};
use crate::console;
use crate::endpoint::batch::{Span, Wrapping};
use crate::endpoint::input::{MAX_ITEMS, Parsed, Parser};
use crate::endpoint::{Damage, Item, Kind};

#[derive(Default)]
pub(in crate::endpoint) struct Reader {
    layer: Layer,
    container: Container,
    defragmenter: Defragmenter,
    frames: u64,
    damage: Option<anyhow::Error>,
}

impl Parser for Reader {
    const UNZIPS: bool = true;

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
                    out.items.push(Item::new(kind, 0, Span::append(out.made, &bytes)))
                }
                Entry::Other { numbered: false } => {
                    out.items.push(Item::new(Kind::Annotation, 0, record))
                }
                Entry::Other { numbered: true } => {
                    self.frames += 1;
                    out.items.push(Item::new(Kind::OtherFrame, self.frames, record));
                }
                Entry::Frame(frame) => self.frame(&frame, &input[at..at + len], record, out),
            }
            at += len;
        }
        Ok(at)
    }

    fn is_stuck(&self) -> bool {
        self.damage.is_some()
    }

    fn finish(&mut self, rest: &[u8], out: &mut Parsed<'_>) -> Result<Option<String>> {
        if !self.container.has_begun() {
            match rest {
                [] => bail!("it is empty"),
                _ if is_capture(rest) => bail!("the capture is cut short inside its header"),
                _ => return Err(not_a_capture()),
            }
        }
        self.defragmenter.give_up_all();
        self.release_orphans(out);
        if let Some(cause) = &self.damage {
            return Ok(Some(format!(
                "the capture is damaged after frame {}: {cause}",
                self.frames
            )));
        }
        Ok((!rest.is_empty())
            .then(|| format!("the capture is cut short after frame {}", self.frames)))
    }
}

impl Reader {
    pub(in crate::endpoint) fn new(layer: Layer) -> Self {
        Self { layer, ..Self::default() }
    }

    #[inline]
    fn frame(&mut self, frame: &Frame, bytes: &[u8], record: Span, out: &mut Parsed<'_>) {
        self.frames += 1;
        let data = &bytes[frame.data.clone()];
        let kind = match dissect(self.layer, frame.link.kind, data, data.len() < frame.original_len)
        {
            Content::Datagram(datagram) => {
                return out.items.push(self.datagram(
                    frame,
                    &datagram,
                    record,
                    record.part(frame.options.clone()),
                ));
            }
            Content::Fragment(fragment) => {
                let held = Held { number: self.frames, time: frame.time, record: bytes.to_vec() };
                let completed = self.defragmenter.add(frame.link.interface, data, &fragment, held);
                self.release_orphans(out);
                let Some(completed) = completed else { return };
                let content = dissect(self.layer, frame.link.kind, &completed.frame, false);
                let is_whole = matches!(content, Content::Datagram(_));
                for held in completed.earlier {
                    push_held(if is_whole { Kind::Fragment } else { Kind::OtherFrame }, held, out);
                }
                match content {
                    Content::Datagram(datagram) => {
                        let whole = Span::append(
                            out.made,
                            &[&bytes[..frame.data.start], &completed.frame].concat(),
                        );
                        let options = record.part(frame.options.clone());
                        return out.items.push(self.datagram(frame, &datagram, whole, options));
                    }
                    Content::Damaged(damage) => Kind::Damaged(damage),
                    _ => Kind::OtherFrame,
                }
            }
            Content::Damaged(damage) => Kind::Damaged(damage),
            Content::Other => Kind::OtherFrame,
            Content::UnknownLink => {
                self.warn_of_link(frame.link.kind);
                Kind::OtherFrame
            }
        };
        let record =
            frame.standalone_copy(bytes).map_or(record, |copy| Span::append(out.made, &copy));
        out.items.push(Item { time: frame.time, ..Item::new(kind, self.frames, record) });
    }

    /// `record` holds the record's header and the frame that `datagram` was found in.
    #[inline]
    fn datagram(&self, frame: &Frame, datagram: &Datagram, record: Span, options: Span) -> Item {
        let payload =
            frame.data.start + datagram.payload.start..frame.data.start + datagram.payload.end;
        Item {
            kind: Kind::Datagram,
            number: self.frames,
            line: 0,
            time: frame.time,
            source: datagram.source,
            destination: datagram.destination,
            wrapping: Some(Wrapping {
                record: frame.record,
                head: record.part(0..payload.start),
                options,
                ip_at: datagram.network.ip_at as u32,
                pppoe_length_at: datagram.network.pppoe_length_at.map(|at| at as u32),
                has_fcs: frame.link.has_fcs,
            }),
            body: record.part(payload),
        }
    }

    fn release_orphans(&mut self, out: &mut Parsed<'_>) {
        for held in self.defragmenter.take_orphans() {
            push_held(Kind::Damaged(Damage::Orphan), held, out);
        }
    }

    /// A process may read one capture twice, and says this once.
    fn warn_of_link(&self, kind: u16) {
        static TOLD: Mutex<Vec<u16>> = Mutex::new(Vec::new());
        let mut told = TOLD.lock().unwrap_or_else(PoisonError::into_inner);
        if told.len() < 16 && !told.contains(&kind) {
            told.push(kind);
            let (name, frame) = (pcap_parser::Linktype(kind.into()), self.frames);
            console::warning(format!(
                "link type {kind} ({name}) is not supported, so no datagram is read from frame {frame} and its like"
            ));
        }
    }
}

fn push_held(kind: Kind, held: Held, out: &mut Parsed<'_>) {
    out.items.push(Item {
        time: held.time,
        ..Item::new(kind, held.number, Span::append(out.made, &held.record))
    });
}
