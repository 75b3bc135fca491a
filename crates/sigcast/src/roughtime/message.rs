//! Roughtime's tagged messages, and the frame around them. All integers are little-endian.

pub(super) type Tag = [u8; 4];

pub(super) const SIG: Tag = *b"SIG\0";
pub(super) const VER: Tag = *b"VER\0";
pub(super) const SRV: Tag = *b"SRV\0";
pub(super) const NONC: Tag = *b"NONC";
pub(super) const DELE: Tag = *b"DELE";
pub(super) const TYPE: Tag = *b"TYPE";
pub(super) const PATH: Tag = *b"PATH";
pub(super) const RADI: Tag = *b"RADI";
pub(super) const PUBK: Tag = *b"PUBK";
pub(super) const MIDP: Tag = *b"MIDP";
pub(super) const SREP: Tag = *b"SREP";
pub(super) const VERS: Tag = *b"VERS";
pub(super) const MINT: Tag = *b"MINT";
pub(super) const ROOT: Tag = *b"ROOT";
pub(super) const CERT: Tag = *b"CERT";
pub(super) const MAXT: Tag = *b"MAXT";
pub(super) const INDX: Tag = *b"INDX";
pub(super) const ZZZZ: Tag = *b"ZZZZ";
pub(super) const PAD: Tag = *b"PAD\xff";

const MAGIC: &[u8; 8] = b"ROUGHTIM";
/// The bytes at the start of a packet that give its length.
pub const FRAME_LEN: usize = 12;

/// The length of the packet that starts so, for reading from TCP; `None` if it is no Roughtime.
pub fn packet_len(frame: &[u8; FRAME_LEN]) -> Option<usize> {
    let len = frame.strip_prefix(MAGIC)?.try_into().ok()?;
    usize::try_from(u32::from_le_bytes(len)).ok()?.checked_add(FRAME_LEN)
}

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    tags: &'a [Tag],
    offsets: &'a [[u8; 4]],
    values: &'a [u8],
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([count, words @ ..], []) = bytes.as_chunks::<4>() else { return None };
        let count = u32::from_le_bytes(*count) as usize;
        let (offsets, words) = words.split_at_checked(count.checked_sub(1)?)?;
        let (tags, values) = words.split_at_checked(count)?;
        let (values, starts) =
            (values.as_flattened(), offsets.iter().copied().map(u32::from_le_bytes));
        let is_in_order =
            tags.iter().copied().map(u32::from_le_bytes).is_sorted_by(|one, next| one < next)
                && starts.clone().is_sorted()
                && starts.clone().all(|start| start % 4 == 0 && start as usize <= values.len());
        is_in_order.then_some(Self { tags, offsets, values })
    }

    pub(super) fn parse_framed(packet: &'a [u8]) -> Option<Self> {
        let (frame, message) = packet.split_first_chunk()?;
        Self::parse(message).filter(|_| packet_len(frame) == Some(packet.len()))
    }

    pub(super) fn get(&self, tag: Tag) -> Option<&'a [u8]> {
        let at = self.tags.iter().position(|&found| found == tag)?;
        let offset =
            |at: usize| self.offsets.get(at).map(|&start| u32::from_le_bytes(start) as usize);
        let start = at.checked_sub(1).and_then(offset).unwrap_or(0);
        Some(&self.values[start..offset(at).unwrap_or(self.values.len())])
    }

    pub(super) fn u32(&self, tag: Tag) -> Option<u32> {
        self.get(tag)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&self, tag: Tag) -> Option<u64> {
        self.get(tag)?.try_into().ok().map(u64::from_le_bytes)
    }

    /// The version numbers under `tag`, if there are from 1 to 32.
    pub(super) fn versions(&self, tag: Tag) -> Option<impl Iterator<Item = u32> + Clone + use<'a>> {
        let versions = self.get(tag)?.as_chunks().0;
        (1..=32).contains(&versions.len()).then(|| versions.iter().copied().map(u32::from_le_bytes))
    }
}

/// Appends a message of those `fields` that have a value. They stand in their tags' order.
pub(super) fn write(out: &mut Vec<u8>, is_framed: bool, fields: &[(Tag, Option<&[u8]>)]) {
    let present = fields.iter().filter_map(|(tag, value)| Some((tag, (*value)?)));
    let count = present.clone().count();
    if is_framed {
        let len = 8 * count + present.clone().map(|(_, value)| value.len()).sum::<usize>();
        out.extend(MAGIC);
        out.extend((len as u32).to_le_bytes());
    }
    out.extend((count as u32).to_le_bytes());
    let mut end = 0;
    for (_, value) in present.clone().take(count - 1) {
        end += value.len() as u32;
        out.extend(end.to_le_bytes());
    }
    present.clone().for_each(|(tag, _)| out.extend(tag));
    present.for_each(|(_, value)| out.extend_from_slice(value));
}

pub(super) fn nested(fields: &[(Tag, Option<&[u8]>)]) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out, false, fields);
    out
}
