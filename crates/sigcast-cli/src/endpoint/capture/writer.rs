//! Writes datagrams into the frames they came in, or into new ones if they came in none.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use flate2::read::MultiGzDecoder;

use super::frame::{IPV6_HEADER_LEN, Layer, UDP_HEADER_LEN};
use super::{SNAP_LENGTH, checksum};
use crate::endpoint::batch::{Record, RecordForm, Span, Wrapping};
use crate::endpoint::output::Output;
use crate::endpoint::{Ending, Failures, Item, Kind, Origin, Sink};
use crate::units;

const ETHERNET_HEADER_LEN: usize = 14;
const IPV4_HEADER_LEN: usize = 20;
/// The option that holds a hash of the frame, which the new frame would not match.
const PACKET_HASH: u16 = 3;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const MAX_HEADERS: usize = 16 << 20;

pub(in crate::endpoint) struct Writer {
    output: Output,
    layer: Layer,
    /// The form of new frames. A capture's own frames keep theirs.
    own_form: RecordForm,
    is_gzipped: bool,
    failures: Failures,
}

impl Writer {
    pub(in crate::endpoint) fn new(output: Output, path: &Path, layer: Layer) -> Self {
        let name = path.to_string_lossy().to_lowercase();
        let is_pcapng = name.trim_end_matches(".gz").ends_with(".pcapng");
        Self {
            output: if name.ends_with(".gz") { output.gzipped() } else { output },
            own_form: if is_pcapng { RecordForm::Enhanced } else { RecordForm::Pcap },
            layer,
            is_gzipped: name.ends_with(".gz"),
            failures: Failures::default(),
        }
    }

    /// Ethernet frames with times in microseconds.
    fn ensure_header(&mut self) -> Result<()> {
        if !self.output.header.is_empty() {
            return Ok(());
        }
        let words: &[u32] = match self.own_form {
            RecordForm::Pcap => &[0xa1b2_c3d4, 2 | 4 << 16, 0, 0, SNAP_LENGTH, 1],
            _ => &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, 1, SNAP_LENGTH, 20],
        };
        self.begin_section(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    /// A pcapng file is continued with a new section. A pcap file has one header, which must be this one.
    fn begin_section(&mut self, header: &[u8]) -> Result<()> {
        self.output.flush()?;
        let is_first = std::mem::replace(&mut self.output.header, header.into()).is_empty();
        if let Some(path) = self.output.path().filter(|_| is_first && self.output.is_continued()) {
            let expected = if header.starts_with(&SECTION) { &SECTION } else { header };
            let (file, mut start) = (File::open(path)?, vec![0; expected.len()]);
            let read = match self.is_gzipped {
                true => MultiGzDecoder::new(file).read_exact(&mut start),
                false => (&file).read_exact(&mut start),
            };
            if read.is_err() || start != expected {
                self.output.reopen("its format or link type is not that of the new frames")?;
            } else if expected != SECTION {
                return Ok(());
            }
        }
        self.output.buffer.extend_from_slice(header);
        Ok(())
    }

    /// Appends a record header and frame headers for `item`, their lengths still unset.
    fn new_head(&mut self, item: &Item, datagram: &[u8]) -> Wrapping {
        let micros = item.time.unwrap_or_else(units::now).as_micros();
        let out = &mut self.output.buffer;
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
            pppoe_length_at: None,
            has_fcs: false,
        }
    }
}

impl Sink for Writer {
    fn room(&self, mtu: usize, origin: &Origin<'_>) -> usize {
        mtu.saturating_sub(ip_and_udp_headers(origin.item))
    }

    #[inline]
    fn write(&mut self, origin: &Origin<'_>, datagram: &[u8]) -> Result<()> {
        let item = origin.item;
        let uncounted = if item.destination.is_ipv6() { IPV6_HEADER_LEN } else { 0 };
        if self.layer == Layer::Udp
            && datagram.len() > self.room(usize::from(u16::MAX) + uncounted, origin)
        {
            self.failures.leave_out(self.output.name(), "a payload too long for a UDP datagram");
            return Ok(());
        }

        if item.wrapping.is_none() {
            self.ensure_header()?;
        }
        let start = self.output.buffer.len();
        let wrapping = item.wrapping.unwrap_or_else(|| self.new_head(item, datagram));
        let out = &mut self.output.buffer;
        out.extend_from_slice(origin.batch.slice(wrapping.head));
        let frame_at = start + wrapping.record.form.header_len();
        if let Some(at) = wrapping.pppoe_length_at.map(|at| frame_at + at as usize) {
            let len = (out.len() + datagram.len() - at - 2) as u16;
            out[at..at + 2].copy_from_slice(&len.to_be_bytes());
        }
        if self.layer == Layer::Udp {
            seal_headers(&mut out[frame_at..], &wrapping, item, datagram);
        }
        out.extend_from_slice(datagram);
        if wrapping.has_fcs {
            let mut crc = flate2::Crc::new();
            crc.update(&out[frame_at..]);
            out.extend(crc.sum().to_le_bytes());
        }
        seal_record(out, start, wrapping.record, origin.batch.slice(wrapping.options));
        self.output.wrote()
    }

    fn copy(&mut self, origin: &Origin<'_>) -> Result<()> {
        match origin.item.kind {
            Kind::Section => return self.begin_section(origin.body()),
            Kind::Interface if self.output.header.len() < MAX_HEADERS => {
                self.output.buffer.extend_from_slice(origin.body());
                return self.output.flush().map(|()| self.output.header.extend(origin.body()));
            }
            _ => {}
        }
        self.output.buffer.extend_from_slice(origin.body());
        self.output.wrote()
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush()
    }

    fn is_live(&self) -> bool {
        self.output.is_live()
    }

    fn failures(&self) -> Failures {
        self.failures
    }

    fn output(&self) -> Option<&Output> {
        Some(&self.output)
    }

    fn reopen(&mut self, why: &str) -> Result<()> {
        self.output.reopen(why)?;
        self.output.buffer.extend_from_slice(&self.output.header);
        self.output.flush()
    }

    fn finish(mut self: Box<Self>, ending: Ending) -> Result<()> {
        if !self.output.is_continued() {
            self.ensure_header()?;
        }
        self.output.finish(ending)
    }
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
            IPV4_HEADER_LEN + UDP_HEADER_LEN
        }
        None => IPV6_HEADER_LEN + UDP_HEADER_LEN,
    }
}

/// Sets the lengths and checksums in `headers`, a frame up to the payload that will follow it.
#[inline]
fn seal_headers(headers: &mut [u8], wrapping: &Wrapping, item: &Item, payload: &[u8]) {
    let (frame_len, ip_at) = (headers.len() + payload.len(), wrapping.ip_at as usize);
    let (udp_at, udp_len) = (headers.len() - UDP_HEADER_LEN, UDP_HEADER_LEN + payload.len());
    headers[udp_at + 4..][..2].copy_from_slice(&(udp_len as u16).to_be_bytes());

    let (ip, udp) = headers[ip_at..].split_at_mut(udp_at - ip_at);
    if ip[0] >> 4 == 4 {
        ip[2..4].copy_from_slice(&((frame_len - ip_at) as u16).to_be_bytes());
        ip[10..12].fill(0);
        let field = checksum::field(checksum::sum(&ip[..4 * usize::from(ip[0] & 0x0f)]));
        ip[10..12].copy_from_slice(&field);
    } else {
        ip[4..6].copy_from_slice(&((frame_len - ip_at - IPV6_HEADER_LEN) as u16).to_be_bytes());
    }
    let pseudo_header = checksum::pseudo_header(item.source, item.destination, udp_len as u16);
    let field = checksum::field(pseudo_header + checksum::sum(&udp[..6]) + checksum::sum(payload));
    // Zero would mean that there is no checksum.
    udp[6..].copy_from_slice(&if field == [0; 2] { [0xff; 2] } else { field });
}

/// Ends the record that starts at `start`, whose frame is complete, and sets its lengths.
#[inline]
fn seal_record(out: &mut Vec<u8>, start: usize, record: Record, mut options: &[u8]) {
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
        let decode = if record.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        while let [a, b, c, d, ..] = *options
            && let Some((option, rest)) =
                options.split_at_checked(4 + usize::from(decode([c, d])).next_multiple_of(4))
        {
            if decode([a, b]) != PACKET_HASH {
                out.extend_from_slice(option);
            }
            options = rest;
        }
        let block_len = record.encode((out.len() - start + 4) as u32);
        out[start + 4..][..4].copy_from_slice(&block_len);
        out.extend(block_len);
    }
}
