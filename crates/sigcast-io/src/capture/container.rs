//! Walks the records of a pcap or pcapng file.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pcap_parser::{InterfaceDescriptionBlock, OptionCode};
use sigcast::Timestamp;

use super::frame::Link;
use crate::batch::Kind;
use crate::records::compression::Compression;
use crate::records::kind::is_capture;

/// Written into every header, because a signed frame is longer than the original.
pub(super) const SNAP_LENGTH: u32 = 262_144;
const MAX_RECORD: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
const PCAP_HEADER_LEN: usize = 24;

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
/// The option of a packet's flags, whose bits 5 to 8 are the length of its FCS.
const PACKET_FLAGS: u16 = 2;
/// Records without a packet that Wireshark numbers as frames: journal entries, system calls and custom blocks.
const NUMBERED: [u32; 6] = [9, 0x204, 0x216, 0x221, 0x0000_0bad, 0x4000_0bad];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Record {
    pub(super) form: RecordForm,
    pub(super) big_endian: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum RecordForm {
    #[default]
    Pcap,
    /// The pcap variant with 24-byte record headers.
    ModifiedPcap,
    /// A pcapng Enhanced Packet Block, or the older Packet Block of the same layout.
    Enhanced,
    Simple,
}

pub(super) enum Entry {
    /// A header, as the output needs it: with room for longer frames, and no section length.
    Header(Kind, Vec<u8>),
    /// A record that holds no packet.
    Annotation,
    /// The same, but numbered as a frame.
    OtherFrame,
    Frame(Frame),
}

/// Ranges count from the record's start.
pub(super) struct Frame {
    pub(super) record: Record,
    pub(super) link: Link,
    pub(super) time: Option<Timestamp>,
    pub(super) data: Range<usize>,
    pub(super) original_len: usize,
    pub(super) options: Range<usize>,
}

struct Interface {
    link: Link,
    snap_length: usize,
    ticks_per_second: u128,
    offset_seconds: i64,
}

#[derive(Default)]
pub(super) struct Container {
    /// `None` before the header. For pcapng, the form of its usual record.
    record: Option<Record>,
    interfaces: Vec<Interface>,
}

impl RecordForm {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 4] =
        [Self::Pcap, Self::ModifiedPcap, Self::Enhanced, Self::Simple];

    pub(super) fn header_len(self) -> usize {
        match self {
            Self::Pcap => 16,
            Self::ModifiedPcap => 24,
            Self::Enhanced => 28,
            Self::Simple => 12,
        }
    }
}

impl Record {
    pub(super) fn encode(self, value: u32) -> [u8; 4] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }
}

impl Container {
    pub(super) fn has_begun(&self) -> bool {
        self.record.is_some()
    }

    /// The record at the front of `input` and its length, or `None` until all of it is there.
    #[inline]
    pub(super) fn next(&mut self, input: &[u8]) -> Result<Option<(Entry, usize)>> {
        match self.record {
            None if input.starts_with(&SECTION.to_be_bytes()) => self.block(input, false),
            None => self.pcap_header(input),
            Some(Record { form: RecordForm::Enhanced, big_endian }) => {
                self.block(input, big_endian)
            }
            Some(record) => self.pcap_record(input, record),
        }
    }

    fn pcap_header(&mut self, input: &[u8]) -> Result<Option<(Entry, usize)>> {
        let Some(bytes) = input.get(..PCAP_HEADER_LEN) else { return Ok(None) };
        let (_, header) =
            pcap_parser::parse_pcap_header(bytes).map_err(|_| not_a_capture(input))?;
        let form =
            if header.is_modified_format() { RecordForm::ModifiedPcap } else { RecordForm::Pcap };
        let record = *self.record.insert(Record { form, big_endian: header.is_bigendian() });
        // The link type's top bits say that frames end in two 16-bit words of FCS.
        let has_fcs = header.network.0 as u32 & 0xf400_0000 == 0x2400_0000;
        let in_nanoseconds = header.is_nanosecond_precision();
        self.interfaces.push(Interface {
            link: Link { kind: header.network.0 as u16, has_fcs, interface: 0 },
            snap_length: header.snaplen as usize,
            ticks_per_second: if in_nanoseconds { 1_000_000_000 } else { 1_000_000 },
            offset_seconds: 0,
        });
        let mut output = bytes.to_vec();
        output[16..20].copy_from_slice(&record.encode(header.snaplen.max(SNAP_LENGTH)));
        Ok(Some((Entry::Header(Kind::Boundary, output), PCAP_HEADER_LEN)))
    }

    #[inline]
    fn pcap_record(&self, input: &[u8], record: Record) -> Result<Option<(Entry, usize)>> {
        let Some([seconds, fraction, captured, original]) = words(input, record.big_endian) else {
            return Ok(None);
        };
        ensure!(
            captured != 0 || !is_capture(input),
            "another capture begins here; join captures with `mergecap -a`, and not with `cat`"
        );
        let captured = within_limit(captured).map_err(|cause| {
            anyhow!("{cause}; if it is a vendor's variant of pcap, `editcap -F pcapng` converts it")
        })?;
        let data = record.form.header_len()..record.form.header_len() + captured;
        let (len, interface) = (data.end, &self.interfaces[0]);
        let micros =
            if interface.ticks_per_second == 1_000_000 { fraction } else { fraction / 1000 };
        let time = Timestamp::from_micros(u64::from(seconds) * 1_000_000 + u64::from(micros));
        let (link, original_len) = (interface.link, original as usize);
        let frame = Frame { record, link, time: Some(time), data, original_len, options: len..len };
        Ok((len <= input.len()).then_some((Entry::Frame(frame), len)))
    }

    #[inline]
    fn block(&mut self, input: &[u8], mut big_endian: bool) -> Result<Option<(Entry, usize)>> {
        let Some([kind, _, byte_order]) = words(input, big_endian) else { return Ok(None) };
        if kind == SECTION && byte_order != pcap_parser::BOM_MAGIC {
            big_endian = !big_endian;
        }
        let Some([_, len]) = words(input, big_endian) else { return Ok(None) };
        let Some(block) = input.get(..within_limit(len)?) else { return Ok(None) };
        let record = Record { form: RecordForm::Enhanced, big_endian };
        let agree = len >= 12 && len % 4 == 0 && block.ends_with(&record.encode(len));
        ensure!(agree, "a block's lengths disagree");

        let entry = match kind {
            SECTION => {
                pcap_parser::parse_sectionheaderblock(block)
                    .map_err(|_| anyhow!("a section header is damaged"))?;
                self.record = Some(record);
                self.interfaces.clear();
                let mut output = block.to_vec();
                output[16..24].fill(0xff);
                Entry::Header(Kind::Boundary, output)
            }
            INTERFACE => self.interface(block, record)?,
            ENHANCED_PACKET | OLD_PACKET => self.enhanced_packet(block, kind, record)?,
            SIMPLE_PACKET => self.simple_packet(block, record)?,
            _ if NUMBERED.contains(&kind) => Entry::OtherFrame,
            _ => Entry::Annotation,
        };
        Ok(Some((entry, block.len())))
    }

    fn interface(&mut self, block: &[u8], record: Record) -> Result<Entry> {
        let interface = self.interfaces.len();
        ensure!(interface < MAX_INTERFACES, "a section passes the limit of 65,536 interfaces");
        let parsed = match record.big_endian {
            true => pcap_parser::parse_interfacedescriptionblock_be(block),
            false => pcap_parser::parse_interfacedescriptionblock_le(block),
        };
        let (_, description) =
            parsed.map_err(|_| anyhow!("an interface description is damaged"))?;
        let InterfaceDescriptionBlock { linktype, snaplen, options, if_tsresol, .. } = description;
        let option =
            |code: u16| options.iter().find(|o| o.code == OptionCode(code)).map(|o| o.value());
        // Writers give the FCS length in bytes or in bits.
        let has_fcs = matches!(option(13), Some([4 | 32, ..]));
        let time_offset = option(14).and_then(|bytes| bytes.first_chunk());
        let decode = if record.big_endian { i64::from_be_bytes } else { i64::from_le_bytes };
        let base: u128 = if if_tsresol & 0x80 == 0 { 10 } else { 2 };
        self.interfaces.push(Interface {
            link: Link { kind: linktype.0 as u16, has_fcs, interface: interface as u32 },
            snap_length: if snaplen == 0 { usize::MAX } else { snaplen as usize },
            ticks_per_second: base.saturating_pow(u32::from(if_tsresol & 0x7f)),
            offset_seconds: time_offset.map_or(0, |&bytes| decode(bytes)),
        });
        let mut output = block.to_vec();
        if snaplen != 0 {
            output[12..16].copy_from_slice(&record.encode(snaplen.max(SNAP_LENGTH)));
        }
        Ok(Entry::Header(Kind::Header, output))
    }

    /// Read by hand because the library allocates a list for each packet's options.
    #[inline]
    fn enhanced_packet(&self, block: &[u8], kind: u32, record: Record) -> Result<Entry> {
        let Some([_, _, id, high, low, captured, original]) = words(block, record.big_endian)
        else {
            bail!("a packet block is too short");
        };
        let id = match (kind, record.big_endian) {
            (OLD_PACKET, true) => id >> 16,
            (OLD_PACKET, false) => id & 0xffff,
            _ => id,
        };
        let interface = self.described(id)?;
        let data = record.form.header_len()..record.form.header_len() + within_limit(captured)?;
        let options = data.end.next_multiple_of(4)..block.len() - 4;
        ensure!(options.start <= options.end, "a packet is longer than its block");
        let time = Some(interface.time(u64::from(high) << 32 | u64::from(low)));
        let (mut link, original_len) = (interface.link, original as usize);
        let flags =
            self::options(&block[options.clone()], record).find(|(code, _)| *code == PACKET_FLAGS);
        if let Some([_, flags]) = flags.and_then(|(_, option)| words(option, record.big_endian))
            && let fcs_len @ 1.. = flags >> 5 & 0x0f
        {
            link.has_fcs = fcs_len == 4;
        }
        Ok(Entry::Frame(Frame { record, link, time, data, original_len, options }))
    }

    fn simple_packet(&self, block: &[u8], record: Record) -> Result<Entry> {
        let Some([_, _, original, _]) = words(block, record.big_endian) else {
            bail!("a packet block is too short");
        };
        let (interface, original_len) = (self.described(0)?, original as usize);
        let record = Record { form: RecordForm::Simple, ..record };
        let (start, end) = (record.form.header_len(), block.len() - 4);
        let data = start..start + original_len.min(interface.snap_length).min(end - start);
        let link = interface.link;
        Ok(Entry::Frame(Frame { record, link, time: None, data, original_len, options: end..end }))
    }

    fn described(&self, id: u32) -> Result<&Interface> {
        let interface = self.interfaces.get(id as usize);
        interface.context("a packet names an interface that is not described")
    }
}

impl Interface {
    fn time(&self, ticks: u64) -> Timestamp {
        let micros = match self.ticks_per_second {
            1_000_000 => ticks,
            1_000_000_000 => ticks / 1000,
            rate => (u128::from(ticks) * 1_000_000 / rate).try_into().unwrap_or(u64::MAX),
        };
        let offset = self.offset_seconds.saturating_mul(1_000_000);
        Timestamp::from_micros(micros.saturating_add_signed(offset))
    }
}

impl Frame {
    /// A cut Simple Packet Block as an Enhanced one: its length depends on the interface's snap
    /// length, which the output raises.
    pub(super) fn standalone_copy(&self, record: &[u8]) -> Option<Vec<u8>> {
        (self.record.form == RecordForm::Simple && self.data.len() < self.original_len).then(|| {
            let len = (32 + self.data.len().next_multiple_of(4)) as u32;
            let header =
                [ENHANCED_PACKET, len, 0, 0, 0, self.data.len() as u32, self.original_len as u32];
            let mut block = header.map(|word| self.record.encode(word)).concat();
            block.extend_from_slice(&record[self.data.clone()]);
            block.resize(len as usize - 4, 0);
            block.extend(self.record.encode(len));
            block
        })
    }
}

/// Each of a block's options whole, with its code.
#[inline]
pub(super) fn options(mut bytes: &[u8], record: Record) -> impl Iterator<Item = (u16, &[u8])> {
    let decode = if record.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    std::iter::from_fn(move || {
        let [a, b, c, d] = *bytes.first_chunk()?;
        let option = bytes.split_off(..4 + usize::from(decode([c, d])).next_multiple_of(4))?;
        Some((decode([a, b]), option))
    })
}

/// `start` may be that of an archive, which was itself compressed.
pub(super) fn not_a_capture(start: &[u8]) -> anyhow::Error {
    if let Err(archive) = Compression::of(start) {
        return archive;
    }
    anyhow!(
        "it is not a pcap or pcapng capture; write lines:PATH for text, or raw:PATH for a byte stream, \
         or convert another kind of capture with `editcap -F pcapng`"
    )
}

fn within_limit(len: u32) -> Result<usize> {
    ensure!(len as usize <= MAX_RECORD, "a record claims {len} bytes, past the limit of 16 MiB");
    Ok(len as usize)
}

#[inline]
fn words<const N: usize>(bytes: &[u8], big_endian: bool) -> Option<[u32; N]> {
    let words: &[[u8; 4]; N] = bytes.as_chunks().0.first_chunk()?;
    Some(words.map(if big_endian { u32::from_be_bytes } else { u32::from_le_bytes }))
}
