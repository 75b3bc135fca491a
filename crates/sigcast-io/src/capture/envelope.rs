//! What surrounded a datagram in its capture, and will surround its replacement. The reader packs this
//! into an item's envelope, and the writer unpacks it.

use etherparse::UdpHeader;

use super::checksum;
use super::container::{Record, RecordForm};
use super::field::Field;
use crate::batch::{Origin, Span};

/// Tells a capture's envelopes from those of other endpoints.
const CAPTURE: u8 = b'c';

/// Packed, it is six words of flags, offsets and lengths, and then fields, options, tail and head.
pub(super) struct Envelope<'a> {
    pub(super) record: Record,
    /// The record's header, then the frame up to the datagram.
    pub(super) head: &'a [u8],
    /// The frame after the datagram's IP packet, such as a switch's time stamp or a check sequence.
    pub(super) tail: &'a [u8],
    pub(super) options: &'a [u8],
    /// Where the IP packet lay in the frame.
    pub(super) ip_at: usize,
    pub(super) ip_end: usize,
}

impl<'a> Envelope<'a> {
    /// `fields` are the lengths and checksums that cover the IP packet.
    #[inline]
    pub(super) fn pack(&self, fields: &[Field], made: &mut Vec<u8>) -> Span {
        let start = made.len();
        let sizes = [self.ip_at, self.ip_end, fields.len(), self.options.len(), self.tail.len()];
        let mut words = [[CAPTURE, self.record.form as u8, self.record.big_endian.into(), 0]; 6];
        words[1..].copy_from_slice(&sizes.map(|size| (size as u32).to_ne_bytes()));
        made.extend_from_slice(words.as_flattened());
        fields.iter().for_each(|field| made.extend_from_slice(field.pack().as_flattened()));
        for part in [self.options, self.tail, self.head] {
            if !part.is_empty() {
                made.extend_from_slice(part);
            }
        }
        Span::made(start..made.len())
    }

    /// Returns the envelope and its fields, or `None` if the datagram came from no capture.
    #[inline]
    pub(super) fn of(origin: &Origin<'a>) -> Option<(Self, impl Iterator<Item = Field> + use<'a>)> {
        let (words, mut rest) = origin.envelope().split_first_chunk::<24>()?;
        let [[CAPTURE, form, big_endian, _], sizes @ ..] =
            *words.as_chunks().0.first_chunk::<6>()?
        else {
            return None;
        };
        let [ip_at, ip_end, fields, options, tail] =
            sizes.map(|size| u32::from_ne_bytes(size) as usize);
        let fields = rest.split_off(..16 * fields)?.as_chunks().0.as_chunks().0;
        let (options, tail) = (rest.split_off(..options)?, rest.split_off(..tail)?);
        let form = *RecordForm::ALL.get(usize::from(form))?;
        let record = Record { form, big_endian: big_endian != 0 };
        let envelope = Self { record, head: rest, tail, options, ip_at, ip_end };
        Some((envelope, fields.iter().map(Field::unpack)))
    }

    /// The datagram's IP and UDP headers.
    #[inline]
    pub(super) fn ip_headers(&self) -> &'a [u8] {
        self.head.get(self.record.form.header_len() + self.ip_at..).unwrap_or_default()
    }
}

impl Origin<'_> {
    /// Whether this may be several datagrams that segmentation offload has joined. That is so only for
    /// one that was captured before the network card had finished its checksum.
    #[inline]
    pub fn may_be_train(&self) -> bool {
        Envelope::of(self).zip(self.item.addresses.as_ref()).is_some_and(|((envelope, _), ends)| {
            let headers = envelope.ip_headers();
            let addresses = checksum::addresses(headers, ends.source.ip(), ends.destination.ip());
            let udp_len = (UdpHeader::LEN + self.body().len()) as u16;
            let unfinished = checksum::fold(checksum::pseudo_header(addresses, udp_len));
            headers.ends_with(&unfinished.to_ne_bytes())
        })
    }
}
