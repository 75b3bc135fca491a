//! 802.11, and the headers that a radio puts before it.

use super::frame::{Dissector, Found, Miss, Rest};
use crate::damage::Opaque;

impl Dissector {
    pub(super) fn radiotap(&mut self, rest: Rest<'_>) -> Found {
        const HAS_TIME: u8 = 1;
        const HAS_FLAGS: u8 = 2;
        const IS_PADDED: u8 = 0x20;
        let [_, _, low, high, present] = rest.peek()?;
        // Each word of presence bits says whether another follows. The time comes first, and then the flags.
        let mut at = 8;
        while rest.skip(at - 1)?.peek::<1>()?[0] & 0x80 != 0 {
            at += 4;
        }
        let flags_at = if present & HAS_TIME == 0 { at } else { at.next_multiple_of(8) + 8 };
        let is_padded =
            present & HAS_FLAGS != 0 && rest.skip(flags_at)?.peek::<1>()?[0] & IS_PADDED != 0;
        self.wireless(rest.skip(u16::from_le_bytes([low, high]).into())?, is_padded)
    }

    /// Prism's header, or AVS's, which drivers write under the same link type.
    pub(super) fn prism(&mut self, rest: Rest<'_>) -> Found {
        let len = match rest.peek::<8>()? {
            [0x80, 0x21, _, _, len @ ..] => u32::from_be_bytes(len) as usize,
            _ => 144,
        };
        self.wireless(rest.skip(len)?, false)
    }

    /// Some drivers pad the header to whole words.
    pub(super) fn wireless(&mut self, rest: Rest<'_>, is_padded: bool) -> Found {
        self.descend()?;
        let [kind, flags] = rest.peek()?;
        // Management and control frames, and data frames without data.
        if kind & 0x4c != 0x08 {
            return Err(Miss::Other);
        }
        if flags & 0x40 != 0 {
            return Err(Opaque::ProtectedWireless.into());
        }
        let is_fragment = flags & 0x04 != 0 || rest.skip(22)?.peek::<1>()?[0] & 0x0f != 0;
        let mut len: usize = if flags & 0x03 == 0x03 { 30 } else { 24 };
        let has_qos = kind & 0x80 != 0;
        let is_aggregate = has_qos && rest.skip(len)?.peek::<1>()?[0] & 0x80 != 0;
        if has_qos {
            len += if flags & 0x80 == 0 { 2 } else { 6 };
        }
        let body = rest.skip(if is_padded { len.next_multiple_of(4) } else { len })?;
        if is_fragment
            || is_aggregate
            || !matches!(body.peek()?, [0xaa, 0xaa] | [0, 0 | 1] | [0x42, 0x42])
        {
            return Err(Opaque::OtherWireless.into());
        }
        let content = self.llc(body)?;
        let padding = (body.at > rest.at + len).then_some((rest.at + len) as u32);
        self.cover_fcs(rest, padding, &content);
        Ok(content)
    }
}
