//! What surrounded a datagram in its capture, and will surround its replacement. The reader packs this
//! into an item's envelope, and the writer unpacks it.

use std::ops::Range;

use etherparse::UdpHeader;

use super::checksum;
use super::container::{Record, RecordForm};
use super::field::Field;
use crate::batch::{Envelope, Origin, Span};

/// Tells a capture's envelopes from those of other endpoints.
const CAPTURE: u8 = b'c';

/// An envelope's notes are the record's form and the IP packet's place. Its rest is empty for most frames.
/// Otherwise the rest is the number of fields and the length of the options, and then fields, options and tail.
#[derive(Default)]
pub(super) struct Framing<'a> {
    pub(super) record: Record,
    /// The record's header, then the frame up to the datagram.
    pub(super) head: &'a [u8],
    /// The lengths and checksums that cover the IP packet, packed.
    pub(super) fields: &'a [[[u8; 4]; 4]],
    pub(super) options: &'a [u8],
    /// The frame after the datagram's IP packet, such as a switch's time stamp or a check sequence.
    pub(super) tail: &'a [u8],
    /// Where the IP packet lay in the frame.
    pub(super) ip_at: usize,
    pub(super) ip_end: usize,
}

/// `ip_packet` counts from the frame's start, and `rest` comes from [`pack_rest`].
#[inline]
pub(super) fn pack(record: Record, ip_packet: &Range<usize>, head: Span, rest: Span) -> Envelope {
    let form = (record.form as u32) << 1 | u32::from(record.big_endian);
    let notes = [form, ip_packet.start as u32, ip_packet.end as u32];
    Envelope { owner: CAPTURE, notes, head, rest }
}

#[inline]
pub(super) fn pack_rest(fields: &[Field], options: &[u8], tail: &[u8], made: &mut Vec<u8>) -> Span {
    if fields.is_empty() && options.is_empty() && tail.is_empty() {
        return Span::default();
    }
    let start = made.len();
    made.extend_from_slice(&(fields.len() as u32).to_ne_bytes());
    made.extend_from_slice(&(options.len() as u32).to_ne_bytes());
    fields.iter().for_each(|field| made.extend_from_slice(field.pack().as_flattened()));
    made.extend_from_slice(options);
    made.extend_from_slice(tail);
    Span::made(start..made.len())
}

impl<'a> Framing<'a> {
    /// `None` if the datagram came from no capture.
    #[inline]
    pub(super) fn of(origin: &Origin<'a>) -> Option<Self> {
        let Envelope { owner: CAPTURE, notes: [form, ip_at, ip_end], head, rest } =
            origin.item.envelope
        else {
            return None;
        };
        let (mut fields, mut options, mut tail) = (&[][..], &[][..], &[][..]);
        if let Some((count, parts)) = origin.slice(rest).split_first_chunk() {
            let (options_len, parts) = parts.split_first_chunk()?;
            tail = parts;
            let packed = tail.split_off(..16 * u32::from_ne_bytes(*count) as usize)?;
            fields = packed.as_chunks().0.as_chunks().0;
            options = tail.split_off(..u32::from_ne_bytes(*options_len) as usize)?;
        }
        let record =
            Record { form: RecordForm::ALL[(form >> 1 & 3) as usize], big_endian: form & 1 == 1 };
        let (ip_at, ip_end) = (ip_at as usize, ip_end as usize);
        Some(Self { record, head: origin.slice(head), fields, options, tail, ip_at, ip_end })
    }
}

/// The IP and UDP headers of a datagram that came from a capture.
#[inline]
pub(super) fn ip_headers<'a>(origin: &Origin<'a>) -> Option<&'a [u8]> {
    let Envelope { owner: CAPTURE, notes: [form, ip_at, _], head, .. } = origin.item.envelope
    else {
        return None;
    };
    let form = RecordForm::ALL[(form >> 1 & 3) as usize];
    origin.slice(head).get(form.header_len() + ip_at as usize..)
}

impl Origin<'_> {
    /// Whether this may be several datagrams that segmentation offload has joined. That is so only for
    /// one that was captured before the network card had finished its checksum.
    #[inline]
    pub fn may_be_train(&self) -> bool {
        let (Some(headers), Some(ends)) = (ip_headers(self), &self.item.addresses) else {
            return false;
        };
        let addresses = checksum::addresses(headers, ends.source.ip(), ends.destination.ip());
        let udp_len = (UdpHeader::LEN + self.body().len()) as u16;
        let unfinished = checksum::fold(checksum::pseudo_header(addresses, udp_len));
        headers.ends_with(&unfinished.to_ne_bytes())
    }
}
