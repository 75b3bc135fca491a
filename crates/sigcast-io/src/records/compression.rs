//! Compressed files, in the three forms that Wireshark reads.

use std::io::{self, BufRead, ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, bail};
use compression_codecs::core::Level;
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::lz4::params::{BlockSize, EncoderParams};
use compression_codecs::zstd::params::CParameter;
use compression_codecs::{
    DecodeV2, EncodeV2, GzipDecoder, GzipEncoder, Lz4Decoder, Lz4Encoder, ZstdDecoder, ZstdEncoder,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Lz4,
}

impl Compression {
    /// As many bytes as this show whether a file is compressed.
    pub(crate) const MAGIC_LEN: usize = 4;

    /// Tells the form by a file's first bytes. Fails for an archive that is not read, and names the command for it.
    pub fn of(start: &[u8]) -> Result<Option<Self>> {
        let form = match (start, infer::get(start)) {
            ([0x02, 0x21, 0x4c, 0x18, ..], _) => {
                bail!("it is in lz4's legacy form, which `lz4 -d` unpacks")
            }
            ([0x5d, 0, 0, ..], _) => "lzma",
            (_, Some(form)) => form.extension(),
            (_, None) => return Ok(None),
        };
        let command = match form {
            "xz" | "lzma" => "xz -d",
            "bz2" => "bzip2 -d",
            "Z" => "gzip -d",
            "zip" => "unzip",
            "7z" => "7z x",
            "tar" => "tar -xf",
            _ => return Ok(Self::with_extension(form)),
        };
        bail!("it is a .{form} file, which `{command}` unpacks")
    }

    /// Tells the form by the end of a file's name.
    pub(crate) fn named_by(path: &Path) -> Option<Self> {
        Self::with_extension(&path.extension()?.to_str()?.to_lowercase())
    }

    fn with_extension(extension: &str) -> Option<Self> {
        match extension {
            "gz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "lz4" => Some(Self::Lz4),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
        }
    }
}

/// The extension that says what a file holds, in lower case: `pcap` for `day.pcap.zst`.
pub(crate) fn inner_extension(path: &Path) -> String {
    let inner = if Compression::named_by(path).is_some() { &path.with_extension("") } else { path };
    inner.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Undoes any compression of an input that may be waited for.
pub fn decompressed<'a>(mut input: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match Compression::of(input.fill_buf()?)? {
        Some(form) => Box::new(Decompressor::new(form, input)),
        None => Box::new(input),
    })
}

/// Reads any number of streams in a row. It loses nothing when its input would block.
pub(crate) struct Decompressor<R> {
    input: R,
    form: Compression,
    codec: Box<dyn DecodeV2 + Send>,
    is_between_streams: bool,
    /// The last read was filled, so the codec may hold more.
    has_more: bool,
    /// An error that is reported once all before it has been read.
    damage: Option<io::Error>,
}

impl<R: BufRead> Decompressor<R> {
    pub(crate) fn new(form: Compression, input: R) -> Self {
        let codec: Box<dyn DecodeV2 + Send> = match form {
            Compression::Gzip => Box::new(GzipDecoder::new()),
            Compression::Zstd => Box::new(ZstdDecoder::new()),
            Compression::Lz4 => Box::new(Lz4Decoder::new()),
        };
        Self { input, form, codec, is_between_streams: false, has_more: false, damage: None }
    }
}

impl<R: BufRead> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (name, mut output) = (self.form.name(), WriteBuffer::new_initialized(buffer));
        if self.has_more {
            // Damage shows again at the next input.
            let _ = self.codec.flush(&mut output);
        }
        while output.written_len() == 0 && !output.has_no_spare_space() {
            if let Some(cause) = &self.damage {
                let is_zstd = self.form == Compression::Zstd;
                let or = if is_zstd { ", or needs `zstd -d --long=31`" } else { "" };
                let message = format!("its {name} stream is damaged ({cause}){or}");
                return Err(io::Error::new(ErrorKind::InvalidData, message));
            }
            let mut input = PartialBuffer::new(self.input.fill_buf()?);
            match input.unwritten() {
                [] if self.is_between_streams => break,
                [] => {
                    let message = format!("its {name} stream is cut short");
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
                }
                // Tapes and recorders pad a file to whole blocks.
                padding @ [0, ..] if self.is_between_streams => {
                    input.advance(padding.iter().take_while(|&&byte| byte == 0).count())
                }
                _ => {
                    if std::mem::take(&mut self.is_between_streams) {
                        self.codec.reinit()?;
                    }
                    match self.codec.decode(&mut input, &mut output) {
                        Ok(has_ended) => self.is_between_streams = has_ended,
                        Err(cause) => self.damage = Some(cause),
                    }
                }
            }
            let taken = input.written_len();
            self.input.consume(taken);
        }
        self.has_more =
            output.has_no_spare_space() && !self.is_between_streams && self.damage.is_none();
        Ok(output.written_len())
    }
}

/// Writes one stream. Each call returns the stream's next bytes.
pub(crate) struct Compressor {
    codec: Box<dyn EncodeV2 + Send>,
    scratch: Vec<u8>,
    out: Vec<u8>,
    pub(super) is_flushed: bool,
}

impl Compressor {
    /// Compresses at the fastest level, since signatures do not compress.
    pub(crate) fn new(form: Compression) -> Self {
        let codec: Box<dyn EncodeV2 + Send> = match form {
            Compression::Gzip => Box::new(GzipEncoder::new(Level::Fastest.into())),
            Compression::Zstd => {
                Box::new(ZstdEncoder::new_with_params(1, &[CParameter::checksum_flag(true)]))
            }
            Compression::Lz4 => Box::new(Lz4Encoder::new(
                EncoderParams::default().block_size(BlockSize::Max64KB).content_checksum(true),
            )),
        };
        Self { codec, scratch: vec![0; 256 << 10], out: Vec::new(), is_flushed: true }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<&[u8]> {
        self.is_flushed = false;
        let mut input = PartialBuffer::new(bytes);
        self.until_done(|codec, output| {
            codec.encode(&mut input, output).map(|()| input.unwritten().is_empty())
        })
    }

    /// Lets a reader decode all that has been written.
    pub(crate) fn flush(&mut self) -> io::Result<&[u8]> {
        self.is_flushed = true;
        self.until_done(|codec, output| codec.flush(output))
    }

    pub(crate) fn finish(&mut self) -> io::Result<&[u8]> {
        self.until_done(|codec, output| codec.finish(output))
    }

    fn until_done(
        &mut self,
        mut step: impl FnMut(&mut dyn EncodeV2, &mut WriteBuffer<'_>) -> io::Result<bool>,
    ) -> io::Result<&[u8]> {
        self.out.clear();
        loop {
            let mut output = WriteBuffer::new_initialized(&mut self.scratch);
            let is_done = step(&mut *self.codec, &mut output)?;
            self.out.extend_from_slice(output.written());
            if is_done {
                return Ok(&self.out);
            }
        }
    }
}
