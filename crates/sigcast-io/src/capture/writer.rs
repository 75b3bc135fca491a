//! Writes datagrams into the frames they came in, or into new ones if they came in none.

use std::fs::File;
use std::io::{BufReader, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::Result;
use etherparse::{Ethernet2Header, Ipv6Header, UdpHeader};

use super::checksum;
use super::container::{Record, RecordForm, SNAP_LENGTH, options};
use super::envelope::{Framing, ip_headers};
use super::field::{Field, Resized, set_ip, set_udp};
use super::frame::Layer;
use crate::batch::{Addresses, Item, Kind, Origin};
use crate::clock;
use crate::endpoint::traits::LEAST_OVERHEAD;
use crate::records::compression::{Compression, Decompressor, inner_extension};
use crate::records::output::Output;
use crate::records::sink::Format;

/// A frame needs addresses, so a datagram that has none gets these. Manifests go to a port of their own.
const USUAL_SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 50_000);
pub(super) const USUAL_DESTINATION: SocketAddr = SocketAddr::new(USUAL_SOURCE.ip(), 50_001);
const MANIFESTS_DESTINATION: SocketAddr = SocketAddr::new(USUAL_SOURCE.ip(), 50_002);

/// The option that holds a hash of the frame, which the new frame would not match.
const PACKET_HASH: u16 = 3;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const MAX_HEADERS: usize = 16 << 20;

pub(super) struct Writer {
    layer: Layer,
    /// The form of new frames. A capture's own frames keep theirs.
    own_form: RecordForm,
    usual: Addresses,
}

impl Writer {
    pub(super) fn new(path: &Path, layer: Layer, holds_manifests: bool) -> Self {
        let is_pcapng = inner_extension(path) == "pcapng";
        let own_form = if is_pcapng { RecordForm::Enhanced } else { RecordForm::Pcap };
        let destination = if holds_manifests { MANIFESTS_DESTINATION } else { USUAL_DESTINATION };
        Self { layer, own_form, usual: Addresses { source: USUAL_SOURCE, destination } }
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
    fn new_head(&self, out: &mut Vec<u8>, item: &Item, datagram: &[u8]) -> Framing<'static> {
        let micros = item.time.unwrap_or_else(clock::now).as_micros();
        let words: &[u32] = match self.own_form {
            RecordForm::Pcap => &[(micros / 1_000_000) as u32, (micros % 1_000_000) as u32, 0, 0],
            _ => &[6, 0, 0, (micros >> 32) as u32, micros as u32, 0, 0],
        };
        out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        out.extend([0; 12]);
        match (self.layer, datagram.first()) {
            (Layer::Udp, _) => put_udp_headers(out, self.addresses_of(item)),
            (Layer::Ip, Some(0x60..=0x6f)) => out.extend([0x86, 0xdd]),
            (Layer::Ip, _) => out.extend([0x08, 0x00]),
        }
        let record = Record { form: self.own_form, big_endian: false };
        Framing { record, ip_at: Ethernet2Header::LEN, ..Framing::default() }
    }

    #[inline]
    fn addresses_of<'a>(&'a self, item: &'a Item) -> &'a Addresses {
        item.addresses.as_ref().unwrap_or(&self.usual)
    }
}

impl Format for Writer {
    fn room(&self, mtu: usize, origin: &Origin<'_>) -> usize {
        let Addresses { source, destination } = self.addresses_of(origin.item);
        mtu.saturating_sub(match ip_headers(origin) {
            Some(headers) => headers.len(),
            None if source.is_ipv4() && destination.is_ipv4() => LEAST_OVERHEAD,
            None => Ipv6Header::LEN + UdpHeader::LEN,
        })
    }

    #[inline]
    fn write(&mut self, output: &mut Output, origin: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        let framing = Framing::of(origin);
        if framing.is_none() {
            self.ensure_header(output)?;
        }
        let out = &mut output.buffer;
        let start = out.len();
        let framing = framing.unwrap_or_else(|| self.new_head(out, origin.item, datagram));
        out.extend_from_slice(framing.head);
        let (frame_at, payload_at) = (start + framing.record.form.header_len(), out.len());
        out.extend_from_slice(datagram);
        let resized = Resized { old_end: framing.ip_end, new_end: out.len() - frame_at };
        let mut seal_frame = || {
            if self.layer == Layer::Udp {
                let Addresses { source, destination } = self.addresses_of(origin.item);
                let ip_at = frame_at + framing.ip_at;
                let addresses = checksum::addresses(&out[ip_at..], source.ip(), destination.ip());
                set_udp(&mut out[payload_at - UdpHeader::LEN..], Some(addresses))?;
                set_ip(&mut out[ip_at..])?;
            }
            out.extend_from_slice(framing.tail);
            let mut fields = framing.fields.iter().map(Field::unpack);
            fields.try_for_each(|field| field.set(out, frame_at, resized))
        };
        if seal_frame().is_none() {
            out.truncate(start);
            return output.leave_out("a payload too long for a UDP datagram");
        }
        seal_record(out, start, framing.record, framing.options);
        output.wrote()
    }

    fn copy(&mut self, output: &mut Output, origin: &Origin<'_>) -> Result<()> {
        match origin.item.kind {
            Kind::Boundary => begin_section(output, origin.body()),
            Kind::Header if output.header.len() < MAX_HEADERS => output.write_header(origin.body()),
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
fn put_udp_headers(out: &mut Vec<u8>, ends: &Addresses) {
    match (ends.source.ip(), ends.destination.ip()) {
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
    let udp_header = [ends.source.port(), ends.destination.port(), 0, 0];
    out.extend(udp_header.map(u16::to_be_bytes).as_flattened());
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
