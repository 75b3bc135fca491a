//! The lengths and checksums in a frame that change when the datagram inside it does.

use std::ops::Range;

use etherparse::{Ipv6Header, UdpHeader};

use super::checksum;

/// The longest content that 802.3's length field can state. A longer one has this EtherType.
pub(super) const MAX_LLC_LEN: usize = 1500;
pub(super) const JUMBO_LLC: u16 = 0x8870;
pub(super) const FCS_LEN: usize = 4;

/// One field, with the bytes of the frame that it covers.
#[derive(Clone, Copy)]
pub(super) struct Field {
    rule: Rule,
    start: u32,
    end: u32,
}

/// How a field follows from the bytes that it covers. An offset `at` counts from the frame's start.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// The number of bytes, in two bytes.
    Length { at: u32 },
    /// The number in the low 12 bits, as HSR and PRP have it.
    ShortLength { at: u32 },
    /// The number, in the two bytes before the covered ones, or [`JUMBO_LLC`].
    Llc,
    /// The number in one byte if it is below 48, and otherwise zero.
    Macsec { at: u32 },
    /// The bytes are an attribute of NFLOG, which starts with its length and is padded to whole words.
    Nflog,
    /// The bytes are an IP packet.
    Ip,
    /// The bytes are a UDP datagram, which has a checksum if the sum of its two addresses is given.
    Udp { addresses: Option<u16> },
    /// The bytes are a GRE packet with a checksum.
    Gre,
    /// A CRC-32 follows the bytes, and leaves out the two bytes at `padding`, which a radio's driver has added.
    Fcs { padding: Option<u32> },
}

/// Where a frame's innermost IP packet ended, and where it ends with its new content.
#[derive(Clone, Copy)]
pub(super) struct Resized {
    pub(super) old_end: usize,
    pub(super) new_end: usize,
}

impl Field {
    pub(super) fn new(rule: Rule, covered: Range<usize>) -> Self {
        Self { rule, start: covered.start as u32, end: covered.end as u32 }
    }

    /// As an envelope holds the field.
    pub(super) fn pack(&self) -> [[u8; 4]; 4] {
        let (rule, detail) = match self.rule {
            Rule::Length { at } => (0, at),
            Rule::ShortLength { at } => (1, at),
            Rule::Llc => (2, 0),
            Rule::Macsec { at } => (3, at),
            Rule::Nflog => (4, 0),
            Rule::Ip => (5, 0),
            Rule::Udp { addresses } => (6, addresses.map_or(u32::MAX, u32::from)),
            Rule::Gre => (7, 0),
            Rule::Fcs { padding } => (8, padding.unwrap_or(u32::MAX)),
        };
        [rule, detail, self.start, self.end].map(u32::to_ne_bytes)
    }

    pub(super) fn unpack(words: &[[u8; 4]; 4]) -> Self {
        let [rule, detail, start, end] = words.map(u32::from_ne_bytes);
        let rule = match rule {
            0 => Rule::Length { at: detail },
            1 => Rule::ShortLength { at: detail },
            2 => Rule::Llc,
            3 => Rule::Macsec { at: detail },
            4 => Rule::Nflog,
            5 => Rule::Ip,
            6 => Rule::Udp { addresses: detail.try_into().ok() },
            7 => Rule::Gre,
            _ => Rule::Fcs { padding: (detail != u32::MAX).then_some(detail) },
        };
        Self { rule, start, end }
    }

    /// Where the last byte that the field needs ends.
    pub(super) fn reach(&self) -> usize {
        self.end as usize + if matches!(self.rule, Rule::Fcs { .. }) { FCS_LEN } else { 0 }
    }

    /// Sets the field in the frame that starts at `frame_at` and fills the rest of `out`. Returns `None` if
    /// the field cannot hold its value.
    pub(super) fn set(&self, out: &mut Vec<u8>, frame_at: usize, resized: Resized) -> Option<()> {
        let Resized { old_end, new_end } = resized;
        let moved = |at: u32| match (at as usize).checked_sub(old_end) {
            Some(behind) => frame_at + new_end + behind,
            None => frame_at + at as usize,
        };
        let (start, end) = (frame_at + self.start as usize, moved(self.end));
        let len = end.checked_sub(start)?;
        let stated = u16::try_from(len).ok();
        let mut put = |at: usize, bytes: &[u8]| {
            out.get_mut(at..at + bytes.len()).map(|place| place.copy_from_slice(bytes))
        };
        match self.rule {
            Rule::Length { at } => put(moved(at), &stated?.to_be_bytes()),
            Rule::Llc if len > MAX_LLC_LEN => put(start - 2, &JUMBO_LLC.to_be_bytes()),
            Rule::Llc => put(start - 2, &stated?.to_be_bytes()),
            Rule::Macsec { at } => put(moved(at), &[if len < 48 { len as u8 } else { 0 }]),
            Rule::ShortLength { at } => {
                let field = out.get_mut(moved(at)..)?.first_chunk_mut()?;
                *field = (u16::from_be_bytes(*field) & 0xf000 | len as u16 & 0x0fff).to_be_bytes();
                Some(())
            }
            Rule::Nflog => {
                put(start, &stated?.to_le_bytes())?;
                let padding = |len: usize| len.next_multiple_of(4) - len;
                let old = end..out.len().min(end + padding((self.end - self.start) as usize));
                out.get(old.clone())?;
                out.splice(old, std::iter::repeat_n(0, padding(len)));
                Some(())
            }
            Rule::Ip => set_ip(out.get_mut(start..end)?),
            Rule::Udp { addresses } => set_udp(out.get_mut(start..end)?, addresses.map(u64::from)),
            Rule::Gre => {
                let packet = out.get_mut(start..end)?;
                packet.get_mut(4..6)?.fill(0);
                let field = checksum::field(checksum::sum(packet));
                packet[4..6].copy_from_slice(&field);
                Some(())
            }
            Rule::Fcs { padding } => {
                let crc = crc(out.get(frame_at..end)?, start - frame_at, padding)?;
                out.resize(out.len().max(end + FCS_LEN), 0);
                out[end..end + FCS_LEN].copy_from_slice(&crc.to_le_bytes());
                Some(())
            }
        }
    }
}

/// The check sequence of `frame` from `start` on.
pub(super) fn crc(frame: &[u8], start: usize, padding: Option<u32>) -> Option<u32> {
    let left_out = padding.map_or(start..start, |at| at as usize..at as usize + 2);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(frame.get(start..left_out.start)?);
    hasher.update(frame.get(left_out.end..)?);
    Some(hasher.finalize())
}

/// Sets the length, and IPv4's checksum. `None` if IP cannot express that length.
#[inline]
pub(super) fn set_ip(packet: &mut [u8]) -> Option<()> {
    let (first, len) = (*packet.first()?, packet.len());
    if first >> 4 == 4 {
        let header = packet.get_mut(..4 * usize::from(first & 0x0f).max(5))?;
        header[2..4].copy_from_slice(&u16::try_from(len).ok()?.to_be_bytes());
        header[10..12].fill(0);
        let field = checksum::field(checksum::sum(header));
        header[10..12].copy_from_slice(&field);
    } else {
        let len = u16::try_from(len.checked_sub(Ipv6Header::LEN)?).ok()?;
        packet[4..6].copy_from_slice(&len.to_be_bytes());
    }
    Some(())
}

/// Sets the length, and with the sum of the two `addresses` the checksum.
#[inline]
pub(super) fn set_udp(datagram: &mut [u8], addresses: Option<u64>) -> Option<()> {
    let len = u16::try_from(datagram.len()).ok()?;
    let header = datagram.first_chunk_mut::<{ UdpHeader::LEN }>()?;
    header[4..6].copy_from_slice(&len.to_be_bytes());
    if let Some(addresses) = addresses {
        header[6..].fill(0);
        let field =
            checksum::field(checksum::pseudo_header(addresses, len) + checksum::sum(datagram));
        // Zero would mean that there is no checksum.
        datagram[6..8].copy_from_slice(&if field == [0; 2] { [0xff; 2] } else { field });
    }
    Some(())
}
