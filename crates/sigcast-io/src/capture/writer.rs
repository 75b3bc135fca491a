//! Writes datagrams into the frames they came in, or into new ones if they came in none.

use std::fs::File;
use std::io::{BufReader, Read};
use std::net::IpAddr;
use std::path::Path;

use etherparse::{Ipv6Header, UdpHeader};

use anyhow::Result;

use super::container::options;
use super::field::{set_ip, set_udp};
use super::frame::Layer;
use super::{SNAP_LENGTH, checksum};
use crate::batch::{Record, RecordForm, Span, Wrapping};
use crate::compression::{Compression, Decompressor, inner_extension};
use crate::file_sink::{Format, Target};
use crate::{Item, Kind, Origin, Output, units};

const ETHERNET_HEADER_LEN: usize = 14;
const IPV4_HEADER_LEN: usize = 20;
/// The option that holds a hash of the frame, which the new frame would not match.
const PACKET_HASH: u16 = 3;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const MAX_HEADERS: usize = 16 << 20;

pub(crate) struct Writer {
    layer: Layer,
    /// The form of new frames. A capture's own frames keep theirs.
    own_form: RecordForm,
}

impl Writer {
    pub(crate) fn new(path: &Path, layer: Layer) -> Self {
        let is_pcapng = inner_extension(path) == "pcapng";
        Self { layer, own_form: if is_pcapng { RecordForm::Enhanced } else { RecordForm::Pcap } }
    }

    /// Ethernet frames with times in microseconds.
    fn ensure_header(&self, output: &mut Output) -> Result<()> {
        if !output.header.is_empty() {
            return Ok(());
        }
        let words: &[u32] = match self.own_form {
            RecordForm::Pcap => &[0xa1b2_c3d4, 2 | 4 << 16, 0, 0, SNAP_LENGTH, 1],
            _ => &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, 1, SNAP_LENGTH, 20],
        };
        begin_section(output, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    /// Appends a record header and frame headers for `item`, their lengths still unset.
    fn new_head(&self, out: &mut Vec<u8>, item: &Item, datagram: &[u8]) -> Wrapping {
        let micros = item.time.unwrap_or_else(units::now).as_micros();
        let words: &[u32] = match self.own_form {
            RecordForm::Pcap => &[(micros / 1_000_000) as u32, (micros % 1_000_000) as u32, 0, 0],
            _ => &[6, 0, 0, (micros >> 32) as u32, micros as u32, 0, 0],
        };
        out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        out.extend([0; 12]);
        match (self.layer, datagram.first()) {
            (Layer::Udp, _) => put_udp_headers(out, item),
            (Layer::Ip, Some(0x60..=0x6f)) => out.extend([0x86, 0xdd]),
            (Layer::Ip, _) => out.extend([0x08, 0x00]),
        }
        Wrapping {
            record: Record { form: self.own_form, big_endian: false },
            head: Span::default(),
            options: Span::default(),
            ip_at: ETHERNET_HEADER_LEN as u32,
            ip_end: 0,
            tail: Span::default(),
            first_field: 0,
            fields: 0,
        }
    }
}

impl Format for Writer {
    fn room(&self, mtu: usize, origin: &Origin<'_>) -> usize {
        mtu.saturating_sub(ip_and_udp_headers(origin.item))
    }

    #[inline]
    fn write(&mut self, to: &mut Target, origin: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        let Origin { item, batch } = *origin;
        if item.wrapping.is_none() {
            self.ensure_header(&mut to.output)?;
        }
        let out = &mut to.output.buffer;
        let start = out.len();
        let wrapping = item.wrapping.unwrap_or_else(|| self.new_head(out, item, datagram));
        out.extend_from_slice(batch.slice(wrapping.head));
        let (frame_at, payload_at) = (start + wrapping.record.form.header_len(), out.len());
        out.extend_from_slice(datagram);
        let ends = (wrapping.ip_end as usize, out.len() - frame_at);
        let mut seal_frame = || {
            if self.layer == Layer::Udp {
                let addresses = checksum::addresses(item.source.ip(), item.destination.ip());
                set_udp(&mut out[payload_at - UdpHeader::LEN..], Some(addresses))?;
                set_ip(&mut out[frame_at + wrapping.ip_at as usize..])?;
            }
            out.extend_from_slice(batch.slice(wrapping.tail));
            batch.fields_of(&wrapping).iter().try_for_each(|field| field.set(out, frame_at, ends))
        };
        if seal_frame().is_none() {
            out.truncate(start);
            return to.leave_out("a payload too long for a UDP datagram");
        }
        seal_record(out, start, wrapping.record, batch.slice(wrapping.options));
        to.output.wrote()
    }

    fn copy(&mut self, output: &mut Output, origin: &Origin<'_>) -> Result<()> {
        match origin.item.kind {
            Kind::Section => begin_section(output, origin.body()),
            Kind::Interface if output.header.len() < MAX_HEADERS => {
                output.write_header(origin.body())
            }
            _ => {
                output.buffer.extend_from_slice(origin.body());
                output.wrote()
            }
        }
    }

    fn begin(&mut self, output: &mut Output) -> Result<()> {
        output.repeat_header()
    }

    fn end(&mut self, output: &mut Output) -> Result<()> {
        if output.is_continued() { Ok(()) } else { self.ensure_header(output) }
    }
}

/// A pcapng file is continued with a new section. A pcap file has one header, which must be this one.
fn begin_section(output: &mut Output, header: &[u8]) -> Result<()> {
    output.flush()?;
    let is_first = std::mem::take(&mut output.header).is_empty();
    if let Some(path) = output.path().filter(|_| is_first && output.is_continued()) {
        let expected = if header.starts_with(&SECTION) { &SECTION } else { header };
        let (mut file, mut start) = (BufReader::new(File::open(path)?), vec![0; expected.len()]);
        let read = match Compression::named_by(path) {
            Some(form) => Decompressor::new(form, file).read_exact(&mut start),
            None => file.read_exact(&mut start),
        };
        if read.is_err() || start != expected {
            output.reopen("its format or link type is not that of the new frames")?;
        } else if expected != SECTION {
            output.header = header.into();
            return Ok(());
        }
    }
    output.write_header(header)
}

/// From the EtherType on.
fn put_udp_headers(out: &mut Vec<u8>, item: &Item) {
    match (item.source.ip(), item.destination.ip()) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            out.extend([0x08, 0x00, 0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, 17, 0, 0]);
            out.extend(source.octets().into_iter().chain(destination.octets()));
        }
        addresses => {
            out.extend([0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, 17, 64]);
            for address in <[IpAddr; 2]>::from(addresses) {
                out.extend(match address {
                    IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                    IpAddr::V6(address) => address.octets(),
                });
            }
        }
    }
    out.extend(
        [item.source.port(), item.destination.port(), 0, 0].map(u16::to_be_bytes).as_flattened(),
    );
}

fn ip_and_udp_headers(item: &Item) -> usize {
    match item.wrapping {
        Some(wrapping) => {
            wrapping.head.len() - wrapping.record.form.header_len() - wrapping.ip_at as usize
        }
        None if item.source.is_ipv4() && item.destination.is_ipv4() => {
            IPV4_HEADER_LEN + UdpHeader::LEN
        }
        None => Ipv6Header::LEN + UdpHeader::LEN,
    }
}

/// Ends the record that starts at `start`, whose frame is complete, and sets its lengths.
#[inline]
fn seal_record(out: &mut Vec<u8>, start: usize, record: Record, old_options: &[u8]) {
    let header_len = record.form.header_len();
    let frame_len = record.encode((out.len() - start - header_len) as u32);
    let length_fields: &[usize] = match record.form {
        RecordForm::Pcap | RecordForm::ModifiedPcap => &[8, 12],
        RecordForm::Enhanced => &[20, 24],
        RecordForm::Simple => &[8],
    };
    for at in length_fields {
        out[start + at..][..4].copy_from_slice(&frame_len);
    }
    if matches!(record.form, RecordForm::Enhanced | RecordForm::Simple) {
        out.resize(start + (out.len() - start).next_multiple_of(4), 0);
        let kept = options(old_options, record).filter(|(code, _)| *code != PACKET_HASH);
        kept.for_each(|(_, option)| out.extend_from_slice(option));
        let block_len = record.encode((out.len() - start + 4) as u32);
        out[start + 4..][..4].copy_from_slice(&block_len);
        out.extend(block_len);
    }
}
